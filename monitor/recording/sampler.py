"""Samples a worker's memory, CPU and network, and reports them to the recorder."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from typing import Any

import dask.config
import psutil
from distributed import Worker, WorkerPlugin

from dask_ballast.monitor.memory.peaks import process_meter
from dask_ballast.monitor.messages import REPORT_TOPIC
from dask_ballast.monitor.network.wire import WireCounter, is_countable, own_sockets
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.tasks.task_probe import clock_offset, managed_bytes, send
from dask_ballast.store.tables import SampleRow

_REPORT_SECONDS, _HOST_INTERVAL_SECONDS = 0.25, 0.85
_URGENT_RISE_BYTES = 64 * 2**20
# A worker is quiet while it runs no task and its memory stays within this. Its samples then merge, for up to this long.
_QUIET_BYTES, _QUIET_SECONDS = 2 * 2**20, 30


class Sampler(WorkerPlugin):
    def __init__(self, interval_seconds: float, recording: str, merge_idle: bool) -> None:
        """With ``merge_idle``, consecutive samples of an idle worker are merged into one."""
        self._interval_seconds, self._recording, self._merge_idle = interval_seconds, recording, merge_idle
        self.name, self.finish_handler = f"ballast-sampler-{recording}", f"ballast_last_report_{recording}"

    def setup(self, worker: Worker) -> None:
        self._worker = worker
        self._cpu_at = (time.process_time(), time.monotonic())
        self._offset = clock_offset(worker)
        self._spill_before = self._spill_totals()
        self._span = process_meter().open()
        self._samples: deque[SampleRow] = deque()
        self._kept: tuple[SampleRow, int] | None = None
        self._quiet: SampleRow | None = None
        self._hosts_at = self._reported_at = 0.0
        self._reported_bytes = 0
        self._spilled: deque[tuple[str, int]] = deque()
        self._on_spill: list[Any] = getattr(worker.data, "fast_to_slow_callbacks", [])
        self._on_spill.append(self._note_spill)
        self._danger_bytes = (worker.memory_manager.memory_limit or math.inf) / 2
        counted = is_countable(worker)
        self._wire = WireCounter(worker) if counted else None
        self._sample(first=True)
        manager, terminate = worker.memory_manager, dask.config.get("distributed.worker.memory.terminate")
        shares = (manager.memory_spill_fraction, manager.memory_pause_fraction, bool(worker.nanny) and terminate)
        send(worker, REPORT_TOPIC, self._report() | {"sockets": own_sockets() if counted else None, "shares": shares})
        self._stopped = threading.Event()
        # A thread, because the event loop is blocked while the worker spills.
        self._thread = threading.Thread(target=self._keep_sampling, name=self.name, daemon=True)
        self._thread.start()
        self._patches = Patches()
        self._patches.handler(worker.handlers, self.finish_handler, self._finish)

    def teardown(self, worker: Worker) -> None:
        self._finish()
        self._patches.undo()

    def _finish(self) -> None:
        if self._stopped.is_set():
            return
        self._stopped.set()
        self._thread.join()
        self._on_spill.remove(self._note_spill)
        self._merge_idle = False
        self._sample()
        process_meter().close(self._span)
        self._hosts_at = 0.0
        # Sent on the stream, so that it cannot overtake earlier reports.
        send(self._worker, REPORT_TOPIC, self._report() | {"last": True})
        if self._wire:
            self._wire.close()

    def _keep_sampling(self) -> None:
        while not self._stopped.wait(self._interval_seconds - time.time() % self._interval_seconds):
            self._sample()
            # A message costs several samples' time, so they go in batches, unless the worker may be about to die.
            last = self._samples[-1] if self._samples else None
            danger_bytes = min(self._danger_bytes, self._reported_bytes + _URGENT_RISE_BYTES)
            if last and (last.rss_bytes > danger_bytes or last.time - self._reported_at >= _REPORT_SECONDS):
                self._reported_bytes = last.rss_bytes
                self._worker.loop.add_callback(self._flush)

    def _note_spill(self, key: Any, value: object) -> None:
        task = self._worker.state.tasks.get(key)
        self._spilled.append((str(key), (task.nbytes or 0) if task else 0))

    def _flush(self) -> None:
        if self._samples:
            send(self._worker, REPORT_TOPIC, self._report())

    def _sample(self, first: bool = False) -> None:
        ended, self._span = self._span, process_meter().open(instead_of=self._span)
        spilled = getattr(self._worker.data, "spilled_total", None)
        written, seconds = self._spill_totals()
        self._add_sample(
            SampleRow(
                time=time.time() + self._offset,
                worker=str(self._worker.name),
                rss_bytes=self._span.rss_before_bytes,
                managed_bytes=managed_bytes(self._worker),
                spilled_bytes=spilled.disk if spilled else 0,
                cpu_percent=None if first else self._cpu_percent(),
                sent_bytes=self._wire.sent_bytes if self._wire else None,
                received_bytes=self._wire.received_bytes if self._wire else None,
                spill_written_bytes=int(written - self._spill_before[0]),
                spill_seconds=seconds - self._spill_before[1],
                peak_rss_bytes=ended.peak_rss_bytes,
                overflow_bytes=self._span.overflow_before_bytes,
                peak_overflow_bytes=ended.peak_overflow_bytes,
            )
        )

    def _add_sample(self, sample: SampleRow) -> None:
        state, (quiet, self._quiet) = self._worker.state, (self._quiet, None)
        last, executed = self._kept or (sample, -1)
        same = (executed, last.managed_bytes) == (
            state.executed_count,
            sample.managed_bytes,
        ) and not self._worker.active_keys
        if not (self._merge_idle and same and abs((sample.peak_rss_bytes or 0) - last.rss_bytes) < _QUIET_BYTES):
            self._samples.extend(filter(None, (quiet, sample)))
            self._kept = sample, state.executed_count
            return
        if quiet:
            share = (quiet.time - last.time) / max(sample.time - last.time, 1e-3)
            sample = sample._replace(
                cpu_percent=share * (quiet.cpu_percent or 0) + (1 - share) * (sample.cpu_percent or 0)
            )
        if sample.time - last.time < _QUIET_SECONDS:
            self._quiet = sample
        else:
            self._samples.append(sample)
            self._kept = sample, executed

    def _cpu_percent(self) -> float:
        """Not psutil's ``cpu_percent``, which counts in ticks of 10 ms and reads two files."""
        (used, when), self._cpu_at = self._cpu_at, (time.process_time(), time.monotonic())
        return round(100 * (self._cpu_at[0] - used) / max(self._cpu_at[1] - when, 1e-3), 1)

    def _spill_totals(self) -> tuple[float, float]:
        metrics = dict(getattr(self._worker.data, "cumulative_metrics", {}))
        seconds = sum(value for key, value in metrics.items() if key[-1] == "seconds")
        return metrics.get(("disk-write", "bytes"), 0), seconds

    def _report(self) -> dict[str, Any]:
        now = time.time()
        self._reported_at = now + self._offset
        report: dict[str, Any] = {
            "recording": self._recording,
            "time": now + self._offset,
            "samples": [tuple(self._samples.popleft()) for _ in range(len(self._samples))],
            "spilled": [self._spilled.popleft() for _ in range(len(self._spilled))],
            "peers": self._wire.take() if self._wire else [],
        }
        if now - self._hosts_at >= _HOST_INTERVAL_SECONDS:
            self._hosts_at = now
            counters = psutil.net_io_counters(pernic=True).items()
            report["interfaces"] = [(name, nic.bytes_sent, nic.bytes_recv) for name, nic in counters]
        return report
