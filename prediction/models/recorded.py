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

# Factors for time and for need: by phase, and under None for any other.
Scales = Mapping[str | None, tuple[float, float]]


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


def scales_of(nominal: Mapping[str, Any], tasks: pd.DataFrame) -> Scales:
    """What makes each phase cost what its recorded tasks did."""
    both = pd.DataFrame(nominal, ["seconds", "bytes"]).T
    both = both.join(tasks.groupby("prefix")[["cpu_seconds", "need_bytes"]].sum(), how="inner")
    # Memory is read in pages, and freed pages hide it, so its scale is bounded.
    needs = (both["need_bytes"] / both["bytes"].clip(lower=1)).clip(0.3, 3)
    scales = dict(zip(both.index, zip(both["cpu_seconds"] / both["seconds"], needs, strict=True), strict=True))
    return scales | {None: (both["cpu_seconds"].sum() / both["seconds"].sum(), 1.0)} if scales else {}


def own_times(tasks: pd.DataFrame) -> pd.DataFrame:
    """Where the kernel did not divide a task's time, all of it counts as CPU."""
    whole = tasks["stop"] - tasks["start"]
    zeros = dict.fromkeys(["blocked_seconds", "need_bytes", "output_bytes"], 0)
    return tasks.assign(cpu_seconds=tasks["cpu_seconds"].fillna(whole)).fillna(zeros)
