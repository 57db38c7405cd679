"""Finds the lines of the user's code that made a task, or that it is running."""
