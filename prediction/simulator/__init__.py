"""A discrete-event simulator of a Dask cluster."""
