"""Starts and scales local clusters, and records a block of code, a script or a whole scheduler."""
