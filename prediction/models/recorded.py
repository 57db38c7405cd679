"""What a stored run tells a forecast, and how its nominal costs compare with the measured ones."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from dask_ballast.analysis.runs import Run
from dask_ballast.store import reader
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.forecast import Recorded

# Factors for time and for need: by phase and superstep, by phase, and under None for any other.
Scales = Mapping[Any, tuple[float, float]]


def recorded(run: Run, calibration: Mapping[str, Any]) -> Recorded:
    if (frame := reader.read_frame(run.path, "outline")).empty or run.steps.empty:
        raise BallastError(f"run {run.run_id} did not finish; predict a built-in workload from a run that did")
    return Recorded(
        run_id=run.run_id,
        keys=run.info["settings"]["workload"],
        outline=json.loads(frame["json"].iloc[0]),
        seconds=run.info["figures"]["seconds"],
        workers=run.workers["worker"].nunique(),
        held_bytes=int(run.samples.groupby("worker")[["managed_bytes", "spilled_bytes"]].first().sum().sum()),
        tasks=own_times(run.tasks.query("status == 'ok'").drop_duplicates("key")),
        steps=run.steps,
        own_table=partial(reader.read_frame, run.path),
        calibration=calibration,
    )


def scales_of(nominal: Mapping[tuple[str, int], list[float]], tasks: pd.DataFrame, by_step: bool) -> Scales:
    """What makes each phase cost what its recorded tasks did."""
    rows = [(*key, *sums) for key, sums in nominal.items()]
    measured = (tasks if by_step else tasks.assign(step=0)).groupby(["prefix", "step"])[["cpu_seconds", "need_bytes"]]
    both = pd.DataFrame(rows, columns=["prefix", "step", "seconds", "bytes"]).set_index(["prefix", "step"])
    both = both.join(measured.sum(), how="inner")
    by_kind = both.groupby(level=0).sum()
    # Memory is read in pages, and freed pages hide it, so its scale is bounded and never by step.
    needs = (by_kind["need_bytes"] / by_kind["bytes"].clip(lower=1)).clip(0.3, 3).to_dict()
    scales: dict[Any, tuple[float, float]] = {}
    for kind, scale in (by_kind["cpu_seconds"] / by_kind["seconds"]).items():
        scales[kind] = (scale, needs[kind])
    for key, scale in zip(both.index, both["cpu_seconds"] / both["seconds"], strict=True):
        scales[key] = (scale, needs[key[0]])
    if len(both):
        scales[None] = (both["cpu_seconds"].sum() / both["seconds"].sum(), 1.0)
    return scales


def own_times(tasks: pd.DataFrame) -> pd.DataFrame:
    """Where the kernel did not divide a task's time, all of it counts as CPU."""
    whole = tasks["stop"] - tasks["start"]
    zeros = dict.fromkeys(["blocked_seconds", "need_bytes", "output_bytes"], 0)
    return tasks.assign(cpu_seconds=tasks["cpu_seconds"].fillna(whole)).fillna(zeros)
