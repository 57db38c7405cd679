"""Measures each task attempt on its worker: memory, CPU time and the lines that it runs."""
