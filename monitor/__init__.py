"""Probes on the workers and nannies, and the recorder on the scheduler."""
