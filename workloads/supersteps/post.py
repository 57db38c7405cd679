"""Carries the messages of rounds between workers' event loops, over Dask's own connections."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from queue import SimpleQueue
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from distributed import Worker
from distributed.protocol.serialize import ToPickle

from dask_ballast.monitor.patches import Patches

_OPERATION = "ballast_post"
# A round's token, and the number of one of its parts.
Box = tuple[str, int]


class RoundBroken(Exception):
    """The round cannot go on, through no fault of its code. Running it again may succeed."""


class Letter(NamedTuple):
    source: int
    # None returns ``size`` bytes of credit to whoever gets it.
    tag: str | int | None
    size: int
    sent_at: float = 0.0
    pickled: bytes = b""
    buffers: Any = ()


Inbox = SimpleQueue[Letter | RoundBroken]


class PostOffice:
    """A worker's inboxes. Letters may arrive before their part starts, and are dropped once it has ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inboxes: dict[Box, Inbox] = {}
        self._open: set[Box] = set()
        self._closed: deque[Box] = deque(maxlen=256)

    def deliver(self, box: Box, letter: tuple[Any, ...], buffers: Any = ()) -> None:
        with self._lock:
            if box in self._open or box not in self._closed:
                self._inboxes.setdefault(box, SimpleQueue()).put(Letter._make((*letter, buffers)))

    def open(self, box: Box) -> Inbox:
        with self._lock:
            if box in self._open or box in self._closed:
                raise RoundBroken("a part was started twice")
            self._open.add(box)
            return self._inboxes.setdefault(box, SimpleQueue())

    def close(self, box: Box) -> None:
        with self._lock:
            self._open.discard(box)
            self._inboxes.pop(box, None)
            self._closed.append(box)

    def sweep(self) -> None:
        """Drop what was sent to parts that never started."""
        for box in set(self._inboxes) - self._open:
            self.close(box)


_offices: WeakKeyDictionary[Worker, PostOffice] = WeakKeyDictionary()


def office_of(worker: Worker) -> PostOffice:
    office = _offices.setdefault(worker, PostOffice())
    if _OPERATION not in worker.handlers:
        # For the worker's life: without a handler, each late letter would be logged as an error.
        Patches().handler(worker.handlers, _OPERATION, office.deliver)
    return office


class Courier:
    """Sends one part's letters, in order for each receiver. It is called from the part's thread."""

    def __init__(self, worker: Worker, token: str, addresses: list[str], inbox: Inbox) -> None:
        self._worker, self._token, self._addresses, self._inbox = worker, token, addresses, inbox
        self._loop: asyncio.AbstractEventLoop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
        self._routes: dict[int, tuple[asyncio.Queue[Letter | None], asyncio.Task[None]]] = {}

    def send(self, letters: list[tuple[int, Letter]]) -> None:
        self._loop.call_soon_threadsafe(self._enqueue, letters)

    def close(self, abandon: bool) -> None:
        self._loop.call_soon_threadsafe(self._close, abandon)

    def _enqueue(self, letters: list[tuple[int, Letter]]) -> None:
        for to, letter in letters:
            if to not in self._routes:
                queue: asyncio.Queue[Letter | None] = asyncio.Queue()
                self._routes[to] = queue, asyncio.create_task(self._carry(to, queue))
                _carrying.add(task := self._routes[to][1])
                task.add_done_callback(_carrying.discard)
            self._routes[to][0].put_nowait(letter)

    def _close(self, abandon: bool) -> None:
        for queue, task in self._routes.values():
            queue.put_nowait(None)
            if abandon:
                task.cancel()
        self._routes.clear()

    async def _carry(self, to: int, queue: asyncio.Queue[Letter | None]) -> None:
        pool, address, comm = self._worker.rpc, self._addresses[to], None
        envelope = {"op": _OPERATION, "reply": False, "box": (self._token, to)}
        try:
            comm = await pool.connect(address)
            while letter := await queue.get():
                large = {"buffers": ToPickle(letter.buffers)} if letter.buffers else {}
                await comm.write({**envelope, "letter": letter[:-1], **large})
                del letter, large
        except BaseException as error:
            if comm:
                comm.abort()
            self._inbox.put(RoundBroken(f"the connection to {address} failed ({error!r})"))
            if not isinstance(error, Exception):
                raise
        finally:
            if comm:
                pool.reuse(address, comm)


# The event loop keeps only weak references to its tasks, and a part may end before its last letter has left.
_carrying: set[asyncio.Task[None]] = set()
