"""Compares runs, and tests whether a difference is larger than the noise."""
