"""Looks at a worker's threads while its memory rises, to see which line of which task takes it.

A look names the innermost of the user's lines, and the innermost part of a fused task. It is sure only if the
thread was running at the same place before and after the rise. Linux alone tells enough for this.
"""

from __future__ import annotations

import dis
import mmap
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from dask.task_spec import Task
from distributed import Worker

from dask_ballast.monitor.frames import layer_of, own_file
from dask_ballast.monitor.memory.overflow import process_overflow
from dask_ballast.monitor.memory.peaks import process_meter
from dask_ballast.monitor.messages import Spot
from dask_ballast.monitor.stacks import frames_of
from dask_ballast.monitor.system import is_linux, read_proc

_TICK_SECONDS, _TICKS_PER_LOOK = 0.01, 4
_RISE_BYTES = _HUGE_PAGE_BYTES = 2 * 2**20
# Small tasks that take and free memory would be looked at in every tick. Small rises so have an allowance of looks.
_SMALL_RISE_BYTES, _MOST_SAVED_LOOKS, _LOOKS_PER_TICK = 32 * 2**20, 30, 0.03
_MOST_SPOTS = 8
_TASK_CALL = Task.__call__.__code__
# Threads that work for no library, by their names. Dask puts a worker's own name before those of its pools.
_NOT_LIBRARIES = re.compile("Dask-|^(ballast|Profile|MainThread)")

_Place = tuple[str | None, str | None]  # the part, and the user's line


class _Look(NamedTuple):
    place: _Place
    # Only if the thread is in the user's code itself, and not in a function that this has called.
    line_before: str | None
    looping: bool


@dataclass(slots=True)
class _Tally:
    looks: int = 0
    # What it has taken and the process has not given back; the most that this has been; all, and the sure part.
    held_bytes: float = 0
    most_bytes: float = 0
    all_bytes: float = 0
    sure_bytes: float = 0


@dataclass(slots=True)
class Trace:
    """What was seen of one task."""

    places: dict[_Place, _Tally] = field(default_factory=dict)
    library_seconds: float = 0.0
    # Spent waiting for the disk while pages were in files.
    disk_seconds: float = 0.0
    # What actors took meanwhile.
    foreign_bytes: int = 0
    # Where it last rose, and at which tick.
    last: tuple[_Place, int] | None = None

    def spots(self) -> list[Spot]:
        """Hungriest first."""
        tallies = sorted(self.places.copy().items(), key=lambda item: (-item[1].most_bytes, -item[1].looks))
        del tallies[_MOST_SPOTS:]
        looks = sum(tally.looks for _, tally in tallies)
        rival = tallies[1][1].most_bytes if len(tallies) > 1 else 0
        return [
            Spot(
                *place,
                rise_bytes=int(it.most_bytes),
                time_share=it.looks / looks if looks else 1 / len(tallies),
                sure=it.most_bytes > 1.25 * rival and 2 * it.sure_bytes >= it.all_bytes,
            )
            for place, it in tallies
        ]

    def suspect(self) -> Spot:
        """If it were killed now. The line that is rising has not shown all that it wants."""
        spots = self.spots()
        rising = next((spot for spot in spots if self.last and spot[:2] == self.last[0]), spots[0])
        if 3 * rising.rise_bytes >= spots[0].rise_bytes:
            return rising._replace(rise_bytes=sum(spot.rise_bytes for spot in spots))
        # It may have just begun to take far more.
        return spots[0]._replace(sure=False)


class Rises:
    def __init__(self, worker: Worker, rose: Callable[[Any, Spot], None]) -> None:
        """``rose`` is called from another thread, with the key of a task or the name of an actor's method."""
        self._worker, self._rose = worker, rose
        self.traces: dict[Any, Trace] = {}
        self._loop = threading.get_ident()
        self._native: dict[int | None, int] = {}
        self._faults: dict[int, int] = {}
        self._clocks: dict[int, float] = {}
        self._library_clocks: tuple[float, dict[int, float]] | None = None
        self._stopped = False
        if is_linux():
            threading.Thread(target=self._follow, name="ballast-rises", daemon=True).start()

    def close(self) -> None:
        self._stopped = True

    def is_actor(self, key: Any) -> bool:
        return key not in self._worker.state.tasks

    def _follow(self) -> None:
        rss = process_meter().total_bytes
        base, tick, steady = rss(), 0, False
        # The looks that small rises may still have, and the tasks that ran in the tick before.
        allowance, earlier = float(_MOST_SAVED_LOOKS), set[Any]()
        while not self._stopped:
            time.sleep(_TICK_SECONDS)
            tick += 1
            now, running = rss(), self._worker.active_threads.copy()
            allowance = min(_MOST_SAVED_LOOKS, allowance + _LOOKS_PER_TICK)
            if now - base >= (_RISE_BYTES if allowance >= 1 else _SMALL_RISE_BYTES) and running:
                # A line that is hungry by now is followed closely.
                allowance = max(0, allowance - 1) if now - base < _SMALL_RISE_BYTES else _MOST_SAVED_LOOKS
                places = _places(running)
                # Reading lets go of the GIL, so much may have happened before the look.
                agrees = rss() - now < 2 * _RISE_BYTES
                self._divide(now - base, running, places, tick, steady)
                base, steady = now, agrees
            elif now < base or earlier.isdisjoint(running.values()):
                for trace in list(self.traces.values()) if now < base else ():
                    for tally in trace.places.values():
                        tally.held_bytes = max(0, tally.held_bytes - (base - now))
                base = now
            earlier = set(running.values())
            if tick % _TICKS_PER_LOOK == 0:
                self._look(running)

    def _divide(self, rise: int, running: dict[int, Any], places: dict[int, _Look], tick: int, steady: bool) -> None:
        shares, busy = self._shares(rise, [*running, self._loop])
        # The rest was taken by a library's own threads, for one of the tasks.
        rest = (rise - sum(shares.values())) / len(running)
        foreign = shares.get(self._loop, 0) if self._worker.state.actors else 0
        foreign += sum(shares.get(thread, 0) for thread, key in running.items() if self.is_actor(key))
        for thread, (place, line_before, looping) in places.items():
            key, own = running[thread], shares.get(thread, 0)
            if self._worker.active_threads.get(thread) != key:
                continue
            trace = self.traces.setdefault(key, Trace())
            trace.foreign_bytes += int(foreign)
            if (taken := own + rest) < _RISE_BYTES / 4:
                continue
            # In a loop, a thread may have left its line and come back between two looks.
            before = trace.last[0] if trace.last and (trace.last[1] == tick - 1 or not looping) else None
            sure = steady and before == place and (thread in busy if own > rest else len(running) == 1)
            if own > rest and thread not in busy:  # it took the memory, and has gone on to wait
                place = (place[0], line_before) if line_before else before or place
            tally = trace.places.setdefault(place, _Tally())
            tally.held_bytes += taken
            tally.most_bytes = max(tally.most_bytes, tally.held_bytes)
            tally.all_bytes += taken
            tally.sure_bytes += taken * sure
            trace.last = (place, tick)
            self._rose(key, trace.suspect())

    def _shares(self, rise: int, threads: list[int]) -> tuple[dict[int, float], set[int]]:
        """What each thread took, by its page faults, and the threads that are running."""
        faults, seconds, busy = {}, {}, set()
        for thread in threads:
            with suppress(OSError, KeyError):  # it has ended
                native = self._native_id(thread)
                if (clock := _cpu_seconds(native)) == self._clocks.get(native):
                    continue
                state, *numbers = read_proc(f"task/{native}/stat").rpartition(b")")[2].split()
                if state == b"R":
                    busy.add(thread)
                if count := int(numbers[6]) - self._faults.get(native, 0):
                    faults[thread], seconds[thread] = count, clock - self._clocks.get(native, 0.0)
                self._faults[native], self._clocks[native] = int(numbers[6]), clock
        # Faults from before this rise count no further than the thread can have worked during it.
        recent = {thread: min(1.0, 2 * _TICK_SECONDS * _TICKS_PER_LOOK / spent) for thread, spent in seconds.items()}
        small = {thread: count * recent[thread] * mmap.PAGESIZE for thread, count in faults.items()}
        if (total := sum(small.values())) >= rise:
            return {thread: rise * part / total for thread, part in small.items()}, busy
        # A fault may bring a huge page, which takes time to clear.
        whole = sum(seconds.values())
        return {
            thread: min(small[thread] + (rise - total) * seconds[thread] / whole, count * _HUGE_PAGE_BYTES)
            for thread, count in faults.items()
        }, busy

    def _native_id(self, thread: int) -> int:
        if thread not in self._native:
            self._list_threads()
        return self._native[thread]

    def _list_threads(self) -> list[threading.Thread]:
        threads = threading.enumerate()
        self._native = {each.ident: each.native_id for each in threads if each.native_id}
        return threads

    def _look(self, running: dict[int, Any]) -> None:
        """Where time goes: to which line, and to the threads of libraries such as Zarr and BLAS."""
        for key in self.traces.keys() - running.values():
            if key not in self._worker.active_keys:
                self.traces.pop(key, None)
        if not running:
            self._library_clocks = None
            return
        library, spent = self._library_seconds()
        places = _places(running)
        # A task that sleeps in the user's own code waits for no library.
        users = [
            thread for thread, (_, own, _) in places.items() if not own or spent.get(thread, 0) > _TICK_SECONDS / 10
        ]
        for thread, (place, _, _) in places.items():
            if self._worker.active_threads.get(thread) == running[thread]:
                trace = self.traces.setdefault(running[thread], Trace())
                trace.places.setdefault(place, _Tally()).looks += 1
                if thread in users or not users:
                    trace.library_seconds += library / len(users or places)
                if process_overflow().in_use and self._waits_for_disk(thread):
                    trace.disk_seconds += _TICK_SECONDS * _TICKS_PER_LOOK

    def _waits_for_disk(self, thread: int) -> bool:
        with suppress(OSError, KeyError):  # it has ended
            return read_proc(f"task/{self._native_id(thread)}/stat").rpartition(b")")[2].split()[0] == b"D"
        return False

    def _library_seconds(self) -> tuple[float, dict[int, float]]:
        """CPU time since the last look: of libraries' threads, and of each other thread."""
        clocks = {}
        for each in self._list_threads():
            if each.ident and each.native_id and (_NOT_LIBRARIES.search(each.name) or each.ident == self._loop):
                with suppress(OSError):
                    clocks[each.ident] = _cpu_seconds(each.native_id)
        now = (time.process_time(), clocks)
        (process, before), self._library_clocks = self._library_clocks or now, now
        spent = {thread: max(0.0, clock - before.get(thread, 0.0)) for thread, clock in clocks.items()}
        return max(0.0, now[0] - process - sum(spent.values())), spent


def _cpu_seconds(native_id: int) -> float:
    # The kernel's name for a thread's clock. pthread_getcpuclockid may crash if the thread has just ended.
    return time.clock_gettime(~native_id << 3 | 6)


def _places(running: dict[int, Any]) -> dict[int, _Look]:
    with frames_of(running) as frames:
        return {
            thread: _Look((_part(frame), _running_line(frame)), _line_before(frame), _looping(frame))
            for thread, frame in frames.items()
        }


def _running_line(frame: FrameType | None) -> str | None:
    while frame:
        if file := own_file(frame):
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return None


def _part(frame: FrameType | None) -> str | None:
    while frame:
        if frame.f_code is _TASK_CALL:
            variables = frame.f_locals
            key = getattr(variables.get("self"), "key", None)
            if key is not None:
                return layer_of(key)
        frame = frame.f_back
    return None


def _looping(frame: FrameType | None) -> bool:
    while frame:
        code, at = frame.f_code, frame.f_lasti
        if own_file(frame) and any(start <= at <= end for start, end in _loops(code)):
            return True
        frame = frame.f_back
    return False


@lru_cache(256)
def _loops(code: CodeType) -> list[tuple[int, int]]:
    return [(step.argval, step.offset) for step in dis.get_instructions(code) if "BACKWARD" in step.opname]


def _line_before(frame: FrameType) -> str | None:
    code, line = frame.f_code, frame.f_lineno
    if not (file := own_file(frame)):
        return None
    earlier = [at for start, _, at in code.co_lines() if start < frame.f_lasti and at and at != line]
    return f"{file}:{earlier[-1] if earlier and earlier[-1] > code.co_firstlineno else line}"
