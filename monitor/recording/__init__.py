"""Gathers the probes' reports on the scheduler, as the rows of a run."""
