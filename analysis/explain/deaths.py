"""Explains why each worker left the cluster, which tasks and lines were involved, and what to change."""

from __future__ import annotations

import signal

import pandas as pd

from dask_ballast.analysis.explain.advice import MemoryShortage, advise
from dask_ballast.analysis.explain.evidence import NOTABLE_BYTES, Evidence, Record
from dask_ballast.analysis.explain.forms import Death, Place
from dask_ballast.store.enums import DEATHS, Cause, EventKind, TaskStatus
from dask_ballast.store.units import counted, duration, size

_NOTABLE_RESULT_BYTES = 1_000_000
_SIGKILL = -9
# A kill is attributed to memory if RSS rose this much within this time before it.
_LAST_SECONDS, _LAST_RISE_BYTES = 5, 100_000_000
_MOST_PLACES = 4
_VERBS = {
    Cause.MEMORY_KILL: "died of memory",
    Cause.CRASH: "crashed",
    Cause.VANISHED: "left for an unknown reason",
    Cause.FROZEN: "froze",
    Cause.TERMINATED: "was ended from outside",
    Cause.INTERRUPTED: "was interrupted with the run",
    Cause.RETIRED: "was retired",
}


def departures(run: Evidence) -> list[Death]:
    return [_departure(run, facts) for facts in run.facts(*Cause)]


def _departure(run: Evidence, facts: Record) -> Death:
    worker, time, cause, running = facts["worker"], facts["time"], Cause(facts["kind"]), facts["running"]
    joined = run.workers.loc[(run.workers["worker"] == worker) & (run.workers["joined"] < time), "joined"].max()
    samples = run.samples[(run.samples["worker"] == worker) & run.samples["time"].between(joined, time)]
    keys = facts["assigned_keys"] if running is None else [mark["key"] for mark in running]
    certain = running is not None and len(running) == 1
    killed = cause == Cause.VANISHED or (cause == Cause.CRASH and facts["exit_code"] == _SIGKILL)
    hint = _memory_hint(samples, facts) if killed else None
    verb = "was killed, probably for its memory," if hint else "was killed" if facts["exit_code"] == _SIGKILL else None
    verb = verb if killed and verb else _VERBS[cause]
    lost = _lost_attempts(run, facts)
    of_memory = bool(hint) or cause == Cause.MEMORY_KILL
    culprits = _culprits(lost) if of_memory else lost
    return Death(
        worker=worker,
        time=time,
        cause="unknown" if cause == Cause.VANISHED else cause.value,
        exit_code=facts["exit_code"],
        task=keys[0] if certain else None,
        candidates=[] if certain or cause not in DEATHS else keys,
        rss_bytes=int(samples["rss_bytes"].iloc[-1]) if len(samples) else None,
        memory_limit_bytes=facts["memory_limit_bytes"],
        largest_results=[(key, count) for key, count in facts["largest_results"] if count >= _NOTABLE_RESULT_BYTES],
        lost_results=facts["lost_results"],
        lost_bytes=facts["lost_bytes"],
        lost_seconds=facts["lost_seconds"] + sum(time - mark["start"] for mark in running or ()),
        verdict=f"{worker} {verb} at {duration(time)}: {facts['detail']}.{hint or ''}",
        running=_running_text(cause, facts, keys),
        advice=_memory_advice(run, facts, culprits) if cause == Cause.MEMORY_KILL else _advice(cause, facts, hint),
        places=_places(run, facts, culprits, of_memory)[:_MOST_PLACES] if cause in DEATHS else [],
    )


def _lost_attempts(run: Evidence, facts: Record) -> list[Record]:
    """The attempts that were lost with the worker, largest need first."""
    if not facts["running"]:
        return []
    tasks = run.tasks
    own = (tasks["status"] == TaskStatus.LOST) & (tasks["worker"] == facts["worker"]) & (tasks["stop"] == facts["time"])
    return list(tasks[own].sort_values("need_bytes", ascending=False).to_dict("records"))


def _culprits(lost: list[Record]) -> list[Record]:
    """The lost attempts that used at least a fifth as much memory as the largest."""
    sizes = [task["input_bytes"] + (task["need_bytes"] if pd.notna(task["need_bytes"]) else 0) for task in lost]
    return [task for task, taken in zip(lost, sizes, strict=True) if taken >= max(sizes) / 5]


def _grown_actor(run: Evidence, facts: Record, culprits: list[Record]) -> Record | None:
    """The actor method call that allocated most on this worker, unless one of the tasks needed more."""
    if not facts.get("actors"):
        return None
    calls = [call for call in run.facts(EventKind.ACTOR_GREW) if call["worker"] == facts["worker"]]
    call = max(
        (call for call in calls if call["time"] <= facts["time"]), key=lambda call: call["rise_bytes"], default=None
    )
    return call if call and not any(task["need_bytes"] > call["rise_bytes"] for task in culprits) else None


def _places(run: Evidence, facts: Record, culprits: list[Record], of_memory: bool) -> list[Place]:
    if of_memory and (actor := _grown_actor(run, facts, culprits)):
        return run.place("An actor's memory rose at", actor["at"], actor["guessed"])
    if not culprits:
        return run.places(facts.get("waiting", ()), unsure=True)
    if not of_memory:
        unsure = len(culprits) > 1
        last_places = [place for at in facts.get("last_lines", ()) for place in run.place("It stood at", at)]
        return [*dict.fromkeys(last_places), *run.places([{**task, "rose_at": None} for task in culprits], unsure)]
    # A task that used little memory may be a bystander, as may one of several kinds, so its line is marked as a guess.
    little = not any(task["need_bytes"] >= NOTABLE_BYTES for task in culprits)
    if little and _was_fetching(facts):
        return run.places(facts["waiting"][:1], unsure=True)
    mixed = len({(task["layer"], str(task["rose_at"])) for task in culprits}) > 1
    first = run.places(culprits[:1], unsure=little)
    others = run.places(culprits[1:], unsure=True) if mixed else []
    return first + [
        other for other in others if (other.file, other.line) not in {(shown.file, shown.line) for shown in first}
    ]


def _was_fetching(facts: Record) -> bool:
    """Whether the worker was fetching a task's inputs of over a quarter of its limit."""
    return any(task["input_bytes"] > (facts["memory_limit_bytes"] or 0) / 4 for task in facts.get("waiting", ()))


def _memory_hint(samples: pd.DataFrame, facts: Record) -> str | None:
    """Evidence from the last samples that the kernel or a cgroup killed the worker for its memory.

    Neither reports such a kill, and their limit may be far below Dask's.
    """
    if samples.empty:
        return None
    last, limit = samples["rss_bytes"].iloc[-1], facts["memory_limit_bytes"]
    before = samples.loc[samples["time"] >= samples["time"].iloc[-1] - _LAST_SECONDS, "rss_bytes"].min()
    if last - before >= _LAST_RISE_BYTES and last >= 0.9 * samples["rss_bytes"].max():
        return f" Its memory had just risen from {size(before)} to {size(last)}."
    return f" It held {size(last)} of its {size(limit)}." if limit and last >= 0.7 * limit else None


def _running_text(cause: Cause, facts: Record, keys: list[str]) -> str:
    running = facts["running"]
    if cause not in DEATHS:
        return "no task is to blame."
    if running is None:
        return f"not known. The candidates are the tasks assigned to it: {', '.join(keys)}." if keys else "no task."
    others = facts["assigned"] - len(running)
    waiting = f" {counted(others, 'other task')} on that worker had not started." if others > 0 else ""
    actors = ", ".join(facts.get("actors", ()))
    beside = f" So perhaps did a method of its actors: {actors}." if actors else ""
    if len(running) == 1:
        mark = running[0]
        since = f"for {duration(max(0, facts['time'] - mark['start']))}, having started at {size(mark['rss_bytes'])}"
        return f"{mark['key']}, {since}.{beside}{waiting}"
    if running:
        return f"{len(running)} tasks at once, so all are candidates: {', '.join(keys)}.{beside}{waiting}"
    return f"no task, but perhaps a method of its actors: {actors}.{waiting}" if actors else f"no task.{waiting}"


def _advice(cause: Cause, facts: Record, hint: str | None) -> str:
    if cause not in DEATHS:
        return "nothing; it was asked to leave."
    if hint:
        return (
            "the kernel's OOM killer or a cgroup (a container, a batch job) probably came before Dask's own limit. "
            "Check dmesg or the job's log, and keep the workers' memory limits within what they are granted."
        )
    if cause == Cause.FROZEN:
        return (
            "a task held the GIL, or the process was stopped or swapping. Split the long call or run it in a "
            "subprocess, or raise distributed.scheduler.worker-ttl."
        )
    if cause == Cause.TERMINATED:
        return (
            "a batch system does this at its time limit, and a cloud when it takes a machine back. Ask for more time, "
            "or let workers retire before it with --lifetime."
        )
    if cause == Cause.VANISHED:
        nanny = "" if facts.get("nanny") else " Run workers under a nanny, which can tell the cause."
        return f"read the log of its host or job queue.{nanny}"
    if facts["detail"].startswith("it gave up") or facts["exit_code"] is None:
        return "read its log. A module that the tasks need may be missing there, or of another version."
    if facts["exit_code"] == _SIGKILL:
        return "something sent SIGKILL, and its last samples show no want of memory. Read the log of its host."
    if facts["exit_code"] == -signal.SIGABRT or facts["exit_code"] >= 0:
        return "the process ended by itself. Run the task alone, and look for a call to exit or abort."
    return "look for a fault in native code, by running the task alone."


def _memory_advice(run: Evidence, facts: Record, culprits: list[Record]) -> str:
    limit, running = facts["memory_limit_bytes"], facts["running"] or []
    adaptive = run.info["strategy"] == "adaptive"
    use_placement = 'start from this run with profile="latest"' if adaptive else 'use strategy="adaptive"'
    if actor := _grown_actor(run, facts, culprits):
        grew = f"the actor's method {actor['task']} took {size(actor['rise_bytes'])} or more"
        return f"{grew}. Let it hold less, or declare its need with dask.annotate(memory=...) when it is made."
    shortage = MemoryShortage(limit, facts.get("threads", len(running) or 1), culprits, facts.get("waiting", ()))
    if change := advise(run, shortage):
        return change if adaptive or change.startswith(("compute()", "data of")) else f"{change} Or {use_placement}."
    if not running and facts.get("actors"):
        return "an actor may have grown. Declare its need with dask.annotate(memory=...) when it is made."
    if not culprits:
        return f"it filled up while receiving or holding data. Use smaller pieces, or {use_placement}."
    mark = next((mark for mark in running if mark["key"] == culprits[0]["key"]), running[0])
    if mark["other_bytes"] > limit / 3:
        other = size(mark["other_bytes"])
        return f"{other} was in use for other things when the task began. Hold less there, or {use_placement}."
    taken = culprits[0]["need_bytes"]
    need = f"the task needs more than {size(taken) if pd.notna(taken) else 'was free'}."
    if not (run.workers["memory_limit_bytes"] > limit).any():
        return f"{need} No worker is larger: split the task, or raise the limit."
    return f"{need} To send it to a larger worker, {use_placement}, or declare its need with dask.annotate(memory=...)."
