"""The model of a worker's memory that the scheduler, the worker's guard and the simulator share."""

from __future__ import annotations

from typing import NamedTuple

# Less than this share of a limit is not worth a wait or a move.
NEGLIGIBLE_SHARE = 0.005
# The margin below ``terminate``, for memory that no task accounts for: a share of the limit, and its bounds.
_MARGIN, _LEAST_MARGIN_BYTES, _MOST_MARGIN_BYTES = 0.015, 8 * 2**20, 256 * 2**20


class Thresholds(NamedTuple):
    """Shares of a worker's limit. A guard reads its worker's; these are Dask's defaults, for workers without one."""

    # Dask spills when managed memory passes ``target``, and when process memory passes ``spill``.
    target: float = 0.6
    spill: float = 0.7
    pause: float = 0.8
    terminate: float = 0.95
    spills: bool = True
    # Whether an unexpected allocation kills the worker, rather than overflowing to disk.
    fragile: bool = True
    overflow_bytes: int = 0

    def ceiling_bytes(self, limit_bytes: int) -> int:
        """The most that the worker's process may hold in memory."""
        margin = min(max(_MARGIN * limit_bytes, _LEAST_MARGIN_BYTES), _MOST_MARGIN_BYTES)
        return int(self.terminate * limit_bytes - margin)

    def lasting_bytes(self, idle_bytes: int, limit_bytes: int) -> int:
        """The part of an idle worker's size that counts against its limit.

        It is at most half the limit if the worker can overflow, because running tasks one at a time would not make an
        overflowed leak any cheaper.
        """
        return min(idle_bytes, limit_bytes // 2) if self.overflow_bytes else idle_bytes


def limit_for(process_bytes: float) -> int:
    """About the least limit under whose ceiling a process of that size stays, by Dask's defaults."""
    return int(process_bytes / (Thresholds().terminate - _MARGIN))


class Load(NamedTuple):
    """A worker's memory at the peak of one more task, divided by how each part can be freed."""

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
        """Whether the task must wait for others. Tasks run together up to ``pause``, to allow for wrong estimates."""
        negligible = self.need_bytes <= NEGLIGIBLE_SHARE * limit_bytes
        most = thresholds.ceiling_bytes(limit_bytes) if negligible else thresholds.pause * limit_bytes
        return self.beside_bytes > 0 and self._alone_bytes(thresholds) + self.beside_bytes > most

    def spill_bytes(self, line_bytes: float) -> int:
        """The bytes of results to spill to bring the process under ``line_bytes``, or as close as possible."""
        return int(max(0, min(self.results_bytes, sum(self) - line_bytes)))

    def _alone_bytes(self, thresholds: Thresholds) -> int:
        return self.fixed_bytes + self.need_bytes + (0 if thresholds.spills else self.results_bytes)
