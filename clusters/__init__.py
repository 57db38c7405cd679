"""Shapes, local clusters, and the recording of a block of code or a script."""
