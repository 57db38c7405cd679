"""The downsampled data that the dashboard and reports draw for a run.

Its size is bounded whatever the run's size. A live run's overview is refreshed by reading only the new rows.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.analysis.explain.building import explain
from dask_ballast.analysis.explain.deaths import departures
from dask_ballast.analysis.explain.forms import grouped
from dask_ballast.analysis.explain.lines import lines_with_tasks
from dask_ballast.analysis.runs import Run, evidence
from dask_ballast.analysis.thinning import merge_bars, thin_samples
from dask_ballast.store import reader
from dask_ballast.store.enums import Cause, EventKind, RunStatus
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.writer import RunWriter

# A run with more rows than this has its overview stored when it ends.
LARGE_ROWS = 100_000
_CHUNK_ROWS = 200_000
_STORED = ("samples", "bars", "pairs", "work", "notes", "lines")
# The finer overview that is stored for zooming has this many times the rows.
_FINER = 16
_BLOCK_ROWS = 1024
BAR_COLUMNS = ["worker", "status", "start", "stop", "count", "peak_bytes", "key"]
SAMPLE_COLUMNS = [
    "time",
    "worker",
    "rss_bytes",
    "managed_bytes",
    "spilled_bytes",
    "sent_bytes",
    "memory_bytes",
    "overflow_bytes",
]


class Overview:
    def __init__(self, run: Run, fineness: int = 1) -> None:
        self.run, self.fineness = run, fineness
        # The time range that the user has zoomed to.
        self.window: tuple[float, float] | None = None
        self.info: dict[str, Any] = {}
        self._reset()
        self.refresh()

    def _reset(self) -> None:
        self._rows_read: dict[str, int] = {}
        self._departure_count = 0
        self.lines = pd.DataFrame()
        self.workers = self.events = self.steps = pd.DataFrame()
        # Downsampled samples; task attempts, merged if many; bytes per pair of workers; time and attempts per worker.
        self.samples = self.bars = self.pairs = self.work = pd.DataFrame()
        # The output of ``explain``: each sentence, with the detail lines shown under it.
        self.notes = pd.DataFrame(columns=["text", "lines"])

    @property
    def running(self) -> bool:
        return bool(self.info["status"] == RunStatus.RUNNING)

    @property
    def limits(self) -> dict[str, float]:
        """Each worker's limit in bytes, or NaN, with w2 before w10."""
        limits = dict(zip(self.workers["worker"], self.workers["memory_limit_bytes"], strict=True))
        return {name: limits[name] for name in sorted(limits, key=lambda name: (len(name), name))}

    @property
    def seconds(self) -> float:
        return float(self.samples["time"].max()) if len(self.samples) else 0.0

    @property
    def span(self) -> tuple[float, float]:
        return self.window or (0.0, self.seconds)

    @property
    def threads(self) -> dict[str, int]:
        return dict(zip(self.workers["worker"], self.workers["threads"], strict=True))

    @property
    def time_bins(self) -> int:
        return self.fineness * max(32, min(600, 20_000 // max(1, len(self.limits))))

    @property
    def most_bars(self) -> int:
        return self.fineness * max(4000, min(30_000, 80 * len(self.limits)))

    def refresh(self) -> bool:
        """Read what was written since the last call, and return whether anything changed."""
        if self.info and not self.running:
            return False
        before, self.info = self.info, self.run.info
        if (before.get("written"), before.get("status")) == (self.info["written"], self.info["status"]):
            return False
        if before.get("loading") != self.info.get("loading"):
            self._reset()
        for table in ("workers", "events", "steps"):
            for rows in self._new_rows(table):
                setattr(
                    self, table, _joined(getattr(self, table), _with_held_seconds(rows) if table == "events" else rows)
                )
        self.events = self.events.sort_values("time", kind="stable", ignore_index=True)
        if self.info.get("overview"):
            for name in _STORED:
                setattr(self, name, reader.read_frame(self.run.path, f"overview-{name}"))
            self.samples = self.samples.reindex(columns=SAMPLE_COLUMNS)  # an older run lacks the newer ones
        else:
            self._aggregate_new_rows()
            self._explain()
        return True

    def _aggregate_new_rows(self) -> None:
        for rows in self._new_rows("samples"):
            rows["memory_bytes"] = rows[["rss_bytes", "peak_rss_bytes"]].max(axis=1)
            self.samples = thin_samples(_joined(self.samples, rows[SAMPLE_COLUMNS]), self.time_bins)
        for rows in self._new_rows("tasks"):
            rows = rows.assign(count=1, seconds=rows["stop"] - rows["start"])
            self.bars = merge_bars(_joined(self.bars, rows[BAR_COLUMNS]), self.most_bars)
            self.work = _summed(self.work, rows[["worker", "seconds", "count"]], ["worker"])
        for rows in self._new_rows("transfers"):
            self.pairs = _summed(self.pairs, rows[["source", "target", "bytes"]], ["source", "target"])
        # A worker may have joined, and been sampled, since the workers were read.
        for rows in self._new_rows("workers"):
            self.workers = _joined(self.workers, rows)

    def _explain(self) -> None:
        # The findings need every row, so they wait for the end.
        if self.running:
            if (count := int(self.events["kind"].isin(list(Cause)).sum())) == self._departure_count:
                return
            self._departure_count, deaths, findings = count, departures(evidence(self.run)), []
        else:
            explanation = explain(self.run.run_id, tables := evidence(self.run))
            self.lines = lines_with_tasks(tables)
            deaths, findings = explanation.deaths, explanation.findings
        entries = [*grouped(deaths), *((found.text, found.places, []) for found in findings)]
        notes = [(text, [*map(str, places), *lines]) for text, places, lines in entries]
        self.notes = pd.DataFrame(notes, columns=["text", "lines"])

    def _new_rows(self, table: str) -> Iterator[pd.DataFrame]:
        """Yield the unread rows in chunks, to keep memory low and read locks short. The first may be empty."""
        while True:
            first, done = table not in self._rows_read, self._rows_read.get(table, 0)
            rows = reader.read_table(self.run.path, table, done, _CHUNK_ROWS)
            self._rows_read[table] = done + len(rows)
            if first or len(rows):
                yield rows
            if len(rows) < _CHUNK_ROWS:
                return


def store_overview(writer: RunWriter) -> None:
    """Store the overview of a large run that has ended, so that it opens quickly."""
    if not writer.missing and reader.count_rows(writer.path) > LARGE_ROWS:
        overview = Overview(Run(writer.path), _FINER)
        for name, table in (("samples", "samples"), ("bars", "tasks")):
            writer.put_frame(f"overview-fine-{name}", getattr(overview, name))
            writer.put_frame(f"overview-blocks-{table}", row_blocks(writer.path, table))
        overview.fineness = 1
        overview.samples = thin_samples(overview.samples, overview.time_bins)
        overview.bars = merge_bars(overview.bars, overview.most_bars)
        for name in _STORED:
            writer.put_frame(f"overview-{name}", getattr(overview, name))
        writer.update(RunInfo(overview=True))


def row_blocks(path: Path, table: str, after: int = 0) -> pd.DataFrame:
    """The time range of each block of rows. This replaces an SQL index, which would slow the recording."""
    start, stop = ("time", "time") if table == "samples" else ("start", "stop")
    listed = f"min(rowid) AS first, max(rowid) AS last, min({start}) AS start, max({stop}) AS stop"
    return reader.select(path, f"SELECT {listed} FROM {table} WHERE rowid > ? GROUP BY rowid / {_BLOCK_ROWS}", after)


def _with_held_seconds(events: pd.DataFrame) -> pd.DataFrame:
    """Add a ``seconds`` column with the time for which each held task waited."""
    facts = events.loc[events["kind"] == EventKind.HELD, "facts"].dropna()
    seconds = facts.map(lambda text: json.loads(text).get("seconds")).astype(float)
    return events.assign(seconds=seconds.reindex(events.index))


def _joined(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([old, new], ignore_index=True) if len(old) else new


def _summed(old: pd.DataFrame, new: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    return _joined(old, new).groupby(keys, as_index=False).sum()
