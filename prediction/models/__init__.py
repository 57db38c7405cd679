"""Recorded runs, turned into jobs for the simulator."""
