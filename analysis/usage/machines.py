"""Reads the machine types that a user could rent."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from dask.utils import parse_bytes

from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import MIN_MEMORY_BYTES
from dask_ballast.store.units import link_bytes_per_second
from dask_ballast.workloads.inputs.layout import open_table
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.inputs.textfiles import TextFile
from dask_ballast.workloads.inputs.values import Column, present

MAX_TYPES = 1000
_T = TypeVar("_T")
_EXAMPLES = {"name": "small", "memory": "16GB", "cores": "4", "price": "0.19", "network": "10Gbit"}


@dataclass(frozen=True)
class Machine:
    name: str
    memory_bytes: int
    cores: int
    # Per hour.
    price: float
    link_bytes_per_second: float | None


def read_machines(path: Path) -> list[Machine]:
    """Read a table with the columns name, memory, cores and price, and optionally network."""
    if not path.is_file():
        raise BallastError(f"{path}: no such file; name a CSV file of machine types")
    table = open_table(
        TextFile(path, ReadOptions(prefix=None)), lambda names: {"name", "price"} <= set(map(str.casefold, names))
    )
    columns = {name.casefold(): at for at, name in enumerate(table.names) if name.casefold() in _EXAMPLES}
    if lacking := [name for name in _EXAMPLES if name not in columns and name != "network"]:
        raise BallastError(f"{path}: has no column {lacking[0]!r}; its header needs name, memory, cores and price")
    for name in table.names if "network" not in columns else ():
        if difflib.get_close_matches(name.casefold()[:7], ["network"], cutoff=0.8):
            raise BallastError(f"{path}: the column {name!r} is not known; call it network, with values like 10Gbit")
    machines: list[Machine] = []
    for rows in table.batches(essential=[columns["memory"]]):
        table.require_width(rows, len(table.names))
        if len(machines) + len(rows) > MAX_TYPES:
            raise BallastError(f"{path}: has over {MAX_TYPES:,} types; keep those that you would rent")
        texts = {name: rows[at] for name, at in columns.items()}
        for name in ("cores", "price"):
            column = Column(table, columns[name], codes=False)
            column.see(texts[name], rows.lines)
            # Otherwise some cell is not a number, and _machine reports it.
            if (spelling := column.spelling()).decimal:
                texts[name] = spelling.read(present(texts[name]))
            elif not column.odd[0] and name == "price":
                raise BallastError(f"{path}: its prices are not numbers in one currency; write them like 0.19")
        for row in zip(*(text.to_pylist() for text in texts.values()), strict=True):
            cells = {name: "" if cell is None else str(cell) for name, cell in zip(texts, row, strict=True)}
            machines.append(_machine(f"{path}, type {cells['name'] or len(machines) + 1}", cells))
    if not machines:
        raise BallastError(f"{path}: has no machine types; add a row for each")
    return machines


def _machine(place: str, cells: dict[str, str]) -> Machine:
    def read(column: str, parse: Callable[[str], _T], valid: Callable[[_T], object] = bool) -> _T:
        try:
            if valid(value := parse(cells[column])):
                return value
        except (ValueError, OverflowError):
            pass
        raise BallastError(f"{place}: cannot read the {column} {cells[column]!r}; write it like {_EXAMPLES[column]}")

    return Machine(
        read("name", str),
        read("memory", _memory_bytes, lambda size: size >= MIN_MEMORY_BYTES),
        int(read("cores", lambda text: float(_dotted(text)), lambda count: count.is_integer() and 1 <= count <= 4096)),
        read("price", lambda text: float(_dotted(text.strip("$€£ "))), lambda price: 0 <= price < 1e9),
        read("network", lambda text: link_bytes_per_second(_dotted(text))) if cells.get("network") else None,
    )


def _memory_bytes(text: str) -> int:
    if re.match(r"[1-9]\d{0,2}\.\d{3}(?!\d)", text):  # ambiguous: the dot in 1.024 GB may separate thousands
        raise ValueError(text)
    return parse_bytes(_dotted(text))


def _dotted(text: str) -> str:
    """Replace a decimal comma by a dot. A comma before exactly three digits is ambiguous, and is left to fail."""
    text = unicodedata.normalize("NFKC", text)
    return re.sub(r"(?<=^0),|,(?!\d{3}(?!\d))", ".", text)
