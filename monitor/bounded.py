"""A bound for tables that would otherwise grow for as long as a scheduler or a worker lives."""

from __future__ import annotations

from itertools import islice
from typing import Any

# Far more kinds of task than any jobs that run at one time have.
MOST_KINDS = 2000


def keep_newest(table: dict[Any, Any], most: int = MOST_KINDS) -> None:
    """If the table has more than ``most`` entries, delete the oldest until three quarters of ``most`` remain."""
    if len(table) > most:
        for key in list(islice(table, len(table) - most * 3 // 4)):
            del table[key]
