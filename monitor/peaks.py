"""The process's peak memory over spans of time, from the kernel's high-water mark.

Sampling misses short peaks; the mark does not. There is one mark per process, so before each reset it is
folded into every span that is still open. Where the system has no mark, a thread samples in its place.
"""

from __future__ import annotations

import mmap
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import psutil

from dask_ballast.monitor.system import open_proc

with suppress(ImportError):  # Windows has none, and no mark to read either
    import resource

_SAMPLE_SECONDS = 0.005


@dataclass(eq=False, slots=True)
class Span:
    rss_before_bytes: int
    peak_rss_bytes: int
    faults: int | None


class PeakMeter:
    def __init__(self) -> None:
        self._open: set[Span] = set()
        self._lock = threading.Lock()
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
            rss = self._fold()
            if instead_of:
                self._open.discard(instead_of)
            if self._peak is not None and self._peak > rss:
                os.write(self._reset, b"5")
                self._peak = rss
            span = Span(rss, rss, self._faults)
            self._open.add(span)
            if self.sampled:
                self._wanted.set()
        return span

    def close(self, span: Span) -> int:
        """End the span, and return the RSS now."""
        with self._lock:
            # A span without a page fault took no memory, and so has freed none of its own.
            still = not self.sampled and self._count_faults() == span.faults
            rss = span.rss_before_bytes if still else self._fold()
            self._open.discard(span)
        return rss

    def rss_bytes(self) -> int:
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
                self._fold()
                if not self._open:
                    self._wanted.clear()

    def _fold(self) -> int:
        if self.sampled:
            self._raise_to(rss := self.rss_bytes())
            return rss
        if (faults := self._count_faults()) == self._faults:
            # Without a page fault the mark cannot have risen, and the size alone is ten times quicker to read.
            return self.rss_bytes()
        self._faults = faults
        status = os.pread(self._status, 65536, 0)
        _, peak_kib, _, _, rss_kib, _ = status[status.index(b"VmHWM") :].split(None, 5)
        self._peak = int(peak_kib) * 1024
        self._raise_to(self._peak)
        return int(rss_kib) * 1024

    def _raise_to(self, peak_bytes: int) -> None:
        for span in self._open:
            span.peak_rss_bytes = max(span.peak_rss_bytes, peak_bytes)


@cache
def process_meter() -> PeakMeter:
    return PeakMeter()
