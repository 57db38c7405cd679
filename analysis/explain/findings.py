"""Where a run's memory and time went. Each check says nothing when there is nothing to say."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from dask_ballast.analysis.explain.forms import Finding
from dask_ballast.store.enums import Cause, EventKind, TaskStatus
from dask_ballast.store.units import counted, duration, size

_NOTABLE_BYTES = 16_000_000
_GROWTH_BYTES, _GROWTH_PERIODS = 50_000_000, 5
_IDLE_SHARE = 0.25
_SKEW = 5
_NOTICES = (EventKind.STRATEGY_ERROR, EventKind.TOO_LARGE, EventKind.FORCED, EventKind.MISSING_DATA)
# A loss of time smaller than this, or than a twentieth of the run, is not worth a line.
_NOTABLE_SECONDS = 0.5


@dataclass(frozen=True)
class Evidence:
    info: dict[str, Any]
    workers: pd.DataFrame
    samples: pd.DataFrame
    tasks: pd.DataFrame
    events: pd.DataFrame

    @property
    def seconds(self) -> float:
        return self.info.get("figures", {}).get("seconds") or (self.samples["time"].max() if len(self.samples) else 0.0)


def find_all(run: Evidence) -> list[Finding]:
    checks = {
        "placement": _notices,
        "hungry": _hungry,
        "spill": _spill,
        "pause": _pauses,
        "growth": _growth,
        "idle": _idle,
        "skew": _skew,
        "wait": _waits,
    }
    return [Finding(kind, text) for kind, check in checks.items() for text in check(run)]


def _notices(run: Evidence) -> Iterator[str]:
    notices = run.events[run.events["kind"].isin(_NOTICES)]
    for event in notices.head(10).to_dict("records"):
        task = event["task"] if event["kind"] == EventKind.FORCED else None
        subject = event["worker"] if pd.notna(event["worker"]) else task
        yield (f"{subject}: {event['detail']}." if subject else f"{event['detail'][0].upper()}{event['detail'][1:]}.")


def _hungry(run: Evidence) -> Iterator[str]:
    tasks = run.tasks[run.tasks["peak_bytes"] >= _NOTABLE_BYTES]
    # A peak that was measured beside another task may be that task's.
    alone = run.tasks.loc[~run.tasks["peak_shared"], "prefix"]
    tasks = tasks[~tasks["peak_shared"] | ~tasks["prefix"].isin(alone)]
    top = tasks.sort_values("peak_bytes", ascending=False).drop_duplicates("prefix").head(3)
    kinds = []
    for task in top.to_dict("records"):
        note = (
            " with others beside it" if task["peak_shared"] else " or more" if task["status"] == TaskStatus.LOST else ""
        )
        kinds.append(f"{task['prefix']} ({size(task['peak_bytes'])}{note})")
    if kinds:
        yield f"Hungriest kinds of task, by greatest peak: {', '.join(kinds)}."


def _spill(run: Evidence) -> Iterator[str]:
    totals = run.samples.groupby("worker")[["spill_written_bytes", "spill_seconds"]].max()
    written = totals["spill_written_bytes"]
    if written.sum() >= _NOTABLE_BYTES:
        lost = duration(totals["spill_seconds"].sum())
        most = f"{written.idxmax()} wrote most, {size(written.max())}"
        yield f"Spilling wrote {size(written.sum())} and took {lost} of the workers' time; {most}."


def pauses(events: pd.DataFrame, end: float) -> pd.DataFrame:
    """The events that begin a pause, each with its length in ``seconds``."""
    events = events[events["kind"].isin([EventKind.PAUSED, EventKind.RESUMED, *Cause])]
    until = events.groupby("worker")["time"].shift(-1).fillna(end)
    return events.assign(seconds=until - events["time"])[events["kind"] == EventKind.PAUSED]


def _pauses(run: Evidence) -> Iterator[str]:
    paused = pauses(run.events, run.seconds)
    if len(paused):
        names = _some(sorted(set(paused["worker"])))
        lost = duration(paused["seconds"].sum())
        yield f"{counted(len(paused), 'pause')} took {lost}, on {names}."


def _growth(run: Evidence) -> Iterator[str]:
    """Peaks come and go; a leak raises the least unmanaged memory of every period above the one before."""
    growing = {}
    for worker, samples in run.samples.groupby("worker"):
        joins = run.workers.loc[run.workers["worker"] == worker, "joined"].to_numpy()[1:]
        for _, life in samples.groupby(np.searchsorted(joins, samples["time"])):
            starts = run.tasks.loc[run.tasks["worker"] == worker, "start"]
            # What one task takes slowly is its peak, and no leak.
            one_task = starts.between(life["time"].min() - 1, life["time"].max()).sum() == 1
            if len(life) >= 2 * _GROWTH_PERIODS and not one_task:
                unmanaged = (life["rss_bytes"] - life["managed_bytes"]).to_numpy()
                floors = np.array([part.min() for part in np.array_split(unmanaged, _GROWTH_PERIODS)])
                if floors[-1] - floors[0] > _GROWTH_BYTES and (np.diff(floors) > (floors[-1] - floors[0]) / 20).all():
                    growing[str(worker)] = floors[-1] - floors[0]
    if growing:
        yield (
            f"Memory that is not Dask's results only grew on {_some(list(growing))}, by up to "
            f"{size(max(growing.values()))}. Look for a leak, or a cache in a global."
        )


def _idle(run: Evidence) -> Iterator[str]:
    threads = run.workers.groupby("worker")["threads"].max()
    busy = (run.tasks["stop"] - run.tasks["start"]).groupby(run.tasks["worker"]).sum()
    shares = (busy.reindex(threads.index, fill_value=0) / threads / max(run.seconds, 1e-9)).clip(upper=1)
    idle = shares[shares < _IDLE_SHARE * shares.max()]
    if len(idle) and run.seconds > 2 * _NOTABLE_SECONDS:
        yield (
            f"Mostly idle: {_some(list(idle.index))}, busy for at most {idle.max():.0%} of the run, "
            f"against {shares.max():.0%} for {shares.idxmax()}."
        )


def _skew(run: Evidence) -> Iterator[str]:
    done = run.tasks[run.tasks["status"] == TaskStatus.OK]
    kinds = (done["stop"] - done["start"]).groupby(done["prefix"]).agg(["size", "median", "max"])
    excess = kinds["max"] - kinds["median"]
    skewed = kinds[(kinds["size"] >= 4) & (kinds["max"] > _SKEW * kinds["median"]) & (excess > _least_loss(run))]
    for prefix, kind in skewed.nlargest(2, "max").iterrows():
        yield f"Skew in {prefix}: its slowest task took {duration(kind['max'])}, the median {duration(kind['median'])}."


def _waits(run: Evidence) -> Iterator[str]:
    for prefix, reason, seconds in sorted(run.info.get("waits", ()), key=lambda wait: -wait[2])[:3]:
        if seconds >= _least_loss(run):
            yield f"For {duration(seconds)}, {prefix} waited beside an idle thread, because {reason}."


def _least_loss(run: Evidence) -> float:
    return max(_NOTABLE_SECONDS, run.seconds / 20)


def _some(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
