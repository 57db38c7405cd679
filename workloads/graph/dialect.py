"""Detects the layout of a text edge list: its header, the columns that hold the edges, and the type of its ids."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.inputs.delimited import WHITESPACE, Delimited, Row, comment_or_data
from dask_ballast.workloads.inputs.layout import NUMBER, SAMPLE_LINES, RowPredicate, find_header, laid_out, sample
from dask_ballast.workloads.inputs.textfiles import TextFile, bare_name

COMMENT = r'^[ \t]*"?[#%]'
# With text ids, "#dask" may be an id, so a comment marker must stand apart from what follows.
_COMMENT_AMONG_TEXT = COMMENT + r"([ \t#%]|$)"
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*)(\.0+)?")
# Integers with thousands separators, or a spreadsheet's 1E+05. They are parsed or refused, never taken for names.
_FORMATTED_INTEGER = re.compile(r"[1-9]\d{0,2}([,. ']\d{3}){1,2}|[1-9]\d{0,2}(,\d{3})+|[\d.]+[eE]\+\d+")
_SOURCES = "source|src|from|follower|start|tail|origin|parent|citing|sender|caller|voter"
_TARGETS = (
    "target|dst|dest|destination|to|followee|followed|following|follows|friend|end|head|child|cited|cites|receiver"
    "|recipient|callee"
)
_ROLES = (
    re.compile(rf"({_SOURCES})(node|vertex|user)?(id|name)?"),
    re.compile(rf"({_TARGETS})(node|vertex|user)?(id|name)?"),
    re.compile(r"(edge)?(weight|cost|distance|length)\w*|value|w"),
)
_GENERIC_NAME = re.compile(r"(id|numericid|(node|vertex|user|person|account)(id)?|[uv](?=\d))[12ab]?")


class Dialect(NamedTuple):
    table: Delimited
    # Positions of the source, the target and, if there is one, the weight.
    columns: tuple[int, ...]
    text_ids: bool
    symmetric: bool = False
    # Whether the user has said what the ids are.
    ids_given: bool = True


def sniff(file: TextFile, columns: Sequence[str] | None, header: bool | None, text_ids: bool | None) -> Dialect:
    """Detect the dialect from the first lines. ``columns``, ``header`` and ``text_ids`` are None unless set."""
    given = text_ids

    def is_header(fields: list[str]) -> bool:
        usual = all(any(role.fullmatch(bare_name(field)) for field in fields) for role in _ROLES[:2])
        return usual or bool(columns and {name.lower() for name in columns} <= {field.lower() for field in fields})

    for comment in (_COMMENT_AMONG_TEXT,) if text_ids else (COMMENT, _COMMENT_AMONG_TEXT):
        separator, rows = sample(file, is_header, _has_integers, spaces=True, comment=comment)
        if _mostly_integers(rows):
            break
    if not any(len(row.fields) > 1 for row in rows):
        place = f"{file}, line {rows[0].line}: has one field" if rows else f"{file}: has no edges"
        raise BallastError(f"{place}; each line needs a source and a target")
    start, names = (
        (0, list[str]()) if header is False else _header(file, separator, rows, is_header, bool(header or columns))
    )
    if not (body := [row.fields for row in rows[start:]]):
        raise BallastError(f"{file}: has a header and no edges; each line needs a source and a target")
    table = laid_out(file, separator, rows, start, names, comment, least=2)
    positions = column_positions(file.path, names or table.names, columns)
    if not names and not any(field for fields in body for field in fields[2:]):
        positions = positions[:2]  # lines that end in a separator
    data = (row.fields for row in rows if row.line >= table.first_line)
    ids = [fields[at] for fields in data for at in positions[:2] if at < len(fields)]
    if text_ids is None:
        text_ids = any(re.fullmatch(r"0\d+", value) for value in ids) or 2 * sum(map(_is_integer, ids)) <= len(ids)
        _warn_of_look_alikes(file, ids if text_ids else [])
    if comment == COMMENT and given is None:
        table = _with_comments_checked(table, is_header)
    symmetric = any(re.match(r" *%\s*sym\b", line) for _, line in file.head(1))  # KONECT
    return Dialect(
        table, tuple(at for at in positions if at < len(table.names)), text_ids, symmetric, given is not None
    )


def column_positions(path: Path, names: Sequence[str], wanted: Sequence[str] | None) -> tuple[int, ...]:
    """By the names that the user gave, else by the usual names, else the first columns."""
    plain = [name.strip().lower() for name in names]
    if wanted:
        for name in wanted:
            if name.lower() not in plain:
                raise BallastError(f"{path}: {unknown('column', name, names)}")
        return tuple(plain.index(name.lower()) for name in wanted)
    found = [next((at for at, name in enumerate(names) if role.fullmatch(bare_name(name))), None) for role in _ROLES]
    if None not in found[:2]:
        others = [at for at, name in enumerate(plain) if name and at not in found]
        return tuple(at for at in found if at is not None) + tuple(others) * (found[2] is None and len(others) == 1)
    # pandas writes its index as a first column without a name.
    usable = range(int(len(names) > 2 and not plain[0] and bool(plain[1])), len(names))
    return (*usable[:2], found[2]) if found[2] is not None else tuple(usable[:3])


def weights_warning(names: Sequence[str], positions: Sequence[int]) -> str | None:
    """A warning if the choice of the weight column is a guess, else None."""
    if len(positions) > 2:
        name = names[positions[2]] if any(names) else "weight"
        return None if _ROLES[2].fullmatch(bare_name(name)) else f"the column {name!r} is taken for the weights"
    return "no column is known as the weights, so each edge weighs 1" if sum(map(bool, names)) > 2 else None


def _warn_of_look_alikes(file: TextFile, ids: list[str]) -> None:
    first: dict[str, str] = {}
    for spelling in ids:
        if (
            other := first.setdefault(unicodedata.normalize("NFKC", spelling).casefold().rstrip("."), spelling)
        ) != spelling:
            advice = 'spell them alike if they are one, or set ids = "text"'
            warnings.warn(f"{file}: {other!r:.40} and {spelling!r:.40} are two vertices; {advice}", stacklevel=1)
            return


def _with_comments_checked(table: Delimited, is_header: RowPredicate) -> Delimited:
    """Refuse comments that could be edges: those with an edge's number of fields and no space after the marker."""
    between = r"[ \t]+" if table.separator == WHITESPACE else re.escape(table.separator)
    field = r"\S+" if table.separator == WHITESPACE else rf"[^{between}\n]+"
    pattern = rf"(?m){COMMENT}(?=[^\s#%]){field}({between}{field}){{{len(table.names) - 1}}}[ \t]*$"
    for number, line in table.file.head(SAMPLE_LINES):
        fields = re.split(between, line)
        names = is_header(fields) or _are_names([bare_name(name) for name in fields[:2]], [])
        if number < table.first_line and re.match(pattern, line) and not names:
            raise comment_or_data(table.file, number, line)
    return replace(table, not_comment=pattern)


def _header(
    file: TextFile, separator: str, rows: list[Row], is_header: RowPredicate, expected: bool
) -> tuple[int, list[str]]:
    """The first row of the edges, and the names of the columns if there are any.

    A row above the edges is skipped only if it cannot be an edge: it has another number of fields, or words where
    edges have integers, or usual column names that do not also occur as ids.
    """
    width = Counter(len(row.fields) for row in rows).most_common(1)[0][0]
    possible = [at for at, row in enumerate(rows) if len(row.fields) == width > 1 and all(row.fields[:2])] or [0]
    named, top = find_header(rows, is_header), rows[possible[0]]

    def ambiguity(row: Row, what: str, remedy: str) -> BallastError:
        return BallastError(f"{file}, line {row.line}: {' '.join(row.fields)!r:.60} is {what} or an edge; set {remedy}")

    def is_number(field: str) -> bool:
        return field.isdecimal() or _is_integer(field)

    def require_unused(header: Row) -> None:
        others = [row for row in rows if row.line > header.line and row.fields != header.fields]
        if not expected and {*header.fields[:2]} & {field for row in others for field in row.fields[:2] if field}:
            raise ambiguity(header, "a header", "header = true or false")

    def require_title(header: int, is_title: Callable[[Row], bool]) -> None:
        if row := next((rows[at] for at in possible if at < header and not is_title(rows[at])), None):
            raise ambiguity(row, "a title", f"skip_rows = {rows[header].line - 1}, or header = false")

    if _mostly_integers(rows[0 if named is None else named + 1 :]) and (named is None or len(rows) > named + 1):
        if named is not None and not any(_has_integers(row.fields) for row in rows[:named]):
            require_title(named, lambda row: _is_prose(row) or not any(map(is_number, row.fields[:2])))
            require_unused(rows[named])
            return named + 1, rows[named].fields
        # A line that starts with a number is an edge, even if malformed, and is never skipped.
        first = next(
            at
            for at, row in enumerate(rows)
            if is_number(row.fields[0]) or (at in possible and is_number(row.fields[1]) and not _is_prose(row))
        )
        if expected and not first:
            return 1, rows[0].fields
        require_title(first - 1, _is_prose)
        above = rows[first - 1].fields if first else []
        if first - 1 in possible:
            require_unused(rows[first - 1])
        return first, above if len(above) == len(rows[first].fields) else []
    if named is not None:
        spaced = any(map(_is_prose, rows[named + 1 :]))
        apart = {row.line for row, below in pairwise(rows) if below.line > row.last_line + 1}
        require_title(named, lambda row: _is_prose(row) and (row.line in apart or not spaced))
        require_unused(rows[named])
        return named + 1, rows[named].fields
    roles = [any(role.fullmatch(bare_name(name)) for name in top.fields) for role in _ROLES]
    if len(top.fields) == 2 and roles[2] and any(roles[:2]) and not expected:
        raise BallastError(f"{file}, line {top.line}: names one end and a weight; add the other, or set header")
    below = rows[(start := rows.index(top)) + 1 :]
    weights = [bool(NUMBER.fullmatch(row.fields[2])) for row in (top, *below) if len(row.fields) > 2]
    if expected or _are_names([bare_name(name) for name in top.fields[:2]], below):
        return start + 1, top.fields
    if len(weights) > 1 and not weights[0] and all(weights[1:]):
        return start + 1, top.fields
    # The first row is data if a field is a number, recurs as an id, or differs from the ids below only in its digits.
    forms = {re.sub(r"\d+", "0", field) for row in below for field in row.fields[:2]}
    alike = any(
        _is_integer(name) or re.sub(r"\d+", "0", name) in forms or re.search(r"\d\d", name) for name in top.fields[:2]
    )
    if below and not (any(weights[:1]) or alike or _recurs(file, separator, top)):
        raise ambiguity(top, "a header", "header = true or false")
    return 0, []


def _recurs(file: TextFile, separator: str, row: Row) -> bool:
    """Whether either of the row's ids occurs on a later line of the file."""
    mark = r"\s" if separator == WHITESPACE else re.escape(separator)
    ids = "|".join(map(re.escape, row.fields[:2]))
    pattern = re.compile(rf'(?m)(^|{mark}) *"?({ids})"? *($|{mark})')
    blocks = (block for _, block in file.blocks(row.last_line + 1) if row.fields[0] in block or row.fields[1] in block)
    return any(map(pattern.search, blocks))


def _is_prose(row: Row) -> bool:
    return any(" " in field and not _is_integer(field) for field in row.fields[:2])


def _mostly_integers(rows: list[Row]) -> bool:
    numeric = [_has_integers(row.fields) for row in rows]
    return any(numeric) and 2 * sum(numeric) >= len(rows) - numeric.index(True)


def _are_names(bare: list[str], below: list[Row]) -> bool:
    """Whether the two fields are column names, rather than ids such as "node1" above similar ids."""
    if len(bare) < 2 or not all(any(word.fullmatch(name) for word in (_GENERIC_NAME, *_ROLES[:2])) for name in bare):
        return False
    stems = tuple(name.rstrip("12") for name in bare)
    return "id" in bare[0] or not any(bare_name(field).startswith(stems) for row in below for field in row.fields[:2])


def _is_integer(field: str) -> bool:
    return bool(_INTEGER.fullmatch(field) or _FORMATTED_INTEGER.fullmatch(field))


def _has_integers(fields: list[str]) -> bool:
    return len(fields) > 1 and all(map(_is_integer, fields[:2]))
