"""For the verifier: parses a text table's first rows again with the standard library, and compares the values."""

from __future__ import annotations

import csv
import math
import re
import unicodedata
from datetime import date, datetime
from typing import Any

import pyarrow as pa

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.delimited import Delimited, tidy

_AUDITED_ROWS = 2000


def audit(table: Delimited, batch: pa.RecordBatch) -> None:
    lines = (line + "\n" for _, line in table.file.lines(table.first_line, size=2**16))
    rows = csv.reader(lines, delimiter=table.separator, skipinitialspace=table.separator != "\t", strict=True)
    header = list(filter(None, table.names))
    skipped = [[], header] if len(header) > 1 else [[]]
    data = (row for row in rows if list(filter(None, map(tidy, row))) not in skipped)
    places = [table.names.index(name) for name in batch.schema.names]
    forms = [field.metadata[b"form"].decode() for field in batch.schema]
    try:
        for values, row in zip(batch[:_AUDITED_ROWS].to_pylist(), data, strict=False):
            if len(row) < len(table.names) or (table.separator == "\t" and any("\t" in cell for cell in row)):
                return  # a stray quote, which the csv module parses differently
            for at, form, value in zip(places, forms, values.values(), strict=True):
                if not _agrees(cell := unicodedata.normalize("NFKC", row[at]).strip(), form, value):
                    raise BallastError(
                        f"{table.file}, line {rows.line_num}: {cell!r:.40} was read as {value!r:.40}, and the verifier "
                        "reads it otherwise; write it more plainly"
                    )
    except csv.Error:
        return


def _agrees(cell: str, form: str, value: Any) -> bool:
    if value is None:
        return not re.search(r"\d", cell)
    if isinstance(value, str):
        return cell.strip('" ') == unicodedata.normalize("NFKC", value).strip('" ')
    if isinstance(value, bool):
        return value == (cell.lower() in ("1", "true"))
    if isinstance(value, date):
        moment = datetime.strptime(cell, form) if form else datetime.fromisoformat(cell)
        return value == (moment if isinstance(value, datetime) else moment.date())
    if cell.lower().lstrip("+-").startswith(("inf", "nan")):
        return not math.isfinite(value)
    digits = "".join(sign for sign in cell.replace("\u2212", "-") if sign in "0123456789-eE" + (form or "."))
    return bool(value == type(value)(digits.replace(",", ".")))
