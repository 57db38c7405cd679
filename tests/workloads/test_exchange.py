"""Rounds from worker to worker, on real workers."""

import os
import signal
import time

import numpy as np
import psutil
import pytest
from distributed import get_worker
from support import cluster_client, until

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.faults import on_worker
from dask_ballast.workloads.supersteps.exchange import WorkerGroup
from dask_ballast.workloads.supersteps.parts import window_bytes

NAMES = ["w0", "w1"]


@pytest.fixture(scope="module")
def client():
    with cluster_client(["500MB", "500MB"]) as client:
        client.register_plugin(ballast.Placement("location"))
        yield client


def group_of(client, names=NAMES):
    return WorkerGroup(client, names, [(rank * 10,) for rank in range(len(names))])


def idle(client):
    return not any(client.run(lambda dask_worker: len(dask_worker.active_keys)).values())


def test_parts_swap_gather_and_broadcast_also_when_two_share_a_worker(client):
    def part(link, own):
        got = link.swap([own + to for to in range(link.size)])
        link.end_step(items=1)
        total = link.broadcast(sum(link.gather(own, root=1)), root=1)
        link.end_step(work=own, total=total)
        return got, total

    log = StepLog(time.time)
    answers = group_of(client, [*NAMES, "w0"]).run("test", part, timer=log.step)
    assert answers == [([rank, 10 + rank, 20 + rank], 30) for rank in range(3)]
    first, second = (step for step, *_ in log.take_ended())
    assert (first.items, second.work, second.outline) == ({"w0": 2, "w1": 1}, {"w0": 20, "w1": 10}, {"total": 3 * 30})


def test_a_slow_receiver_holds_its_sender_back_and_floods_in_both_directions_end(client):
    def part(link, own):
        made, taken = [], []

        def outgoing():
            for number in range(60):
                made.append(time.time())
                yield 1 - link.rank, np.full(2**17, number), number == 59

        def take(source, value):
            taken.append((int(value[-1]), time.time()))

        time.sleep(0.2 * link.rank)
        link.exchange(outgoing(), take, [1 - link.rank])
        return made, taken

    (made, _), (_, taken) = group_of(client).run("test", part)
    assert [number for number, _ in taken] == list(range(60))
    assert sum(moment < taken[0][1] for moment in made) <= window_bytes(500_000_000, 2) / 2**20 + 4


def test_an_error_in_one_part_is_raised_and_ends_the_others(client):
    def part(link, own):
        return link.receive("never") if link.rank else 1 / own

    with pytest.raises(ZeroDivisionError):
        group_of(client).run("test", part)
    until(lambda: idle(client))


def test_a_part_that_raises_a_memory_error_fails_the_round(client):
    def part(link, own):
        if link.rank:
            raise MemoryError("mine")
        link.receive("never")

    with pytest.raises(MemoryError, match="mine"):
        group_of(client).run("test", part)


def test_a_round_that_loses_a_worker_is_run_again(client):
    def part(link, own, doomed):
        link.swap([None] * link.size)
        if get_worker().address == doomed:
            os.kill(os.getpid(), signal.SIGKILL)
        return link.swap([own] * link.size)

    doomed = next(address for address, name in client.run(lambda dask_worker: dask_worker.name).items() if name == "w1")
    assert group_of(client).run("test", part, doomed) == [[0, 10], [0, 10]]


def test_a_planned_fault_acts_on_a_part_that_is_running(client):
    def part(link, own):
        on_worker.slow(1 + 3 * link.rank, get_worker())
        time.sleep(0.03)
        link.end_step()
        on_worker.slow(1, get_worker())
        return link.step_logs[0].compute_seconds

    assert group_of(client).run("test", part)[1] >= 4 * 0.03


def test_a_round_that_fails_leaves_no_memory_to_pause_its_workers(client):
    def part(link, own):
        pieces = [np.ones(2**17) for _ in range(150)]
        get_worker().kept_above = np.ones(2**17)  # so that the heap cannot shrink by itself
        link.swap([len(pieces)] * link.size)
        raise ZeroDivisionError

    def sizes():
        return client.run(lambda: psutil.Process().memory_info().rss)

    before = sizes()
    with pytest.raises(ZeroDivisionError):
        group_of(client).run("test", part)
    until(lambda: all(size < before[worker] + 40e6 for worker, size in sizes().items()), 5)
