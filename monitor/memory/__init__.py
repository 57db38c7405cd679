"""A worker's memory: its peaks, and the native library that lets it overflow to disk."""
