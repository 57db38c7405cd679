"""The plugin on real clusters, with the scheduler's validation on."""

import time
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, wait
from support import addresses, set_paused, until, where

import dask_ballast as ballast
from dask_ballast.mapping.core import held_up
from dask_ballast.mapping.strategies import criteria, registry

STRATEGIES = list(registry.BUILT_IN)


class LastWorker(ballast.Strategy):
    def choose(self, task, workers):
        return workers[-1].name


def scheduler_state(client):
    scheduler = client.cluster.scheduler
    pool = scheduler.rpc.connection_args
    collections = (
        scheduler.plugins,
        scheduler.worker_plugins,
        scheduler.nanny_plugins,
        scheduler.handlers,
        pool,
    )
    wrapped = [vars(scheduler), vars(scheduler.plugins["shuffle"])]
    return [set(names) for names in (*collections, *wrapped)], dict(scheduler.stream_handlers)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_computes_arrays_with_a_rechunk(unequal, strategy, tmp_path):
    values = np.random.default_rng(0).random((200, 200))
    x = da.from_array(values, chunks=(20, 200)).rechunk((200, 25), method="p2p")
    with ballast.record(unequal, strategy, store=tmp_path) as run:
        total = unequal.compute((x @ x.T).sum()).result()
    assert total == pytest.approx((values @ values.T).sum())
    assert run.info["strategy"] == strategy
    assert run.status == "ok"


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_keeps_producers_from_running_ahead(unequal, strategy, tmp_path):
    def produce(index):
        return np.full(20_000_000, index, np.uint8)

    def consume(block):
        time.sleep(0.03)
        return int(block[0])

    jobs = [dask.delayed(consume)(dask.delayed(produce)(index)) for index in range(60)]
    with ballast.record(unequal, strategy, store=tmp_path) as run:
        assert unequal.gather(unequal.compute(jobs, optimize_graph=False)) == list(range(60))
    ends = run.tasks.sort_values("stop")["prefix"].map({"produce": 1, "consume": -1})
    assert ends.cumsum().max() <= 14


def test_location_follows_most_of_the_input(unequal, tmp_path):
    much = unequal.scatter(np.zeros(1000), workers=["w1"], hash=False)
    little = unequal.scatter(np.zeros(10), workers=["w2"], hash=False)
    with ballast.record(unequal, "location", store=tmp_path):
        futures = [unequal.submit(where, much, little, seconds=0.05, pure=False) for _ in range(20)]
        assert set(unequal.gather(futures)) == {"w1"}


def test_round_robin_takes_turns(unequal, tmp_path):
    with ballast.record(unequal, "round-robin", store=tmp_path) as run:
        names = [unequal.submit(where, index).result() for index in range(8)]
    assert names == ["w0", "w1", "w2", "w3"] * 2
    assert list(run.tasks["intended_worker"]) == list(run.tasks["worker"]) == names


def test_max_memory_shares_tasks_without_inputs_by_limit(unequal, tmp_path):
    with ballast.record(unequal, "max-memory", store=tmp_path):
        counts = Counter(unequal.gather(unequal.map(where, range(200), seconds=0.002)))
    assert [counts[f"w{index}"] for index in range(4)] == pytest.approx([20, 20, 80, 80], abs=2)


def test_max_memory_moves_tasks_off_a_small_home_by_the_table(unequal, tmp_path):
    data = unequal.scatter(1, workers=["w0"], hash=False)
    with ballast.record(unequal, "max-memory", store=tmp_path):
        # A new input for each task, or Dask's copies of it would make other homes.
        inputs = unequal.map(lambda index, _: index, range(600), [data] * 600, workers=["w0"])
        counts = Counter(unequal.gather([unequal.submit(where, x, key=f"at-{i}") for i, x in enumerate(inputs)]))
    assert [counts[f"w{index}"] / 600 for index in range(4)] == pytest.approx([1 / 4, 1 / 12, 1 / 3, 1 / 3], abs=0.05)


def test_criteria_reads_a_metric_of_the_user(unequal, tmp_path):
    strategy = ballast.Criteria(lambda worker: (worker.name == "w1") * (1000 - worker.cpu_percent), name="mine")
    with ballast.record(unequal, strategy, store=tmp_path) as run:
        counts = Counter(unequal.gather(unequal.map(where, range(1000, 1040))))
    assert counts["w1"] >= 37
    assert run.info["strategy"] == "mine"


def test_a_strategy_is_found_through_its_entry_point(tmp_path, monkeypatch):
    info = tmp_path / "mine-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[dask_ballast.strategies]\nlast = {__name__}:LastWorker\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert isinstance(ballast.Placement("last").strategy, LastWorker)
    with pytest.raises(ValueError, match="did you mean 'round-robin'"):
        ballast.Placement("roundrobin")


@pytest.mark.parametrize("strategy", [LastWorker(), "adaptive", "round-robin"])
def test_restrictions_win(unequal, strategy, tmp_path):
    with ballast.record(unequal, strategy, store=tmp_path):
        futures = unequal.map(where, range(12), workers=["w0", "w1"], pure=False)
        assert set(unequal.gather(futures)) <= {"w0", "w1"}
        loose = unequal.submit(where, workers=["nowhere"], allow_other_workers=True, pure=False)
        assert loose.result() in addresses(unequal)


@pytest.mark.parametrize("strategy", ["adaptive", "random", "max-memory"])
def test_actors_run(unequal, strategy, tmp_path):
    with ballast.record(unequal, strategy, store=tmp_path):
        actors = unequal.gather([unequal.submit(Counter, "aab", actor=True, pure=False) for _ in range(10)])
        assert [actor.total().result() for actor in actors] == [3] * 10


def test_a_strategy_that_raises_fails_the_run_and_no_worker(unequal, tmp_path):
    class Broken(ballast.Strategy):
        def choose(self, task, workers):
            raise KeyError("my mistake")

    before = addresses(unequal)
    with (
        pytest.raises(KeyError, match="my mistake"),
        ballast.record(unequal, Broken(), store=tmp_path) as run,
    ):
        unequal.gather(unequal.map(where, range(30), pure=False))
    assert run.status == "failed"
    with pytest.raises(RuntimeError, match="my mistake"), ballast.record(unequal, Broken(), store=tmp_path):
        wait(unequal.submit(where, pure=False))
    assert addresses(unequal) == before


def test_a_strategy_that_always_waits_cannot_hang_the_job(unequal, tmp_path):
    class Never(ballast.Strategy):
        def choose(self, task, workers):
            return None

    with ballast.record(unequal, Never(), store=tmp_path) as run:
        assert unequal.gather(unequal.map(abs, range(-20, 0))) == list(range(20, 0, -1))
    assert "forced" in set(run.events["kind"])


def test_removal_leaves_a_stock_scheduler_even_with_tasks_waiting(unequal):
    until(lambda: "ballast-watch" not in unequal.cluster.scheduler.plugins)
    before = scheduler_state(unequal)
    unequal.register_plugin(ballast.Placement("adaptive"))
    unequal.register_plugin(ballast.Placement(LastWorker()))
    assert set(unequal.gather(unequal.map(where, range(20), pure=False))) == {"w3"}
    unequal.register_plugin(ballast.Placement("round-robin"))
    first = unequal.map(abs, range(40), pure=False)
    futures = unequal.map(where, first, seconds=0.1)
    until(lambda: unequal.cluster.scheduler.queued)
    unequal.unregister_scheduler_plugin("ballast-placement")
    assert len(set(unequal.gather(futures))) == 4
    until(lambda: scheduler_state(unequal) == before)


def test_a_recording_client_that_vanishes_leaves_nothing(unequal, tmp_path):
    before = scheduler_state(unequal)
    other = Client(unequal.scheduler.address, set_as_default=False)
    with ballast.record(other, LastWorker(), store=tmp_path) as run:
        with pytest.raises(ValueError, match="recorded already"), ballast.record(unequal, store=tmp_path):
            pass
        other.close()
        until(lambda: scheduler_state(unequal) == before)
    assert "missing-data" in set(run.events["kind"])


def test_a_recording_gives_back_the_placement_that_it_found(unequal, tmp_path):
    unequal.register_plugin(ballast.Placement(LastWorker()))
    try:
        with ballast.record(unequal, store=tmp_path) as watched:
            pass
        with ballast.record(unequal, "round-robin", store=tmp_path):
            assert unequal.submit(where, pure=False).result() == "w0"
        assert unequal.submit(where, pure=False).result() == "w3"
        assert watched.info["strategy"] == "LastWorker"
    finally:
        unequal.unregister_scheduler_plugin("ballast-placement")


def test_another_version_is_refused_with_what_to_install(unequal):
    plugin = ballast.Placement("adaptive")
    plugin._version = "99"
    with pytest.raises(ValueError, match="install dask-ballast==99"):
        unequal.register_plugin(plugin)
    assert "ballast-placement" not in unequal.cluster.scheduler.plugins


def test_a_placement_under_another_name_is_removed_too(unequal):
    unequal.register_plugin(ballast.Placement(LastWorker()), name="mine")
    unequal.unregister_scheduler_plugin("mine")
    assert len(set(unequal.gather(unequal.map(where, range(30), seconds=0.02, pure=False)))) == 4


@pytest.mark.parametrize("strategy", ["adaptive", "max-memory"])
def test_tasks_that_block_the_large_workers_do_not_block_the_rest(unequal, strategy, tmp_path, monkeypatch):
    monkeypatch.setattr(held_up, "BLOCKED_SECONDS", 0.3)
    monkeypatch.setattr(criteria, "_PATIENCE_SECONDS", 0.3)
    event = Event(strategy, client=unequal)
    with ballast.record(unequal, strategy, store=tmp_path):
        waiting = [unequal.submit(event.wait, 60, workers=[name], pure=False) for name in ("w2", "w3") * 2]
        wait(unequal.map(where, range(60), pure=False), timeout=20)
        event.set()
        assert all(unequal.gather(waiting))


def test_scattering_does_not_wait_for_paused_workers(unequal, tmp_path):
    with ballast.record(unequal, "adaptive", store=tmp_path):
        try:
            for name in ("w2", "w3"):
                set_paused(unequal, name, True)
            until(lambda: len(unequal.cluster.scheduler.running) == 2)
            assert unequal.scatter(np.ones(60_000_000, np.uint8)).status == "finished"
        finally:
            for name in ("w2", "w3"):
                set_paused(unequal, name, False)
