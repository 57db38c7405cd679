"""What the workers' guards prevented, and what that cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from dask_ballast.analysis.explain.advice import Trouble, advise
from dask_ballast.analysis.explain.evidence import Evidence, Record
from dask_ballast.analysis.explain.forms import Finding
from dask_ballast.store.enums import EventKind, TaskStatus
from dask_ballast.store.units import counted, duration, size

_MOST_KINDS = 3
_RETRIES = {
    "with-room": "with more room",
    "shuffle": "with its shuffle",
    "alone": "alone",
    "elsewhere": "on a larger worker",
    "unlimited": "without the backstop",
}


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


def refusals(run: Evidence) -> Iterator[Finding]:
    tasks = run.tasks
    refused = tasks[tasks["status"] == TaskStatus.REFUSED].sort_values("need_bytes", ascending=False)
    retries = run.facts(EventKind.RETRIED)
    for prefix, attempts in list(refused.groupby("prefix", sort=False))[:_MOST_KINDS]:
        keys = set(attempts["key"])
        ways = Counter(_RETRIES.get(event["how"], event["how"]) for event in retries if event["task"] in keys)
        finished = tasks.loc[tasks["key"].isin(keys) & (tasks["status"] == TaskStatus.OK), "key"].nunique()
        text = f"Refused memory: {counted(len(keys), 'task')} of {prefix}"
        if ways:
            text += f", tried again {', '.join(f'{how} ({count})' for how, count in ways.items())}"
        yield Finding("refused", f"{text}; {finished} then finished.", run.places(attempts.head(1).to_dict("records")))


def too_large(run: Evidence, error: Record) -> str | None:
    """The advice for a task that ended in a ``MemoryError``."""
    limits = run.workers.dropna(subset="memory_limit_bytes").sort_values("memory_limit_bytes")
    if limits.empty:
        return None
    attempts = run.tasks[run.tasks["key"] == error["task"]].sort_values("need_bytes").tail(1).to_dict("records")
    task = attempts[0] if attempts else {"key": error["task"], **error}
    return advise(run, Trouble(limits["memory_limit_bytes"].iloc[-1], 1, [task]))
