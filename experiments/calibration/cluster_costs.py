"""Measures the time that a cluster takes for tasks, barriers, transfers and spilling, for ``ballast calibrate``."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from distributed import Client, Event

from dask_ballast.clusters.recording import Recording
from dask_ballast.experiments.calibration import worker_tasks
from dask_ballast.mapping.scheduler.plugin import Placement
from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.store.writer import RunWriter
from dask_ballast.workloads.supersteps.exchange import WorkerGroup
from dask_ballast.workloads.supersteps.parts import Held
from dask_ballast.workloads.supersteps.submitting import Superstep, finish, map_buckets, memory_limits

_TASKS, _CHAIN, _BARRIERS, _IDLE_SECONDS = 400, 40, 7, 0.4
_MOST_BYTES = 48_000_000


def calibrate(client: Client, rounds: int, borrowed: bool = False) -> dict[str, Any]:
    """The parts of a calibration. A cluster of one worker has no figures for transfers."""
    limits = memory_limits(client)
    names = sorted(limits, key=limits.__getitem__, reverse=True)[:2]
    size = min(_MOST_BYTES, limits[names[-1]] // 10)
    found: defaultdict[str, list[float]] = defaultdict(list)
    # Measure with recording and placement on, as in the runs that will be predicted.
    placement = Placement("location")
    placement._only_for = client.id if borrowed else None
    with (
        tempfile.TemporaryDirectory() as store,
        closing(RunWriter(Path(store), {})) as writer,
        Recording(client, placement).into(writer),
    ):
        for number in range(rounds + 1):
            costs = _round(client, names, size)
            for name, value in costs.items() if number else ():  # round 0 only opens the connections
                found[name].append(max(0.0, value))
        disk = _result(client, names[0], worker_tasks.disk_seconds)
    spreads = {
        name: {"median": statistics.median(each), "low": min(each), "high": max(each)} for name, each in found.items()
    }
    return {"costs": spreads, "workers": len(limits), "rounds": rounds, "measured": time.time()} | (
        {"disk": disk} if disk else {}
    )


def _round(client: Client, names: Sequence[str], size: int) -> dict[str, float]:
    """What fills memory is done twice: the first time also pays for pages that a virtual machine had given back."""
    costs = _per_task(client)
    one_task = costs["graph_seconds"] + costs["scheduler_seconds"] + costs["worker_seconds"]
    costs["barrier_seconds"] = barrier = statistics.median(_barrier(client, names) for _ in range(_BARRIERS))
    link = (_timed(_chain, client, names[:1]) - barrier) / _CHAIN
    costs["message_seconds"] = link - one_task
    if len(names) > 1:
        costs["fetch_seconds"] = (_timed(_chain, client, names) - barrier) / _CHAIN - link
        costs["letter_seconds"] = max(
            WorkerGroup(client, names, [()] * len(names)).run("calibrate", worker_tasks.swap_seconds)
        )
        empty, full = (min(_transfer(client, names, each) for _ in range(2)) for each in (0, size))
        costs["byte_seconds"] = (full - empty) / size
    costs["spill_seconds"], costs["unspill_seconds"] = _result(client, names[0], worker_tasks.spill_seconds, size)
    for _ in range(2):
        costs["overflow_seconds"] = _result(client, names[0], worker_tasks.overflow_seconds, size)
    return costs


def _per_task(client: Client) -> dict[str, float]:
    """The overhead per task, in CPU time, which other processes on the host disturb less than wall time."""

    def used() -> tuple[float, float, float]:
        workers = client.run(time.process_time).values()
        return client.run_on_scheduler(time.process_time), sum(workers), time.perf_counter()

    count, before = len(client.nthreads()), used()
    time.sleep(_IDLE_SECONDS)
    idle = used()
    idle_rates = [(idle[at] - before[at]) / (idle[2] - before[2]) for at in (0, 1)]

    def since(start: tuple[float, ...], end: tuple[float, ...], at: int) -> float:
        return (end[at] - start[at] - idle_rates[at] * (end[2] - start[2])) / _TASKS

    # The tasks wait behind a gate, so that the graph's arrival is timed apart from their scheduling.
    step, opened, reached = Superstep(client), Event(client=client), Event(client=client)
    gate = step.add("calibrate-gate", None, worker_tasks.gate, reached, opened)
    # As in real jobs, results are used and released, and tasks end too far apart to share their messages.
    made = [step.add("calibrate-make", None, worker_tasks.nap, gate) for _ in range(_TASKS // 2)]
    futures = step.submit([step.add("calibrate-use", None, worker_tasks.nap, each) for each in made])
    reached.wait()
    arrived = used()
    opened.set()
    client.gather(futures)
    done = used()
    for event in (opened, reached):
        event.clear()
    return {
        "graph_seconds": since(idle, arrived, 0),
        "scheduler_seconds": since(arrived, done, 0),
        "worker_seconds": since(arrived, done, 1),
        "idle_seconds": idle_rates[1] / count,
    }


def _barrier(client: Client, names: Sequence[str]) -> float:
    began = time.perf_counter()
    map_buckets(client, list(names), Demand(dict.fromkeys(names, 0), 0))
    step = Superstep(client)
    client.gather(step.submit([step.add("calibrate-barrier", name, worker_tasks.nothing) for name in names]))
    return time.perf_counter() - began


def _transfer(client: Client, names: Sequence[str], size: int) -> float:
    step = Superstep(client)
    finish(block := step.submit([step.add("calibrate-block", names[0], worker_tasks.block, size)]))
    return _timed(_result, client, names[1], len, *block)


def _chain(client: Client, names: Sequence[str]) -> None:
    step = Superstep(client)
    last: Held = None
    for at in range(_CHAIN + 1):
        last = step.add("calibrate-chain", names[at % len(names)], worker_tasks.nothing, last)
    client.gather(step.submit([last]))


def _result(client: Client, name: str, function: Callable[..., Any], *args: Held) -> Any:
    step = Superstep(client)
    return step.submit([step.add("calibrate", name, function, *args)])[0].result()


def _timed(function: Callable[..., object], *args: Any) -> float:
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began
