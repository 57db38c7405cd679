"""What is particular to the layout of an edge list: which columns hold the edges, and whether there is a header."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.inputs.delimited import Delimited, Row
from dask_ballast.workloads.inputs.layout import NUMBER, find_header, laid_out, sample
from dask_ballast.workloads.inputs.textfiles import TextFile, bare_name

COMMENT = r'^[ \t]*"?[#%]'
# Where ids are text, "#dask" may be one.
_COMMENT_AMONG_TEXT = COMMENT + r"([ \t#%]|$)"
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*)(\.0+)?")
# With marks of thousands, or a spreadsheet's 1E+05: these are read as numbers or refused, and not taken for names.
_WRITTEN = re.compile(r"[1-9]\d{0,2}([,. ']\d{3}){1,2}|[1-9]\d{0,2}(,\d{3})+|[\d.]+[eE]\+\d+")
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


def sniff(file: TextFile, columns: Sequence[str] | None, header: bool | None, text_ids: bool | None) -> Dialect:
    def is_header(fields: list[str]) -> bool:
        usual = all(any(role.fullmatch(bare_name(field)) for field in fields) for role in _ROLES[:2])
        return usual or bool(columns and {name.lower() for name in columns} <= {field.lower() for field in fields})

    for comment in (COMMENT, _COMMENT_AMONG_TEXT):
        separator, rows = sample(file, is_header, _has_integers, spaces=True, comment=comment)
        if any(_has_integers(row.fields) for row in rows):
            break
    if not any(len(row.fields) > 1 for row in rows):
        place = f"{file}, line {rows[0].line}: has one field" if rows else f"{file}: has no edges"
        raise BallastError(f"{place}; each line needs a source and a target")
    if header is False:
        start, names = 0, list[str]()
    elif (at := find_header(rows, is_header)) is not None:
        start, names = at + 1, rows[at].fields
    else:
        start, names = _unusual_header(file, rows, bool(header or columns))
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
    symmetric = any(re.match(r" *%\s*sym\b", line) for _, line in file.head(1))  # KONECT
    return Dialect(table, tuple(at for at in positions if at < len(table.names)), text_ids, symmetric)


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


def doubt_of_weights(names: Sequence[str], positions: Sequence[int]) -> str | None:
    """What to tell a user who needs weights and has not named their column."""
    if len(positions) > 2:
        name = names[positions[2]] if any(names) else "weight"
        return None if _ROLES[2].fullmatch(bare_name(name)) else f"the column {name!r} is taken for the weights"
    return "no column is known as the weights, so each edge weighs 1" if sum(map(bool, names)) > 2 else None


def _warn_of_look_alikes(file: TextFile, ids: list[str]) -> None:
    first: dict[str, str] = {}
    for one in ids:
        if (other := first.setdefault(unicodedata.normalize("NFKC", one).casefold().rstrip("."), one)) != one:
            advice = 'spell them alike if they are one, or set ids = "text"'
            warnings.warn(f"{file}: {other!r:.40} and {one!r:.40} are two vertices; {advice}", stacklevel=1)
            return


def _unusual_header(file: TextFile, rows: list[Row], expected: bool) -> tuple[int, list[str]]:
    """The first row of the edges, and the names of the columns if there are any."""
    top = rows[0].fields
    roles = [any(role.fullmatch(bare_name(name)) for name in top) for role in _ROLES]
    if len(top) == 2 and roles[2] and any(roles[:2]) and not expected:
        raise BallastError(f"{file}, line {rows[0].line}: names one end and a weight; add the other, or set header")
    if _are_names([bare_name(field) for field in top[:2]], rows[1:]):
        return 1, top
    numeric = [_has_integers(row.fields) for row in rows]
    if any(numeric) and 2 * sum(numeric) >= len(rows) - numeric.index(True):
        # A line that starts with a number is an edge, be it a broken one, and is never skipped.
        first = next(at for at, row in enumerate(rows) if _is_integer(row.fields[0]))
        if expected and not first:
            return 1, top
        above = rows[first - 1].fields if first else []
        if len(above) == 2 and _INTEGER.fullmatch(above[1]) and first == 1 and not expected:
            return 0, []
        return first, above if len(above) == len(rows[first].fields) else []
    third_is_number = [bool(NUMBER.fullmatch(row.fields[2])) for row in rows if len(row.fields) > 2]
    if expected or (len(third_is_number) > 1 and not third_is_number[0] and all(third_is_number[1:])):
        return 1, top
    # An edge that touches no other, where all the others do, may as well be names.
    degrees = Counter(field for row in rows for field in row.fields[:2])
    lone = [all(degrees[field] == 1 for field in row.fields[:2]) for row in rows]
    wordy = not (any(third_is_number[:1]) or re.search(r"\d\d", "".join(top)))
    if wordy and lone[0] and 10 * sum(lone[1:]) < len(rows) > 3 and file.reading.skip_rows is None:
        place = f"{file}, line {rows[0].line}"
        raise BallastError(f"{place}: {' '.join(top)!r:.60} is a header or an edge; set header = true or false")
    return 0, []


def _are_names(bare: list[str], below: list[Row]) -> bool:
    """Whether these are words for vertices, and not ids such as "node1" among others of their kind."""
    if len(bare) < 2 or not all(any(word.fullmatch(name) for word in (_GENERIC_NAME, *_ROLES[:2])) for name in bare):
        return False
    stems = tuple(name.rstrip("12") for name in bare)
    return "id" in bare[0] or not any(bare_name(field).startswith(stems) for row in below for field in row.fields[:2])


def _is_integer(field: str) -> bool:
    return bool(_INTEGER.fullmatch(field) or _WRITTEN.fullmatch(field))


def _has_integers(fields: list[str]) -> bool:
    return len(fields) > 1 and all(map(_is_integer, fields[:2]))
