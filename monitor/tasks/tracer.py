"""Opens a ledger, the native count of allocations, for each task, and samples stacks for what ledgers miss."""

from __future__ import annotations

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import FrameType
from typing import Any

import distributed.worker
from dask.task_spec import Task
from distributed import Worker

from dask_ballast.monitor.lines.frames import layer_of, own_file
from dask_ballast.monitor.lines.stacks import frames_of
from dask_ballast.monitor.memory.counting import process_counter
from dask_ballast.monitor.memory.overflow import process_overflow
from dask_ballast.monitor.memory.peaks import process_meter
from dask_ballast.monitor.messages import Spot
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.system import has_own_process, is_linux, read_proc
from dask_ballast.monitor.tasks.trace import Place, Trace

_TICK_SECONDS, _SAMPLE_SECONDS = 0.02, 0.035
# While no task runs, or only those of kinds that are short and small, there is little to see.
_SLOW_TICK_SECONDS = 0.2
_RISE_BYTES = 4 * 2**20
_TASK_CALL = Task.__call__.__code__
# Matches the threads that are not a library's own. Dask prefixes its pools' thread names with the worker's name.
_NOT_LIBRARIES = re.compile("Dask-|^(ballast|Profile|MainThread)")


class Tracer:
    def __init__(self, worker: Worker, on_rise: Callable[[Any, Spot], None]) -> None:
        """``on_rise`` is called from another thread, with the key of a task or the name of an actor's method."""
        self._worker, self._on_rise = worker, on_rise
        self._counter = process_counter() if has_own_process() else None
        # The traces of started tasks by key, and of running tasks and actor calls by thread.
        self.traces: dict[Any, Trace] = {}
        self._running: dict[int, Trace] = {}
        self._ended_bytes = 0
        self._loop = threading.get_ident()
        self._library_clocks: tuple[float, dict[int, float]] | None = None
        self._stopped = False
        self._speed_up = threading.Event()
        self._patches = Patches()
        self._patches.wrap(distributed.worker, "_run_task", partial(self._run, 2))
        self._patches.wrap(distributed.worker, "_run_actor", partial(self._run, 3))
        if self._counter:
            self._counter.start()
        if is_linux():
            threading.Thread(target=self._keep_sampling, name="ballast-tracer", daemon=True).start()

    def close(self) -> None:
        self._stopped = True
        self._speed_up.set()
        self._patches.undo()
        if self._counter:
            self._counter.stop()

    @property
    def event_loop_bytes(self) -> int:
        return self._counter.event_loop_bytes if self._counter else 0

    @property
    def ended_bytes(self) -> int:
        """The sum of the peaks of all that has run so far."""
        return self._ended_bytes

    @property
    def running_bytes(self) -> int:
        """The sum of the peaks of all that runs now."""
        return sum([ledger.peak_bytes for trace in list(self._running.values()) if (ledger := trace.ledger)])

    def _run(self, state_at: int, run: Callable[..., Any], *args: Any) -> Any:
        """Wraps ``_run_task`` and ``_run_actor``. They catch a task's error, so no traceback includes this frame."""
        if args[state_at]["worker"] is not self._worker:
            return run(*args)
        key, thread, counter = args[state_at + 1], threading.get_ident(), self._counter
        trace = self._running[thread] = self.traces.get(key) or Trace(key)
        ledger = trace.ledger = counter.open(trace.largest_block) if counter else None
        if not trace.is_light:
            self._speed_up.set()
        began = time.thread_time()
        try:
            return run(*args)
        finally:
            trace.thread_seconds = time.thread_time() - began
            del self._running[thread]
            if counter and ledger:
                counter.close(ledger)
                trace.ledger, trace.peak_bytes, trace.assigned_bytes = None, ledger.peak_bytes, ledger.assigned_bytes
                self._ended_bytes += trace.peak_bytes
                if ledger.place_count:
                    trace.allocations = list(ledger.allocations())

    def _keep_sampling(self) -> None:
        total_bytes, earlier = process_meter().total_bytes, dict[int, Trace]()
        base, fetched, sampled_at = total_bytes(), self.event_loop_bytes, time.monotonic()
        while not self._stopped:
            self._speed_up.clear()
            if all(trace.is_light for trace in list(self._running.values())):
                self._speed_up.wait(_SLOW_TICK_SECONDS)
                if not earlier:
                    base, fetched, sampled_at = total_bytes(), self.event_loop_bytes, time.monotonic()
            time.sleep(_TICK_SECONDS)
            now, running = total_bytes(), self._running.copy()
            rise = now - base - (self.event_loop_bytes - fetched)
            if rise >= _RISE_BYTES or now < base or not running:
                base, fetched = now, self.event_loop_bytes
            # A task that ends within a tick is described by its ledger alone.
            lasting = [trace for thread, trace in running.items() if earlier.get(thread) is trace]
            earlier = running
            for trace in lasting:
                trace.is_light = False
            if lasting or (running and rise >= 8 * _RISE_BYTES):
                self._find_rises(running, rise * (rise >= _RISE_BYTES))
            if (seconds := time.monotonic() - sampled_at) >= _SAMPLE_SECONDS:
                sampled_at += seconds
                self._sample(running, seconds)

    def _find_rises(self, running: dict[int, Trace], rise: int) -> None:
        """Call ``on_rise`` for each task that has grown. Memory with no stack is charged to the task's current line."""
        grown, unlocated = dict.fromkeys(running, 0), dict.fromkeys(running, 0)
        if counter := self._counter:
            counter.hook_libraries()
        for thread, trace in running.items():
            if counter and (ledger := trace.ledger):
                counter.update(ledger)
                grown[thread] = ledger.peak_bytes - trace.seen_bytes
                unlocated[thread] = ledger.held_bytes - ledger.located_bytes - trace.unlocated_bytes
        uncounted = rise - sum(grown.values())
        share = uncounted // len(running) if 2 * uncounted > rise else 0
        guessing = {thread: trace for thread, trace in running.items() if unlocated[thread] + share >= _RISE_BYTES / 2}
        for thread, place in _places(guessing).items():
            trace = guessing[thread]
            trace.guesses = trace.guesses or Counter()
            trace.guesses[place] += unlocated[thread] + share
            trace.unlocated_bytes += unlocated[thread]
            trace.steady_place = place if len(running) == 1 and place == trace.last_guess else trace.steady_place
            trace.last_guess = place
        for thread, trace in running.items():
            if (grown[thread] >= _RISE_BYTES or thread in guessing) and (spot := trace.blamed_spot()):
                trace.seen_bytes += grown[thread]
                if self._running.get(thread) is trace:
                    self._on_rise(trace.key, spot)

    def _sample(self, running: dict[int, Trace], seconds: float) -> None:
        """Sample each task's current line, and charge it the CPU time of library threads, such as Zarr's or BLAS's."""
        if not running:
            self._library_clocks = None
            return
        threads = {thread.ident: thread for thread in threading.enumerate()}
        library, spent = self._library_seconds(threads)
        with frames_of(running) as frames:
            places = {thread: _place(frame) for thread, frame in frames.items()}
            # A task that sleeps in the user's own code waits for no library.
            users = [at for at, frame in frames.items() if not own_file(frame) or spent.get(at, 0) > _TICK_SECONDS / 20]
        for thread, place in places.items():
            if self._running.get(thread) is (trace := running[thread]):
                trace.samples = trace.samples or Counter()
                trace.samples[place] += 1
                if thread in users or not users:
                    trace.library_seconds += library / len(users or places)
                if process_overflow().in_use and thread in threads and _waits_for_disk(threads[thread]):
                    trace.disk_seconds += seconds

    def _library_seconds(self, threads: Mapping[int | None, threading.Thread]) -> tuple[float, dict[int, float]]:
        """CPU time since the last sample: of libraries' threads, and of each other thread."""
        clocks = {}
        for ident, thread in threads.items():
            if ident and thread.native_id and (_NOT_LIBRARIES.search(thread.name) or ident == self._loop):
                with suppress(OSError):
                    clocks[ident] = _cpu_seconds(thread.native_id)
        now = (time.process_time(), clocks)
        (process, before), self._library_clocks = self._library_clocks or now, now
        spent = {thread: max(0.0, clock - before.get(thread, 0.0)) for thread, clock in clocks.items()}
        return max(0.0, now[0] - process - sum(spent.values())), spent


def _waits_for_disk(thread: threading.Thread) -> bool:
    with suppress(OSError):  # the thread has ended
        return read_proc(f"task/{thread.native_id}/stat").rpartition(b")")[2].split()[0] == b"D"
    return False


def _cpu_seconds(native_id: int) -> float:
    # The kernel's name for a thread's clock. pthread_getcpuclockid may crash if the thread has just ended.
    return time.clock_gettime(~native_id << 3 | 6)


def _places(running: dict[int, Trace]) -> dict[int, Place]:
    if not running:
        return {}
    with frames_of(running) as frames:
        return {thread: _place(frame) for thread, frame in frames.items()}


def _place(frame: FrameType | None) -> Place:
    part = line = None
    while frame and not (part and line):
        if frame.f_code is _TASK_CALL:
            if not part and (key := getattr(frame.f_locals.get("self"), "key", None)) is not None:
                part = layer_of(key)
        elif not line and (file := own_file(frame)):
            line = f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return part, line
