"""What recording and placement cost: overhead.py [recording] [empty] [streaming] [decision] [memory]"""

import asyncio
import logging
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import dask
import numpy as np
from dask.task_spec import Task
from distributed import Client, Scheduler, wait
from distributed.core import Status
from distributed.scheduler import WorkerState
from harness import interleave, load_job, ratios, row, spread

import dask_ballast as ballast
from dask_ballast.mapping.strategies.registry import BUILT_IN
from dask_ballast.workloads.upkeep import trim


@contextmanager
def timer(shape="2x500MB,2x3GB"):
    """A function that times a job from the client, under a strategy or, for None, on plain Dask."""
    with (
        ballast.local_cluster(shape, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as store,
    ):

        def once(job, strategy):
            with ballast.record(client, strategy, store=store) if strategy else nullcontext() as run:
                began = time.perf_counter()
                job(client)
                seconds = time.perf_counter() - began
            once.run = run
            while cluster.scheduler.tasks:
                time.sleep(0.05)
            client.run(trim)
            trim()
            return seconds

        yield once


def against_plain(label, job, strategies, rounds):
    with timer() as once:
        once(job, None)
        seconds = interleave({strategy: partial(once, job, strategy) for strategy in [None, *strategies]}, rounds)
    for strategy in strategies:
        row(
            label,
            strategy,
            spread(seconds[None]),
            spread(seconds[strategy]),
            spread(ratios(seconds[strategy], seconds[None]), 3),
        )


def beside_tasks():
    """This process's CPU time, but for the threads that run tasks."""
    threads = [thread for thread in threading.enumerate() if "Dask-Default-Threads" in thread.name]
    return time.process_time() - sum(time.clock_gettime(time.pthread_getcpuclockid(it.ident)) for it in threads)


def recording():
    """The tasks' own CPU time varies by more than recording costs, so what all else takes is counted too."""

    def measured(once, job, strategy):
        def counted(client):
            before = time.process_time() + sum(client.run(beside_tasks).values())
            job(client)
            spent.append(time.process_time() + sum(client.run(beside_tasks).values()) - before)

        spent = []
        return once(counted, strategy), spent[0]

    row("job", "seconds", "recorded, to that", "further CPU, in % of all cores' time")
    with timer() as once:
        for name in ("streaming_sum", "many_small", "cold_stages"):
            once(job := load_job(name)["job"], None)
            found = interleave({strategy: partial(measured, once, job, strategy) for strategy in (None, "dask")}, 5)
            (seconds, cpu), (recorded, more) = (zip(*found[strategy], strict=True) for strategy in (None, "dask"))
            further = [100 * (b - a) / (os.cpu_count() * took) for a, b, took in zip(cpu, more, seconds, strict=True)]
            row(name, spread(seconds), spread(ratios(recorded, seconds), 3), spread(further, 1))


def empty():
    def job(client):
        wait(client.map(abs, range(20_000), pure=False))

    against_plain("20,000 empty tasks", job, ["adaptive"], 3)


def streaming():
    against_plain("streaming_sum", load_job("streaming_sum")["job"], ["dask", "adaptive"], 9)


def memory():
    def consume(block):
        time.sleep(0.08)
        return int(block[0])

    def job(client):
        blocks = [dask.delayed(np.full)(20_000_000, index, np.uint8) for index in range(200)]
        assert client.gather(
            client.compute([dask.delayed(consume)(block) for block in blocks], optimize_graph=False)
        ) == list(range(200))

    with timer() as once:

        def peak(strategy):
            once(job, strategy)
            return once.run.info["figures"]["peak_memory_bytes"] / 1e6

        peaks = interleave({strategy: partial(peak, strategy) for strategy in BUILT_IN}, 3)
    for strategy, values in peaks.items():
        row(
            "producers and consumers (MB)",
            strategy,
            spread(peaks["dask"], 0),
            spread(values, 0),
            spread(ratios(values, peaks["dask"])),
        )


async def decision_microseconds(strategy, queued, completions=2000):
    """A real scheduler whose 100 workers are only records. Times the placement's share of each completion."""
    from dask_ballast.mapping.core.learning import Observation

    async with Scheduler(host="127.0.0.1", dashboard_address="127.0.0.1:0", dashboard=False) as scheduler:
        placement = ballast.Placement(strategy)
        placement._profile = [Observation("work", 0, 50_000_000, 1000, False)]
        await scheduler.register_scheduler_plugin(placement, name=placement.name, idempotent=False)
        scheduler.send_all = lambda *_: None  # nothing is ever sent to these addresses
        for index in range(100):
            address = f"tcp://127.0.0.1:{index + 1}"
            state = WorkerState(
                address=address, status=Status.running, pid=0, name=f"w{index}", nthreads=1, local_directory="",
                memory_limit=(500 if index % 2 else 3000) * 10**6, nanny=None, server_id=address, scheduler=scheduler,
            )  # fmt: skip
            state.metrics = {"spilled_bytes": {"memory": 0}}
            scheduler.workers[address] = state
            scheduler.running.add(state)
            scheduler.total_nthreads += 1
            scheduler.extensions["stealing"].add_worker(worker=address)
            scheduler.check_idle_saturated(state)
        keys = [("work", index) for index in range(queued + completions + 200)]
        for priority, key in enumerate(keys):
            task = scheduler.new_task(key, None, "released")
            task.run_spec, task.priority = Task(key, abs, 1), (priority,)
        scheduler.client_desires_keys(keys=keys, client="benchmark")
        scheduler.transitions(dict.fromkeys(reversed(keys), "waiting"), "benchmark")

        placer, spent, placed = placement._adapter.core, 0.0, scheduler.n_tasks
        decide = placer._decide

        def timed(*args, **options):
            nonlocal spent
            began = time.perf_counter()
            decision = decide(*args, **options)
            spent += time.perf_counter() - began
            return decision

        placer._decide = timed
        began = time.perf_counter()
        for key in keys[:completions]:
            finished = {"nbytes": 1000, "type": b"", "typename": "int", "startstops": []}
            scheduler.transitions(
                scheduler._transition(
                    key, "memory", "benchmark", worker=scheduler.tasks[key].processing_on.address, **finished
                )[0],
                "benchmark",
            )
            scheduler.stimulus_queue_slots_maybe_opened(stimulus_id="benchmark")
        whole, placed = time.perf_counter() - began, scheduler.n_tasks - placed
        scheduler.workers.clear()
        return spent / placed * 1e6, whole / placed * 1e6


def decision():
    logging.disable(logging.WARNING)
    row("strategy", "queued", "decision (µs)", "whole completion (µs)", "ratio to Dask's")
    for queued in (1000, 100_000):
        contenders = {
            name: lambda name=name, queued=queued: asyncio.run(decision_microseconds(name, queued))
            for name in ("dask", "adaptive")
        }
        times = interleave(contenders, 3)
        wholes = {name: [whole for _, whole in values] for name, values in times.items()}
        alone = [spent for spent, _ in times["adaptive"]]
        row(
            "adaptive",
            queued,
            spread(alone, 0),
            spread(wholes["adaptive"], 0),
            spread(ratios(wholes["adaptive"], wholes["dask"])),
        )


if __name__ == "__main__":
    row("job", "strategy", "Dask", "with Ballast", "ratio")
    for part in sys.argv[1:] or ["recording", "empty", "memory", "decision"]:
        {each.__name__: each for each in (recording, empty, streaming, memory, decision)}[part]()
