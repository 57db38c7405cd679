"""Makes room for what a worker takes in without running a task: fetches, scattered data, shuffles, reads to send."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from dask.sizeof import sizeof
from distributed import Worker
from distributed.comm import tcp
from distributed.shuffle._buffer import ShardsBuffer
from distributed.shuffle._comms import CommShardsBuffer
from distributed.shuffle._core import ShuffleRun
from distributed.utils import nbytes
from distributed.worker_state_machine import GatherDepBusyEvent, GatherDepFailureEvent

from dask_ballast.mapping.guard.admission import Admission
from dask_ballast.mapping.guard.refusals import refusable, refusal_in, speaks_of_memory
from dask_ballast.mapping.guard.room import Room, give_back
from dask_ballast.monitor.patches import Patches
from dask_ballast.store.units import size

_SMALL_BYTES = 2**20
_RETRY_SECONDS, _DRAIN_SECONDS = 0.02, 5.0
# What has been read or received is decompressed, and then joined.
_UNPACKING_COPIES = 2
# A batch of shards is sorted, serialised again, and copied once more. It may just get by with one copy fewer.
_SORTING_COPIES = 3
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
        self._sorting_bytes = self._serving = 0

    def wrap(self, patches: Patches) -> None:
        patches.wrap(self._worker, "gather_dep", self._fetch)
        patches.wrap(tcp, "read_bytes_rw", self._receive)
        patches.handler(self._worker.handlers, "get_data", self._serve)
        patches.wrap(ShuffleRun, "offload", self._sort_shards)
        patches.wrap(ShardsBuffer, "process", _process_and_let_go)
        patches.wrap(CommShardsBuffer, "write", _write_in_lists)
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

    def _will_ease(self) -> bool:
        return bool(self._serving or self._worth_waiting() or self._admission.moving_bytes())

    def _is_shuffling(self) -> bool:
        runs = self._shuffles.shuffle_runs._active_runs.values() if self._shuffles else ()
        return any(run._disk_buffer._accepts_input for run in runs)

    def _taken_bytes(self) -> int:
        """Running tasks count in full in a shuffle, unless they wait to send. Elsewhere they may await this message."""
        if self._is_shuffling() and not self._limiters[0].full:
            return self._admission.expected_bytes(with_transit=False)
        return self._room.rss_bytes() + self._admission.reserved_bytes

    def _clear_out(self, keep: Collection[Any] = ()) -> None:
        """Before the last resort."""
        give_back()
        self._room.shrink_to(0, {*self._admission.in_use(), *keep})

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
            with refusable():
                return await read(stream, count)
        await self._await_message(count)
        self._admission.reserved_bytes += count
        for turn in self._admission.running.values():
            turn.disturbed = True
        try:
            with refusable():
                return await read(stream, count)
            give_back()
            room, own = self._room, getattr(self._worker.batched_stream.comm, "stream", None)
            if stream is not own and not room.shrink_to(room.ceiling_bytes - count, self._admission.in_use()):
                raise MemoryError(f"worker {self._worker.name} has no room for a message of {size(count)}")
            room.allow(count)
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
            count = sum(sizes.values()) + _UNPACKING_COPIES * max(sizes.values())
            while not self._make_room(count, keys) and self._will_ease():
                if time.monotonic() - began > 1:
                    return {"status": "busy"}
                await asyncio.sleep(_RETRY_SECONDS)
            # Kept here until they are sent, so that Dask finds them in memory.
            if not (_loaded := self._load(sizes)):
                return {"status": "busy"}
        self._serving += 1
        try:
            return await worker.get_data(comm, keys, who, serializers)
        finally:
            self._serving -= 1

    def _load(self, keys: Collection[Any]) -> list[Any]:
        """Empty if they do not fit now. They did fit once, so the last resort is to read them as Dask would."""
        data = self._worker.data
        with refusable():
            return [data.get(key) for key in keys]
        if not self._will_ease():
            self._clear_out(keys)
            with refusable(), self._room.unlimited():
                return [data.get(key) for key in keys]
        return []

    async def _unpack(self, unpack: Any, frames: Any, **options: Any) -> Any:
        """A refusal here would cut the connection too."""
        with refusable():
            return await unpack(frames, **options)
        room, count = self._room, sum(map(nbytes, frames))
        while not await self._await_room(_UNPACKING_COPIES * count) and self._will_ease() and count > _SMALL_BYTES:
            await asyncio.sleep(_RETRY_SECONDS)
        if count > _SMALL_BYTES:
            self._clear_out()
        with refusable():
            return await unpack(frames, **options)
        if count > _SMALL_BYTES and room.rss_bytes() + count > room.ceiling_bytes:
            raise MemoryError(f"worker {self._worker.name} has no room to unpack a message of {size(count)}")
        # In the loop's own thread, so that no task starts meanwhile.
        with room.unlimited():
            return await unpack(frames, **options | {"allow_offload": False})

    async def _sort_shards(self, offload: Any, *call: Any) -> Any:
        """A shuffle's own threads sort what arrives. Near the ceiling they take one batch at a time."""
        count = _SORTING_COPIES * sizeof(call[2:])
        self._sorting_bytes += count
        try:
            if self._admission.expected_bytes() + self._sorting_bytes <= self._room.pause_bytes:
                with refusable():
                    return await offload(*call)
            async with self._sorting:
                if await self._await_room(count):
                    with refusable():
                        return await offload(*call)
                return await self._sort_alone(offload, call, count)
        finally:
            self._sorting_bytes -= count

    async def _sort_alone(self, offload: Any, call: Any, count: int) -> Any:
        """Not all of Arrow's memory can be refused, so a batch that clearly does not fit is not begun."""
        room, least = self._room, count - count // _SORTING_COPIES
        await self._await_room(room.limit_bytes)
        self._clear_out()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while room.rss_bytes() + least > room.ceiling_bytes:
            if time.monotonic() > deadline or not (self._serving or self._limiters[0]._acquired):
                raise MemoryError(f"worker {self._worker.name} has no room to sort shards in {size(count)}")
            await asyncio.sleep(_RETRY_SECONDS)
        return await offload(*call)

    async def drained(self) -> None:
        """What a shuffle has in transit is no leak, and is gone soon."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        while time.monotonic() < deadline and self.in_transit_bytes():
            await asyncio.sleep(_RETRY_SECONDS)

    async def _await_message(self, count: int) -> None:
        """In a shuffle it is left with its sender until there is room to sort it too, after those that came before."""
        room, shuffling = self._room, self._is_shuffling()
        self._make_room(count := count * (1 + _SORTING_COPIES * shuffling))
        while self._taken_bytes() + self._sorting_bytes + count > room.ceiling_bytes:
            if not (self._sorting_bytes or self._worth_waiting()):
                break
            await asyncio.sleep(_RETRY_SECONDS)

    async def _await_room(self, count: int) -> bool:
        self._make_room(count)
        while not (fits := self._taken_bytes() + count <= self._room.ceiling_bytes) and self._worth_waiting():
            await asyncio.sleep(_RETRY_SECONDS)
        return fits


async def _write_in_lists(write: Any, buffer: CommShardsBuffer, data: dict[str, Any]) -> None:
    """A list serves for a tuple there, and can be emptied."""
    for to in data:
        data[to] = list(data[to]) if type(data[to]) is tuple else data[to]
    await write(buffer, data)


async def _process_and_let_go(process: Any, buffer: ShardsBuffer[Any], to: str, shards: list[Any], count: int) -> None:
    """Each of a shuffle's ten senders, and its writer, would keep its last batch and shard until it gets the next."""
    lists = [shard for shard in shards if type(shard) is list] if isinstance(buffer, CommShardsBuffer) else []
    try:
        await process(buffer, to, list(map(tuple, shards)) if lists else shards, count)
    finally:
        for each in (*lists, shards):
            each.clear()
