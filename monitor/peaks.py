"""The process's peak memory over spans of time, from the kernel's high-water mark.

Sampling misses short peaks; the mark does not. There is one mark per process, so before each reset it is
folded into every span that is still open.
"""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from functools import cache

import psutil


@dataclass(eq=False, slots=True)
class Span:
    rss_before_bytes: int
    peak_rss_bytes: int | None


class PeakMeter:
    def __init__(self) -> None:
        self._open: set[Span] = set()
        self._lock = threading.Lock()
        self._files: tuple[int, int] | None
        try:
            reset = os.open("/proc/self/clear_refs", os.O_WRONLY)
            os.write(reset, b"5")
            self._files = (os.open("/proc/self/status", os.O_RDONLY), reset)
        except OSError:
            self._files = None  # not Linux: peaks are null

    def open(self) -> Span:
        with self._lock:
            peak, rss = self._fold()
            if self._files and peak != rss:
                os.write(self._files[1], b"5")
            span = Span(rss, None if peak is None else rss)
            self._open.add(span)
        return span

    def close(self, span: Span) -> int:
        """End the span, and return the RSS now."""
        with self._lock:
            _, rss = self._fold()
            self._open.discard(span)
        return rss

    def _fold(self) -> tuple[int | None, int]:
        if self._files is None:
            return None, psutil.Process().memory_info().rss
        status = os.pread(self._files[0], 65536, 0)
        _, peak_kib, _, _, rss_kib, _ = status[status.index(b"VmHWM") :].split(None, 5)
        peak = int(peak_kib) * 1024
        for span in self._open:
            span.peak_rss_bytes = max(span.peak_rss_bytes or 0, peak)
        return peak, int(rss_kib) * 1024


@cache
def process_meter() -> PeakMeter:
    return PeakMeter()
