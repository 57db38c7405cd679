"""The placement logic, as events in and decisions out. Nothing here imports Dask's scheduler."""
