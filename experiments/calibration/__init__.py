"""Measures the costs that predictions use."""
