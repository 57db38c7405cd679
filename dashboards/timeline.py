"""The timeline: each worker's task attempts, the waits for memory, and event markers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from bokeh.models import HBar

from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.thinning import merge_bars
from dask_ballast.dashboards.marks import KINDS, SCHEDULER, Marks
from dask_ballast.dashboards.style import INK, MEGABYTE, caption, columns, hover, name_ticks, panel, shortened, slots
from dask_ballast.store.enums import EventKind, TaskStatus
from dask_ballast.store.units import counted

WAITING = "#D55E00"
HELD = "its worker had no room for it yet"
_MAX_WAITS = 2000
_ROW_HEIGHT, _MAX_LANES, _KEY_CHARS = 0.72, 16, 80
# Past this many bars outlines cover the fill, and double the time to paint.
_OUTLINED_BARS = 2000


def needs_scheduler_row(run: Overview) -> bool:
    without_worker = run.events["worker"].isna() & run.events["kind"].isin(KINDS)
    return "wait_spans" in run.info or bool(without_worker.any())


class Timeline:
    def __init__(self, colours: dict[str, str], time: Any, scheduler_row: bool, threads: int) -> None:
        self._colours = colours
        self._rows = {name: at for at, name in enumerate([SCHEDULER] * scheduler_row + list(colours))}
        height, rows = min(560, 110 + max(26, 9 * threads) * len(self._rows)), slots(len(self._rows), downward=True)
        rows.end = -0.6 - len(self._rows) * 18 / (height - 75)  # room for the caption
        self.plot = plot = panel("", "time (s)", "worker", time, rows, height, zooms=True)
        name_ticks(plot.yaxis, list(self._rows), 20)
        plot.ygrid.visible = False
        self._caption = caption(plot)
        self._source = columns("y", "height", "start", "stop", "colour", "edge", "alpha", "key", "count", "peak")
        visuals: Any = {"fill_color": "colour", "fill_alpha": "alpha", "line_color": "edge", "line_width": 0.6}
        self._bar = HBar(y="y", height="height", left="start", right="stop", **visuals)
        hover(
            plot, [plot.add_glyph(self._source, self._bar, name="tasks")],
            ("task", "@key"), ("peak memory", "@peak{MB}"),
            ("from", "@start{0,0.000} s to @stop{0,0.000} s"), ("attempts in this bar", "@count"), limit=3,
        )  # fmt: skip
        self._waits = columns("y", "height", "start", "stop", "key", "reason", "count")
        stripe = HBar(y="y", height="height", left="start", right="stop", fill_color=WAITING, line_color=WAITING)
        hover(
            plot, [plot.add_glyph(self._waits, stripe, name="waits")], ("waited", "@key"), ("because", "@reason"),
            ("from", "@start{0,0.000} s to @stop{0,0.000} s"), ("waits in this bar", "@count"), limit=3,
        )  # fmt: skip
        self._marks = Marks(plot)

    def show(self, run: Overview) -> None:
        bars = _in_view(run.bars, run)
        peak = bars["peak_bytes"].to_numpy("float32") / np.float32(MEGABYTE)
        known = np.nan_to_num(peak)
        # As RGBA numbers, which reach the browser as one buffer and need no parsing there.
        colour = bars["worker"].map({name: _rgba(each) for name, each in self._colours.items()}).to_numpy("uint32")
        self._bar.line_alpha = float(len(bars) <= _OUTLINED_BARS)
        lane, lanes = _lanes(bars)
        self._source.data = {
            "y": bars["worker"].map(self._rows).to_numpy(float) + _ROW_HEIGHT * ((lane + 0.5) / lanes - 0.5),
            "height": _ROW_HEIGHT / lanes,
            "start": bars["start"].to_numpy("float64"),
            "stop": bars["stop"].to_numpy("float64"),
            "colour": np.where(bars["status"] == TaskStatus.OK, colour, _rgba(INK)).astype("uint32"),
            "edge": colour,
            "alpha": 0.25 + 0.55 * known / known.max(initial=1),
            "key": [
                shortened(key, _KEY_CHARS) + f" ({status})" * (status != TaskStatus.OK)
                for key, status in zip(bars["key"].tolist(), bars["status"].tolist(), strict=True)
            ],
            "count": bars["count"].to_numpy("int32"),
            "peak": peak,
        }
        attempts = int(bars["count"].sum())
        merged = f", merged into {counted(len(bars), 'bar')}" if len(bars) < attempts else ""
        self._caption.text = f"{counted(attempts, 'attempt')}{' in view' if run.window else ''}{merged}"
        self._show_waits(run)
        self._marks.show(run, self._rows)

    def _show_waits(self, run: Overview) -> None:
        spans, held = run.info.get("wait_spans", []), _held(run)
        if not spans and held.empty and not len(self._waits.data["y"]):
            return
        on_scheduler = pd.DataFrame(spans, columns=["key", "status", "start", "stop"]).assign(worker=SCHEDULER)
        on_workers = held.assign(key=held["task"], status=HELD, start=held["time"] - held["seconds"], stop=held["time"])
        waits = pd.concat([on_scheduler, on_workers[on_scheduler.columns]]).astype({"start": float, "stop": float})
        waits = _in_view(waits[waits["worker"].isin(self._rows)], run).reset_index(drop=True)
        # merge_bars keeps the key with the largest peak_bytes, so passing durations keeps the longest wait.
        waits = waits.assign(count=1, peak_bytes=waits["stop"] - waits["start"])
        waits = merge_bars(waits, _MAX_WAITS, run.span[1] - run.span[0])
        # The scheduler's row has a lane per reason for waiting. Waits on a worker are drawn under its bars.
        reasons = list(dict.fromkeys(on_scheduler["status"]))
        lanes = {reason: 0.8 * ((at + 0.5) / len(reasons) - 0.5) for at, reason in enumerate(reasons)} | {HELD: 0.43}
        self._waits.data = {
            "y": waits["worker"].map(self._rows).to_numpy(float) + waits["status"].map(lanes).to_numpy(float),
            "height": np.where(waits["status"] == HELD, 0.1, min(0.3, 0.55 / max(1, len(reasons)))),
            "start": waits["start"].to_numpy(float),
            "stop": waits["stop"].to_numpy(float),
            "key": waits["key"].fillna("-").tolist(),
            "reason": waits["status"].tolist(),
            "count": waits["count"].tolist(),
        }


def _lanes(bars: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Give overlapping attempts on a worker separate lanes. Return each bar's lane and its worker's lane count."""
    lane, lanes = np.zeros(len(bars)), np.ones(len(bars))
    starts, stops = bars["start"].to_numpy(float), bars["stop"].to_numpy(float)
    # Merged bars combine threads, so they all stay in one lane.
    for rows in bars.groupby("worker").indices.values() if bars["count"].max() == 1 else ():
        ends: list[float] = []
        for at in sorted(rows, key=starts.__getitem__):
            free = next((index for index, end in enumerate(ends) if end <= starts[at]), len(ends) % _MAX_LANES)
            ends[free : free + 1], lane[at] = [stops[at]], free
        lanes[rows] = len(ends)
    return lane, lanes


def waiting(run: Overview) -> list[tuple[float, str, str]]:
    """Total waits as (seconds, tasks, reason), the longest first."""
    held = _held(run)["seconds"]
    rows = [(seconds, kind, reason) for kind, reason, seconds in run.info.get("waits", ())]
    return sorted(rows + [(float(held.sum()), counted(len(held), "task"), HELD)] * bool(len(held)), reverse=True)


def _held(run: Overview) -> pd.DataFrame:
    """Events of tasks held on a worker. Holds on the scheduler have no duration here, and are in ``wait_spans``."""
    return run.events[(run.events["kind"] == EventKind.HELD) & run.events["seconds"].notna()]


def _in_view(bars: pd.DataFrame, run: Overview) -> pd.DataFrame:
    return bars[(bars["stop"] >= run.window[0]) & (bars["start"] <= run.window[1])] if run.window else bars


def _rgba(colour: str) -> int:
    return int(f"{colour[1:]}ff", 16)
