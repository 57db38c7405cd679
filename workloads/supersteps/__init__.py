"""Shared machinery for the built-in workloads: task submission, and supersteps with worker-to-worker messages."""
