"""Counts the bytes on each of a worker's connections.

The host's counters cannot tell workers apart, and Dask's transfer log leaves out P2P shuffles.
"""

from __future__ import annotations

from collections import defaultdict
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Worker, WorkerPlugin
from distributed.comm import tcp
from distributed.comm.core import Comm

from dask_ballast.monitor.messages import SCHEDULER_PEER, WIRE_METRIC
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.system import has_own_process

HANDSHAKE_KEY = "ballast-worker"
_LENGTH_PREFIX_BYTES = 8
# An asyncio task that sets this to a dict gets the bytes that it receives added there, per ``WireCounter``.
received_in_context: ContextVar[dict[object, int] | None] = ContextVar("received_in_context", default=None)


class WireCounter:
    """Wraps Dask's TCP and TLS comms for the whole process, which must be one worker's alone."""

    def __init__(self, worker: Worker) -> None:
        self.sent_bytes = 0
        self.received_bytes = 0
        self._peers: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
        self._own = {worker.address, *own_sockets()}
        self._scheduler_address = worker.scheduler.address
        self._patches = Patches()
        readers: WeakKeyDictionary[Any, str] = WeakKeyDictionary()

        async def counted_write(write: Any, comm: tcp.TCP, *args: Any, **kwargs: Any) -> int:
            count: int = await write(comm, *args, **kwargs)
            self._count(_peer(comm), count, 0)
            return count

        async def counted_read(read: Any, comm: tcp.TCP, *args: Any, **kwargs: Any) -> Any:
            message = await read(comm, *args, **kwargs)
            self._count(_peer(comm), 0, _LENGTH_PREFIX_BYTES)
            return message

        async def counted_frame(read_frame: Any, stream: Any, n: int) -> Any:
            frame = await read_frame(stream, n)
            # Looked up from the stream: a read that began before this probe did must count too.
            if (peer := readers.get(stream)) is None:
                comm = next((comm for comm in _open_comms() if comm.stream is stream), None)
                peer = _peer(comm) if comm else None
                if peer:
                    readers[stream] = peer
            self._count(peer, 0, n)
            if (received := received_in_context.get()) is not None:
                received[self] = received.get(self, 0) + n
            return frame

        def named_handshake(handshake_info: Any, comm: Comm) -> dict[str, Any]:
            return {**handshake_info(comm), HANDSHAKE_KEY: worker.address}

        self._patches.wrap(tcp.TCP, "write", counted_write)
        self._patches.wrap(tcp.TCP, "read", counted_read)
        self._patches.wrap(tcp, "read_bytes_rw", counted_frame)
        self._patches.wrap(Comm, "handshake_info", named_handshake)

    def _count(self, peer: str | None, sent: int, received: int) -> None:
        if peer in self._own:  # a P2P shuffle sends to its own worker through a socket too
            return
        self.sent_bytes += sent
        self.received_bytes += received
        if peer:
            counts = self._peers[peer]
            counts[0] += sent
            counts[1] += received

    def take(self) -> list[tuple[str, int, int]]:
        """Each peer's address, with the bytes sent and received since the last call."""
        taken = [
            (SCHEDULER_PEER if peer == self._scheduler_address else peer, sent, received)
            for peer, (sent, received) in self._peers.items()
        ]
        self._peers.clear()
        return taken

    def close(self) -> None:
        self._patches.undo()


class WireTotals(WorkerPlugin):
    """Puts the worker's totals in its heartbeat."""

    name = "ballast-wire"

    def setup(self, worker: Worker) -> None:
        self._counter = WireCounter(worker) if is_countable(worker) else None
        worker.metrics[WIRE_METRIC] = self._totals

    def teardown(self, worker: Worker) -> None:
        del worker.metrics[WIRE_METRIC]
        if self._counter:
            self._counter.close()

    def _totals(self, worker: Worker) -> tuple[int, int]:
        if not self._counter:
            return 0, 0
        self._counter.take()  # otherwise the per-peer counts would grow for ever
        return self._counter.sent_bytes, self._counter.received_bytes


def is_countable(worker: Worker) -> bool:
    return has_own_process() and worker.address.startswith(("tcp://", "tls://"))


def own_sockets() -> list[str]:
    """The local addresses of the open connections. They identify connections whose handshake named no worker."""
    return [comm.local_address for comm in _open_comms()]


def _open_comms() -> list[tcp.TCP]:
    return [comm for comm in list(Comm._instances) if isinstance(comm, tcp.TCP) and not comm.closed()]


def _peer(comm: tcp.TCP) -> str | None:
    """None during the handshake, whose few bytes belong to no pair."""
    return str(comm.remote_info.get(HANDSHAKE_KEY, comm.peer_address)) if comm.remote_info else None
