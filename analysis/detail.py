"""Reads a time range of a run in more detail than its overview has, for zooming in the dashboard."""

from __future__ import annotations

import copy
import json

import pandas as pd

from dask_ballast.analysis.overview import BAR_COLUMNS, SAMPLE_COLUMNS, Overview, row_blocks
from dask_ballast.analysis.thinning import merge_bars, thin_samples
from dask_ballast.store import reader

# Up to _QUICK_ROWS, raw rows are read even if a fine overview was stored. Above _MOST_ROWS they are never read.
_QUICK_ROWS, _MOST_ROWS = 80_000, 500_000
_FROM = """
    FROM json_each(?) AS block CROSS JOIN {} AS data
    ON data.rowid BETWEEN json_extract(block.value, '$[0]') AND json_extract(block.value, '$[1]')
"""
_QUERIES = {
    "samples": f"""
        SELECT data.*, max(rss_bytes, coalesce(peak_rss_bytes, 0)) AS memory_bytes
        {_FROM.format("samples")} WHERE time BETWEEN ? AND ?""",
    "tasks": f"""
        SELECT worker, status, start, stop, 1 AS count, peak_bytes, data.key AS key
        {_FROM.format("tasks")} WHERE stop >= ? AND start <= ?""",
}
_NUMBERS = {
    "samples": [name for name in SAMPLE_COLUMNS if name != "worker"],
    "tasks": ["start", "stop", "count", "peak_bytes"],
}


class Detail:
    def __init__(self, whole: Overview) -> None:
        self._whole = whole
        self._stored: dict[str, pd.DataFrame] = {}
        self._blocks: dict[str, pd.DataFrame] = {}
        # Caches each table's last excerpt, keyed by time range and block count. Rows that were written do not change.
        self._last: dict[str, tuple[object, pd.DataFrame]] = {}
        self._loading = whole.info.get("loading")

    def within(self, start: float, end: float) -> Overview:
        """A copy of the overview that has finer rows for this time range."""
        whole, part = self._whole, copy.copy(self._whole)
        if self._loading != whole.info.get("loading"):  # the run's rows were dropped
            self._loading, self._blocks, self._last = whole.info.get("loading"), {}, {}
        # Include the samples just outside the range, so that a plotted line reaches the edges.
        margin = 2 * (whole.info["settings"].get("interval") or 0.1)
        look_back = whole.seconds / 20
        fine = self._excerpt("samples", start - margin, end + margin)
        # Earlier samples give each worker's idle memory, which ``occupancy`` needs.
        outside = whole.samples[whole.samples["time"].between(start - look_back, start - margin, inclusive="left")]
        part.samples = pd.concat([outside, fine]).sort_values("time", kind="stable", ignore_index=True)
        outside = whole.bars[whole.bars["stop"].between(start - look_back, start, inclusive="left")]
        part.bars = pd.concat([outside, self._excerpt("tasks", start, end)], ignore_index=True)
        # Rows written since the overview's last refresh may belong to a worker that it does not list.
        part.samples, part.bars = (rows[rows["worker"].isin(whole.limits)] for rows in (part.samples, part.bars))
        part.window = start, end
        return part

    def _excerpt(self, table: str, start: float, end: float) -> pd.DataFrame:
        blocks = self._blocks_of(table)
        blocks = blocks[(blocks["stop"] >= start) & (blocks["start"] <= end)]
        state = start, end, len(blocks)
        if table not in self._last or self._last[table][0] != state:
            rows = self._rows(table, blocks, start, end)
            if table == "samples":
                rows = thin_samples(rows.reindex(columns=SAMPLE_COLUMNS), self._whole.time_bins, end - start)
            else:
                rows = merge_bars(rows[BAR_COLUMNS], self._whole.most_bars, end - start)
            self._last[table] = state, rows
        return self._last[table][1]

    def _rows(self, table: str, blocks: pd.DataFrame, start: float, end: float) -> pd.DataFrame:
        began, ended = blocks["start"].astype(float), blocks["stop"].astype(float)
        shares = ((ended.clip(upper=end) - began.clip(lower=start)) / (ended - began)).fillna(1)
        expected = (shares * (blocks["last"] - blocks["first"] + 1)).sum()
        name = "samples" if table == "samples" else "bars"
        if expected > _QUICK_ROWS and (len(fine := self._frame(f"fine-{name}")) or expected > _MOST_ROWS):
            rows = fine if len(fine) else getattr(self._whole, name)
            first, last = ("time", "time") if table == "samples" else ("start", "stop")
            return rows[(rows[last] >= start) & (rows[first] <= end)]
        ranges = json.dumps(blocks[["first", "last"]].to_numpy().tolist())
        rows = reader.select(self._whole.run.path, _QUERIES[table], ranges, start, end)
        return rows.astype({name: float for name in _NUMBERS[table] if name in rows})

    def _blocks_of(self, table: str) -> pd.DataFrame:
        known = self._blocks.get(table, self._frame(f"blocks-{table}"))
        later = row_blocks(self._whole.run.path, table, int(known["last"].max()) if len(known) else 0)
        self._blocks[table] = later if known.empty else known if later.empty else pd.concat([known, later])
        return self._blocks[table]

    def _frame(self, name: str) -> pd.DataFrame:
        if not self._whole.info.get("overview"):
            return pd.DataFrame()
        if name not in self._stored:
            self._stored[name] = reader.read_frame(self._whole.run.path, f"overview-{name}")
        return self._stored[name]
