"""Strategies, which are pure, and the scheduler plugin that applies them."""
