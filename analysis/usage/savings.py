"""Suggests savings from recorded usage: idle clusters, oversized memory limits and lost work."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.usage.accounting import AMOUNTS, HOUR, IDLE
from dask_ballast.analysis.usage.prices import GB, Prices
from dask_ballast.analysis.usage.totals import DAY, UNNAMED, amount, percent
from dask_ballast.store.units import counted, size

# A worker begins to spill at this share of its limit, so a peak below it changes nothing in a run.
_SPILL_SHARE = 0.6
# Less than this share of what was reserved is not worth a change.
_NOTABLE_SHARE = 0.2
_WEEK = 7 * DAY


@dataclass(frozen=True)
class Saving:
    experiment: str
    text: str
    # Totals over the whole queried period.
    core_seconds: float
    byte_seconds: float
    cost: float | None


def savings(rows: pd.DataFrame, prices: Prices | None) -> list[Saving]:
    """The suggestions, largest saving first."""
    rows, found = rows[rows["reserved_core_seconds"] > 0], []
    weeks = (rows["stop"].max() - rows["start"].min()) / _WEEK if len(rows) else 0

    def add(name: str, text: str, cores: float, memory: float) -> None:
        cost, per = prices.cost(cores, memory) if prices else None, max(1.0, weeks)
        units = {"core-hours": cores / HOUR, "GB-hours": memory / GB / HOUR}
        saved = " and ".join(f"{amount(value / per)} {unit}" for unit, value in units.items() if value)
        saved += (f" (a cost of {amount(cost / per)})" if cost else "") + (" a week" if weeks >= 1 else "")
        found.append(Saving(name, f"{name} {text}, and save {saved}.", cores, memory, cost))

    for name, experiment in rows.groupby(rows["experiment"].fillna(UNNAMED)):
        runs, between_runs = (
            experiment[experiment["run"] != IDLE],
            experiment.loc[experiment["run"] == IDLE, AMOUNTS].sum(),
        )
        sums, whole = runs[AMOUNTS].sum(), experiment["reserved_core_seconds"].sum()
        if (share := between_runs["reserved_core_seconds"] / whole) > _NOTABLE_SHARE:
            text = f"had workers but no work for {percent(share)} of its time; an adaptive cluster would give them back"
            add(str(name), text, between_runs["reserved_core_seconds"], between_runs["reserved_byte_seconds"])
        if runs.empty:
            continue
        limit, last = _rounded_up(runs["peak_worker_bytes"].max() / _SPILL_SHARE), runs.sort_values("stop").iloc[-1]
        spare = (runs["reserved_byte_seconds"] * (1 - limit / runs["limit_bytes"]).clip(lower=0)).sum()
        if spare > _NOTABLE_SHARE * sums["reserved_byte_seconds"] and limit < last["limit_bytes"]:
            used = percent(sums["used_byte_seconds"] / sums["reserved_byte_seconds"])
            shape = f"{last['workers']:.0f} x {size(limit)}"
            text = f"used {used} of its memory in {counted(runs['run'].nunique(), 'run')}; {shape} would do"
            add(str(name), text, 0.0, spare)
        if (share := sums["lost_core_seconds"] / whole) > _NOTABLE_SHARE / 2:
            text = f"spent {percent(share)} of its time on work that was lost; ballast explain says why. Mend that"
            add(str(name), text, sums["lost_core_seconds"], share * sums["reserved_byte_seconds"])
    # Without prices, a core counts as the 4 GB that it usually comes with.
    return sorted(
        found, key=lambda saving: saving.cost or saving.core_seconds + saving.byte_seconds / (4 * GB), reverse=True
    )


def _rounded_up(count: float) -> float:
    """Round up to two significant digits."""
    unit = 10 ** math.floor(math.log10(count) - 1) if count > 0 else math.nan
    return math.ceil(count / unit) * unit if count > 0 else math.inf
