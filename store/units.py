"""Numbers as people read them. Sizes are decimal, as limits such as "500MB" are."""

from __future__ import annotations

import math
from typing import Any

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
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s" if seconds < 100 else f"{seconds:,.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
