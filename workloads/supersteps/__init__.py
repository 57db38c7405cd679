"""What the built-in workloads share to run in supersteps."""
