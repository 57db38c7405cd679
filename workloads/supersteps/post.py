"""The transport under ``Link``: sends messages between workers' event loops, over Dask's own connections."""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections import deque
from queue import SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from distributed import Worker
from distributed.protocol.serialize import ToPickle

from dask_ballast.monitor.patches import Patches

_OPERATION = "ballast_post"
_FLUSH_SECONDS = 0.005
# A round's token, and the number of one of its parts.
InboxKey = tuple[str, int]


class RoundBroken(Exception):
    """The round failed for an external reason, such as a lost worker. Running it again may succeed."""


class Envelope(NamedTuple):
    source: int
    # None marks a flow-control message, which returns ``size`` bytes of credit to its receiver.
    tag: str | int | None
    size: int
    sent_at: float = 0.0
    pickled: bytes = b""
    buffers: Any = ()


Inbox = SimpleQueue[Envelope | RoundBroken]


class WorkerInboxes:
    """A worker's inboxes, one for each part.

    Messages may arrive before a part starts, and are dropped after it ends.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inboxes: dict[InboxKey, Inbox] = {}
        self._open: set[InboxKey] = set()
        self._closed: deque[InboxKey] = deque(maxlen=256)

    def deliver(self, key: InboxKey, envelope: tuple[Any, ...], buffers: Any = ()) -> None:
        with self._lock:
            if key in self._open or key not in self._closed:
                self._inboxes.setdefault(key, SimpleQueue()).put(Envelope._make((*envelope, buffers)))

    def open(self, key: InboxKey) -> Inbox:
        with self._lock:
            if key in self._open or key in self._closed:
                raise RoundBroken("a part was started twice")
            self._open.add(key)
            return self._inboxes.setdefault(key, SimpleQueue())

    def close(self, key: InboxKey) -> None:
        with self._lock:
            self._open.discard(key)
            self._inboxes.pop(key, None)
            self._closed.append(key)

    def sweep(self) -> None:
        """Drop what was sent to parts that never started."""
        for key in set(self._inboxes) - self._open:
            self.close(key)


_worker_inboxes: WeakKeyDictionary[Worker, WorkerInboxes] = WeakKeyDictionary()


def inboxes_of(worker: Worker) -> WorkerInboxes:
    inboxes = _worker_inboxes.setdefault(worker, WorkerInboxes())
    if _OPERATION not in worker.handlers:
        # The handler is never removed: without it, each late message would be logged as an error.
        Patches().handler(worker.handlers, _OPERATION, inboxes.deliver)
    return inboxes


class Sender:
    """Sends one part's messages, in order for each receiver. It is called from the part's thread."""

    def __init__(self, worker: Worker, token: str, addresses: list[str], inbox: Inbox) -> None:
        self._worker, self._token, self._addresses, self._inbox = worker, token, addresses, inbox
        self._loop: asyncio.AbstractEventLoop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
        self._routes: dict[int, tuple[asyncio.Queue[Envelope | None], asyncio.Task[None]]] = {}

    def send(self, envelopes: list[tuple[int, Envelope]]) -> None:
        self._loop.call_soon_threadsafe(self._enqueue, envelopes)

    def flush(self) -> None:
        """Wait briefly until all is written. The event loop needs the GIL, which the part is about to hold."""
        written = asyncio.run_coroutine_threadsafe(self._written(), self._loop)
        concurrent.futures.wait([written], _FLUSH_SECONDS)
        written.cancel()

    async def _written(self) -> None:
        for queue, _ in list(self._routes.values()):
            await queue.join()

    def close(self, abandon: bool) -> None:
        self._loop.call_soon_threadsafe(self._close, abandon)

    def _enqueue(self, envelopes: list[tuple[int, Envelope]]) -> None:
        for to, envelope in envelopes:
            if to not in self._routes:
                queue: asyncio.Queue[Envelope | None] = asyncio.Queue()
                self._routes[to] = queue, asyncio.create_task(self._send_loop(to, queue))
                _send_tasks.add(task := self._routes[to][1])
                task.add_done_callback(_send_tasks.discard)
            self._routes[to][0].put_nowait(envelope)

    def _close(self, abandon: bool) -> None:
        for queue, task in self._routes.values():
            queue.put_nowait(None)
            if abandon:
                task.cancel()
        self._routes.clear()

    async def _send_loop(self, to: int, queue: asyncio.Queue[Envelope | None]) -> None:
        pool, address, comm = self._worker.rpc, self._addresses[to], None
        header = {"op": _OPERATION, "reply": False, "key": (self._token, to)}
        try:
            comm = await pool.connect(address)
            while envelope := await queue.get():
                large = {"buffers": ToPickle(envelope.buffers)} if envelope.buffers else {}
                await comm.write({**header, "envelope": envelope[:-1], **large})
                queue.task_done()
                del envelope, large
        except BaseException as error:
            if comm:
                comm.abort()
            self._inbox.put(RoundBroken(f"the connection to {address} failed ({error!r})"))
            if not isinstance(error, Exception):
                raise
        finally:
            if comm:
                pool.reuse(address, comm)


# The event loop keeps only weak references to its tasks, and a part may end before its last message is sent.
_send_tasks: set[asyncio.Task[None]] = set()
