"""The guard's constants and thresholds, shared with the simulator."""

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
    """The process size at which overflow begins.

    It is above ``pause``, which admission aims for, and leaves room below ``terminate`` for the page cache and for
    unexpected allocations.
    """
    return int(limit_bytes * (thresholds.pause + (thresholds.terminate - thresholds.pause) / 3))


def limit_without_overflow(process_bytes: float) -> int:
    """The least limit under which a process of that size does not overflow, by Dask's defaults."""
    return int(process_bytes * 2**30 / budget_bytes(2**30, Thresholds()))


def unmeasured_need_bytes(input_bytes: int, limit_bytes: int) -> int:
    """The assumed need of an unmeasured kind: an output and a copy of its inputs, and never a negligible amount."""
    return max(2 * input_bytes, int(NEGLIGIBLE_SHARE * limit_bytes) + 1)


def tolerated_leak_bytes(limit_bytes: int, thresholds: Thresholds, can_overflow: bool) -> int:
    """The size above which an idle worker is restarted.

    A restart loses the user's state on the worker, so a worker that can overflow tolerates more.
    """
    return int(thresholds.pause * limit_bytes) + can_overflow * thresholds.overflow_bytes // 2


def is_large_overflow(overflow_bytes: int, limit_bytes: int) -> bool:
    """Whether the overflow is large enough to warn the client."""
    return overflow_bytes >= min(_LARGE_OVERFLOW_SHARE * limit_bytes, _LARGE_OVERFLOW_BYTES)
