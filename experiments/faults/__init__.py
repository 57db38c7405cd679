"""Injects the faults that an experiment asks for: killing, pausing or slowing a worker."""
