"""The result of ``predict``: its figures and its text."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape

from dask_ballast.store.units import counted, duration, size

# Spilling less than this share of the cluster's memory is not worth a larger worker.
_SOME_SPILL = 0.02


@dataclass(frozen=True)
class Prediction:
    run_id: str
    workers: str
    strategy: str
    hardware: str
    # The workload's keys that differ from the recorded run's.
    changed: dict[str, str]
    seconds: float
    seconds_low: float
    seconds_high: float
    peak_memory_bytes: int
    network_bytes: int
    spilled_bytes: int
    worker_deaths: int
    # Why the job would not finish. Its figures are then those up to that moment.
    failure: str | None
    worker_peak_bytes: dict[str, int]
    worker_limit_bytes: dict[str, int]
    dying_workers: list[str]
    # How it lies outside what was validated.
    caveats: list[str]
    latency_seconds: dict[str, float] = field(default_factory=dict)
    predicted: bool = True
    # What the recorded run spent on first imports and compiling. It is not part of ``seconds``.
    one_time_seconds: float = 0.0
    # Whether the simulation of the recorded run agrees with it. If not, a caveat says how.
    reproduced: bool = True
    outgrowing: str | None = None
    # The most that one task has on disk, because it does not fit its worker even alone.
    overflow_bytes: int = 0

    @property
    def label(self) -> str:
        changed = [f"{key}={value}" for key, value in self.changed.items()]
        return ", ".join([self.workers, self.strategy, *changed, self.hardware])

    @property
    def is_clean(self) -> bool:
        return self.is_safe and self.spilled_bytes <= _SOME_SPILL * sum(self.worker_limit_bytes.values())

    @property
    def is_safe(self) -> bool:
        """It finishes with no death, and each task fits in memory."""
        return not (self.failure or self.worker_deaths or self.overflow_bytes)

    def __repr__(self) -> str:
        lines = self.lines()
        rows = [f"  {name:<{max(map(len, lines))}}  {value}" for name, value in lines.items()]
        caveats = self.caveats and f"Outside what was validated: {'; '.join(self.caveats)}."
        head = f"Predicted, not measured: run {self.run_id} on {self.label}"
        return "\n".join([head, *rows, *(line for line in (self.outgrowing, caveats) if line)])

    def _repr_html_(self) -> str:
        head, *rest = repr(self).split("\n")
        rows = "".join(f"<tr><th>{escape(key)}</th><td>{escape(text)}</td></tr>" for key, text in self.lines().items())
        notes = "".join(f"<p>{escape(line)}</p>" for line in rest if not line.startswith("  "))
        return f"<p>{escape(head)}</p><table>{rows}</table>{notes}"

    def lines(self) -> dict[str, str]:
        time = f"{duration(self.seconds)} (likely {duration(self.seconds_low)} to {duration(self.seconds_high)})"
        dying = f"{counted(self.worker_deaths, 'death')}, among {', '.join(self.dying_workers[:8])}"
        by_limit: dict[int, list[int]] = {}
        for name, limit in self.worker_limit_bytes.items():
            by_limit.setdefault(limit, []).append(self.worker_peak_bytes[name])
        return {
            "time": f"fails after {duration(self.seconds)}: {self.failure}" if self.failure else time,
            **({"first imports, not counted": duration(self.one_time_seconds)} if self.one_time_seconds else {}),
            **({"overflow of one task": size(self.overflow_bytes)} if self.overflow_bytes else {}),
            **{f"latency, {name}": duration(seconds) for name, seconds in self.latency_seconds.items()},
            "peak memory, all workers, as sampled": size(self.peak_memory_bytes),
            **{
                f"peak on {counted(len(peaks), 'worker')} of {size(limit) if limit else 'no limit'}": " to ".join(
                    dict.fromkeys([size(min(peaks)), size(max(peaks))])
                )
                for limit, peaks in by_limit.items()
            },
            "sent between workers": size(self.network_bytes),
            "spilled": size(self.spilled_bytes),
            "worker deaths": dying if self.worker_deaths else "none",
        }


@dataclass(frozen=True)
class Point:
    """A point on the curve of time and cost against each worker's limit, under ``adaptive``."""

    limit_bytes: int
    seconds: float
    gb_hours: float
    cost: float | None
    overflow_bytes: int
    is_knee: bool
