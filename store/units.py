"""Formats sizes, durations and shapes, and parses link speeds. Sizes are decimal, like limits such as "500MB"."""

from __future__ import annotations

import itertools
import math
import re
from typing import Any

from dask_ballast.store.schema import Shape

MISSING = "-"


def size(count: Any) -> str:
    if count is None or math.isnan(count):
        return MISSING
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= 0.9995 * factor:
            return f"{count / factor:.3g} {unit}"
    return f"{count:.0f} B"


def duration(seconds: Any) -> str:
    if seconds is None or math.isnan(seconds):
        return MISSING
    if 0 < seconds < 0.0995:
        return f"{1000 * seconds:.2g} ms" if seconds >= 1e-5 else "<0.01 ms"
    if seconds == 0:
        return "0 s"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s" if seconds < 100 else f"{seconds:,.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_shape(shape: Shape) -> str:
    """The shape as ``--workers`` writes it, with threads where there are several."""
    parts = []
    for worker, alike in itertools.groupby(shape):
        limit = worker.memory_bytes
        memory = f"{limit / 1e9:g}GB" if limit >= 1e9 else f"{limit / 1e6:g}MB"
        parts.append(f"{len(list(alike))}x{memory}" + (f"({worker.threads} threads)" if worker.threads > 1 else ""))
    return ",".join(parts)


def link_bytes_per_second(text: str) -> float:
    """From "1Gbit", "10 Gbps" or "100MB/s"."""
    found = re.fullmatch(r"\s*([\d.]+)\s*([kKmMgGtT]?)((?i:bit(?:/s)?)|bps|b/s|B/s|B)\s*", text)
    if not found or not float(found[1]):
        raise ValueError(text)
    return (
        float(found[1]) * 10.0 ** (3 * " kmgt".index(found[2].lower() or " ")) / (1 if found[3] in ("B", "B/s") else 8)
    )
