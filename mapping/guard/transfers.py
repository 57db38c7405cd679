"""Spills to make room for memory that no task allocates: fetches, scattered data, shuffles and outgoing results."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from typing import Any

from distributed import Worker
from distributed.comm import tcp
from distributed.shuffle._buffer import ShardsBuffer
from distributed.shuffle._comms import CommShardsBuffer

from dask_ballast.mapping.guard.machine import Admission, WorkerSnapshot
from dask_ballast.mapping.guard.worker_memory import WorkerMemory
from dask_ballast.monitor.patches import Patches

_SMALL_BYTES = 2**20
_RETRY_SECONDS = 0.02
# The shares of a worker's limit for a shuffle's buffers, to send and to write. Dask's default is 1.1 GiB on any worker.
# The send buffer must hold a large task's whole output, or the task would keep its inputs while it waits for space.
_SHUFFLE_SHARES = (0.25, 0.04)


class Transfers:
    def __init__(
        self, worker: Worker, memory: WorkerMemory, admission: Admission, read: Callable[[], WorkerSnapshot]
    ) -> None:
        self._worker, self._memory, self._admission, self._snapshot = worker, memory, admission, read
        shuffles = worker.plugins.get("shuffle")
        names = ("memory_limiter_comms", "memory_limiter_disk") if shuffles else ()
        self._limiters = [getattr(shuffles, name) for name in names]
        self.arriving_bytes = 0

    def wrap(self, patches: Patches) -> None:
        patches.wrap(self._worker, "gather_dep", self._fetch)
        patches.wrap(tcp, "read_bytes_rw", self._receive)
        patches.handler(self._worker.handlers, "get_data", self._serve)
        patches.wrap(ShardsBuffer, "process", _process_and_release)
        patches.wrap(CommShardsBuffer, "write", _write_in_lists)
        for limiter, share in zip(self._limiters, _SHUFFLE_SHARES, strict=False):
            most = int(share * self._memory.limit_bytes)
            patches.attribute(limiter, "limit", min(limiter.limit or most, most))

    def shuffle_bytes(self) -> int:
        return sum([limiter._acquired for limiter in self._limiters])

    def _make_room(self, count: int, keep: Collection[Any] = ()) -> bool:
        """Spill for that many more bytes, and say whether they fit beside the running tasks."""
        memory, admission = self._memory, self._admission
        if (
            count < _SMALL_BYTES
            or (excess := admission.expected_bytes(self._snapshot()) + count - memory.pause_bytes) <= 0
        ):
            return True
        memory.shrink_to(memory.process_bytes() - excess, {*admission.in_use(*admission.waiting[:1]), *keep})
        return admission.expected_bytes(self._snapshot()) + count <= memory.ceiling_bytes

    async def _fetch(self, gather: Any, peer: str, keys: Collection[Any], total_nbytes: int, **options: Any) -> Any:
        """Delay a fetch until running tasks have freed memory, unless the worker can overflow, which is cheaper."""
        admission = self._admission
        while not (
            self._make_room(total_nbytes) or self._memory.can_overflow or admission.is_held_up(self._snapshot())
        ):
            await asyncio.sleep(_RETRY_SECONDS)
        return await gather(peer, keys, total_nbytes, **options)

    async def _receive(self, read: Any, stream: Any, count: int) -> Any:
        """Wraps ``read_bytes_rw``, which allocates the buffer of every incoming message."""
        self._make_room(count)
        self.arriving_bytes += count * (count >= _SMALL_BYTES)
        try:
            return await read(stream, count)
        finally:
            self.arriving_bytes -= count * (count >= _SMALL_BYTES)

    async def _serve(self, comm: Any, keys: Collection[Any], who: str | None = None, serializers: Any = None) -> Any:
        tasks = self._worker.state.tasks
        self._make_room(sum([tasks[key].nbytes or 0 for key in keys if key in self._memory]), keys)
        return await self._worker.get_data(comm, keys, who, serializers)


async def _write_in_lists(write: Any, buffer: CommShardsBuffer, data: dict[str, Any]) -> None:
    """Turn tuple shards into lists, so that ``_process_and_release`` can empty them."""
    for destination in data:
        data[destination] = list(data[destination]) if type(data[destination]) is tuple else data[destination]
    await write(buffer, data)


async def _process_and_release(
    process: Any, buffer: ShardsBuffer[Any], destination: str, shards: list[Any], count: int
) -> None:
    """Empty a batch once it is processed.

    Each of a shuffle's ten senders, and its disk writer, would otherwise keep its last batch and shard alive until the
    next one arrives.
    """
    lists = [shard for shard in shards if type(shard) is list] if isinstance(buffer, CommShardsBuffer) else []
    try:
        await process(buffer, destination, list(map(tuple, shards)) if lists else shards, count)
    finally:
        for batch in (*lists, shards):
            batch.clear()
