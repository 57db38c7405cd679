"""The module to name in ``dask scheduler --preload``."""

from dask_ballast.cli.preload import dask_setup as dask_setup
from dask_ballast.cli.preload import dask_teardown as dask_teardown
