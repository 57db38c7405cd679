"""Turns what the probes report into the rows of the store's tables."""

from __future__ import annotations

import heapq
import json
import signal
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from dask.utils import key_split

from dask_ballast.monitor.lines.locating import Call, Origin
from dask_ballast.monitor.messages import Attempt, Departure, Spot
from dask_ballast.monitor.recording.owners import Owner
from dask_ballast.store.enums import Cause, EventKind, TaskStatus
from dask_ballast.store.tables import (
    CallRow,
    EventRow,
    HostRow,
    Row,
    SampleRow,
    SpillRow,
    SpotRow,
    SubmissionRow,
    TaskRow,
    TransferRow,
    WorkerRow,
)
from dask_ballast.store.units import size

# Enough for hours of an ordinary run. Past this the client has stopped fetching, and rows are dropped to protect the
# scheduler's memory.
MAX_WAITING_ROWS = 2_000_000
_MOST_WAITING = 5
_CUMULATIVE = ("sent_bytes", "received_bytes", "spill_written_bytes", "spill_seconds")


class RowBuilder:
    def __init__(self, origin: float) -> None:
        self.origin = origin
        # When another recording took over.
        self.until: float | None = None
        self._waiting: list[Row] = []
        self._dropped = 0
        self._incarnations: Counter[str] = Counter()
        self._last_samples: dict[str, SampleRow] = {}
        # What a worker's earlier processes had counted, so that its totals go on across restarts.
        self._before_restart: dict[str, SampleRow] = {}
        self._interfaces: dict[tuple[str, str], tuple[int, int]] = {}

    def take(self) -> list[Row]:
        rows, dropped, self._waiting, self._dropped = self._waiting, self._dropped, [], 0
        if dropped:
            detail = f"{dropped} rows were dropped, because the recording process did not fetch them"
            rows.append(EventRow(time=None, worker=None, kind=EventKind.MISSING_DATA, detail=detail))
        return rows

    def _add(self, row: Row) -> None:
        if self.until:
            return
        if len(self._waiting) < MAX_WAITING_ROWS:
            self._waiting.append(row)
        else:
            self._dropped += 1

    def _since(self, time: float) -> float:
        return time - self.origin if time > self.origin else 0.0

    def joined(self, time: float, worker: str, host: str, threads: int, limit: int | None) -> None:
        incarnation = self._incarnations[worker]
        self._incarnations[worker] += 1
        if worker in self._last_samples:
            self._before_restart[worker] = self._last_samples[worker]
        self._add(WorkerRow(worker, incarnation, host, threads, limit or None, self._since(time)))
        self.event(time, worker, EventKind.JOINED, detail="after a restart" if incarnation else None)

    def event(
        self,
        time: float,
        worker: str | None,
        kind: EventKind | Cause,
        task: str | None = None,
        detail: str | None = None,
        facts: dict[str, Any] | None = None,
    ) -> None:
        self._add(EventRow(self._since(time), worker, kind, task, detail, json.dumps(facts) if facts else None))

    def sample(self, sample: SampleRow) -> None:
        if carried := self._before_restart.get(sample.worker):
            known = [name for name in _CUMULATIVE if getattr(sample, name) is not None]
            sample = sample._replace(**{n: getattr(sample, n) + (getattr(carried, n) or 0) for n in known})
        self._last_samples[sample.worker] = sample
        self._add(sample._replace(time=self._since(sample.time)))

    def transfer(self, time: float, source: str, target: str, count: int) -> None:
        if count:
            self._add(TransferRow(self._since(time), source, target, count))

    def host(self, time: float, host: str, interfaces: Iterable[tuple[str, int, int]]) -> None:
        for name, sent, received in interfaces:
            sent_before, received_before = self._interfaces.setdefault((host, name), (sent, received))
            if (sent, received) != (sent_before, received_before):
                self._add(HostRow(self._since(time), host, name, sent - sent_before, received - received_before))

    def attempt(
        self,
        key: Any,
        worker: str,
        intended: str | None,
        step: int | None,
        attempt: Attempt,
        origin: Origin,
        owner: Owner,
    ) -> None:
        if attempt.status == TaskStatus.RESCHEDULED:
            self.event(attempt.stop, worker, EventKind.RESCHEDULED, str(key))
            return
        prefix = key_split(key[0] if type(key) is tuple else key)  # a whole key would miss its cache every time
        # In the row's order, and not by keyword: this runs for every task, and keywords are slower.
        row = TaskRow(
            str(key), prefix, worker, intended, self._since(attempt.start), self._since(attempt.stop), attempt.status,
            attempt.input_bytes, attempt.output_bytes, attempt.peak_bytes, attempt.peak_shared, attempt.peak_rss_bytes,
            attempt.need_bytes, attempt.transfer_seconds, step, attempt.cpu_seconds, attempt.blocked_seconds,
            attempt.child_bytes, attempt.fetched_bytes, *origin, attempt.imported, attempt.arrow_bytes,
            attempt.overflow_bytes, attempt.overflow_seconds, attempt.need_estimated, *owner,
        )  # fmt: skip
        self._add(row)

    def spot(self, key: Any, attempt: Attempt, made_at: str | None, spot: Spot) -> None:
        seconds = spot.time_share * (attempt.stop - attempt.start)
        self._add(SpotRow(str(key), self._since(attempt.start), made_at, spot.at, seconds, spot.rise_bytes))

    def call(self, time: float, call: Call, tasks: int) -> None:
        self._add(CallRow(call.number, self._since(time), call.at, tasks))

    def spill(self, time: float, worker: str, key: str, count: int) -> None:
        self._add(SpillRow(self._since(time), worker, key, count))

    def submission(self, time: float, graph: str) -> None:
        self._add(SubmissionRow(self._since(time), graph))

    def departure(
        self,
        departure: Departure,
        origins: Mapping[str, Origin],
        input_bytes: Mapping[str, int],
        owners: Mapping[str, Owner],
    ) -> None:
        """Add the rows for a departed worker. The mappings describe its tasks, by the text of their keys."""
        assert departure.time is not None
        running = departure.running or []
        keys = [departure.assigned.get(mark.key, mark.key) for mark in running]
        for key, mark in zip(keys, running, strict=True):
            # The task never finished, so its true peak is at least this.
            need = peak = max(0, departure.rss_bytes - mark.rss_bytes) if departure.rss_bytes else None
            if peak is None:
                need = mark.spot.rise_bytes if mark.spot else None
            elif len(running) > 1 or departure.actors:
                seen = departure.actors or any(other.spot for other in running)
                need = min(peak, mark.spot.rise_bytes) if mark.spot else 0 if seen else peak // len(running)
            attempt = Attempt(
                0, TaskStatus.LOST, mark.start, departure.time, mark.input_bytes, None, peak, len(running) > 1,
                departure.rss_bytes, need, 0.0, 0, need_estimated=len(running) > 1,
            )  # fmt: skip
            self.attempt(
                key,
                departure.worker,
                departure.worker,
                None,
                attempt,
                origins.get(mark.key, Origin()),
                owners.get(mark.key, Owner()),
            )
        waiting = heapq.nlargest(_MOST_WAITING, input_bytes.keys() - {m.key for m in running}, input_bytes.__getitem__)
        known = departure.running is not None
        facts = {
            "exit_code": departure.exit_code,
            "rss_bytes": departure.rss_bytes,
            "memory_limit_bytes": departure.memory_limit_bytes or None,
            "running": [
                dict(zip(mark._fields[:5], mark, strict=False)) | {"key": str(key), "start": self._since(mark.start)}
                for key, mark in zip(keys, running, strict=True)
            ]
            if known
            else None,
            "assigned": len(departure.assigned),
            "assigned_keys": [] if known else sorted(departure.assigned)[:20],
            "waiting": [{"key": key, "input_bytes": input_bytes[key], **origins[key]._asdict()} for key in waiting],
            "last_lines": departure.last_lines,
            "nanny": departure.nanny,
            "threads": departure.threads,
            "actors": departure.actors,
            "largest_results": departure.largest_results,
            "lost_results": departure.lost_results,
            "lost_bytes": departure.lost_bytes,
            "lost_seconds": departure.lost_seconds,
        }
        task = str(keys[0]) if len(keys) == 1 else None
        self.event(departure.time, departure.worker, departure.cause, task, _describe(departure), facts)


def _describe(departure: Departure) -> str:
    if departure.cause == Cause.MEMORY_KILL:
        held = f" at {size(departure.rss_bytes)}" if departure.rss_bytes else ""
        return f"killed by its nanny{held}, with a limit of {size(departure.memory_limit_bytes)}"
    if departure.cause == Cause.RETIRED:
        return "closed on request"
    if departure.error:
        return f"it gave up on {departure.error}"
    if departure.cause == Cause.FROZEN:
        return "it sent no heartbeat for longer than worker-ttl, so the scheduler dropped it"
    if departure.exit_code is None:
        nanny = "its nanny went with it" if departure.nanny else "it had no nanny to say why"
        return f"its connection ended, and {nanny}"
    if departure.cause == Cause.TERMINATED:
        return f"it was sent {signal.Signals(-departure.exit_code).name}"
    if departure.exit_code < 0:
        return f"exit code {departure.exit_code} ({signal.strsignal(-departure.exit_code)})"
    return f"exit code {departure.exit_code}"
