"""Makes room for what a worker takes in without running a task: fetches, scattered data, shuffles, reads to send."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import nullcontext, suppress
from typing import Any

from dask.sizeof import sizeof
from distributed import Worker
from distributed.comm import tcp
from distributed.shuffle._buffer import ShardsBuffer
from distributed.shuffle._core import ShuffleRun
from distributed.utils import nbytes
from distributed.worker_state_machine import GatherDepBusyEvent, GatherDepFailureEvent

from dask_ballast.mapping.guard.admission import Admission
from dask_ballast.mapping.guard.refusals import refusal_in, speaks_of_memory
from dask_ballast.mapping.guard.room import Room, give_back
from dask_ballast.monitor.patches import Patches
from dask_ballast.store.units import size

_SMALL_BYTES = 2**20
_RETRY_SECONDS, _DRAIN_SECONDS = 0.02, 5.0
# A batch of shards is joined, sorted, and serialised again.
_SORTING_COPIES = 2
# The shares of a worker's limit for a shuffle's buffers, to send and to write. Dask's default is 1.1 GiB on any worker.
# The first takes a large task's whole output, or the task would keep its inputs while its shards look for room.
_SHUFFLE_SHARES = (0.25, 0.04)


class Traffic:
    def __init__(
        self, worker: Worker, room: Room, admission: Admission, turn_away: Callable[[Any, int], Awaitable[None]]
    ) -> None:
        self._worker, self._room, self._admission, self._turn_away = worker, room, admission, turn_away
        self._sorting = asyncio.Lock()
        self._shuffles: Any = worker.plugins.get("shuffle")
        names = ("memory_limiter_comms", "memory_limiter_disk") if self._shuffles else ()
        self._limiters = [getattr(self._shuffles, name) for name in names]
        self._sorting_bytes = 0

    def wrap(self, patches: Patches) -> None:
        patches.wrap(self._worker, "gather_dep", self._fetch)
        patches.wrap(tcp, "read_bytes_rw", self._receive)
        patches.handler(self._worker.handlers, "get_data", self._serve)
        patches.wrap(ShuffleRun, "offload", self._sort_shards)
        patches.wrap(ShardsBuffer, "process", _process_and_let_go)
        patches.wrap(tcp, "from_frames", self._unpack)
        for limiter, share in zip(self._limiters, _SHUFFLE_SHARES, strict=False):
            most = int(share * self._room.limit_bytes)
            patches.attribute(limiter, "limit", min(limiter.limit or most, most))
        self._admission.in_transit = self.in_transit_bytes

    def in_transit_bytes(self) -> int:
        return self._sorting_bytes + sum([limiter._acquired for limiter in self._limiters])

    def spoilt_shuffles(self) -> list[tuple[str, int]]:
        """A shuffle keeps an error from its own threads for good, so it must start again."""
        runs = self._shuffles.shuffle_runs._active_runs.values() if self._shuffles else ()
        return [
            (run.id, run.run_id)
            for run in runs
            if any(it._exception and refusal_in(it._exception) for it in (run, run._comm_buffer, run._disk_buffer))
        ]

    def _make_room(self, count: int, keep: Collection[Any] = ()) -> bool:
        """Spill for that many more bytes, and say whether they fit beside the running tasks."""
        room, admission = self._room, self._admission
        if (excess := admission.expected_bytes() + count - room.pause_bytes) <= 0:
            return True
        room.shrink_to(room.rss_bytes() - excess, {*admission.next_inputs(), *keep})
        return admission.expected_bytes() + count <= room.ceiling_bytes

    def _worth_waiting(self) -> bool:
        admission = self._admission
        return bool(admission.reserved_bytes or (admission.working() and not admission.is_held_up()))

    async def _fetch(
        self, gather: Any, peer: str, keys: Collection[Any], total_nbytes: int, *, stimulus_id: str
    ) -> Any:
        room, tasks = self._room, self._worker.state.tasks
        busy = GatherDepBusyEvent(worker=peer, total_nbytes=total_nbytes, stimulus_id=stimulus_id)
        while total_nbytes > _SMALL_BYTES and not self._make_room(total_nbytes):
            if self._worth_waiting():
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            give_back()
            if not room.shrink_to(room.ceiling_bytes - total_nbytes, self._admission.in_use()):
                if not self._admission.active():
                    for task in {task for key in keys if key in tasks for task in tasks[key].dependents}:
                        await self._turn_away(task, total_nbytes)
                return busy
            break
        event = await gather(peer, keys, total_nbytes, stimulus_id=stimulus_id)
        # Dask would leave the tasks that need these waiting for ever.
        return busy if isinstance(event, GatherDepFailureEvent) and speaks_of_memory(event.exception_text) else event

    async def _receive(self, read: Any, stream: Any, count: int) -> Any:
        """Every message's buffer is made here. Refusing one cuts the connection, so that is the last resort."""
        if count < _SMALL_BYTES:
            with suppress(MemoryError):
                return await read(stream, count)
        await self._await_room(count)
        self._admission.reserved_bytes += count
        try:
            with suppress(MemoryError):
                return await read(stream, count)
            give_back()
            room, own = self._room, getattr(self._worker.batched_stream.comm, "stream", None)
            if stream is not own and not room.shrink_to(room.ceiling_bytes - count, self._admission.in_use()):
                raise MemoryError(f"worker {self._worker.name} has no room for a message of {size(count)}")
            with self._room.unlimited():
                return await read(stream, count)
        finally:
            self._admission.reserved_bytes -= count

    async def _serve(self, comm: Any, keys: Collection[Any], who: str | None = None, serializers: Any = None) -> Any:
        worker, room = self._worker, self._room
        sizes = {key: worker.state.tasks[key].nbytes or 0 for key in keys if room.on_disk(key)}
        if sizes and who is None:
            # The scheduler asks for all that a client wants at once, and asks again for what it does not get.
            left = room.pause_bytes - room.rss_bytes() + room.results_bytes()
            left -= sum(worker.state.tasks[key].nbytes or 0 for key in keys if key not in sizes and key in worker.data)
            later = {key for key, count in sizes.items() if (left := left - count) < 0}
            if len(later) == len(keys):
                later.pop()
            keys, sizes = [key for key in keys if key not in later], {k: sizes[k] for k in sizes.keys() - later}
        if sizes:
            began = time.monotonic()
            while not self._make_room(sum(sizes.values()), keys) and self._worth_waiting():
                if time.monotonic() - began > 1:
                    return {"status": "busy"}
                await asyncio.sleep(_RETRY_SECONDS)
            try:
                with nullcontext() if self._worth_waiting() else self._room.unlimited():
                    # Kept here until they are sent, so that Dask finds them in memory.
                    _loaded = [worker.data.get(key) for key in sizes]
            except MemoryError:
                return {"status": "busy"}
        return await worker.get_data(comm, keys, who, serializers)

    async def _unpack(self, unpack: Any, frames: Any, **options: Any) -> Any:
        """A refusal here would cut the connection too."""
        with suppress(MemoryError):
            return await unpack(frames, **options)
        await self._await_room(sum(map(nbytes, frames)))
        with self._room.unlimited():
            return await unpack(frames, **options)

    async def _sort_shards(self, offload: Any, *call: Any) -> Any:
        """A shuffle's own threads sort what arrives. Near the ceiling they take one batch at a time."""
        count = _SORTING_COPIES * sizeof(call[2:])
        self._sorting_bytes += count
        try:
            if self._admission.expected_bytes() + self._sorting_bytes <= self._room.pause_bytes:
                with suppress(MemoryError):
                    return await offload(*call)
            async with self._sorting:
                await self._await_room(count)
                with suppress(MemoryError):
                    return await offload(*call)
                await self._await_room(self._room.limit_bytes)
                return await offload(*call)
        finally:
            self._sorting_bytes -= count

    async def drained(self) -> None:
        """What a shuffle has in transit is no leak, and is gone soon."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while time.monotonic() < deadline and self.in_transit_bytes():
            await asyncio.sleep(_RETRY_SECONDS)

    async def _await_room(self, count: int) -> None:
        """Not for what running tasks are expected to take, since they may be waiting for this very message."""
        room, admission = self._room, self._admission
        self._make_room(count)
        while room.rss_bytes() + admission.reserved_bytes + count > room.ceiling_bytes and self._worth_waiting():
            await asyncio.sleep(_RETRY_SECONDS)


async def _process_and_let_go(process: Any, buffer: ShardsBuffer[Any], to: str, shards: list[Any], count: int) -> None:
    """Each of a shuffle's senders and writers would keep its last batch until it gets the next."""
    try:
        await process(buffer, to, shards, count)
    finally:
        shards.clear()
