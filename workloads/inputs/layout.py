"""Detects a delimited file's separator and header from its first lines, skipping titles and a row of units."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs.delimited import MAX_COLUMNS, SEPARATORS, Delimited, Row, prepared, split, tidy
from dask_ballast.workloads.inputs.textfiles import TextFile, content_suffix, numbered
from dask_ballast.workloads.inputs.values import DATE_LIKE, MISSING, UNIT

SAMPLE_LINES, _SCORED_LINES, _TITLE_ROWS = 2000, 200, 30
NUMBER = re.compile(r"[+-]?[$€£¥]?\.?\d[\d.,]*([eE][+-]?\d+)?")
RowPredicate = Callable[[list[str]], object]


def _never(fields: list[str]) -> bool:
    return False


def sample(
    file: TextFile,
    is_header: RowPredicate = _never,
    is_data: RowPredicate = _never,
    spaces: bool = False,
    comment: str = "",
) -> tuple[str, list[Row]]:
    """Detect the separator, and return it with the first non-empty rows.

    A separator is preferred if its rows satisfy ``is_header`` and ``is_data``.
    """
    lines = file.head(SAMPLE_LINES)
    # Ties go to the earlier separator, since commas and spaces are also common in text.
    separators = list(SEPARATORS)[: 4 + spaces]
    if lines and (hint := re.fullmatch(r'"?sep=([\t;|,])"?[\t;|,]*', lines[0][1])):  # for Excel
        separators, lines = [hint[1]], lines[1:]
    if comment:
        lines = lines[next((at for at, (_, line) in enumerate(lines) if not re.match(comment, line)), 0) :]

    def rows(separator: str, count: int | None = None) -> list[Row]:
        block = prepared("".join(line + "\n" for _, line in lines[:count]), separator, comment)
        found = split(list(numbered(lines[0][0], block)), separator) if lines else ()
        return [row._replace(fields=fields) for row in found if any(fields := list(map(tidy, row.fields)))]

    def score(separator: str) -> tuple[object, ...]:
        scored = rows(separator, _SCORED_LINES)
        count, width = _commonest_width(scored)
        named = separator == "\t" and content_suffix(file.path) == ".tsv"
        matches = find_header(scored, is_header) is not None, sum(bool(is_data(row.fields)) for row in scored)
        if width < 2:
            return *matches, False, named, 0, separator == ","
        return *matches, True, named, count, False

    separator = max(separators, key=score)
    found = rows(separator)
    if wide := next((row for row in found if len(row.fields) > MAX_COLUMNS), None):
        limit = f"has over {MAX_COLUMNS:,} columns, the most that is read"
        raise BallastError(f"{file}, line {wide.line}: {limit}; keep the columns that you need, or use Parquet")
    return separator, found


def find_header(rows: list[Row], is_header: RowPredicate) -> int | None:
    return next((at for at, row in enumerate(rows[:_TITLE_ROWS]) if is_header(row.fields)), None)


def open_table(file: TextFile, is_header: RowPredicate = _never) -> Delimited:
    """Open a file that must have a header, with any column names."""
    separator, rows = sample(file, is_header)
    if not rows:
        raise BallastError(f"{file}: is empty; a table needs a header, and rows under it")
    if len(rows[0].fields) == 1 < len(rows) and all(NUMBER.fullmatch(separator.join(row.fields)) for row in rows[1:]):
        separator, rows = ";", [row._replace(fields=[separator.join(row.fields)]) for row in rows]  # decimal commas
    at = 0 if isinstance(file.reading.skip_rows, int) else find_header(rows, is_header)
    if at is None:
        width = _commonest_width(rows)[1]
        at = next(at for at in range(len(rows)) if not _is_title(rows[at], rows[at + 1 :], width))
        remedy = file.reading.remedy("{0}skip_rows to the number of lines above the header", "remove any title")
        if at and NUMBER.fullmatch(rows[at].fields[0]):
            place = f"{file}, line {rows[at - 1].line}"
            raise BallastError(f"{place}: is a title or a header with gaps; name every column, or {remedy}")
        if _is_data(rows[at].fields):
            raise BallastError(f"{file}, line {rows[at].line}: is a header or a row of data; add a header, or {remedy}")
    if repeated := [name for name, count in Counter(rows[at].fields).items() if name and count > 1]:
        place = f"{file}, line {rows[at].line}"
        raise BallastError(f"{place}: two columns are called {repeated[0]!r}; give each its own name")
    return laid_out(file, separator, rows, at + 1, rows[at].fields)


def laid_out(
    file: TextFile, separator: str, rows: list[Row], start: int, names: Sequence[str], comment: str = "", least: int = 1
) -> Delimited:
    """The table whose data start at ``rows[start]``. If there are ``names``, the row before is the header."""
    titles, body = start - bool(names), rows[start:]
    left_out = [f"{counted(titles, 'line')} of title"] if titles else []
    first_line = rows[start - 1].last_line + 1 if start else rows[0].line
    if comments := sum(
        bool(re.match(comment, line)) for at, line in file.head(SAMPLE_LINES) if comment and at < first_line
    ):
        left_out.append(f"{counted(comments, 'comment')} above")
    if names and len(body) > 1 and file.reading.skip_rows is None and _are_units(file, body[0], body[1:]):
        left_out.append(f"the units on line {body[0].line}")
        first_line, body = body[0].last_line + 1, body[1:]
    # The header and the rows may differ in trailing separators. Any other difference is refused when the row is read.
    width = max(least, _commonest_width(body)[1])
    if names and (not body or max(map(_filled_width, [rows[start - 1], *body])) > min(width, len(names))):
        width = len(names)
    evidence = tuple(
        tuple(cell[:60] for cell in row.fields) for row in body[:_SCORED_LINES] if len(row.fields) == width
    )
    return Delimited(file, separator, first_line, (*names, *[""] * width)[:width], comment, tuple(left_out), evidence)


def _are_units(file: TextFile, row: Row, below: list[Row]) -> bool:
    """Whether the row gives units: it has no numbers, and has words above numeric columns."""
    filled = {at: cell for at, cell in enumerate(row.fields) if cell.lower() not in MISSING}
    over_numbers = [at for at in filled if _holds_numbers(below, at)]
    if not over_numbers or any(NUMBER.match(cell) for cell in filled.values()):
        return False
    marks = r"-+|\[.*\]|\(.*\)"
    units = [f"(?i)(in )?{UNIT}|{marks}" if at in over_numbers else marks for at in filled]
    if all(map(re.fullmatch, units, filled.values())):
        return True
    if len(over_numbers) < min(2, len(filled)) or len(row.fields) < 2:
        return False
    keys = f"{{0}}skip_rows = [{row.line}] to leave it out, or [] to keep it"
    raise BallastError(
        f"{file}, line {row.line}: has {filled[over_numbers[0]]!r:.40} over a column of numbers, so it is a row of "
        f"units or of data; {file.reading.remedy(keys, 'remove or correct it')}"
    )


def _holds_numbers(rows: list[Row], at: int) -> bool:
    cells = [cell for row in rows[:20] for cell in row.fields[at : at + 1] if cell.lower() not in MISSING]
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _is_data(fields: list[str]) -> bool:
    """Whether the fields are data. A header may have numbers that ascend, as years do, or a series of dates."""
    numbers = [cell for cell in fields if NUMBER.fullmatch(cell)]
    dates = sum(bool(re.match(DATE_LIKE, cell)) for cell in fields)
    if len(numbers) > 1 and all(map(str.isdecimal, numbers)) and all(int(a) < int(b) for a, b in pairwise(numbers)):
        return bool(dates)
    return dates < 2 and any(not re.fullmatch(r"(19|20)\d\d|0", cell) for cell in numbers)


def _is_title(row: Row, below: list[Row], width: int) -> bool:
    """Whether the row is a title, which is narrower than the table. So is a header with notes beside the table."""
    filled = [at for at, cell in enumerate(row.fields) if cell]
    if len(below) > 1 and (len(filled) <= filled[-1] - filled[0] or row.fields[0].startswith("# ")):
        # Labels of column groups, or a comment, above a row of names that is above numbers.
        names = below[0].fields
        wordy = not any(NUMBER.fullmatch(name) or name.lower() in MISSING for name in names)
        if wordy and any(_holds_numbers(below[1:], at) for at in range(len(names))):
            return True
    wider = next(
        (other for other in below if len(other.fields) == width and _filled_width(other) > _filled_width(row)), None
    )
    if wider is None or len(filled) == 1:
        return wider is not None
    if Counter(map(_filled_width, below)).most_common(1)[0][0] <= _filled_width(row) and wider is not below[0]:
        return False
    return not any(map(NUMBER.fullmatch, wider.fields)) or below[0].line > row.last_line + 1


def _filled_width(row: Row) -> int:
    """The row's width without its trailing empty fields."""
    return next(at for at in range(len(row.fields), 0, -1) if row.fields[at - 1])


def _commonest_width(rows: list[Row]) -> tuple[int, int]:
    """The number of rows with the commonest width, and that width."""
    return max(((count, width) for width, count in Counter(len(row.fields) for row in rows).items()), default=(0, 0))
