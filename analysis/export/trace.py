"""Writes a run's timeline in Chrome's trace format, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.analysis.runs import Run

_MICROSECONDS = 1e6


def write_trace(run: Run, output: Path) -> None:
    with output.open("w", encoding="utf-8") as file:
        file.write('{"displayTimeUnit": "ms", "traceEvents": [\n')
        for index, event in enumerate(_events(run)):
            file.write(",\n" * (index > 0) + json.dumps(event))
        file.write("\n]}\n")


def _events(run: Run) -> Iterator[dict[str, Any]]:
    numbers = {name: number for number, name in enumerate(run.workers["worker"].unique(), 1)}
    for name, number in {"scheduler": 0, **numbers}.items():
        yield {"ph": "M", "name": "process_name", "pid": number, "tid": 0, "args": {"name": name}}
    # Slices of one track must not overlap, so each takes the first track that is free.
    free_at: dict[str, list[int]] = {name: [] for name in numbers}
    for task in run.tasks.to_dict("records"):
        start, stop = (round(task[end] * _MICROSECONDS) for end in ("start", "stop"))
        tracks = free_at[task["worker"]]
        track = next((at for at, until in enumerate(tracks) if until <= start), len(tracks))
        tracks[track : track + 1] = [stop]
        place = {"pid": numbers[task["worker"]], "tid": track + 1, "ts": start, "dur": max(0, stop - start)}
        facts = _known(task, "key", "status", "input_bytes", "output_bytes", "peak_bytes")
        yield {"ph": "X", "name": task["prefix"], "cat": "task", **place, "args": facts}
    for sample in run.samples.to_dict("records"):
        place = {"pid": numbers[sample["worker"]], "ts": round(sample["time"] * _MICROSECONDS)}
        yield {
            "ph": "C",
            "name": "memory",
            **place,
            "args": _known(sample, "rss_bytes", "spilled_bytes", "overflow_bytes"),
        }
    for event in run.events.dropna(subset="time").to_dict("records"):
        place = {"pid": numbers.get(event["worker"], 0), "tid": 0, "ts": round(event["time"] * _MICROSECONDS)}
        yield {"ph": "i", "s": "p", "name": event["kind"], **place, "args": _known(event, "task", "detail")}


def _known(row: dict[Any, Any], *names: str) -> dict[str, Any]:
    return {name: row[name] for name in names if pd.notna(row[name])}
