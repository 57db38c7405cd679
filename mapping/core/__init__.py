"""Placement itself: events in, decisions out. It knows nothing of Dask."""
