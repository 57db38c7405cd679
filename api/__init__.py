"""Memory-aware placement, per-worker measurement and repeatable experiments for Dask."""

from __future__ import annotations

import importlib.resources
from typing import TYPE_CHECKING, Any

import dask.config
import yaml

from dask_ballast.monitor.recording.identity import name_clients

if TYPE_CHECKING:
    from dask_ballast.analysis.runs import Run as Run
    from dask_ballast.analysis.stores import Store as Store
    from dask_ballast.analysis.stores import open_store as open_store
    from dask_ballast.clusters.local import local_cluster as local_cluster
    from dask_ballast.clusters.recording import record as record
    from dask_ballast.clusters.scaling import ByMemory as ByMemory
    from dask_ballast.dashboards.printing import save_figure as save_figure
    from dask_ballast.experiments.running import run as run
    from dask_ballast.mapping.scheduler.plugin import Placement as Placement
    from dask_ballast.mapping.strategies.criteria import Criteria as Criteria
    from dask_ballast.mapping.strategies.strategy import Strategy as Strategy
    from dask_ballast.mapping.strategies.strategy import Task as Task
    from dask_ballast.mapping.strategies.strategy import Worker as Worker
    from dask_ballast.store.errors import BallastError as BallastError
    from dask_ballast.workloads.graph.algorithm import Algorithm as Algorithm
    from dask_ballast.workloads.graph.algorithm import Hop as Hop
    from dask_ballast.workloads.graph.block import Block as Block
    from dask_ballast.workloads.graph.library import Graph as Graph
    from dask_ballast.workloads.graph.library import load_graph as load_graph
    from dask_ballast.workloads.text.library import Index as Index
    from dask_ballast.workloads.text.library import load_index as load_index

# Imported on first use: every worker imports this package, and must not pay for pandas or numba.
_MODULES = {
    "Algorithm": "workloads.graph.algorithm",
    "BallastError": "store.errors",
    "Block": "workloads.graph.block",
    "ByMemory": "clusters.scaling",
    "Criteria": "mapping.strategies.criteria",
    "Graph": "workloads.graph.library",
    "Hop": "workloads.graph.algorithm",
    "Index": "workloads.text.library",
    "Placement": "mapping.scheduler.plugin",
    "Run": "analysis.runs",
    "Store": "analysis.stores",
    "Strategy": "mapping.strategies.strategy",
    "Task": "mapping.strategies.strategy",
    "Worker": "mapping.strategies.strategy",
    "load_graph": "workloads.graph.library",
    "load_index": "workloads.text.library",
    "local_cluster": "clusters.local",
    "open_store": "analysis.stores",
    "record": "clusters.recording",
    "run": "experiments.running",
    "save_figure": "dashboards.printing",
}
__all__ = list(_MODULES)

dask.config.update_defaults(yaml.safe_load((importlib.resources.files(__name__) / "ballast.yaml").read_bytes()))
name_clients()


def load_ipython_extension(shell: Any) -> None:
    """``%load_ext dask_ballast`` gives ``%%ballast``."""
    importlib.import_module(f"{__name__}.clusters.magic").register(shell)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("dask-ballast")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
