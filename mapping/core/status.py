"""A cluster's memory at one moment, as its metrics and its page in Dask's dashboard show it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dask_ballast.mapping.strategies.strategy import Reason
from dask_ballast.store.enums import Cause


class WorkerStatus(NamedTuple):
    name: str
    limit_bytes: int
    results_bytes: int
    unmanaged_bytes: int
    # Reserved for the inputs, peaks and outputs of its assigned tasks.
    promised_bytes: int
    # Since its process joined.
    sent_bytes: int
    received_bytes: int
    # Memory that is overflowed to disk now.
    overflow_bytes: int


@dataclass(slots=True)
class UserTotals:
    """Totals over one user's task attempts."""

    tasks: int = 0
    reserved_core_seconds: float = 0.0
    used_core_seconds: float = 0.0
    used_byte_seconds: float = 0.0


class Status(NamedTuple):
    strategy: str
    workers: Sequence[WorkerStatus]
    waiting: Mapping[Reason, int]
    # Since the scheduler started.
    deaths: Mapping[Cause, int]
    # Tasks that have overflowed, and the time that this cost them.
    overflows: int
    overflow_seconds: float
    users: Mapping[str, UserTotals]
