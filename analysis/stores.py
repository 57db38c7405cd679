"""The public ``Store``, which adds comparisons, plots, reports, usage and exports to ``StoredRuns``."""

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
    """A folder of runs, as ``open_store`` returns it. It lists, compares, draws and exports them."""

    def compare(self, a: str, b: str) -> Comparison:
        """Each figure's ratio of ``b`` to ``a``, with its interval and verdict.

        Parameters
        ----------
        a, b
            A run's id, ``"latest"``, an experiment, ``"experiment:strategy"`` or a series' id.
        """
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
        """Write an HTML report that needs no network.

        Parameters
        ----------
        output
            The file to write.
        *names
            The runs, as for ``select``; by default all.
        """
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
        """Write runs in another format.

        Parameters
        ----------
        output
            A folder for ``"csv"`` and ``"parquet"``, and a file for the others.
        *names
            The runs, as for ``select``; by default all.
        format
            ``"csv"``, ``"parquet"``, ``"json"``, ``"xlsx"``, ``"markdown"``, ``"latex"``, ``"trace"`` or ``"trec"``.
        tables
            For the first four formats, the tables to keep; by default all.
        """
        named = [tables] if isinstance(tables, str) else tables
        export(Selection(self, self.select(*names), named), format, Path(output).expanduser())


def open_store(path: str | Path = DEFAULT_STORE) -> Store:
    """Open a folder of stored runs.

    Parameters
    ----------
    path
        The folder that ``record`` or a command was given as its store.

    Examples
    --------
    >>> with ballast.record(client, store="sums", name="nightly"):
    ...     total = client.submit(sum, range(20)).result()
    >>> ballast.open_store("sums").runs["experiment"].tolist()
    ['nightly']
    """
    return Store(Path(path).expanduser())
