"""The module to name in ``dask scheduler --preload``."""

from dask_ballast.mapping.scheduler.preload import dask_setup as dask_setup
