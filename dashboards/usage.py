"""The view of who used the cluster, how well, and what it cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pandas as pd
from bokeh.models import DatetimeAxis, Plot, Quad, Range1d

from dask_ballast.analysis.usage.accounting import AMOUNTS, HOUR, IDLE, PARTS
from dask_ballast.analysis.usage.prices import GB, Prices
from dask_ballast.analysis.usage.savings import savings
from dask_ballast.analysis.usage.totals import DAY, UNNAMED, amount, overall, percent, readable, totals
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.style import PALETTE, columns, from_zero, hover, panel

FILTERS = ("user", "experiment", "line")
_PERIODS = {"24 hours": "1d", "7 days": "7d", "30 days": "30d", "a year": "365d", "all": ""}
_PART_STYLES = dict(zip(PARTS, [
    ("useful work", PALETTE[0]), ("lost work", PALETTE[5]), ("moving data", PALETTE[4]),
    ("waiting for memory", PALETTE[1]), ("idle", "#d9dee5"),
], strict=True))  # fmt: skip
_SHOWN_ROWS, _SHOWN_SAVINGS, _MAX_BARS = 12, 4, 100
_STEPS = {1: "second", 60: "minute", HOUR: "hour", DAY: "day", 7 * DAY: "week", 28 * DAY: "four weeks"}


def usage(rows: pd.DataFrame, prices: Prices | None, chosen: Mapping[str, str] | None, stored: set[str]) -> list[Block]:
    """``chosen`` has the page's period and filters, or is None for a report, which has no links."""
    filters = {name: chosen[name] for name in FILTERS if chosen and name in chosen}
    for name, value in filters.items():
        rows = rows[rows[name].fillna(UNNAMED) == value]

    def link(**changed: str | None) -> str | None:
        given = {name: value for name, value in {**(chosen or {}), **changed}.items() if value is not None}
        return None if chosen is None else f"usage?{urlencode(given)}"

    periods = [(label, link(since=age), chosen["since"] == age) for label, age in _PERIODS.items()] if chosen else []
    head = text("usage_head", [(name, value, link(**{name: None})) for name, value in filters.items()], periods)
    if not rows["reserved_core_seconds"].sum():
        return [head, text("note", "Nothing was reserved in this time.")]
    blocks: list[Block] = [head, text("totals", _headline(overall(rows, prices)))]
    # Savings are computed per experiment, so they would be wrong for the rows of one user or line.
    if not filters.keys() - {"experiment"} and (found := savings(rows, prices)[:_SHOWN_SAVINGS]):
        blocks.append(text("savings", [(each.text, link(experiment=each.experiment)) for each in found]))
    blocks += [text("legend", _PART_STYLES.values()), _over_time(rows)]
    for by in (name for name in (*FILTERS, "run") if name not in filters):
        table = totals(rows[rows[by] != IDLE] if by in ("line", "run") else rows, by, prices)
        shown = table.head(_SHOWN_ROWS)
        links = [
            link(**{by: key}) if by != "run" else f"run?{urlencode({'id': key})}" if chosen and key in stored else None
            for key in shown[by]
        ]
        texts = readable(shown).iloc[:, : -len(PARTS)]
        widths = 100 * shown[PARTS].to_numpy() / max(table["reserved_core_seconds"].max(), 1e-9)
        bars = [list(zip(row, _PART_STYLES.values(), strict=True)) for row in widths]
        if len(table) > (by == "experiment" and chosen is None):
            blocks.append(text("usage_table", by, texts, links, bars, len(table) - len(shown)))
    return blocks


def _headline(sums: dict[str, float]) -> dict[str, str]:
    return ({"cost": amount(sums["cost"])} if "cost" in sums else {}) | {
        "core-hours reserved": amount(sums["reserved_core_seconds"] / HOUR),
        "of their CPU used": percent(sums["cpu_efficiency"]),
        "GB-hours reserved": amount(sums["reserved_byte_seconds"] / GB / HOUR),
        "of that memory used": percent(sums["memory_efficiency"]),
        "idle": percent(sums["idle_core_seconds"] / sums["reserved_core_seconds"]),
    }


def _over_time(rows: pd.DataFrame) -> list[Any]:
    first, last = rows["start"].min(), rows["stop"].max()
    step = next((step for step in _STEPS if (last - first) / step <= _MAX_BARS), max(_STEPS))
    edges = np.arange(first // step, last // step + 2) * step
    sums = _per_bin(rows, edges) / HOUR
    dates, per = Range1d(start=1000 * edges[0], end=1000 * edges[-1]), _STEPS[step]
    cores = {label: (sums[part], colour) for part, (label, colour) in _PART_STYLES.items()}
    used, reserved = sums["used_byte_seconds"] / GB, sums["reserved_byte_seconds"] / GB
    memory = {"used": (used, PALETTE[2]), "unused": ((reserved - used).clip(lower=0), _PART_STYLES[PARTS[-1]][1])}
    return [
        _stacked(f"Core-hours reserved, each {per}", "cores", edges, dates, cores),
        _stacked(f"GB-hours reserved, each {per}: used (green) and unused", "gb-hours", edges, dates, memory),
    ]


def _per_bin(rows: pd.DataFrame, edges: np.ndarray) -> pd.DataFrame:
    """Sum the amounts per time bin, dividing each row among its bins in proportion to the overlap."""
    first, last = np.searchsorted(edges, rows["start"], "right") - 1, np.searchsorted(edges, rows["stop"])
    row = np.repeat(np.arange(len(rows)), last - first)
    bar = first[row] + np.arange(len(row)) - np.searchsorted(row, row)
    start, stop = rows["start"].to_numpy()[row], rows["stop"].to_numpy()[row]
    share = (np.minimum(stop, edges[bar + 1]) - np.maximum(start, edges[bar])) / (stop - start)
    return pd.DataFrame(
        {name: np.bincount(bar, rows[name].to_numpy()[row] * share, len(edges) - 1) for name in AMOUNTS}
    )


def _stacked(title: str, name: str, edges: np.ndarray, dates: Any, parts: dict[str, tuple[Any, str]]) -> Plot:
    values = np.array([part for part, _ in parts.values()])
    tops, gap, count = values.cumsum(axis=0), 0.08 * (edges[1] - edges[0]), len(edges) - 1
    plot = panel(title, "date (UTC)", "", dates, from_zero(tops.max()), height=250, x_axis=DatetimeAxis)
    plot.min_border_right = 36  # the last tick is at the frame's edge, and half of its label lies beyond
    source = columns(
        left=np.tile(1000 * (edges[:-1] + gap), len(parts)), right=np.tile(1000 * (edges[1:] - gap), len(parts)),
        bottom=(tops - values).ravel(), top=tops.ravel(), value=[amount(value) for value in values.ravel()],
        part=np.repeat(list(parts), count).tolist(),
        colour=[colour for _, colour in parts.values() for _ in range(count)],
    )  # fmt: skip
    bars = Quad(left="left", right="right", bottom="bottom", top="top", fill_color="colour", line_color=None)
    tips = ("from", "@left{%F %H:%M}"), ("", "@part: @value")
    hover(plot, [plot.add_glyph(source, bars, name=name)], *tips, formatters={"@left": "datetime"})
    return plot
