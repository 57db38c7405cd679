"""Experiment files, and their keys."""
