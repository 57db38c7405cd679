"""Counts the bytes that workers send, and finds the task that each transfer served."""
