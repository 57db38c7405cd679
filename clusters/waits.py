"""Derives the time spans in which placement held tasks back from the scheduler's cumulative wait times."""

from __future__ import annotations

from collections.abc import Iterable

# All spans are rewritten at each update of the run's info, so above this number nearby spans are merged.
_MOST_SPANS, _FIRST_GAP_SECONDS = 500, 0.5


class WaitSpans:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], float] = {}
        self._spans: dict[tuple[str, str], list[tuple[float, float]]] = {}
        self._gap_seconds = _FIRST_GAP_SECONDS

    def see(self, totals: Iterable[tuple[str, str, float]], now: float) -> list[tuple[str, str, float, float]]:
        """Take new cumulative totals, and return all spans as (kind of task, reason, start, stop)."""
        for kind, reason, seconds in totals:
            if (more := seconds - self._totals.get((kind, reason), 0.0)) > 0:
                self._totals[kind, reason] = seconds
                self._extend(self._spans.setdefault((kind, reason), []), max(0.0, now - more), now)
        while sum(len(spans) - 1 for spans in self._spans.values()) > _MOST_SPANS:
            self._gap_seconds *= 2
            for spans in self._spans.values():
                old, spans[:] = spans[:], []
                for span in old:
                    self._extend(spans, *span)
        return [(*key, *span) for key, spans in self._spans.items() for span in spans]

    def _extend(self, spans: list[tuple[float, float]], start: float, stop: float) -> None:
        if spans and start - spans[-1][1] <= self._gap_seconds:
            start = spans.pop()[0]
        spans.append((round(start, 3), round(stop, 3)))
