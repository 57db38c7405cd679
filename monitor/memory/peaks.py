"""The process's peak memory over spans of time, from the kernel's high-water mark.

Sampling misses short peaks; the mark does not. There is one mark per process, so before each reset it is
folded into every span that is still open. Where the system has no mark, a thread samples in its place.
Once pages overflow to files, the native library says which part of the process is in memory and which on disk.
"""

from __future__ import annotations

import mmap
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import psutil

from dask_ballast.monitor.memory.overflow import process_overflow
from dask_ballast.monitor.system import open_proc

with suppress(ImportError):  # Windows has none, and no mark to read either
    import resource

_SAMPLE_SECONDS = 0.005


@dataclass(eq=False, slots=True)
class Span:
    """``total`` is what is in memory and what has overflowed, together."""

    rss_before_bytes: int
    overflow_before_bytes: int
    faults: int | None
    peak_rss_bytes: int = 0
    peak_overflow_bytes: int = 0
    peak_total_bytes: int = 0

    @property
    def total_before_bytes(self) -> int:
        return self.rss_before_bytes + self.overflow_before_bytes

    def raise_to(self, rss_bytes: int, overflow_bytes: int, total_bytes: int) -> None:
        self.peak_rss_bytes = max(self.peak_rss_bytes, rss_bytes)
        self.peak_overflow_bytes = max(self.peak_overflow_bytes, overflow_bytes)
        self.peak_total_bytes = max(self.peak_total_bytes, total_bytes, rss_bytes)


class PeakMeter:
    def __init__(self) -> None:
        self._open: set[Span] = set()
        self._lock = threading.Lock()
        self._overflow = process_overflow()
        self._faults: int | None = -1
        # The mark as last read or set; None where there is none to read.
        self._peak: int | None = None
        with suppress(OSError):
            self._reset = open_proc("clear_refs", os.O_WRONLY)
            os.write(self._reset, b"5")
            self._status = open_proc("status")
            self._statm = open_proc("statm")
            self._peak = 0
        self.sampled = self._peak is None
        self._wanted = threading.Event()
        if self.sampled:
            threading.Thread(target=self._keep_sampling, name="ballast-peaks", daemon=True).start()

    def open(self, instead_of: Span | None = None) -> Span:
        with self._lock:
            rss, overflow = self._update_spans()
            if instead_of:
                self._open.discard(instead_of)
            self._reset_mark(rss)
            span = Span(rss, overflow, self._faults, rss, overflow, rss + overflow)
            self._open.add(span)
            if self.sampled:
                self._wanted.set()
        return span

    def close(self, span: Span) -> int:
        """End the span, and return the total now."""
        with self._lock:
            # A span without a page fault took no memory, and so has freed none of its own.
            unchanged = not self.sampled and self._count_faults() == span.faults
            total = span.total_before_bytes if unchanged else sum(self._update_spans())
            self._open.discard(span)
        return total

    @contextmanager
    def span(self) -> Iterator[Span]:
        span = self.open()
        try:
            yield span
        finally:
            self.close(span)

    def sizes(self) -> tuple[int, int]:
        """The bytes in memory, and those that have overflowed to disk."""
        figures = self._overflow.measure()
        return (figures.memory_bytes, figures.overflow_bytes) if figures else (self._resident_bytes(), 0)

    def rss_bytes(self) -> int:
        return self.sizes()[0]

    def total_bytes(self) -> int:
        return sum(self.sizes())

    def _resident_bytes(self) -> int:
        if self._peak is None:
            return psutil.Process().memory_info().rss
        return int(os.pread(self._statm, 256, 0).split(None, 2)[1]) * mmap.PAGESIZE

    def _count_faults(self) -> int | None:
        if self._peak is None:
            return None
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return usage.ru_minflt + usage.ru_majflt

    def _keep_sampling(self) -> None:
        while self._wanted.wait():
            time.sleep(_SAMPLE_SECONDS)
            with self._lock:
                self._update_spans()
                if not self._open:
                    self._wanted.clear()

    def _update_spans(self) -> tuple[int, int]:
        """Raise the open spans to the peaks since the last time, and return the sizes now."""
        peak, rss = self._read_mark()
        overflow = peak_overflow = peak_total = 0
        if figures := self._overflow.measure(reset_peaks=True):
            # The kernel's mark has the pages of files too, until they are released.
            peak = max(min(peak, self._overflow.resident_bytes), figures.peak_memory_bytes)
            rss, overflow = figures.memory_bytes, figures.overflow_bytes
            peak_overflow, peak_total = figures.peak_overflow_bytes, figures.peak_total_bytes
            # Otherwise a reading after the files are unmapped would count their pages as memory.
            self._reset_mark(rss)
        for span in self._open if peak else ():
            span.raise_to(peak, peak_overflow, peak_total)
        return rss, overflow

    def _reset_mark(self, rss_bytes: int) -> None:
        if self._peak is not None and self._peak > rss_bytes:
            os.write(self._reset, b"5")
            self._peak = rss_bytes

    def _read_mark(self) -> tuple[int, int]:
        """The mark, or 0 if it cannot have risen, and the resident size."""
        if self.sampled:
            return (rss := self._resident_bytes()), rss
        if (faults := self._count_faults()) == self._faults:
            # The mark cannot rise without a page fault, and the size alone is ten times quicker to read.
            return 0, self._resident_bytes()
        self._faults = faults
        status = os.pread(self._status, 65536, 0)
        _, peak_kib, _, _, rss_kib, _ = status[status.index(b"VmHWM") :].split(None, 5)
        self._peak = int(peak_kib) * 1024
        return self._peak, int(rss_kib) * 1024


@cache
def process_meter() -> PeakMeter:
    return PeakMeter()
