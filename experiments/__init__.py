"""Clusters, recording, experiment files and their runner."""
