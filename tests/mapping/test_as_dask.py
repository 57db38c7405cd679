"""What Dask documents holds under every strategy. Plain Dask on the same workers is the oracle."""

import asyncio
import itertools
import random
import time
import traceback
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest
from distributed import Event, get_worker, wait
from support import cluster_client, guarded, hold, set_paused, until, where

import dask_ballast as ballast
from dask_ballast.mapping.strategies.registry import BUILT_IN

_serials = itertools.count()


async def offer_slot(dask_worker):
    await dask_worker.set_resources(slot=1)


@pytest.fixture(scope="module")
def one_thread():
    with cluster_client("1GB") as client:
        client.run(offer_slot)
        yield client


@pytest.fixture(scope="module")
def small_and_large():
    with cluster_client([{"memory": "400MB", "threads": 2}, {"memory": "1600MB", "threads": 2}]) as client:
        client.run(offer_slot)
        yield client


@contextmanager
def placed_by(client, strategy):
    """None is plain Dask."""
    if strategy:
        client.register_plugin(ballast.Placement(strategy))
    try:
        yield
    finally:
        if strategy:
            client.unregister_scheduler_plugin("ballast-placement")


class Spec(NamedTuple):
    needs: list
    # How many of its first calls raise.
    failures: int
    cancelled: bool
    counts: bool
    options: dict


def random_specs(seed, names):
    chance, specs = random.Random(seed), []
    priorities = chance.sample(range(-20, 20), 24)
    for at, priority in enumerate(priorities):
        where_ = chance.choice(
            [{}] * 4
            + [{"workers": [chance.choice(names)]}, {"workers": names}, {"resources": {"slot": 1}}]
            + [{"workers": [chance.choice([*names, "absent"])], "allow_other_workers": True}]
        )
        options = {"priority": priority, "retries": chance.choice([0, 0, 1, 2])} | where_
        needs = chance.sample(range(at), min(at, chance.choice([0, 0, 0, 1, 2])))
        specs.append(
            Spec(needs, chance.choice([0] * 6 + [1, 2]), chance.random() < 0.1, chance.random() < 0.2, options)
        )
    return specs


class Tally:
    total = 0

    def add(self, value):
        self.total += value


def step(log, number, failures, tally, *inputs):
    with Path(log).open("a") as file:
        file.write(f"{number} {get_worker().name}\n")
    if [line.split()[0] for line in Path(log).read_text().splitlines()].count(str(number)) <= failures:
        raise ValueError(number)
    if tally is not None:
        tally.add(number).result()
    return number + sum(inputs)


def play(client, specs, log, kinds=3):
    """The graph is submitted and partly cancelled behind a gate. Returns each outcome, the calls and the tally."""
    run, gate, workers = next(_serials), Event(), client.nthreads()
    actor = client.submit(Tally, actor=True, pure=False)
    tally = actor.result()
    # Every thread is taken, so that nothing starts before all is known.
    slots = [at for at, threads in workers.items() for _ in range(threads)]
    blockers = [client.submit(gate.wait, workers=[at], pure=False) for at in slots]
    until(lambda: sum(client.run(lambda dask_worker: dask_worker.state.executing_count).values()) == len(slots))
    opened, futures = client.submit(gate.wait, workers=slots[:1], priority=100, pure=False), []
    for at, spec in enumerate(specs):
        # A task that waits for the gate is not ready, and so is cancelled under any placement.
        inputs = [futures[need] for need in spec.needs] + [opened] * spec.cancelled
        arguments = (str(log), at, spec.failures, tally if spec.counts else None, *inputs)
        futures.append(client.submit(step, *arguments, key=f"kind{chr(97 + at % kinds)}-{run}{at:03}", **spec.options))
    scheduler = client.cluster.scheduler
    until(lambda: all(future.key in scheduler.tasks for future in futures))
    client.cancel([future for future, spec in zip(futures, specs, strict=True) if spec.cancelled])
    until(lambda: all(f.cancelled() for f, spec in zip(futures, specs, strict=True) if spec.cancelled))
    sent = lambda: {task.key for worker in scheduler.workers.values() for task in worker.processing}  # noqa: E731
    known = lambda: set().union(*client.run(lambda dask_worker: list(dask_worker.state.tasks)).values())  # noqa: E731
    until(lambda: sent() <= known())
    gate.set()
    until(lambda: all(future.done() for future in (*futures, *blockers)))
    outcomes = [future.result() if future.status == "finished" else future.status for future in futures]
    errors = {at: repr(future.exception()) for at, future in enumerate(futures) if future.status == "error"}
    # Of two failed inputs, whichever fails first is blamed.
    errors = {at: error for at, error in errors.items() if len(specs[at].needs) < 2 and error == f"ValueError({at})"}
    calls = [(int(number), name) for number, name in map(str.split, log.read_text().splitlines())]
    return outcomes, errors, calls, tally.total


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_end_under_every_strategy_as_under_dask(small_and_large, tmp_path, seed):
    specs, found = random_specs(seed, ["w0", "w1"]), {}
    for strategy in (None, *BUILT_IN):
        with placed_by(small_and_large, strategy):
            outcomes, errors, calls, total = play(small_and_large, specs, tmp_path / f"{strategy}.log")
        found[strategy] = (outcomes, errors, Counter(number for number, _ in calls), total)
        for number, name in calls:
            options = specs[number].options
            assert options.get("allow_other_workers") or name in options.get("workers", [name])
    assert len({type(outcome) for outcome in found[None][0]}) == 2
    assert found == dict.fromkeys(found, found[None])


@pytest.mark.parametrize("seed", range(2))
def test_on_one_thread_ready_tasks_start_in_order_of_priority(one_thread, tmp_path, seed):
    """Kinds are kept so few that Dask queues none, for its own order holds only among the tasks that it has sent."""
    specs = [spec._replace(needs=[], failures=0) for spec in random_specs(seed, ["w0"])]
    specs = [spec._replace(options=spec.options | {"resources": None}) for spec in specs]
    by_priority = sorted(range(len(specs)), key=lambda at: -specs[at].options["priority"])
    for strategy in (None, *BUILT_IN):
        with placed_by(one_thread, strategy):
            calls = play(one_thread, specs, tmp_path / f"{strategy}.log", kinds=len(specs))[2]
        assert [number for number, _ in calls] == [at for at in by_priority if not specs[at].cancelled], strategy


@pytest.mark.parametrize("urgent_first", [False, True])
def test_a_task_of_low_priority_may_wait_for_an_urgent_one(one_thread, urgent_first):
    gate, news, scheduler = Event(), Event(), one_thread.cluster.scheduler
    with placed_by(one_thread, "adaptive"):
        futures = [one_thread.submit(gate.wait, key=f"{name}-{next(_serials)}") for name in ("busy", "next")]
        until(lambda: one_thread.run(lambda dask_worker: dask_worker.state.executing_count).popitem()[1])
        for function, priority in [(news.wait, -10), (news.set, 10)][:: -1 if urgent_first else 1]:
            futures.append(one_thread.submit(function, priority=priority, pure=False))
            until(lambda: futures[-1].key in scheduler.tasks)
        gate.set()
        try:
            wait(futures, timeout=20)
        finally:
            finished = [future.status for future in futures]
            news.set()
    assert finished == ["finished"] * 4


class Home:
    name = None

    def __init__(self, weights):
        self.name = get_worker().name


@pytest.mark.parametrize("strategy", ["adaptive", "location"])
def test_actors_made_from_one_input_spread_over_the_workers(small_and_large, strategy):
    client = small_and_large
    with placed_by(client, strategy):
        wait(weights := client.submit(bytes, 10**6, pure=False))
        futures = []
        for _ in range(6):
            futures.append(client.submit(Home, weights, actor=True, pure=False))
            wait(futures)
        assert {future.result().name for future in futures} == {"w0", "w1"}


def hungry_where(megabytes):
    hold(megabytes, 0)
    return where()


def test_a_preferred_worker_gets_what_fits_it_and_no_more(small_and_large, tmp_path):
    client, prefer = small_and_large, {"workers": ["w0"], "allow_other_workers": True, "pure": False}
    with guarded(client, tmp_path):
        assert client.submit(where, **prefer).result() == "w0"
        assert client.submit(hungry_where, 600, workers=["w1"], pure=False).result() == "w1"
        assert client.submit(hungry_where, 600, **prefer).result() == "w1"


def test_tasks_that_prefer_busy_workers_are_stolen(unequal):
    with placed_by(unequal, "adaptive"):
        futures = unequal.map(where, range(24), seconds=0.25, workers=["w0", "w1"], allow_other_workers=True)
        assert {"w2", "w3"} & set(unequal.gather(futures))


def divide(a, b):
    return a / b


async def divide_later(a, b):
    await asyncio.sleep(0)
    return a / b


@pytest.mark.parametrize("function", [divide, divide_later])
def test_a_traceback_has_the_frames_that_it_has_under_dask(one_thread, tmp_path, function):
    def frames():
        return [frame.name for frame in traceback.extract_tb(one_thread.submit(function, 1, 0, pure=False).traceback())]

    plain = frames()
    with guarded(one_thread, tmp_path):
        assert frames() == plain
    assert plain[-1] == function.__name__


def test_what_is_learned_of_one_function_does_not_hold_back_another_of_its_name(small_and_large, tmp_path):
    def hungry(_):
        hold(600, 0)

    def light(_):
        time.sleep(0.1)
        return where()

    hungry.__name__ = light.__name__ = "process"
    with guarded(small_and_large, tmp_path):
        wait(small_and_large.map(hungry, range(2), workers=["w1"], pure=False))
        assert set(small_and_large.gather(small_and_large.map(light, range(16), pure=False))) == {"w0", "w1"}


def test_a_task_has_the_state_no_worker_while_none_runs(one_thread, tmp_path):
    scheduler = one_thread.cluster.scheduler
    with guarded(one_thread, tmp_path):
        set_paused(one_thread, "w0", True)
        until(lambda: not scheduler.running)
        future = one_thread.submit(abs, -1, pure=False)
        until(lambda: future.key in scheduler.tasks and scheduler.tasks[future.key].state == "no-worker")
        set_paused(one_thread, "w0", False)
        assert future.result() == 1
