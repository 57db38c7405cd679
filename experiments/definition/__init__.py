"""Parses and validates experiment definitions."""
