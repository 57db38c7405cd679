"""``ballast calibrate``: measures a cluster's costs and stores them for predictions."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from dask_ballast.cli.output import json_option, print_json, print_table, store_option
from dask_ballast.store.errors import BallastError

_LABELS = {
    "graph_seconds": "a task's part of its graph",
    "scheduler_seconds": "a task on the scheduler",
    "worker_seconds": "a task on its worker",
    "message_seconds": "messages from a task to the next",
    "fetch_seconds": "fetching a result",
    "barrier_seconds": "a barrier (l)",
    "byte_seconds": "a MB between workers (g)",
    "spill_seconds": "a MB spilled",
    "unspill_seconds": "a MB read back",
    "overflow_seconds": "a MB that overflows",
    "idle_seconds": "an idle worker's CPU, each second",
}


@click.command()
@click.argument("experiment", required=False, type=click.Path(path_type=Path))
@click.option("--workers", metavar="SHAPE", help="Start this local cluster.  [default: 2x1GB]")
@click.option("--address", help="Measure the cluster of this running scheduler.")
@click.option("--rounds", type=click.IntRange(1, 1000), default=5, show_default=True)
@click.option("--queries", is_flag=True, help="Instead, fit and test the query model on the experiment's queries.")
@store_option
@json_option
def calibrate(
    experiment: Path | None,
    workers: str | None,
    address: str | None,
    rounds: int,
    queries: bool,
    store: Path,
    as_json: bool,
) -> None:
    """Measure a cluster's costs, for predict and advise. EXPERIMENT names a file whose cluster to use."""
    from dask_ballast.store.calibration import write_calibration

    if sum(given is not None for given in (experiment, workers, address)) > 1:
        raise BallastError("give only one of an experiment, --workers and --address")
    if queries and not experiment:
        raise BallastError("--queries: needs an experiment file with a query workload")
    write_calibration(store)  # fail before measuring if the store cannot be written
    parts = (
        _of_queries(experiment, store) if queries and experiment else _of_cluster(experiment, workers, address, rounds)
    )
    write_calibration(store, **parts)
    if as_json:
        print_json(parts)
        return
    if queries:
        found = parts["queries"]
        phases = [(phase, f"{seconds * 1e6:.2f}") for phase, seconds in found["query_seconds"].items()]
        print_table(phases, columns=["phase", "µs a query"])
        click.echo(f"\nRelative deviation on {found['tested_queries']:,} other queries, in groups of 50:")
        rows = [(place, *(f"{error:.1%}" for error in errors.values())) for place, errors in found["errors"].items()]
        print_table(rows, columns=["lists in", "the model", "a repeat", "always the mean"])
        return
    rows = [
        (label, *(f"{value * (1e9 if 'MB' in label else 1e3):.3g}" for value in parts["costs"][name].values()))
        for name, label in _LABELS.items()
        if name in parts["costs"]
    ]
    print_table(rows, columns=["milliseconds for", "median", "least", "greatest"])


def _of_cluster(experiment: Path | None, workers: str | None, address: str | None, rounds: int) -> dict[str, Any]:
    from dask_ballast.experiments.calibration import cluster_costs
    from dask_ballast.experiments.cluster_lease import ClusterLease
    from dask_ballast.experiments.definition.files import read_keys
    from dask_ballast.experiments.definition.keys import ClusterKeys
    from dask_ballast.store.shapes import parse_shape

    keys = read_keys(experiment).cluster if experiment else ClusterKeys(address=address, workers=workers)
    lease = ClusterLease(keys)
    try:
        with lease.client(None if keys.borrowed or keys.class_name else parse_shape(keys.workers or "2x1GB")) as client:
            return cluster_costs.calibrate(client, rounds, keys.borrowed)
    finally:
        lease.discard()


def _of_queries(experiment: Path, store: Path) -> dict[str, Any]:
    from dask_ballast.experiments.calibration.query_timing import time_queries
    from dask_ballast.experiments.definition.files import read_experiment
    from dask_ballast.workloads.text.workload import Queries

    if not isinstance(workload := read_experiment(experiment).variants[0].workload, Queries):
        raise BallastError(f'{experiment}: --queries needs a workload of the kind "queries"; name another file')
    return {"queries": time_queries(workload, store)}
