"""Explains why workers died, and where a run's memory and time went."""
