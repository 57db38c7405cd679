"""The public store: its runs, and the comparisons and exports that are built on them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dask_ballast.analysis.compare.pairs import Comparison, compare
from dask_ballast.analysis.export.formats import Selection, export
from dask_ballast.analysis.runs import StoredRuns
from dask_ballast.store.schema import DEFAULT_STORE


class Store(StoredRuns):
    def compare(self, a: str, b: str) -> Comparison:
        """B against A, each named as for ``select``."""
        return compare(self, a, b)

    def export(self, output: str | Path, *names: str, format: str, tables: Sequence[str] = ()) -> None:
        """Write the named runs, or all, as csv, parquet, json, xlsx, markdown, trace or trec.

        The first four hold every table, or only ``tables``.
        """
        named = [tables] if isinstance(tables, str) else tables
        export(Selection(self, self.select(*names), named), format, Path(output).expanduser())


def open_store(path: str | Path = DEFAULT_STORE) -> Store:
    return Store(Path(path).expanduser())
