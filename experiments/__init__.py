"""Defines, runs and schedules experiments."""
