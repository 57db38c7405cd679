"""Loads a stored run's task measurements, as the first estimates of a placement."""

from __future__ import annotations

from pathlib import Path

from dask_ballast.mapping.core.learning import Observation
from dask_ballast.store.enums import TaskStatus
from dask_ballast.store.schema import SUFFIX

# Enough to tell a kind's outliers from its usual need. More would only make the pickled plugin larger.
_ATTEMPTS_PER_KIND = 500


def load_profile(store: Path, run: str) -> list[Observation]:
    # Imported here, because schedulers import this module and must not load pandas.
    from dask_ballast.store.reader import find_run, read_table

    # An empty store gives an empty profile, so that the same program works on its first run.
    if run == "latest" and not any(store.glob(f"*{SUFFIX}")):
        return []
    tasks = read_table(find_run(store, run), "tasks")
    tasks = tasks[tasks["need_bytes"].notna() & (tasks["status"] != TaskStatus.ERROR)].fillna({"output_bytes": 0})
    tasks = tasks.groupby("prefix").tail(_ATTEMPTS_PER_KIND)
    # Largest last, so that an outlier is not forgotten: the same job will have it again.
    tasks = tasks.sort_values("need_bytes", kind="stable")
    columns = tasks[["prefix", "input_bytes", "need_bytes", "output_bytes", "need_estimated"]]
    return [
        Observation(prefix, int(inputs), int(need), int(output), bool(estimated))
        for prefix, inputs, need, output, estimated in columns.itertuples(index=False)
    ]
