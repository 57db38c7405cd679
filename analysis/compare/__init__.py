"""Whether runs differ by more than their noise."""
