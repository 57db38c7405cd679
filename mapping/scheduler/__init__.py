"""The plugin that applies the core's decisions on Dask's scheduler."""
