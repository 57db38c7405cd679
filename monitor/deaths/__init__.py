"""Finds out how a worker died, what it was running, and what was lost."""
