"""Works out from its first lines how an edge list is written."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.inputs.textfiles import bare_name, open_text

WHITESPACE = " "
BLANK = r'^[\s,;|"]*$'
_COMMENT = r'^\s*"?[#%]'
# Where ids are text, "#dask" may be one.
_COMMENT_AMONG_TEXT = r'^\s*"?[#%](\s|$|[#%])'
_SEPARATORS = ("\t", ";", ",", "|", WHITESPACE)
_SAMPLE_LINES = 2000
_MAX_LINE_CHARACTERS = 100_000
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d*)(\.0+)?")
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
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

Line = tuple[int, str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    comment: str
    first_line: int
    fields: int
    # Positions of the source, the target and, if there is one, the weight.
    columns: tuple[int, ...]
    text_ids: bool
    symmetric: bool = False
    names: Sequence[str] = ()


def sniff(path: Path, columns: Sequence[str] | None, header: bool | None, text_ids: bool | None) -> Dialect:
    with open_text(path) as file:
        read = iter(lambda: file.readline(_MAX_LINE_CHARACTERS), "")
        filled = ((number, line.strip("\n ")) for number, line in enumerate(read, 1) if not re.match(BLANK, line))
        lines = list(itertools.islice(filled, _SAMPLE_LINES))
    if any("\0" in line for _, line in lines):
        raise BallastError(f"{path}: is not UTF-8 text; save it as UTF-8, or give a compressed file its suffix")
    symmetric = bool(lines) and re.match(r"%\s*sym\b", lines[0][1]) is not None  # KONECT
    for comment in (_COMMENT, _COMMENT_AMONG_TEXT):
        body = [line for line in lines if not re.match(comment, line[1])]
        separator = max(_SEPARATORS, key=lambda separator: _plausibility(body, separator))
        rows = [(number, _split(line, separator)) for number, line in body]
        if any(_has_integers(fields) for _, fields in rows):
            break
    if not any(len(fields) > 1 for _, fields in rows):
        place = f"{path}, line {rows[0][0]}: has one field" if rows else f"{path}: has no edges"
        raise BallastError(f"{place}; each line needs a source and a target")

    names, rows = _cut_header(rows, columns, header)
    if not rows:
        raise BallastError(f"{path}: has a header and no edges; each line needs a source and a target")
    width = len(names) or Counter(len(fields) for _, fields in rows).most_common(1)[0][0]
    positions = column_positions(path, names or [""] * max(2, width), columns)
    if not names and not any(field for _, fields in rows for field in fields[2:]):
        positions = positions[:2]  # lines that end in a separator
    if text_ids is None:
        ids = [fields[at] for _, fields in rows for at in positions[:2] if at < len(fields)]
        padded = any(re.fullmatch(r"0\d+", value) for value in ids)
        # A spreadsheet's 1E+05 counts as a number, so that it is refused and not taken for a name.
        numbers = sum(bool(_INTEGER.fullmatch(value) or re.fullmatch(r"[\d.]+[eE]\+\d+", value)) for value in ids)
        text_ids = padded or 2 * numbers <= len(ids)
    return Dialect(separator, comment, rows[0][0], max(2, width), positions, text_ids, symmetric, names)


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
        name = names[positions[2]] if names else "weight"
        return None if _ROLES[2].fullmatch(bare_name(name)) else f"the column {name!r} is taken for the weights"
    return "no column is known as the weights, so each edge weighs 1" if sum(map(bool, names)) > 2 else None


def _cut_header(
    rows: list[tuple[int, list[str]]], columns: Sequence[str] | None, header: bool | None
) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The names of the columns, if there are any, and the rows below them and any title."""
    if header is False:
        return [], rows
    wanted = {name.lower() for name in columns or ()}
    for at, (_, fields) in enumerate(rows[:30]):
        bare = [bare_name(field) for field in fields]
        usual = all(any(role.fullmatch(name) for name in bare) for role in _ROLES[:2])
        if usual or (at == 0 and _are_names(bare[:2], rows[1:])) or (wanted and wanted <= {f.lower() for f in fields}):
            return fields, rows[at + 1 :]
    numeric = [_has_integers(fields) for _, fields in rows]
    if any(numeric) and 2 * sum(numeric) >= len(rows) - numeric.index(True):
        # A line that starts with a number is an edge, be it a broken one, and is never skipped.
        first = next(at for at, (_, fields) in enumerate(rows) if numeric[at] or _INTEGER.fullmatch(fields[0]))
        above = rows[first - 1][1] if first else []
        if len(above) == 2 and _INTEGER.fullmatch(above[1]) and first == 1:
            return [], rows
        return (above if len(above) == len(rows[first][1]) else []), rows[first:]
    first_fields = rows[0][1]
    third_is_number = [bool(_NUMBER.fullmatch(fields[2])) for _, fields in rows if len(fields) > 2]
    if header or columns or (len(third_is_number) > 1 and not third_is_number[0] and all(third_is_number[1:])):
        return first_fields, rows[1:]
    return [], rows


def _are_names(bare: list[str], below: list[tuple[int, list[str]]]) -> bool:
    """Whether these are words for vertices, and not ids such as "node1" among others of their kind."""
    if len(bare) < 2 or not all(any(word.fullmatch(name) for word in (_GENERIC_NAME, *_ROLES[:2])) for name in bare):
        return False
    stems = tuple(name.rstrip("12") for name in bare)
    return "id" in bare[0] or not any(bare_name(field).startswith(stems) for _, fields in below for field in fields[:2])


def _split(line: str, separator: str) -> list[str]:
    if separator == WHITESPACE:
        line = " ".join(line.split())
    return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _has_integers(fields: list[str]) -> bool:
    return len(fields) > 1 and all(_INTEGER.fullmatch(field) for field in fields[:2])


def _plausibility(lines: list[Line], separator: str) -> tuple[int, int]:
    rows = [_split(line, separator) for _, line in lines[:300]]
    return sum(map(_has_integers, rows)), sum(len(fields) > 1 for fields in rows)
