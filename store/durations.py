"""Parses durations such as "90s" or "30d"."""

from __future__ import annotations

import re
from typing import Any


def seconds_of(given: Any) -> float:
    from dask.utils import parse_timedelta  # here, so that --help does not wait for it

    if re.fullmatch(r"[\d. ]+M", str(given)):
        raise ValueError(f'{given!r} may be minutes or months; write it like "10m" or "30d"')
    try:
        # Require a digit: Dask reads a bare unit such as "s" as 1 s.
        seconds = float(parse_timedelta(given)) if re.search(r"\d", str(given)) else -1
    except (ValueError, KeyError, TypeError, AttributeError, IndexError):
        seconds = -1
    if not 0 <= seconds < 1e10:
        raise ValueError(f'cannot read {given!r} as a time; write it like "90s", "10m" or "30d"')
    return seconds
