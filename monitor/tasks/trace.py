"""What is known of one running task: its counted memory, and the places in the code that took memory and time."""

from __future__ import annotations

import ctypes
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dask_ballast.monitor.lines.frames import BY_VALUE, OWN, layer_of
from dask_ballast.monitor.lines.functions import files_by_function, keys_by_id
from dask_ballast.monitor.memory.counting import Allocation, Ledger
from dask_ballast.monitor.messages import Spot

_MOST_SPOTS = 8
# The part of a fused task, and the user's line inside it.
Place = tuple[str | None, str | None]


@dataclass(slots=True)
class Trace:
    key: Any
    spec: Any = None
    # Whether the last task of its kind was short and small, and this one has not yet shown that it differs.
    is_light: bool = False
    # Where in its mark the ledger notes its largest block.
    largest_block: ctypes.c_char | None = None
    # Set while the task runs. Its totals are then copied to the next three fields.
    ledger: Ledger | None = None
    peak_bytes: int = 0
    assigned_bytes: int = 0
    allocations: list[Allocation] = field(default_factory=list)
    thread_seconds: float | None = None
    # The rest comes from sampling its thread, and stays empty for a short task.
    samples: Counter[Place] | None = None
    library_seconds: float = 0.0
    # Spent waiting for the disk while pages were in files.
    disk_seconds: float = 0.0
    # Memory allocated without a Python stack, as by a library's threads, by the task's place at that time.
    guesses: Counter[Place] | None = None
    unlocated_bytes: int = 0
    seen_bytes: int = 0
    # The place of the last guess, and a place that was guessed twice in a row while no other task ran.
    last_guess: Place | None = None
    steady_place: Place | None = None

    def spots(self, need_bytes: int) -> list[Spot]:
        """The task's places, largest rise first."""
        if not (self.allocations or self.samples or self.guesses):
            return []
        counted, samples = self._counted(self.allocations), self.samples or Counter()
        rises = counted if 2 * counted.total() >= need_bytes else counted + (self.guesses or Counter())
        places = sorted({*rises, *samples}, key=lambda place: (-rises[place], -samples[place], str(place)))[
            :_MOST_SPOTS
        ]
        sampled = sum(samples[place] for place in places)
        return [
            Spot(
                *place,
                rise_bytes=min(rises[place], need_bytes),
                time_share=samples[place] / sampled if sampled else 1 / len(places),
                sure=2 * counted[place] >= rises[place] > 0 or place == self.steady_place,
            )
            for place in places
        ]

    def blamed_spot(self) -> Spot | None:
        """The spot to blame, with all of the task's memory, if the worker died now.

        The line that allocated last is preferred if it has a third of the largest rise, because it may still be
        allocating.
        """
        if not (ledger := self.ledger):
            allocations, held = [], 0
        else:
            allocations, held = list(ledger.allocations()), ledger.peak_bytes
        counted = self._counted(allocations)
        if not (rises := counted + (self.guesses or Counter())):
            return None
        ((place, most),) = rises.most_common(1)
        latest = next(iter(self._counted([allocation for allocation in allocations if allocation.is_latest])), place)
        rising = 3 * rises[latest] >= most
        place = latest if rising else place
        sure = rising and (2 * counted[place] >= rises[place] or place == self.steady_place)
        return Spot(*place, max(held, rises.total() - counted.total(), most), 1.0, sure)

    def _counted(self, allocations: list[Allocation]) -> Counter[Place]:
        found: Counter[Place] = Counter()
        if not allocations:
            return found
        keys, files = keys_by_id(self.spec), files_by_function(self.spec)
        for part, frames, most_bytes, _ in allocations:
            place = layer_of(keys[part]) if part in keys else None, _own_line(frames, files)
            found[place] = max(found[place], most_bytes)
        return found


def _own_line(frames: list[tuple[str, str, str]], files: dict[str, str]) -> str | None:
    """The innermost place in the user's code, with the file named as by ``frames.own_file``."""
    for file, line, function in frames:
        if own := OWN[file] if file != BY_VALUE else OWN[files[function]] if function in files else BY_VALUE + function:
            return f"{own}:{line}"
    return None
