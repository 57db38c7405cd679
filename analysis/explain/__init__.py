"""Why workers died, and where memory and time went."""
