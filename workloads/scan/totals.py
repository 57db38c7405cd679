"""Detects totals, subtotals and footnotes in a text table, which would otherwise be counted as data."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.delimited import TOTAL, Delimited, RowBatch
from dask_ballast.workloads.inputs.layout import NUMBER
from dask_ballast.workloads.inputs.values import Spelling, present

# The number of last rows against which a possible footer is compared.
FOOTER_ROWS = 50
_SUMMARY = r"(?i)^((sub-?)?totals?\b.*|.*\b(sub)?total|average|mean|median|count|min(imum)?|max(imum)?|all) ?:?$"
_SUBTOTAL = rf"{TOTAL}|^(sub[ -]?)?total \S+$|^\S+ (sub-?)?total$"
_JUDGED_TOTALS = 50
_NOTE = r"^[#*©(]|: |\S+ \S+ \S+"


def total_line(table: Delimited, last: list[RowBatch]) -> int | None:
    """The line of the last row, if it is labelled as a total and holds the column sums.

    A last row that only partly looks like a total or a note is refused as ambiguous.
    """
    tail = [(int(rows.lines[at]), rows.cells(at)) for rows in last for at in range(len(rows))[-FOOTER_ROWS:]]
    if table.file.reading.skip_footer == 0 or len(tail) < 2:
        return None
    (line, cells), above = tail[-1], [cells for _, cells in tail[:-1]]
    label, numbers = next(filter(None, cells)), _numbers(cells)
    words = [cell for cell in cells if cell and not NUMBER.match(cell)]
    gaps = [at for at, cell in enumerate(cells) if not cell and all(row[at] for row in above[:-2] or above)]
    labelled = bool(re.match(TOTAL, label))
    # A sum is at least that of the last rows, unless some are negative.
    large = len(above) > 3 and any(_could_be_sum([row[at] for row in above], cells[at]) for at in numbers)
    suspect = len(words) < 2 and len(above) > 1 and (gaps or large)
    summed = _summed(table, line, cells, numbers) if labelled or suspect else []
    if labelled and summed:
        return line
    if summed and (gaps or (words and summed == numbers)):
        raise _refusal(table, line, cells, "holds the sums of the rows above, so it is a total or a row of data")
    if numbers and len(words) == 1 and (labelled or (gaps and re.match(_SUMMARY, label))):
        raise _refusal(table, line, cells, "is not the sum of the rows above, so it is a summary or a row of data")
    noted = re.search(_NOTE, cells[0]) and not all(re.search(_NOTE, row[0]) for row in above)
    if len(gaps) == len(cells) - 1 > 0 and (labelled or noted):
        raise _refusal(table, line, cells, "is a note or a row of data")
    return None


def require_no_leading_total(table: Delimited, rows: RowBatch) -> None:
    line, cells = int(rows.lines[0]), rows.cells(0)
    labelled = re.match(TOTAL, next(filter(None, cells))) and not isinstance(table.file.reading.skip_rows, tuple)
    if labelled and _summed(table, line, cells, _numbers(cells)):
        raise BallastError(
            f"{table.file}, line {line}: holds the sums of the rows below, so it is a total or a row of data; "
            f"set skip_rows = [{line}] to leave it out, or [] to keep it"
        )


def require_no_subtotal(table: Delimited, rows: RowBatch) -> None:
    """Refuse a row labelled as a subtotal, or labelled as a total and with an empty cell or a sum of adjacent rows."""
    reading = table.file.reading
    if reading.skip_footer == 0 or isinstance(reading.skip_rows, tuple) or not len(rows):
        return
    found: dict[int, str] = {}
    for column in rows.raw:
        # Only a column of words can hold a label.
        if np.frombuffer(column.buffers()[2] or b"", np.uint8).max(initial=0) > ord("9"):
            labelled = pc.match_substring_regex(pc.utf8_trim_whitespace(column), _SUBTOTAL).fill_null(False)
            found |= {at: column[at].as_py() for at in np.flatnonzero(labelled)[:_JUDGED_TOTALS].tolist()}
    if doubtful := [at for at in sorted(found) if _may_be_subtotal(rows, at, found[at])]:
        lines = rows.lines[doubtful].tolist()
        raise BallastError(
            f"{table.file}, line {lines[0]}: {found[doubtful[0]]!r:.40} is a subtotal or a row of data; "
            f"set skip_rows to the lines to leave out, such as {lines[:10]}, or to [] for none"
        )


def _may_be_subtotal(rows: RowBatch, at: int, label: str) -> bool:
    cells = rows.cells(at)
    if not (numbers := _numbers(cells)):
        return False
    gapped = any(not cell and 2 * column.null_count <= len(rows) for cell, column in zip(cells, rows.raw, strict=True))
    if gapped or re.match(r"(?i) *(sub|sous|zwischen)", label):
        return True
    for column in numbers:
        for mark, values in _readings(rows[column]).items():
            values, places = np.asarray(values.fill_null(0)), len(cells[column].partition(mark)[2])
            sums = np.r_[values[:at][::-1].cumsum(), values[at + 1 :].cumsum()]
            if values[at] and (abs(sums - values[at]) <= 0.51 * 0.1**places).any():
                return True
    return False


def _refusal(table: Delimited, line: int, cells: list[str], readings: str) -> BallastError:
    return BallastError(
        f"{table.file}, line {line}: {table.separator.join(cells)!r:.60} {readings}; "
        "set skip_footer to the number of last rows to leave out, or to 0 to keep all"
    )


def _numbers(cells: list[str]) -> list[int]:
    """The positions of the cells that are numbers."""
    return [at for at, cell in enumerate(cells) if NUMBER.match(cell) and _readings(pa.array([cell]))]


def _readings(cells: pa.Array) -> dict[str, pa.Array]:
    """The cells parsed as numbers, for each decimal mark that fits them all."""
    found = {mark: Spelling(pa.float64(), mark).read(present(cells)) for mark in ".,"}
    return {mark: values for mark, values in found.items() if values is not None}


def _could_be_sum(above: list[str], cell: str) -> bool:
    """Whether the cell is large enough to be the sum of those above.

    Values under 100, or no greater than some cell above, are ruled out because they match by chance.
    """
    sizes: Iterable[list[float]] = (v.fill_null(0).to_pylist() for v in _readings(pa.array([*above, cell])).values())
    return any(last >= max(100, 0.999 * sum(rest)) and last > max(rest) for *rest, last in sizes)


def _summed(table: Delimited, line: int, cells: list[str], columns: list[int]) -> list[int]:
    """The columns whose cell on that line is the sum of the others, as it is rounded there."""
    sums = {(at, mark): 0.0 for at in columns for mark in _readings(pa.array([cells[at]]))}
    for rows in table.batches() if columns else ():
        for at in columns:
            found = _readings(rows[at].filter(rows.lines != line))
            for mark in (mark for mark in ".," if (at, mark) in sums):
                sums[at, mark] += pc.sum(found[mark], min_count=0).as_py() if mark in found else math.nan
    matching = {
        at
        for (at, mark), total in sums.items()
        if total
        and math.isclose(
            total,
            _readings(pa.array([cells[at]]))[mark][0].as_py(),
            abs_tol=0.51 * 0.1 ** len(cells[at].partition(mark)[2]),
        )
    }
    return sorted(matching)
