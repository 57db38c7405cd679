"""The one module that a new table needs."""

from typing import NamedTuple


class ToyRow(NamedTuple):
    time: float
    colour: str
    count: int | None
    broken: bool = False
