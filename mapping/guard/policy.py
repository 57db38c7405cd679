"""The guard's few numbers. Like its state machine, this knows nothing of Dask."""

from __future__ import annotations

from dask_ballast.mapping.memory import NEGLIGIBLE_SHARE, Thresholds

# The scheduler frees a finished task's inputs about this soon, which is better than spilling them.
SETTLE_SECONDS = 0.025
# With less room than this, tasks of unknown need start one by one: each once the process has not grown for a moment.
PROBING_ROOM_BYTES, PROBE_SECONDS, LONGEST_PROBE_SECONDS = 2**31, 0.01, 1.0
# ``ballast.overflow-limit: auto``, in memory limits.
DEFAULT_OVERFLOW_LIMITS = 10
_LARGE_OVERFLOW_SHARE, _LARGE_OVERFLOW_BYTES = 0.1, 2**30


def budget_bytes(limit_bytes: int, thresholds: Thresholds) -> int:
    """Where overflow begins: above what admission aims at, and with room left for the page cache and for surprises."""
    return int(limit_bytes * (thresholds.pause + (thresholds.terminate - thresholds.pause) / 3))


def limit_without_overflow(process_bytes: float) -> int:
    """The least limit under which a process of that size does not overflow, by Dask's defaults."""
    return int(process_bytes * 2**30 / budget_bytes(2**30, Thresholds()))


def unmeasured_need_bytes(input_bytes: int, limit_bytes: int) -> int:
    """A kind never seen is taken to make an output and a copy, and never to be negligible."""
    return max(2 * input_bytes, int(NEGLIGIBLE_SHARE * limit_bytes) + 1)


def tolerated_leak_bytes(limit_bytes: int, thresholds: Thresholds, can_overflow: bool) -> int:
    """An idle worker larger than this is restarted. That loses what the user keeps there, so overflow puts it off."""
    return int(thresholds.pause * limit_bytes) + can_overflow * thresholds.overflow_bytes // 2


def is_large_overflow(overflow_bytes: int, limit_bytes: int) -> bool:
    """Whether it is worth a warning."""
    return overflow_bytes >= min(_LARGE_OVERFLOW_SHARE * limit_bytes, _LARGE_OVERFLOW_BYTES)
