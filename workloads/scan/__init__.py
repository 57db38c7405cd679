"""Table scans over replicated fragments, balanced while they run."""
