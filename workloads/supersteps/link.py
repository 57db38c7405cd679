"""``Link``: MPI-style messaging between the parts of a round (see ``exchange``), and the log of their supersteps.

Every call waits only as long as the round can still succeed, and raises ``RoundBroken`` after that.
Arrays are sent without a copy, so do not change one that has been sent. Flow control is by credit: a sender
blocks while a receiver has more than a window of its bytes unread.
"""

from __future__ import annotations

import itertools
import pickle
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from queue import Empty
from typing import Any, NamedTuple

from distributed import Worker
from distributed.utils import sync

from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.monitor.tasks.task_probe import clock_offset
from dask_ballast.workloads import upkeep
from dask_ballast.workloads.supersteps.parts import Mapping, window_bytes
from dask_ballast.workloads.supersteps.post import Envelope, Inbox, RoundBroken, Sender

# How often a waiting part checks whether it has been cancelled.
_POLL_SECONDS = 0.05
# Smaller arrays are cheaper to copy into the pickle than to send as frames of their own.
_FRAME_BYTES = 2**15
# A strategy's view of the workers changes no faster than this, so its table is reused unless the demand grows.
_TABLE_SECONDS, _TABLE_GROWTH, _TABLE_SLACK_BYTES = 0.1, 1.1, 2**20
Tag = str | int
Take = Callable[[int, Any], object]


@dataclass(frozen=True)
class Roster:
    """The workers of a round's parts, indexed by rank."""

    # Each part's intended worker, and its actual one. They differ once the home has left the cluster for good.
    homes: list[str]
    names: list[str]
    addresses: list[str]
    limits: list[int]
    # For a strategy that has no table: where it chose to put each home's work.
    chosen: Mapping | None = None


class StepLog(NamedTuple):
    """One part's log of one superstep. Times are on the scheduler's clock."""

    start: float
    stop: float
    compute_seconds: float
    transfer_seconds: float
    items: int
    work: int
    outline: dict[str, Any]


class Link:
    def __init__(
        self, worker: Worker, is_cancelled: Callable[[], bool], sender: Sender, rank: int, roster: Roster, inbox: Inbox
    ) -> None:
        self.rank, self.size, self.roster = rank, len(roster.names), roster
        self.step_logs: list[StepLog] = []
        self._worker, self._is_cancelled, self._inbox = worker, is_cancelled, inbox
        self._sender = sender
        self._arrived: defaultdict[Tag, deque[Envelope]] = defaultdict(deque)
        self._windows = [window_bytes(limit, self.size) for limit in roster.limits]
        # By peer: the bytes sent that it has not acknowledged, and the bytes read that we have not acknowledged.
        self._unacknowledged, self._credit_due = [0] * self.size, [0] * self.size
        self._tags = itertools.count()
        self._table: tuple[float, int, Mapping] | None = None
        self._offset = clock_offset(worker)
        self._began = self._resumed = self.now()
        self._transfer_seconds = self._wait_seconds = 0.0

    def now(self) -> float:
        return time.time() + self._offset

    def send(self, to: int | Iterable[int], tag: Tag, value: Any, meanwhile: Callable[[], object] = tuple) -> None:
        """Send to one part or several, which may include this one. Callers' tags must be strings.

        It blocks while a receiver's window is full, and calls ``meanwhile`` whenever a message arrives. Parts that send
        much to each other must receive in ``meanwhile``, or they deadlock.
        """
        targets = [to] if isinstance(to, int) else list(to)
        if self.rank in targets:
            targets.remove(self.rank)
            self._arrived[tag].append(Envelope(self.rank, tag, 0, buffers=value))
        if not targets:
            return
        self._apply_faults()
        while any(self._unacknowledged[target] > self._windows[target] for target in targets):
            meanwhile()
            # ``meanwhile`` may have read a credit
            if any(self._unacknowledged[target] > self._windows[target] for target in targets):
                self._wait()
        began, buffers = self.now(), list[pickle.PickleBuffer]()
        pickled = pickle.dumps(value, 5, buffer_callback=partial(_is_small, buffers))
        size = len(pickled) + sum(buffer.raw().nbytes for buffer in buffers)
        for target in targets:
            self._unacknowledged[target] += size
        self._sender.send([(target, Envelope(self.rank, tag, size, began, pickled, buffers)) for target in targets])
        self._transfer_seconds += self.now() - began

    def receive(self, tag: Tag) -> tuple[int, Any]:
        """The sender and the value of the next message with this tag. Those of one sender keep their order."""
        while not (message := self.poll(tag)):
            self._wait()
        return message

    def poll(self, tag: Tag, seconds: float = 0.0) -> tuple[int, Any] | None:
        """As ``receive``, but None if nothing has come within ``seconds``."""
        while not self._inbox.empty():
            self._dispatch(self._inbox.get())
        deadline = self.now() + seconds
        while seconds and tag not in self._arrived and (left := deadline - self.now()) > 0:
            self._wait(min(left, _POLL_SECONDS))
        if tag not in self._arrived:
            return None
        envelope = self._arrived[tag].popleft()
        if not self._arrived[tag]:
            del self._arrived[tag]
        if (source := envelope.source) == self.rank:
            return source, envelope.buffers
        began = self.now()
        self._credit_due[source] += envelope.size
        if self._credit_due[source] > self._windows[self.rank] // 2:
            self._sender.send([(source, Envelope(self.rank, None, self._credit_due[source]))])
            self._credit_due[source] = 0
        value = pickle.loads(envelope.pickled, buffers=envelope.buffers)
        self._transfer_seconds += self.now() - began
        return source, value

    def gather(self, value: Any, root: int = 0) -> list[Any]:
        """Every part calls it. ``root`` gets the values in the parts' order, and the others an empty list."""
        self.send(root, tag := next(self._tags), value)
        values = dict(self.receive(tag) for _ in range(self.size * (self.rank == root)))
        return [values[rank] for rank in sorted(values)]

    def broadcast(self, value: Any, root: int = 0) -> Any:
        """Every part calls it, and gets the value of ``root``."""
        tag = next(self._tags)
        if self.rank == root:
            self.send(range(self.size), tag, value)
            if self.size > 1:
                self._sender.flush()
        return self.receive(tag)[1]

    def exchange(
        self, outgoing: Iterable[tuple[int, Any, bool]], take: Take, sources: Collection[int] | None = None
    ) -> None:
        """Send each ``(to, value, is_last_for_that_part)`` as ``outgoing`` yields it. Every part must call this.

        ``take(source, value)`` gets each message as it arrives. The call returns once every part in ``sources`` has
        sent its last. The default is all parts, including this one, which makes it a barrier.
        """
        tag, left = next(self._tags), self.size if sources is None else len(sources)

        def drain() -> None:
            nonlocal left
            while message := self.poll(tag):
                left -= message[1][1]
                take(message[0], message[1][0])

        for to, value, last in outgoing:
            self.send(to, tag, (value, last), drain)
            del value
            drain()
        drain()
        while left:
            self._wait()
            drain()

    def swap(self, values: list[Any]) -> list[Any]:
        """All-to-all: every part passes a value for each part, and gets the values addressed to it."""
        got: list[Any] = [None] * self.size
        order = [(self.rank + ahead) % self.size for ahead in range(1, self.size + 1)]
        self.exchange(((to, values[to], True) for to in order), got.__setitem__)
        return got

    def map_buckets(self, demand: Demand) -> Mapping:
        """Ask the strategy where each home's buckets go next. One part calls this and tells the others.

        If the table has not changed, the same object is returned.
        """
        if self.roster.chosen:
            return self.roster.chosen
        began, wanted = self.now(), sum(demand.home_bytes.values())
        asked_at, asked_for, mapping = self._table or (0.0, 0, None)
        if mapping and began - asked_at < _TABLE_SECONDS and wanted <= asked_for * _TABLE_GROWTH + _TABLE_SLACK_BYTES:
            return mapping
        homes = list(dict.fromkeys(self.roster.homes))
        table = sync(self._worker.loop, self._worker.scheduler.ballast_table, homes=homes, **asdict(demand))
        fresh = Mapping.of(table, homes)
        if not mapping or (fresh.table != mapping.table).any():
            mapping = fresh
        self._table = self.now(), wanted, mapping
        self._wait_seconds += self.now() - began
        return mapping

    def begin_step(self) -> None:
        """Restart the superstep's clock, so that a wait for work to arrive is not counted."""
        self._began, self._transfer_seconds, self._wait_seconds = self.now(), 0.0, 0.0

    def end_step(self, items: int = 0, work: int = 0, **outline: Any) -> None:
        """Closes this part's row of ``run.steps``. The parts' n-th calls make the n-th superstep.

        ``outline`` is for the forecast. What several parts give under one name is added up.
        """
        self._apply_faults()
        self.check()
        now = self.now()
        compute = max(0.0, now - self._began - self._transfer_seconds - self._wait_seconds)
        self.step_logs.append(
            StepLog(self._began, now, compute, self._transfer_seconds, int(items), int(work), outline)
        )
        self._began, self._transfer_seconds, self._wait_seconds = now, 0.0, 0.0

    def check(self) -> None:
        """Raises if the round was given up. Call it now and then in a long computation."""
        if self._is_cancelled() or self._worker.status.name.startswith("clos"):
            raise RoundBroken("the round was given up")

    def close(self, abandon: bool) -> None:
        self._sender.close(abandon)

    def _wait(self, seconds: float = _POLL_SECONDS) -> None:
        """Wait for one message. Its time in flight counts as transfer, and the rest as waiting."""
        self._apply_faults()
        self.check()
        began = self.now()
        try:
            sent_at = self._dispatch(self._inbox.get(timeout=seconds))
        except Empty:
            sent_at = 0.0
        self._resumed = now = self.now()
        in_flight = max(0.0, now - max(began, sent_at)) if sent_at else 0.0
        self._transfer_seconds += in_flight
        self._wait_seconds += now - began - in_flight

    def _dispatch(self, envelope: Envelope | RoundBroken) -> float:
        """Queue an incoming message by its tag, or apply its credit. Returns when it was sent."""
        if isinstance(envelope, RoundBroken):
            raise envelope
        if envelope.tag is None:
            self._unacknowledged[envelope.source] -= envelope.size
        else:
            self._arrived[envelope.tag].append(envelope)
        return envelope.sent_at

    def _apply_faults(self) -> None:
        """Apply injected slowdowns and pauses. They normally act when a task starts, but a part is one long task."""
        if factor := upkeep.slowed.get(self._worker.id):
            time.sleep((factor - 1) * max(0.0, self.now() - self._resumed))
        while self._worker.id in upkeep.paused:
            self.check()
            time.sleep(_POLL_SECONDS)
            self._wait_seconds += _POLL_SECONDS
        self._resumed = self.now()


def _is_small(large: list[pickle.PickleBuffer], buffer: pickle.PickleBuffer) -> bool:
    if not (small := buffer.raw().nbytes < _FRAME_BYTES):
        large.append(buffer)
    return small
