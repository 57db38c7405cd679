"""The public store: its runs, and the comparisons and exports that are built on them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from dask_ballast.analysis.compare.pairs import Comparison, compare
from dask_ballast.analysis.export.formats import Selection, export
from dask_ballast.analysis.runs import StoredRuns
from dask_ballast.analysis.usage import ledger
from dask_ballast.analysis.usage.prices import prices
from dask_ballast.analysis.usage.totals import Moment, between, totals
from dask_ballast.store.schema import DEFAULT_STORE


class Store(StoredRuns):
    def compare(self, a: str, b: str) -> Comparison:
        """B against A, each named as for ``select``."""
        return compare(self, a, b)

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
        """Write the named runs, or all, as csv, parquet, json, xlsx, markdown, trace or trec.

        The first four hold every table, or only ``tables``.
        """
        named = [tables] if isinstance(tables, str) else tables
        export(Selection(self, self.select(*names), named), format, Path(output).expanduser())


def open_store(path: str | Path = DEFAULT_STORE) -> Store:
    return Store(Path(path).expanduser())
