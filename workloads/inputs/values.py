"""Parses numbers and dates in local formats.

A ``Spelling`` is a type with its format. A column gets the spelling that fits all its cells, is text if none does, and
is refused if that is ambiguous.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.delimited import WHITESPACE, Delimited

# These mean null only in columns that are not text: NA is also Namibia.
MISSING = ("", "na", "n/a", "#n/a", "null", "none", "nan", "\\n")
_CURRENCY = "[$€£¥₹]"
UNIT = (
    rf"({_CURRENCY}|%|°[CF]?|[kmcµ]?[gmlswv]|t|h|min|sec|days?|years?|k?wh|[kmg]?hz|[kmgt]i?(b|bit)|pcs|units?"
    r"|usd|eur|gbp|chf|jpy|cny)[²³]?(/\w+)?"
)
DATE_LIKE = (
    r"^(\d{1,4}[/-]\d\d?[/-]\d{1,4}|\d\d?\. ?\d\d?\. ?\d{4}|(\d{4}|\d\d)\.\d\d\.\d\d"
    r"|\d\d?\.?[ -][^ \d]{3,10}[ ,-]+\d{2,4}|[A-Z][a-z]{2,8}\.? \d\d?,? \d{4})($|[ T,])"
)
_NUMBER_LIKE = rf"(?i)^[-+(<>~]? ?{_CURRENCY}? ?\d[\d.,' ]*(e[+-]?\d+)?[-)]? ?({UNIT})?$"
# Codes that parsing as a number would damage: leading zeros, hexadecimal, 19 or more digits, telephone numbers.
_CODE = r"^[+-]?(0[\dxX]|\d{19,}$)|^\+\d[\d ]{6,}$"
_DAYS = [
    *(mark.join(order) for mark in ("/", ".", "-", ". ") for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d-%b-%Y"),
    *(form.replace("%b", month) for form in ("%d %b %Y", "%b %d, %Y", "%b %d %Y") for month in ("%b", "%B")),
]
_DAYS += [form.replace("%Y", "%y") for form in _DAYS]
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")


class Spelling(NamedTuple):
    kind: pa.DataType
    # A strptime format, or the decimal mark of numbers that may have thousands separators or a currency sign.
    form: str = ""

    def read(self, text: pa.Array) -> pa.Array | None:
        """Parse the cells, or return None if any does not fit this spelling."""
        with suppress(ValueError):  # raised by both Arrow and pandas
            if not self.form:
                return text.cast(self.kind)
            if self.form in ".,":
                return _numbers(text, self.form, self.kind)
            import pandas as pd  # Arrow's own strptime takes 31 February for a day in March

            encoded = text.dictionary_encode()
            moments = pd.to_datetime(encoded.dictionary.to_pylist(), format=self.form, utc="%z" in self.form)
            return pa.array(moments).cast(self.kind).take(encoded.indices)
        return None

    @property
    def decimal(self) -> str | None:
        return self.form or "." if self.kind in (pa.int64(), pa.float64()) else None


TEXT, INTEGER, FLOAT = Spelling(pa.string()), Spelling(pa.int64()), Spelling(pa.float64())
_OTHERS = [Spelling(kind) for kind in (pa.bool_(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))]


def present(text: pa.Array) -> pa.Array:
    """Replace the markers of missing values with null."""
    missing = pc.is_in(pc.ascii_lower(text), pa.array(MISSING))
    return pc.if_else(missing, None, text) if missing.true_count else text


def _numbers(text: pa.Array, decimal: str, kind: pa.DataType) -> pa.Array | None:
    if not pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        text = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    other = "[,]" if decimal == "." else "[.]"
    number = rf"(0|[1-9]\d{{0,17}}|[1-9]\d{{0,2}}((,\d\d)*({other}\d{{3}}){{1,5}}|([ '\x{{2019}}]\d{{3}}){{1,5}}))"
    number = number if decimal == "." else number.replace(r"(,\d\d)*", "")  # lakhs
    if kind == pa.float64():
        number = rf"({number}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?"
    if pc.match_substring_regex(text, rf"^([+-]?({_CURRENCY} ?)?|{_CURRENCY} ?-){number}( ?{_CURRENCY})?$").false_count:
        return None
    return pc.replace_substring(pc.replace_substring_regex(text, rf"[^\deE{decimal}-]", ""), ",", ".").cast(kind)


def _matches(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(pc.match_substring_regex(text, pattern))


class Column:
    """Infers a column's spelling: ``see`` discards the candidates that do not fit each batch of cells."""

    def __init__(self, table: Delimited, at: int, codes: bool = True) -> None:
        """With ``codes``, such a cell as 007 makes the column text."""
        self._table, self._codes = table, codes
        self._name = f"column {table.names[at]!r}" if table.names[at] else f"column {at + 1}"
        marks = table.file.reading.decimal or ".,"
        written = [Spelling(kind, mark) for kind in (pa.int64(), pa.float64()) for mark in marks]
        self._possible = [INTEGER, *[FLOAT] * ("." in marks), *written, *_OTHERS]
        self._seen = pa.array([], pa.string())
        self._currencies: set[str] = set()
        # As (cell, line): the first cell, the first with a point or a comma, and the one that makes the column text.
        self._first = self._marked = self.odd = ("", 0)

    def see(self, text: pa.Array, lines: Any) -> None:
        if not self._possible or not len(cells := present(text.unique()).drop_null()):
            return

        def placed(cell: pa.Scalar) -> tuple[str, int]:
            return cell.as_py(), int(lines[pc.index(text, cell).as_py()])

        if not self._first[0]:
            self._first = placed(cells[0])
            self._possible += _date_spellings(self._first[0], self._table.file.reading.date_format)
        self._seen = pa.concat_arrays([self._seen, cells[: 1000 - len(self._seen)]])
        before = self._possible
        self._possible = self._fitting(cells, before)
        if self._possible and self._possible[0].decimal and self._possible[0] != INTEGER:
            if not self._marked[0] and len(marked := _matches(cells, "[.,\uff0e\uff0c]")):
                self._marked = placed(marked[0])
            if self._possible[0].form:
                self._currencies.update(pc.extract_regex(cells, f"(?P<s>{_CURRENCY})").field(0).unique().to_pylist())
        while not self._possible and len(cells) > 1:  # bisect for the first cell that no spelling fits
            half = len(cells) // 2
            left = self._fitting(cells[:half], before)
            cells, before = (cells[half:], left) if left else (cells[:half], before)
        if not self._possible:
            self.odd = placed(cells[0])

    def _fitting(self, cells: pa.Array, spellings: list[Spelling]) -> list[Spelling]:
        def fits(spelling: Spelling) -> bool:
            # Arrow fails slowly, so a few cells go first.
            return spelling.read(cells[:8]) is not None and (len(cells) <= 8 or spelling.read(cells) is not None)

        numbers = [spelling for spelling in spellings if spelling.decimal]
        if numbers and self._codes and len(codes := _matches(cells, _CODE)):
            whole = INTEGER in numbers and not len(_matches(codes, r"^[+-]?0|^\+")) and fits(INTEGER)
            numbers = [INTEGER] * whole
        elif numbers and not fits(INTEGER):  # plain integers fit every numeric spelling
            plain = FLOAT in numbers and fits(FLOAT)
            sure = (FLOAT, Spelling(pa.float64(), ".")) if plain else ()
            numbers = [spelling for spelling in numbers if spelling in sure or (spelling.form and fits(spelling))]
        return numbers + [spelling for spelling in spellings if not spelling.decimal and fits(spelling)]

    @property
    def proven(self) -> set[str | None]:
        """A set with the decimal mark if the cells allow only one, else an empty set."""
        marks = {spelling.decimal for spelling in self._possible}
        return marks if self._marked[0] and len(marks) == 1 and not self._is_code() else set()

    def spelling(self, beside: Sequence[Column] = ()) -> Spelling:
        """The inferred spelling. The columns ``beside`` it help to settle an ambiguous decimal mark."""
        if not self._possible:
            return TEXT
        first = self._possible[0]
        if self._table.file.reading.date_format and "%" in self._possible[-1].form:
            return self._possible[-1]
        if not first.decimal:
            return self._of_dates() if first.form else first
        if len(self._currencies - {""}) > 1 or self._is_code():
            return TEXT
        if not self._marked[0] or self._table.file.reading.decimal or self.proven == {"."}:
            return first
        proven = {mark for column in (*beside, *self._sampled()) for mark in column.proven}
        if self.proven:  # if other columns have decimal points, "1,2" is a list
            return TEXT if "." in proven and self._table.separator != ";" and self._codes else first
        decimal = self._decimal(proven)
        return next(spelling for spelling in self._possible if spelling.decimal == decimal)

    def _decimal(self, proven: set[str | None]) -> str | None:
        """Choose the decimal mark when every mark is followed by three digits, as in 1,234, or refuse the column."""
        cell, line = self._marked
        # Both 1.230 and 12 suggest thousands separators: a program writes three decimals always, or drops trailing
        # zeros.
        grouped = len(_matches(self._seen, r"\.\d\d0$")) and len(_matches(self._seen, r"^-?\d{1,3}$"))
        if "." in cell and self._table.separator in (",", WHITESPACE):
            if proven == {"."} or not (proven or grouped):
                return "."
        elif len(proven) == 1 and not (grouped and proven == {"."}):
            return next(iter(proven))
        point, comma = (f"{Spelling(pa.float64(), mark).read(pa.array([cell]))[0].as_py():.15g}" for mark in ".,")  # type: ignore[index]
        remedy = self._table.file.reading.remedy('decimal = "." for the first, or "," for the second', "write it so")
        raise BallastError(f"{self._table.file}, line {line}: {cell!r} in {self._name} is {point} or {comma}; {remedy}")

    def _sampled(self) -> list[Column]:
        columns = [Column(self._table, at) for at in range(len(self._table.names))]
        for column, cells in zip(columns, zip(*self._table.sample, strict=True), strict=False):
            column.see(pa.array(cells), range(len(cells)))
        return columns

    def _is_code(self) -> bool:
        """Whether the cells are codes of equal length, such as 555 123 456 or 192.168.100.200."""
        alike = len(pc.utf8_length(self._seen).unique()) == 1
        grouped = re.fullmatch(r"\d{3}([ .]\d{3}){2,}", self._first[0])
        return bool(self._codes and alike and grouped and not self._table.file.reading.decimal)

    def _of_dates(self) -> Spelling:
        forms = {spelling.form.replace("%B", "%b"): spelling for spelling in reversed(self._possible)}
        first, (cell, line) = self._possible[0], self._first
        if len(forms) == 1 and "%y" not in first.form:
            return first
        days = [(datetime.strptime(cell, spelling.form), spelling.form) for spelling in self._possible[:2]]
        readings = " or ".join(f"{day.day} {day:%B %Y}" for day, _ in days) + " or a century off" * (len(days) == 1)
        remedy = " or ".join(f'"{form}"' for _, form in days)
        raise BallastError(
            f"{self._table.file}, line {line}: {cell!r} in {self._name} is {readings}; "
            f'set date_format = {remedy}, or "" to keep it as text'
        )

    def doubt(self) -> str:
        """If a text column is mostly numbers or dates, the error to raise on ordering or aggregating it; else ""."""
        cell, line = self.odd if self.odd[0] else self._first
        place = f"{self._table.file}, line {line}: {cell!r:.40} makes {self._name} text"
        if 2 * len(_matches(self._seen, DATE_LIKE)) >= len(self._seen):
            return f'{place}, which has no order of dates; correct it, or set date_format, such as "%d/%m/%Y"'
        if 2 * len(_matches(self._seen, _NUMBER_LIKE)) >= len(self._seen) and not re.match(_CODE, cell):
            return f"{place}, not numbers; write it as a bare number, or set decimal, or skip_rows = [{line}]"
        return ""


def _date_spellings(cell: str, given: str | None) -> list[Spelling]:
    forms = [given + time for time in _TIMES if not (time and re.search("%[HIXcT]", given))] if given else []
    if given is None and re.match(DATE_LIKE, cell) and not re.match(r"\d{4}-\d\d-\d\d", cell):
        forms = [day + time for day in _DAYS for time in _TIMES if bool(time) == (":" in cell)]
    found = []
    for form in forms:
        with suppress(ValueError):
            # Without separators in the format, strptime would find a date in most numbers.
            if datetime.strptime(cell, form).strftime(form) != cell and cell.isdecimal():
                continue
            timed = pa.timestamp("us", "UTC" if "%z" in form else None)
            found.append(Spelling(timed if re.search("%[HIXcT]", form) else pa.date32(), form))
    return found
