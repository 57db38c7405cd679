"""The faults that an experiment plans."""
