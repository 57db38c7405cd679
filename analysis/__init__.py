"""Reads stored runs into pandas tables, and explains, compares, checks and exports them."""
