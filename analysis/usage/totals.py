"""Sums usage by user, experiment, line, day or another of ``GROUPS``, and formats it for display."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import parse_timedelta

from dask_ballast.analysis.usage.accounting import AMOUNTS, HOUR, PARTS, TOTALS
from dask_ballast.analysis.usage.prices import GB, Prices
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.units import MISSING

GROUPS = ("user", "experiment", "line", "day", "run", "client", "span")
DAY = 24 * HOUR
UNNAMED = "(unnamed)"
Moment = str | date | timedelta | float | None


def moment(given: Moment, name: str) -> float | None:
    """Convert to a Unix time. An age counts back from now, and a date without a zone is in UTC."""
    if given is None or isinstance(given, int | float):
        return given
    if isinstance(given, timedelta):
        return time.time() - given.total_seconds()
    with suppress(ValueError, KeyError, OverflowError):
        if isinstance(given, str) and re.fullmatch(r"[\d.]+\s*(?!M$)[a-zA-Z]+", given):
            return time.time() - float(parse_timedelta(given))
        # Only year-first dates are accepted, because 1/2/2026 is ambiguous.
        if not isinstance(given, str) or re.match(r"\d{4}-\d", given):
            return pd.Timestamp(given).timestamp()
    raise BallastError(f"{name}: cannot read {given!r}; give an age such as 30d, or a date such as 2026-12-01")


def between(rows: pd.DataFrame, since: Moment, until: Moment) -> pd.DataFrame:
    """The usage within a period. A row that is partly inside it is prorated."""
    start, stop = (rows[name].clip(moment(since, "since"), moment(until, "until")) for name in ("start", "stop"))
    share = ((stop - start) / (rows["stop"] - rows["start"])).fillna(0)
    if None not in (first := moment(since, "since"), last := moment(until, "until")) and first > last:  # type: ignore[operator]
        raise BallastError("since: is after until; swap them")
    return rows.assign(start=start, stop=stop, **{name: rows[name] * share for name in AMOUNTS})[share > 0]


def totals(rows: pd.DataFrame, by: str, prices: Prices | None) -> pd.DataFrame:
    """A row per group, sorted by descending cost or core time, or by date when grouped by day."""
    if by not in GROUPS:
        raise BallastError(f"by: {unknown('grouping', by, GROUPS)}")
    rows = rows[rows["reserved_core_seconds"] + rows["used_core_seconds"] > 0]
    keys = rows["start"] // DAY * DAY if by == "day" else rows[by].fillna(UNNAMED)
    table = with_ratios(rows[AMOUNTS].groupby(keys.rename(by)).sum(), prices).reset_index()
    if by == "day":
        return table.assign(day=pd.to_datetime(table["day"], unit="s", utc=True))
    return table.sort_values("cost" if prices else "reserved_core_seconds", ascending=False, ignore_index=True)


def with_ratios(sums: pd.DataFrame, prices: Prices | None) -> pd.DataFrame:
    cores, memory = sums["reserved_core_seconds"], sums["reserved_byte_seconds"]
    ratios = {
        "cpu_efficiency": sums["used_core_seconds"] / cores.where(cores > 0),
        "memory_efficiency": sums["used_byte_seconds"] / memory.where(memory > 0),
    } | ({"cost": prices.cost(cores, memory)} if prices else {})
    table = sums.assign(**ratios, tasks=sums["tasks"].round().astype("int64"))
    return table[[*TOTALS, *ratios, *AMOUNTS[len(TOTALS) :]]]


def overall(rows: pd.DataFrame, prices: Prices | None) -> dict[Any, Any]:
    return with_ratios(rows[AMOUNTS].sum().to_frame().T, prices).to_dict("records")[0]


def amount(value: float) -> str:
    """Format with three significant digits, or as a whole number from 100, and never with an exponent."""
    return f"{value:,.0f}" if value >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")


def percent(share: float) -> str:
    return MISSING if pd.isna(share) else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """Format the totals as a table of strings, for a terminal or a page."""
    by, cores = table.columns[0], table["reserved_core_seconds"]
    texts = {
        by: table[by].dt.strftime("%Y-%m-%d") if by == "day" else table[by].replace("", MISSING),
        **({"cost": table["cost"].map(amount)} if "cost" in table else {}),
        "core-hours": (cores / HOUR).map(amount),
        "CPU used": table["cpu_efficiency"].map(percent),
        "GB-hours": (table["reserved_byte_seconds"] / GB / HOUR).map(amount),
        "memory used": table["memory_efficiency"].map(percent),
    }
    return pd.DataFrame(texts | {part.split("_")[0]: (table[part] / cores).map(percent) for part in PARTS})
