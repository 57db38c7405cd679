"""The public store: its runs, and the comparisons and exports that are built on them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.analysis.compare.conclusion import Decision, decide
from dask_ballast.analysis.compare.conditions import ALL_SERIES
from dask_ballast.analysis.compare.pairs import Comparison, compare
from dask_ballast.analysis.export.formats import Selection, export
from dask_ballast.analysis.runs import StoredRuns, from_above
from dask_ballast.analysis.usage import ledger
from dask_ballast.analysis.usage.prices import prices
from dask_ballast.analysis.usage.totals import Moment, between, totals
from dask_ballast.store.schema import DEFAULT_STORE


class Store(StoredRuns):
    def compare(self, a: str, b: str) -> Comparison:
        """B against A, each named as for ``select``."""
        return compare(self, a, b)

    def conclusion(self, experiment: str, series: str | None = None) -> Decision:
        """Who won among an experiment's variants, with ``winner``, ``text`` and the ``table`` of their figures.

        Parameters
        ----------
        experiment
            Its name.
        series
            The id of one of its series, or ``"all"``; by default the last.
        """
        return decide(self, self.select(experiment), series)

    def plot(self, figure: str, *names: str) -> Any:
        """A Bokeh figure over the variants of the named runs, or of all.

        Parameters
        ----------
        figure
            ``"time"``, ``"memory"``, ``"network"``, ``"deaths"`` or ``"speed-up"``.
        *names
            As for ``select``.
        """
        return from_above("dashboards.plots:of_runs")(self, figure, names)

    def report(self, output: str | Path, *names: str) -> None:
        """Write the HTML report of the named runs, or of all, to ``output``."""
        runs = self.select(*names)
        # Runs that are named one by one are all wanted, whatever their series.
        series = ALL_SERIES if runs["run_id"].isin(names).sum() > 1 else None
        from_above("dashboards.report:write_report")(self, runs, Path(output).expanduser(), series)

    def usage(
        self, by: str = "user", since: Moment = None, until: Moment = None, *, machines: str | Path | None = None
    ) -> pd.DataFrame:
        """What was reserved and used, with its cost where prices are set.

        Parameters
        ----------
        by
            ``"user"``, ``"experiment"``, ``"line"``, ``"day"``, ``"run"``, ``"client"`` or ``"span"``.
        since, until
            An age such as ``"30d"``, or a date, which is in UTC unless it has a zone.
        machines
            A file of machine types to take the prices from, in place of ``ballast.prices``.
        """
        return totals(between(ledger.of_store(self.path), since, until), by, prices(machines))

    def export(self, output: str | Path, *names: str, format: str, tables: Sequence[str] = ()) -> None:
        """Write the named runs, or all, as csv, parquet, json, xlsx, markdown, latex, trace or trec.

        The first four hold every table, or only ``tables``.
        """
        named = [tables] if isinstance(tables, str) else tables
        export(Selection(self, self.select(*names), named), format, Path(output).expanduser())


def open_store(path: str | Path = DEFAULT_STORE) -> Store:
    return Store(Path(path).expanduser())
