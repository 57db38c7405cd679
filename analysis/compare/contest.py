"""Picks the winner among variants and words the result. ``judge`` is the only place that names a winner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from dask_ballast.analysis.compare.intervals import CONFIDENCE, Difference, difference, typical
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.units import counted, duration

# An interrupted run is not a failure of its variant.
FAILURES = (RunStatus.FAILED, RunStatus.TIMEOUT, RunStatus.WRONG)
_NAMED_RIVALS = 3


@dataclass(frozen=True)
class Entrant:
    """One variant, or one side of a comparison: the times of its finished runs and its number of failures."""

    label: str
    # The seconds of the runs that finished, for each setting in which all entrants ran.
    times: Sequence[Sequence[float]]
    failed: int = 0

    @classmethod
    def of(cls, label: str, settings: Sequence[pd.DataFrame]) -> Entrant:
        times = [runs.loc[runs["status"] == RunStatus.OK, "seconds"].dropna().tolist() for runs in settings]
        return cls(label, times, sum(int(runs["status"].isin(FAILURES).sum()) for runs in settings))

    @property
    def finished(self) -> int:
        return sum(map(len, self.times))

    @property
    def runs(self) -> int:
        return self.finished + self.failed

    @property
    def seconds(self) -> float:
        return typical(map(typical, self.times))

    @property
    def failure_share(self) -> float:
        return self.failed / self.runs


@dataclass(frozen=True)
class ContestResult:
    winner: str | None
    # The labels, sorted by failure rate and then by time.
    order: list[str]
    text: str


def judge(entrants: Sequence[Entrant]) -> ContestResult:
    """Rank the entrants. The first wins if it is significantly faster, or fails significantly less, than each other."""
    ranked = sorted(
        (entrant for entrant in entrants if entrant.runs),
        key=lambda e: (e.failure_share, e.seconds if e.finished else 0),
    )
    absent = [entrant for entrant in entrants if not entrant.runs]
    order = [entrant.label for entrant in (*ranked, *absent)]
    if not ranked or not ranked[0].finished:
        return ContestResult(None, order, "No run finished.")
    best, others = ranked[0], ranked[1:]
    rivals = [other for other in others if not _beats(best, other)]
    if not others:
        mean = f", the geometric mean of {best.finished} runs" if best.finished > 1 else ""
        text = f"{best.label} finished in {duration(best.seconds)}{mean}."
    else:
        text = _undecided_text(best, rivals) if rivals else _winner_text(best, others)
    if absent:
        text += f" No run of {_listed(absent)} came to an end."
    return ContestResult(best.label if others and not rivals else None, order, text)


def _against(best: Entrant, other: Entrant) -> Difference:
    return difference(list(zip(other.times, best.times, strict=True)))


def _beats(best: Entrant, other: Entrant) -> bool:
    return not other.finished or _against(best, other).verdict == "lower" or _fails_less(best, other)


def _fails_less(best: Entrant, other: Entrant) -> bool:
    """One-sided Fisher's exact test, at the same level as one side of the confidence interval."""
    failed = best.failed + other.failed
    ways = sum(math.comb(best.runs, k) * math.comb(other.runs, failed - k) for k in range(best.failed + 1))
    return ways / math.comb(best.runs + other.runs, failed) <= (1 - CONFIDENCE) / 2


def _winner_text(best: Entrant, others: list[Entrant]) -> str:
    timed = sorted((other for other in others if other.finished), key=lambda other: other.seconds)
    if not timed:
        return f"{best.label} won: it alone finished ({_tally(best)}), in {duration(best.seconds)}."
    if all(_against(best, other).verdict == "lower" for other in timed):
        return f"{best.label} won, by more than the noise. {_timing(best, timed)}"
    less_reliable = next(other for other in timed if _against(best, other).verdict != "lower")
    counts = f"{_tally(best)}, against {_tally(less_reliable)} for {less_reliable.label}"
    return f"{best.label} won, by finishing more often: {counts}. {_timing(best, timed)}"


def _undecided_text(best: Entrant, rivals: list[Entrant]) -> str:
    rivals = sorted(rivals, key=lambda rival: rival.seconds)
    timing, fastest = _timing(best, rivals), rivals[0]
    if fastest.seconds < best.seconds:
        return (
            f"No clear winner: {best.label} finished most often ({_tally(best)}), but {fastest.label} was faster "
            f"when it finished ({_tally(fastest)}); add repeats. {timing}"
        )
    among = " of those that failed least" if any(rival.failure_share > best.failure_share for rival in rivals) else ""
    if any(_against(best, rival).verdict == "too-few-runs" for rival in rivals):
        return f"{best.label} was fastest{among}, but single runs cannot tell that from noise; add repeats. {timing}"
    lead = f"its lead over {_listed(rivals)} is within the noise"
    return f"No clear winner: {best.label} was fastest{among}, but {lead}. {timing}"


def _timing(best: Entrant, fastest_first: list[Entrant]) -> str:
    def margin(other: Entrant) -> str:
        found = _against(best, other)
        interval = "" if found.high is None else f" ({CONFIDENCE:.0%} interval {found.low:.2f} to {found.high:.2f})"
        ratio = "an unknown share" if found.ratio is None else f"{found.ratio:.{2 if found.ratio >= 0.01 else 4}f}"
        return f"{ratio} of the time of {other.label}{interval}"

    ends = fastest_first[:1] + fastest_first[1:][-1:]
    return f"It took {duration(best.seconds)}: {', and '.join(map(margin, ends))}."


def _tally(entrant: Entrant) -> str:
    return f"{entrant.finished} of {counted(entrant.runs, 'run')}"


def _listed(entrants: list[Entrant]) -> str:
    more = len(entrants) - _NAMED_RIVALS
    return " and ".join([entrant.label for entrant in entrants[:_NAMED_RIVALS]] + [f"{more} more"] * (more > 0))
