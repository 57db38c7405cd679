"""The simulator, against makespans worked out on paper."""

from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.strategies.registry import BUILT_IN, resolve
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.job import SimulatedTask
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.schema import WorkerShape

MB = 10**6
FREE = Costs(**{each.name: 0.0 for each in fields(Costs)})


def simulate(works, limits, threads=1, strategy="dask", link=None, cores=None, seed=0, held=1, **costs):
    hardware = Hardware(tuple(WorkerShape(limit * MB, threads) for limit in limits), link, cores)
    simulation = Simulation(hardware, resolve(strategy, seed), replace(FREE, **costs), 0, seed, held)
    needed = {need for work in works for need in work.needs}

    def script():
        simulation.submit(works, last := [work for work in works if work not in needed])
        yield last

    return simulation.run(script())


def alike(count, **measures):
    return [SimulatedTask("alike", kin=count, **measures) for _ in range(count)]


@pytest.mark.parametrize("strategy", ["dask", "round-robin", "max-memory"])
def test_twelve_seconds_of_work_take_three_on_four_threads(strategy):
    assert simulate(alike(12, cpu_seconds=1), [1000] * 2, threads=2, strategy=strategy).seconds == 3


def test_a_diamond_takes_its_longest_path():
    top = SimulatedTask("top", cpu_seconds=1)
    sides = [SimulatedTask("side", [top], cpu_seconds=seconds) for seconds in (2, 5)]
    assert simulate([top, *sides, SimulatedTask("end", sides, cpu_seconds=1)], [1000], threads=2).seconds == 7


def test_workers_share_the_cores_of_their_host_only_while_they_compute():
    assert simulate(alike(4, cpu_seconds=1), [1000] * 4, cores=2).seconds == pytest.approx(2)
    assert simulate(alike(4, blocked_seconds=1), [1000] * 4, cores=2).seconds == pytest.approx(1)
    assert simulate(alike(4, cpu_seconds=1), [1000] * 4, link=1e9, cores=2).seconds == pytest.approx(1)


@pytest.mark.parametrize(("share", "seconds"), [(0, 1), (0.25, 1), (0.5, 2), (1, 4)])
def test_threads_of_one_worker_take_turns_for_the_gil_and_workers_do_not(share, seconds):
    assert simulate(alike(4, cpu_seconds=1, gil_share=share), [1000], threads=4).seconds == pytest.approx(seconds)
    assert simulate(alike(4, cpu_seconds=1, gil_share=share), [1000] * 4).seconds == pytest.approx(1)


def test_a_task_larger_than_its_worker_overflows_under_a_guard_and_pays_for_each_byte():
    def outcome(limit):
        return simulate(
            alike(1, cpu_seconds=1, need_bytes=2000 * MB), [limit], strategy="adaptive", overflow_seconds=1e-9
        )

    assert (outcome(4000).seconds, outcome(4000).overflow_bytes) == (1, 0)
    # Overflow begins at 85% of the limit, though the ceiling of 2,200 MB would hold the task.
    for limit, overflow in [(1000, 1150), (2200, 130)]:
        assert outcome(limit).overflow_bytes == pytest.approx(overflow * MB)
        assert outcome(limit).seconds == pytest.approx(1 + overflow / 1000)


@pytest.mark.parametrize("workers", [1, 4, 64])
def test_the_sampled_peak_is_that_of_tasks_which_rise_steadily_and_out_of_step(workers):
    phases = np.random.default_rng(0).random((500, 100, workers))  # trials, samples of ten seconds, tasks
    expected = np.median(phases.sum(axis=2).max(axis=1)) * 100 * MB
    peaks = [
        simulate(alike(workers, cpu_seconds=10, need_bytes=100 * MB), [1000] * workers, seed=seed, held=0.5)
        for seed in range(101)
    ]
    assert np.median([each.peak_memory_bytes for each in peaks]) == pytest.approx(expected, rel=0.05)


def test_the_scheduler_handles_one_task_at_a_time():
    assert simulate(alike(100), [1000] * 10, scheduler_seconds=0.01).seconds == pytest.approx(1)


def test_transfers_share_a_link():
    blocks = [SimulatedTask("block", output_bytes=100 * MB, on=[name]) for name in ("w1", "w2")]
    outcome = simulate([*blocks, SimulatedTask("sum", blocks, on=["w0"])], [1000] * 3, link=100 * MB)
    assert (outcome.seconds, outcome.network_bytes) == pytest.approx((2, 200 * MB), rel=1e-4)
    blocks = [SimulatedTask("block", output_bytes=100 * MB, on=[name]) for name in ("w1", "w2")]
    apart = [SimulatedTask("use", [block], on=[name]) for block, name in zip(blocks, ("w0", "w3"), strict=True)]
    assert simulate(blocks + apart, [1000] * 4, link=100 * MB).seconds == pytest.approx(1)


def test_results_past_six_tenths_of_the_limit_are_spilled_at_a_cost():
    outcome = simulate(alike(10, output_bytes=100 * MB), [1000], spill_seconds=1e-8)
    assert outcome.spilled_bytes == 400 * MB
    assert outcome.seconds == pytest.approx(3)  # the job ends before the last block is written


def test_a_peak_kills_a_small_worker_unless_the_strategy_avoids_it():
    def outcome(limits, strategy):
        return simulate(alike(6, need_bytes=600 * MB, blocked_seconds=1), limits, strategy=strategy)

    assert set(outcome([500, 3000], "dask").deaths) == {"w0"}
    assert outcome([500, 3000], "adaptive").deaths == outcome([500], "adaptive").deaths == {}
    # The first overflows on the small worker, and the rest go to the large one.
    assert outcome([500, 3000], "adaptive").seconds == pytest.approx(5)
    assert "loses its worker 4 times" in outcome([500], "dask").failure
    assert "fits no worker" in outcome([50], "adaptive").failure


def graph(specifications):
    works = []
    for inputs, seconds, output, need in specifications:
        needs = list(dict.fromkeys(works[at % len(works)] for at in inputs)) if works else []
        works.append(
            SimulatedTask(f"kind{len(needs)}", needs, seconds, 0.0, output * MB, need * MB, kin=30 * (not needs))
        )
    return works


TASKS = st.tuples(st.lists(st.integers(0, 99), max_size=3), st.floats(0, 2), st.integers(0, 150), st.integers(0, 600))


@given(
    st.lists(TASKS, min_size=1, max_size=30),
    st.lists(st.sampled_from([500, 4000]), min_size=1, max_size=4),
    st.sampled_from(list(BUILT_IN)),
)
def test_any_graph_ends_no_sooner_than_its_work_allows_and_a_seed_repeats(specifications, limits, strategy):
    first, again = (simulate(graph(specifications), limits, strategy=strategy, link=1e9) for _ in range(2))
    assert first == again
    assert first.deaths or not first.failure
    if not first.failure:
        longest = {}
        for work in (works := graph(specifications)):
            longest[work] = work.cpu_seconds + max((longest[need] for need in work.needs), default=0)
        assert first.seconds + 1e-6 >= max(*longest.values(), sum(work.cpu_seconds for work in works) / len(limits))


@pytest.mark.parametrize(("leftover", "dies"), [(0, False), (500 * MB, True)])
def test_what_allocators_keep_counts_against_the_limit(leftover, dies):
    outcome = simulate([SimulatedTask("sort", cpu_seconds=1, need_bytes=500 * MB, leftover_bytes=leftover)], [1000])
    assert bool(outcome.deaths) == dies


def test_a_leak_leaves_dasks_workers_paused_and_is_outrun_by_the_guard():
    def outcome(strategy):
        works = alike(100, need_bytes=20 * MB, leak_bytes=20 * MB, blocked_seconds=0.1)
        return simulate(works, [800] * 2, strategy=strategy)

    assert "stay paused" in outcome("dask").failure
    assert (outcome("adaptive").failure, outcome("adaptive").deaths) == (None, {})


@pytest.mark.parametrize(("seconds", "spill_seconds", "dies"), [(1, 1e-9, False), (1, 1e-7, True), (0.2, 1e-9, True)])
def test_a_spill_saves_a_worker_only_if_it_comes_in_time(seconds, spill_seconds, dies):
    costs = replace(FREE, spill_seconds=spill_seconds)
    simulation = Simulation(Hardware((WorkerShape(1000 * MB),)), resolve("dask"), costs, 0, 0)
    simulation.hold(SimulatedTask("held", output_bytes=550 * MB), "w0")

    def script():
        simulation.submit(works := alike(1, cpu_seconds=seconds, need_bytes=450 * MB), works)
        yield works

    assert bool(simulation.run(script()).deaths) == dies


def test_a_result_takes_room_on_its_target_while_it_is_on_its_way():
    simulation = Simulation(Hardware((WorkerShape(1000 * MB),) * 2, 100 * MB), resolve("dask"), FREE, 0, 0)
    far = simulation.hold(SimulatedTask("far", output_bytes=300 * MB), "w1")

    def script():
        works = [SimulatedTask("use", [far], on=["w0"]), SimulatedTask("own", (), 1, need_bytes=400 * MB, on=["w0"])]
        simulation.submit(works, works)
        yield works

    assert simulation.run(script()).worker_peaks["w0"] == 700 * MB


def test_a_worker_too_small_for_the_jobs_libraries_dies_of_its_first_task():
    simulation = Simulation(Hardware((WorkerShape(200 * MB),)), resolve("dask"), FREE, 180 * MB, 0)

    def script():
        simulation.submit(works := alike(1, cpu_seconds=1, need_bytes=50 * MB), works)
        yield works

    assert simulation.run(script()).deaths


@pytest.mark.parametrize(
    ("strategy", "base", "safe"), [("dask", 100, 950), ("adaptive", 100, None), ("adaptive", 600, 800)]
)
def test_a_peak_is_unsafe_at_the_nannys_threshold_or_where_a_guard_lets_tasks_overflow(strategy, base, safe):
    simulation = Simulation(Hardware((WorkerShape(1000 * MB),)), resolve(strategy), FREE, base * MB, 0)
    assert simulation.nodes["w0"].safe_bytes == pytest.approx(safe * MB if safe else float("inf"))


@pytest.mark.parametrize(("strategy", "spilled"), [("dask", 300), ("adaptive", 0)])
def test_dask_spills_the_input_of_a_running_task_which_frees_nothing(strategy, spilled):
    table = SimulatedTask("table", output_bytes=300 * MB)
    outcome = simulate([table, SimulatedTask("fit", [table], 1, need_bytes=440 * MB)], [1000], strategy=strategy)
    assert (outcome.spilled_bytes, outcome.worker_peaks["w0"]) == (spilled * MB, 740 * MB)


def test_an_input_that_is_read_back_lies_beside_the_copy_that_a_running_task_holds():
    table = SimulatedTask("table", output_bytes=150 * MB)
    wait = SimulatedTask("wait", blocked_seconds=3)
    first, second = SimulatedTask("fit", [table], 4, need_bytes=600 * MB), SimulatedTask("look", [table, wait], 0.5)
    assert simulate([table, wait, first, second], [1000], threads=3).worker_peaks["w0"] == 900 * MB


def test_a_worker_that_reads_a_result_back_for_a_peer_spills_again_and_goes_on():
    simulation = Simulation(Hardware((WorkerShape(1000 * MB),) * 2), resolve("dask"), FREE, 280 * MB, 0)
    blocks = alike(4, cpu_seconds=1, output_bytes=190 * MB, on=["w0"])

    def script():
        far, near = SimulatedTask("far", blocks[:1], 1, on=["w1"]), SimulatedTask("near", (), 1, on=["w0"])
        for works in (blocks, [far], [near]):
            simulation.submit(works, works)
            yield works
            yield 1.0

    assert simulation.run(script()).failure is None


@pytest.mark.parametrize(("viewed", "peak"), [(0, 500), (200, 300)])
def test_a_view_takes_no_memory_beside_its_input(viewed, peak):
    table = SimulatedTask("table", output_bytes=200 * MB)
    view = SimulatedTask("reshape", [table], 1, output_bytes=200 * MB, viewed_bytes=viewed * MB)
    both = SimulatedTask("compare", [table, view], 1, need_bytes=100 * MB)
    assert simulate([table, view, both], [1000]).worker_peaks["w0"] == peak * MB


def test_a_view_keeps_its_memory_once_its_input_is_released():
    chain = [SimulatedTask("table", output_bytes=200 * MB)]
    for _ in range(5):
        chain.append(SimulatedTask("reshape", chain[-1:], 1, output_bytes=200 * MB, viewed_bytes=200 * MB))
    last = SimulatedTask("fit", chain[-1:], 1, need_bytes=300 * MB)
    assert simulate([*chain, last], [1000], message_seconds=0.1).worker_peaks["w0"] == 500 * MB


def test_a_worker_that_rests_above_the_nannys_threshold_dies_however_short_its_tasks():
    assert all(simulate(alike(1, leftover_bytes=980 * MB), [1000], seed=seed).deaths for seed in range(10))


@pytest.mark.long
def test_peaks_that_seldom_coincide_do_so_in_a_long_run():
    def deaths(count):
        runs = (alike(count, cpu_seconds=1, need_bytes=490 * MB) for _ in range(20))
        return sum(bool(simulate(works, [1000], 2, held=0.3, seed=seed).deaths) for seed, works in enumerate(runs))

    assert deaths(2) < 7
    # Each is up to 343 MB short of its peak, and a pair must be under 30 short: 0.4% of pairs, so 98% of these runs.
    assert deaths(1000) >= 18


@pytest.mark.parametrize("depth", [1, 3])
def test_many_views_of_one_input_keep_its_memory_once(depth):
    works = [SimulatedTask("table", output_bytes=100 * MB)]
    level = works * 8
    for _ in range(depth):
        level = [SimulatedTask("slice", [each], 1, output_bytes=100 * MB, viewed_bytes=100 * MB) for each in level]
        works += level
    works.append(SimulatedTask("fit", level, 1, need_bytes=50 * MB))
    assert simulate(works, [9000]).worker_peaks["w0"] == 150 * MB


def test_a_list_of_its_inputs_keeps_all_of_them():
    parts = alike(4, output_bytes=100 * MB)
    listed = SimulatedTask("list", parts, output_bytes=400 * MB, viewed_bytes=400 * MB)
    last = SimulatedTask("fit", [listed], 1, need_bytes=50 * MB)
    assert simulate([*parts, listed, last], [9000], message_seconds=0.1).worker_peaks["w0"] == 450 * MB


def test_an_overstated_result_is_spilled_by_its_stated_size_and_takes_its_real_one():
    outcome = simulate([SimulatedTask("repeats", output_bytes=800 * MB, viewed_bytes=792 * MB)], [1000])
    assert (outcome.spilled_bytes, outcome.worker_peaks["w0"]) == (800 * MB, 8 * MB)


def test_tasks_shorter_than_the_time_between_samples_make_dask_spill():
    simulation = Simulation(Hardware((WorkerShape(1000 * MB),)), resolve("dask"), FREE, 0, 0)
    simulation.hold(SimulatedTask("held", output_bytes=550 * MB), "w0")

    def script():
        simulation.submit(works := alike(100, cpu_seconds=0.03, need_bytes=200 * MB), works)
        yield works

    assert simulation.run(script()).spilled_bytes == 550 * MB
