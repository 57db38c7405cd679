"""When placement kept tasks back, from the running totals that the scheduler reports."""

from __future__ import annotations

from collections.abc import Iterable

# Spans are rewritten with the run's facts, so their number is bounded: past it, shorter gaps are closed.
_MOST_SPANS, _FIRST_GAP_SECONDS = 500, 0.5


class WaitSpans:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, str], float] = {}
        self._spans: dict[tuple[str, str], list[tuple[float, float]]] = {}
        self._gap_seconds = _FIRST_GAP_SECONDS

    def see(self, totals: Iterable[tuple[str, str, float]], now: float) -> list[tuple[str, str, float, float]]:
        """Returns each kind of task with a reason, and from when to when it waited."""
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
