"""Tables as the sheets of an Excel workbook."""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from dask_ballast.store.errors import BallastError

EXCEL_ROWS = 1_048_575
_WIDEST = 60
# By the end of a column's name. Cells keep their exact values; the format shows them with a unit.
_NUMBER_FORMATS = {
    ("bytes",): '[>=1000000]#,##0.0,," MB";[>=1000]0.0," kB";0" B"',
    ("seconds", "time", "start", "stop", "joined", "arrival"): '#,##0.000" s"',
    ("percent",): '0" %"',
}


def write_workbook(tables: dict[str, pd.DataFrame], output: Path) -> None:
    for name, table in tables.items():
        if len(table) > EXCEL_ROWS:
            raise BallastError(
                f"{name} has {len(table):,} rows, more than a sheet holds; export fewer runs, "
                "name the other tables with --table, or use the format parquet"
            )
    with output.open("wb") as file, pd.ExcelWriter(file, "xlsxwriter") as writer:
        for name, table in tables.items():
            sheet = writer.book.add_worksheet(name)
            # Left to itself, the library makes formulas and links of text that looks like them.
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else None)
            zoned = table.select_dtypes("datetimetz")
            table = table.assign(**{str(column): zoned[column].dt.tz_convert(None) for column in zoned})
            table.to_excel(writer, sheet_name=name, index=False, freeze_panes=(1, 0))
            sheet.set_row(0, None, writer.book.add_format({"bold": True}))
            for at, column in enumerate(table.columns):
                # The columns of an answer are the user's, whatever they are called.
                forms = [form for ends, form in _NUMBER_FORMATS.items() if name != "result" and column.endswith(ends)]
                longest = 12 if forms else max(map(len, map(str, table[column].head(1000))), default=0)
                style = writer.book.add_format({"num_format": forms[0]}) if forms else None
                sheet.set_column(at, at, min(_WIDEST, max(longest, len(column)) + 2), style)
