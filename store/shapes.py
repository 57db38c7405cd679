"""Parses a cluster's shape from the forms in which users write it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dask.utils import parse_bytes

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.schema import MAX_WORKERS, MIN_MEMORY_BYTES, Shape, WorkerShape

WorkerLike = str | int | Mapping[str, Any]
_ENTRY_PATTERN = re.compile(r"(?:(\d{1,9})\s*[xX]\s*)?([^(]+)(?:\(\s*(\d{1,9})\s*threads?\s*\))?")


def parse_shape(workers: str | Sequence[WorkerLike], threads: int = 1) -> Shape:
    """From ``"2x500MB,3GB(4 threads)"``, or a list of sizes and of tables with memory, threads, count and group."""
    entries = workers.split(",") if isinstance(workers, str) else workers
    if isinstance(entries, int):
        raise BallastError(f'workers: {entries} is no shape; give their number and memory, such as "4x2GB"')
    if not isinstance(entries, Sequence) or not entries:
        raise BallastError('no workers are given; list their memory, such as ["1GB", "2GB"]')
    shape: list[WorkerShape] = []
    for entry in entries:
        worker, count = _parse_entry(entry, threads)
        if len(shape) + count > MAX_WORKERS:
            raise BallastError(
                f"a shape has at most {MAX_WORKERS} workers; give fewer, or connect to a running cluster"
            )
        shape += [worker] * count
    return tuple(shape)


def _parse_entry(entry: WorkerLike, threads: int) -> tuple[WorkerShape, int]:
    fields: dict[str, Any] = {"memory": entry, "threads": threads, "count": 1, "group": None}
    if isinstance(entry, Mapping):
        if stray := entry.keys() - fields.keys():
            raise BallastError(unknown("key of a worker", min(stray), fields))
        fields |= {"memory": None, **entry}
    elif isinstance(entry, str) and (parts := _ENTRY_PATTERN.fullmatch(entry.strip())):
        fields |= {"count": int(parts[1] or 1), "memory": parts[2], "threads": int(parts[3] or threads)}
    for name in ("threads", "count"):
        if type(fields[name]) is not int or fields[name] < 1:
            raise BallastError(f"a worker's {name} must be a whole number from 1, not {fields[name]!r}")
    return WorkerShape(_memory_bytes(fields["memory"]), fields["threads"], fields["group"]), fields["count"]


def _memory_bytes(given: Any) -> int:
    try:
        # Require a digit: Dask reads a bare unit, or an empty string, as 1 of that unit.
        size = parse_bytes(given) if re.search(r"\d", str(given)) else -1
    except (ValueError, AttributeError, OverflowError):
        size = -1
    if size < 0:
        raise BallastError(f'cannot read the size {given!r}; write it like "500MB" or "2GiB"')
    if 0 < size < MIN_MEMORY_BYTES:
        raise BallastError(f"a limit of {given!r} is too small for a worker to start; give at least 100MB")
    return size
