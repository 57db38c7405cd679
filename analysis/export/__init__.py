"""Exports runs to file formats that other tools read."""
