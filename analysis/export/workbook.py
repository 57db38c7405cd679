"""Writes tables as the sheets of an Excel workbook."""

from __future__ import annotations

from datetime import date, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import xlsxwriter

from dask_ballast.analysis.export.values import plain
from dask_ballast.store.errors import BallastError

EXCEL_ROWS = 1_048_575
_CELL_CHARACTERS, _LARGEST_INTEGER, _FIRST_YEAR = 32_767, 10**15, 1901
_WIDEST = 60
# Keyed by the suffix of a column's name. Cells keep their exact values; the format shows them with a unit.
_NUMBER_FORMATS = {
    ("bytes",): '[>=1000000]#,##0.0,," MB";[>=1000]0.0," kB";0" B"',
    ("seconds", "time", "start", "stop", "joined", "arrival"): '#,##0.000" s"',
    ("percent",): '0" %"',
}


class _Exact(float):
    """A float that is written in full: XlsxWriter writes 16 digits, and a round trip needs 17."""

    def __format__(self, specification: str) -> str:
        return float.__repr__(self).upper()


def _cells(column: pd.Series[Any]) -> list[Any]:
    """A column is text throughout if Excel would round any of its integers or times."""
    values = column.tolist()
    cells = [_cell(value) for value in values]
    if any(type(value) is int and abs(value) >= _LARGEST_INTEGER for value in cells):
        return [str(cell) if type(cell) is int else cell for cell in cells]
    times = [cell for cell in cells if isinstance(cell, date)]
    if any(
        moment.year < _FIRST_YEAR or getattr(moment, "microsecond", 0) % 1000 or getattr(moment, "nanosecond", 0)
        for moment in times
    ):
        return [plain(value) for value in values]
    return [cell.to_pydatetime() if isinstance(cell, pd.Timestamp) else cell for cell in cells]


def _cell(value: Any) -> Any:
    if isinstance(value, date) and value is not pd.NaT:
        return pd.Timestamp(value).tz_convert(None) if getattr(value, "tzinfo", None) else value
    return _Exact(cell) if isinstance(cell := plain(value), float) else cell


def write_workbook(tables: dict[str, pd.DataFrame], output: Path) -> None:
    for name, table in tables.items():
        if len(table) > EXCEL_ROWS:
            raise BallastError(
                f"{name} has {len(table):,} rows, more than a sheet holds; export fewer runs, "
                "name the other tables with --table, or use the format parquet"
            )
        for column in table.select_dtypes(["object", "string"]):
            if any(isinstance(text, str) and len(text) > _CELL_CHARACTERS for text in table[column]):
                raise BallastError(f"{name} has a text in {column!r} longer than a cell holds; use the format parquet")
    with output.open("wb") as file, xlsxwriter.Workbook(file) as book:
        moments = {datetime: "yyyy-mm-dd hh:mm:ss", date: "yyyy-mm-dd"}
        styles: dict[type, object] = {kind: book.add_format({"num_format": form}) for kind, form in moments.items()}
        for name, table in tables.items():
            sheet = book.add_worksheet(name)
            sheet.freeze_panes(1, 0)
            for at, column in enumerate(table.columns):
                for row, value in enumerate([str(column), *_cells(table[column])]):
                    # write() would turn text that looks like a formula or a link into one.
                    if value is not None:
                        write = sheet.write_string if isinstance(value, str) else sheet.write
                        write(row, at, value, styles.get(type(value)))
            sheet.set_row(0, None, book.add_format({"bold": True}))
            for at, column in enumerate(table.columns):
                # The result's columns are named by the user, so their suffixes imply no unit.
                forms = [form for ends, form in _NUMBER_FORMATS.items() if name != "result" and column.endswith(ends)]
                longest = 12 if forms else max(map(len, map(str, table[column].head(1000))), default=0)
                style = book.add_format({"num_format": forms[0]}) if forms else None
                sheet.set_column(at, at, min(_WIDEST, max(longest, len(column)) + 2), style)
