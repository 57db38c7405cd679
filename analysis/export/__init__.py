"""Runs in the files that other tools read."""
