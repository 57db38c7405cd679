"""Checks that report where a run's memory and time went. Each yields nothing unless it finds something."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dask_ballast.analysis.explain.advice import carried
from dask_ballast.analysis.explain.evidence import NOTABLE_BYTES, Evidence, Record
from dask_ballast.analysis.explain.forms import Finding
from dask_ballast.analysis.explain.guarding import overflows, prevented, too_large
from dask_ballast.store.enums import Cause, EventKind, TaskStatus
from dask_ballast.store.units import counted, duration, size

_MOST_KINDS = 3
_GROWTH_BYTES, _GROWTH_PERIODS = 50_000_000, 5
# A worker that has just started grows as it imports and warms up.
_WARM_UP_SECONDS = 10
_IDLE_SHARE = 0.25
_SKEW_FACTOR = 5
_NOTICES = (
    EventKind.STRATEGY_ERROR,
    EventKind.TOO_LARGE,
    EventKind.FORCED,
    EventKind.MISSING_DATA,
    EventKind.UNGUARDED,
)
# Lost time is not reported below this, or below a twentieth of the run.
_NOTABLE_SECONDS = 0.5


def find_all(run: Evidence) -> list[Finding]:
    with_places = (_errors, prevented, overflows, _largest_needs, _children, _actors, _carried)
    checks = {"spill": _spill, "pause": _pauses, "growth": _growth, "idle": _idle, "skew": _skew, "wait": _waits}
    return [
        *(Finding("placement", text) for text in _notices(run)),
        *(finding for check in with_places for finding in check(run)),
        *(Finding(kind, text) for kind, check in checks.items() for text in check(run)),
    ]


def _notices(run: Evidence) -> Iterator[str]:
    notices = run.events[run.events["kind"].isin(_NOTICES)]
    # _errors reports a too-large task that failed, with its line.
    failed = run.events.loc[run.events["kind"] == EventKind.TASK_ERROR, "task"]
    notices = notices[(notices["kind"] != EventKind.TOO_LARGE) | ~notices["task"].isin(failed)]
    notices = notices[(notices["kind"] != EventKind.UNGUARDED) | ~notices["detail"].duplicated()]
    for event in notices.head(10).to_dict("records"):
        task = event["task"] if event["kind"] == EventKind.FORCED else None
        subject = event["worker"] if pd.notna(event["worker"]) else task
        yield (f"{subject}: {event['detail']}." if subject else f"{event['detail'][0].upper()}{event['detail'][1:]}.")


def _errors(run: Evidence) -> Iterator[Finding]:
    groups: dict[object, list[Record]] = {}
    for error in run.facts(EventKind.TASK_ERROR):
        groups.setdefault((error["detail"].partition("(")[0], error["at"], error["made_at"]), []).append(error)
    for first, *others in list(groups.values())[:_MOST_KINDS]:
        alike = f" So did {counted(len(others), 'other task')}." if others else ""
        text, places = f"{first['task']} failed with {first['detail']}.{alike}", run.place("Raised at", first["at"])
        if "MemoryError" in first["detail"].partition("(")[0]:
            attempts = run.tasks[run.tasks["key"] == first["task"]].tail(1).to_dict("records")
            places = run.places(attempts) or places
            text += f" What to do: {change}" if (change := too_large(run, first)) else ""
        yield Finding(
            "error", text, places + ([] if any("made" in place.role for place in places) else run.places([first]))
        )


def _largest_needs(run: Evidence) -> Iterator[Finding]:
    tasks = run.tasks[run.tasks["need_bytes"] >= NOTABLE_BYTES].sort_values("need_bytes", ascending=False)
    tops = tasks.drop_duplicates("prefix")
    cut_off = tasks["status"].isin([TaskStatus.LOST, TaskStatus.REFUSED])
    # Also list kinds with lost or refused attempts, which may need far more than was measured.
    named = tops["prefix"].isin([*tops["prefix"][:_MOST_KINDS], *tasks.loc[cut_off, "prefix"].unique()[:_MOST_KINDS]])
    kinds = []
    for at, task in tops[named].iterrows():
        figure = size(task["need_bytes"])
        figure = f"{figure} or more" if cut_off[at] else f"about {figure}" if task["need_estimated"] else figure  # type: ignore[call-overload]
        kinds.append(f"{task['prefix']} ({figure})")
    if kinds:
        text = f"Hungriest kinds of task, by the most that one task needed beyond its inputs: {', '.join(kinds)}."
        # For each kind, prefer a large attempt whose lines were observed and not guessed.
        near = tasks[tasks["need_bytes"] >= 0.5 * tasks["prefix"].map(tops.set_index("prefix")["need_bytes"])]
        near = near[near["layer"].isin(tops.loc[named, "layer"])]
        best = near.sort_values(["rose_guessed", "made_guessed"], kind="stable").drop_duplicates("prefix")
        ordered = best.set_index("prefix").loc[tops.loc[named, "prefix"]]
        yield Finding("hungry", text, run.places(ordered.to_dict("records")))


def _children(run: Evidence) -> Iterator[Finding]:
    tasks = run.tasks[run.tasks["child_bytes"] >= NOTABLE_BYTES].sort_values("child_bytes", ascending=False)
    for task in tasks.drop_duplicates("prefix").head(_MOST_KINDS).to_dict("records"):
        text = (
            f"Child processes of {task['prefix']} held up to {size(task['child_bytes'])}. That is part of its need, "
            "though Dask does not count it against the worker's limit."
        )
        yield Finding("children", text)


def _actors(run: Evidence) -> Iterator[Finding]:
    calls = {
        call["task"]: call for call in sorted(run.facts(EventKind.ACTOR_GREW), key=lambda call: call["rise_bytes"])
    }
    for call in sorted(calls.values(), key=lambda call: -call["rise_bytes"])[:_MOST_KINDS]:
        text = f"The actor's method {call['task']} took about {size(call['rise_bytes'])} on {call['worker']}."
        yield Finding("actor", text, run.place("Memory rose at", call["at"], call["guessed"]))


def _carried(run: Evidence) -> Iterator[Finding]:
    for _, text, at in carried(run)[:_MOST_KINDS]:
        yield Finding("carried", text[0].upper() + text[1:], run.place("Tasks made at", at))


def _spill(run: Evidence) -> Iterator[str]:
    totals = run.samples.groupby("worker")[["spill_written_bytes", "spill_seconds"]].max()
    written = totals["spill_written_bytes"]
    if written.sum() >= NOTABLE_BYTES:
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
        names = _listed(sorted(set(paused["worker"])))
        lost = duration(paused["seconds"].sum())
        yield f"{counted(len(paused), 'pause')} took {lost}, on {names}."


def _growth(run: Evidence) -> Iterator[str]:
    """Report leaks: the minimum unmanaged memory rises in every period, which temporary peaks do not cause."""
    growing = {}
    for worker, samples in run.samples.groupby("worker"):
        joins = run.workers.loc[run.workers["worker"] == worker, "joined"].to_numpy()[1:]
        tasks = run.tasks[run.tasks["worker"] == worker]
        for incarnation, life in samples.groupby(np.searchsorted(joins, samples["time"])):
            began, ended = life["time"].min(), life["time"].max()
            own_tasks = tasks[tasks["stop"].between(began, ended)]
            if len(own_tasks) > 2 * _GROWTH_PERIODS:
                # The first task imports its libraries, which is slow and is no leak.
                began = own_tasks["stop"].min()
                life = life[life["time"] >= began]
            # Neither one task that allocates slowly nor a shuffle's buffers are a leak.
            finished = np.histogram(own_tasks["stop"], _GROWTH_PERIODS, (began, ended))[0]
            brief = ended - began < _WARM_UP_SECONDS
            steady = not incarnation and finished.min() >= 2 if brief else len(own_tasks) != 1
            shuffled = brief and own_tasks["prefix"].str.contains("transfer").any()
            if len(life) >= 2 * _GROWTH_PERIODS and steady and not shuffled and (len(own_tasks) or not len(tasks)):
                unmanaged = (life["rss_bytes"] - life["managed_bytes"]).to_numpy()
                floors = np.array([part.min() for part in np.array_split(unmanaged, _GROWTH_PERIODS)])
                # Memory of the tasks that were lost with the worker is not a leak.
                lost = tasks[(tasks["status"] == TaskStatus.LOST) & tasks["start"].between(began, ended)]
                if (
                    floors[-1] - floors[0] - lost["need_bytes"].sum() > _GROWTH_BYTES
                    and (np.diff(floors) > (floors[-1] - floors[0]) / 20).all()
                ):
                    growing[str(worker)] = floors[-1] - floors[0]
    if growing:
        yield (
            f"Memory that is not Dask's results only grew on {_listed(list(growing))}, by up to "
            f"{size(max(growing.values()))}. Look for a leak, or a cache in a global."
        )


def _idle(run: Evidence) -> Iterator[str]:
    threads = run.workers.groupby("worker")["threads"].max()
    busy = (run.tasks["stop"] - run.tasks["start"]).groupby(run.tasks["worker"]).sum()
    shares = (busy.reindex(threads.index, fill_value=0) / threads / max(run.seconds, 1e-9)).clip(upper=1)
    idle = shares[shares < _IDLE_SHARE * shares.max()]
    if len(idle) and run.seconds > 2 * _NOTABLE_SECONDS:
        yield (
            f"Mostly idle: {_listed(list(idle.index))}, busy for at most {idle.max():.0%} of the run, "
            f"against {shares.max():.0%} for {shares.idxmax()}."
        )


def _skew(run: Evidence) -> Iterator[str]:
    done = run.tasks[run.tasks["status"] == TaskStatus.OK]
    # Exclude time spent waiting for a core or for memory, which does not depend on the task.
    seconds = (done["cpu_seconds"] + done["blocked_seconds"]).where(
        lambda measured: measured > 0, done["stop"] - done["start"]
    )
    kinds = seconds.groupby([done["prefix"], done["layer"]]).agg(["size", "median", "max"])
    excess = kinds["max"] - kinds["median"]
    skewed = kinds[
        (kinds["size"] >= 4) & (kinds["max"] > _SKEW_FACTOR * kinds["median"]) & (excess > _notable_seconds(run))
    ]
    for kind in skewed.nlargest(2, "max").reset_index().to_dict("records"):
        prefix = kind["prefix"]
        yield f"Skew in {prefix}: its slowest task took {duration(kind['max'])}, the median {duration(kind['median'])}."


def _waits(run: Evidence) -> Iterator[str]:
    for prefix, reason, seconds in sorted(run.info.get("waits", ()), key=lambda wait: -wait[2])[:3]:
        if seconds >= _notable_seconds(run):
            yield f"For {duration(seconds)}, {prefix} waited beside an idle thread, because {reason}."


def _notable_seconds(run: Evidence) -> float:
    return max(_NOTABLE_SECONDS, run.seconds / 20)


def _listed(names: list[str]) -> str:
    return ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
