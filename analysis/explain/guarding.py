"""Findings about the workers' guards: how they kept workers alive, what overflowed, and what that cost."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from dask_ballast.analysis.explain.advice import MemoryShortage, advise
from dask_ballast.analysis.explain.evidence import Evidence, Record
from dask_ballast.analysis.explain.forms import Finding
from dask_ballast.mapping.guard.policy import limit_without_overflow
from dask_ballast.store.enums import EventKind
from dask_ballast.store.units import counted, duration, size

_MOST_KINDS = 3
_NOTABLE_BYTES = 4 * 2**20


def prevented(run: Evidence) -> Iterator[Finding]:
    def total(events: list[dict[str, float]], fact: str) -> float:
        return sum(event.get(fact) or 0 for event in events)

    done = []
    if held := [event for event in run.facts(EventKind.HELD) if "seconds" in event]:
        done.append(f"made {counted(len(held), 'task')} wait for room ({duration(total(held, 'seconds'))} in all)")
    if spills := run.facts(EventKind.EARLY_SPILL):
        done.append(f"spilled {size(total(spills, 'bytes'))} ahead of need ({duration(total(spills, 'seconds'))})")
    if refusals := run.facts(EventKind.REFUSED):
        lost = duration(total(refusals, "seconds"))
        done.append(f"refused {counted(len(refusals), 'allocation')} that did not fit ({lost} of work lost)")
    if renewals := run.facts(EventKind.RENEWED):
        done.append(
            f"restarted a worker {counted(len(renewals), 'time')} to free {size(total(renewals, 'leaked_bytes'))} that "
            f"had leaked ({size(total(renewals, 'moved_bytes'))} of results moved)"
        )
    if done:
        listed = f"{', '.join(done[:-1])} and {done[-1]}" if len(done) > 1 else done[0]
        yield Finding("prevented", f"To keep workers alive, Ballast {listed}.")


def overflows(run: Evidence) -> Iterator[Finding]:
    tasks = run.tasks[run.tasks["overflow_bytes"].fillna(0) >= _NOTABLE_BYTES]
    kinds = tasks.sort_values("overflow_bytes", ascending=False).groupby("prefix", sort=False)
    for prefix, attempts in list(kinds)[:_MOST_KINDS]:
        # The memory needed on a worker that holds nothing else.
        alone = (attempts["need_bytes"] + attempts["input_bytes"]).max() + run.idle_bytes
        limit = run.workers.loc[run.workers["worker"].isin(attempts["worker"]), "memory_limit_bytes"].max()
        if (enough := limit_without_overflow(alone)) > limit or pd.isna(limit):
            remedy = f"A memory limit of {size(enough)} would avoid that."
        else:
            crowded = limit_without_overflow((attempts["peak_rss_bytes"] + attempts["overflow_bytes"]).max())
            remedy = f"Each fits alone; beside what else its worker held, a limit of {size(crowded)} would avoid that."
        text = (
            f"Overflowed to disk: {counted(len(attempts), 'task')} of {prefix}, by up to "
            f"{size(attempts['overflow_bytes'].max())}, which cost at most "
            f"{duration(attempts['overflow_seconds'].sum())}. {remedy}"
        )
        yield Finding("overflowed", text, run.places(attempts.head(1).to_dict("records")))


def too_large(run: Evidence, error: Record) -> str | None:
    """The advice for a task that ended in a ``MemoryError``."""
    limits = run.workers.dropna(subset="memory_limit_bytes").sort_values("memory_limit_bytes")
    if limits.empty:
        return None
    attempts = run.tasks[run.tasks["key"] == error["task"]].sort_values("need_bytes").tail(1).to_dict("records")
    task = attempts[0] if attempts else {"key": error["task"], **error}
    return advise(run, MemoryShortage(limits["memory_limit_bytes"].iloc[-1], 1, [task]))
