"""A discrete-event simulator of a Dask cluster, and the jobs that it replays."""
