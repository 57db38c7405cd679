"""The one model of a worker's memory. The scheduler, the worker's guard and the simulator all judge by it."""

from __future__ import annotations

from typing import NamedTuple

# Less than this share of a limit is not worth a wait or a move.
NEGLIGIBLE_SHARE = 0.005
# Kept clear below the line at which a worker is killed, for what no task accounts for.
_MARGIN, _LEAST_MARGIN_BYTES, _MOST_MARGIN_BYTES = 0.015, 8 * 2**20, 256 * 2**20


class Thresholds(NamedTuple):
    """Shares of a worker's limit. A guard reads its worker's; these are Dask's defaults, for workers without one."""

    # Results are spilled past the first, and anything that can be past the second.
    target: float = 0.6
    spill: float = 0.7
    pause: float = 0.8
    terminate: float = 0.95
    spills: bool = True
    # Whether an allocation that nobody foresaw kills the worker, rather than overflowing to disk.
    fragile: bool = True
    overflow_bytes: int = 0

    def ceiling_bytes(self, limit_bytes: int) -> int:
        """The most that the worker's process may hold in memory."""
        margin = min(max(_MARGIN * limit_bytes, _LEAST_MARGIN_BYTES), _MOST_MARGIN_BYTES)
        return int(self.terminate * limit_bytes - margin)

    def lasting_bytes(self, idle_bytes: int, limit_bytes: int) -> int:
        """What an idle worker's size counts for. A leak that overflows costs tasks no less if they take turns."""
        return min(idle_bytes, limit_bytes // 2) if self.overflow_bytes else idle_bytes


def limit_for(process_bytes: float) -> int:
    """About the least limit under whose ceiling a process of that size stays, by Dask's defaults."""
    return int(process_bytes / (Thresholds().terminate - _MARGIN))


class Load(NamedTuple):
    """A worker's memory at the height of one more task, by what could be done about each part."""

    # The idle process and the inputs in use, which stay.
    fixed_bytes: int
    # What the task takes beyond its inputs.
    need_bytes: int
    # What other tasks take, which can be waited for.
    beside_bytes: int
    # Other results, which can be spilled.
    results_bytes: int

    def fits_alone(self, limit_bytes: int, thresholds: Thresholds) -> bool:
        return self._alone_bytes(thresholds) <= thresholds.ceiling_bytes(limit_bytes)

    def must_wait(self, limit_bytes: int, thresholds: Thresholds) -> bool:
        """Tasks share a worker up to where Dask would pause it. The rest is for errors in the estimates."""
        negligible = self.need_bytes <= NEGLIGIBLE_SHARE * limit_bytes
        most = thresholds.ceiling_bytes(limit_bytes) if negligible else thresholds.pause * limit_bytes
        return self.beside_bytes > 0 and self._alone_bytes(thresholds) + self.beside_bytes > most

    def spill_bytes(self, line_bytes: float) -> int:
        """The results that must go for the process to stay under that line, or as near as it can."""
        return int(max(0, min(self.results_bytes, sum(self) - line_bytes)))

    def _alone_bytes(self, thresholds: Thresholds) -> int:
        return self.fixed_bytes + self.need_bytes + (0 if thresholds.spills else self.results_bytes)
