"""Reads the machine types that a user could rent."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from dask.utils import parse_bytes

from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import MIN_MEMORY_BYTES
from dask_ballast.store.units import link_bytes_per_second
from dask_ballast.workloads.scan.delimited import open_delimited

MAX_TYPES = 1000
_T = TypeVar("_T")
_EXAMPLES = {"name": "small", "memory": "16GB", "cores": "4", "price": "0.19", "network": "10Gbit"}


@dataclass(frozen=True)
class Machine:
    name: str
    memory_bytes: int
    cores: int
    # For an hour.
    price: float
    link_bytes_per_second: float | None


def read_machines(path: Path) -> list[Machine]:
    """From a table with the columns name, memory, cores and price, and network if it likes."""
    if not path.is_file():
        raise BallastError(f"{path}: no such file; name a CSV file of machine types")
    table = open_delimited(path)
    columns = {name.casefold(): name for name in table.names if name.casefold() in _EXAMPLES}
    if lacking := [name for name in _EXAMPLES if name not in columns and name != "network"]:
        raise BallastError(f"{path}: has no column {lacking[0]!r}; its header needs name, memory, cores and price")
    for name in table.names if "network" not in columns else ():
        if difflib.get_close_matches(name.casefold()[:7], ["network"], cutoff=0.8):
            raise BallastError(f"{path}: the column {name!r} is not known; call it network, with values like 10Gbit")
    machines: list[Machine] = []
    for batch in table.batches(pa.schema([(name, pa.string()) for name in columns.values()])):
        if len(machines) + len(batch) > MAX_TYPES:
            raise BallastError(f"{path}: has over {MAX_TYPES:,} types; keep those that you would rent")
        for row in batch.to_pylist():
            cells = {name: (row[column] or "").strip() for name, column in columns.items()}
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
        read("memory", lambda text: parse_bytes(_dotted(text)), lambda size: size >= MIN_MEMORY_BYTES),
        int(read("cores", lambda text: float(_dotted(text)), lambda count: count.is_integer() and 1 <= count <= 4096)),
        read("price", lambda text: float(_dotted(text.strip("$€£ "))), lambda price: 0 <= price < 1e9),
        read("network", lambda text: link_bytes_per_second(_dotted(text))) if cells.get("network") else None,
    )


def _dotted(text: str) -> str:
    """A comma before exactly three digits may separate thousands, so it is left to be refused."""
    return re.sub(r"(?<=^0),|,(?!\d{3}(?!\d))", ".", text)
