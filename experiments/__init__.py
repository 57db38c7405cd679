"""Experiments, and the runner and the schedule that carry them out."""
