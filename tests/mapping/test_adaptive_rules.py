from collections import Counter
from types import SimpleNamespace

import pytest

from dask_ballast.mapping.core.events import is_used_alone
from dask_ballast.mapping.core.promises import Account, Promises
from dask_ballast.mapping.strategies.adaptive import Adaptive
from dask_ballast.mapping.strategies.strategy import Demand, Task, TaskTooLarge, Worker

MB = 10**6


def small(**state):
    return Worker("small", 500 * MB, **{"unmanaged_bytes": 100 * MB} | state)


def large(**state):
    return Worker("tall", 3000 * MB, **{"unmanaged_bytes": 100 * MB} | state)


def choose(workers, on=None, inputs=0, **known):
    local = {on: inputs * MB} if on else {}
    task = Task("t", "t", inputs * MB, local, on, root=not on, largest_limit_bytes=3000 * MB, **known)
    return Adaptive().choose(task, workers) or None


def test_a_kind_never_measured_waits_for_a_large_worker():
    assert choose([small(), large()]) == "tall"
    assert choose([small(), large(free_slots=0, assigned=2)]) is None


def test_what_fits_stays_with_its_inputs_and_what_does_not_leaves():
    assert choose([small(), large()], on="small", inputs=50, peak_bytes=50 * MB) == "small"
    assert choose([small(), large()], on="small", inputs=50, peak_bytes=600 * MB) == "tall"


def test_promised_outputs_count_as_held():
    busy = large(assigned=1)
    assert choose([small(), busy], peak_bytes=0, output_bytes=60 * MB) == "small"
    assert choose([small(promised_bytes=180 * MB), busy], peak_bytes=0, output_bytes=60 * MB) == "tall"


def test_inputs_that_must_be_fetched_count():
    workers = [small(), large(busy_seconds=100, beside_peak_bytes=2800 * MB, assigned=1, threads=2)]
    assert choose(workers, on="tall", inputs=40, peak_bytes=50 * MB, output_bytes=20 * MB) == "small"
    assert choose(workers, on="tall", inputs=400, peak_bytes=50 * MB, output_bytes=20 * MB) is None


def test_peaks_that_run_at_once_add_up():
    crowded = large(threads=4, assigned=2, free_slots=3, beside_peak_bytes=1800 * MB)
    assert choose([small(), crowded], peak_bytes=900 * MB) is None
    assert choose([crowded], peak_bytes=100 * MB) == "tall"


def test_a_paused_large_worker_is_waited_for():
    assert choose([small()], peak_bytes=600 * MB) is None


def test_a_killer_goes_only_to_a_larger_worker():
    assert choose([small(), large(assigned=1)], peak_bytes=0, killed_limit_bytes=500 * MB) == "tall"


def test_a_full_cluster_spills_and_does_not_wait():
    workers = [small(held_bytes=900 * MB), large(held_bytes=5000 * MB, assigned=1)]
    assert choose(workers, peak_bytes=0, output_bytes=40 * MB) == "small"


def test_only_a_certain_need_fails_a_task():
    assert choose([small(), large()], peak_bytes=9000 * MB) == "tall"
    with pytest.raises(TaskTooLarge):
        choose([small(), large()], peak_bytes=9000 * MB, certain_bytes=9000 * MB)


def test_shuffle_outputs_go_where_they_can_be_held():
    assert Adaptive().shares(200 * MB, [small(), large()]).keys() == {"tall"}
    assert Adaptive().shares(10 * MB, [small(), large()]).keys() == {"small", "tall"}


def test_a_superstep_stays_at_home_as_far_as_it_fits():
    workers, homes = [small(), large()], ["small", "tall"]
    light = Adaptive().table(homes, workers, Demand(dict.fromkeys(homes, 100 * MB), 1500 * MB))
    heavy = Adaptive().table(homes, workers, Demand(dict.fromkeys(homes, 1000 * MB), 1500 * MB))
    assert Counter(light["small"]) == {"small": 100}
    assert Counter(heavy["small"]) == {"small": 25, "tall": 75}
    assert Counter(heavy["tall"]) == {"tall": 100}


@pytest.mark.parametrize(
    ("seconds", "output_mb", "together"), [(0.01, 8, 16), (0.06, 8, 4), (0.01, 100, 2), (1, 8, 1), (None, 8, 1)]
)
def test_neighbouring_root_tasks_that_are_short_and_small_go_to_one_worker(seconds, output_mb, together):
    strategy, workers = Adaptive(), [Worker(name, 3000 * MB, assigned=1, free_slots=1) for name in "ab"]
    task = Task("t", "t", root=True, peak_bytes=0, output_bytes=output_mb * MB, seconds=seconds)
    task.largest_limit_bytes, chosen = 3000 * MB, []
    while name := strategy.choose(task, workers):
        chosen.append(name)
        worker = workers[name == "b"]
        worker.assigned, worker.free_slots = worker.assigned + 1, worker.free_slots - 1
    assert chosen == ["a"] * together + ["b"] * together


def test_a_batch_ends_while_another_worker_is_idle():
    strategy, workers = Adaptive(), [Worker(name, 3000 * MB) for name in "ab"]
    task = Task("t", "t", root=True, peak_bytes=0, seconds=0.01, largest_limit_bytes=3000 * MB)
    assert strategy.choose(task, workers) == "a"
    workers[0].assigned, workers[0].free_slots = 1, 1
    assert strategy.choose(task, workers) == "b"


def test_a_batch_ends_where_its_worker_would_spill():
    strategy, worker = Adaptive(), small(free_slots=1)
    task = Task("t", "t", root=True, peak_bytes=0, output_bytes=16 * MB, seconds=0.01, largest_limit_bytes=500 * MB)
    while strategy.choose(task, [worker]):
        worker.assigned, worker.free_slots = worker.assigned + 1, worker.free_slots - 1
        worker.promised_bytes += task.output_bytes
    # Results are spilled from 300 MB, and the process itself has 100.
    assert worker.assigned == 12


def test_only_instant_tasks_go_beyond_a_workers_slots():
    full = [large(assigned=2, free_slots=0)]
    assert choose(full, peak_bytes=0, seconds=1e-4) == "tall"
    assert choose(full, peak_bytes=0, seconds=0.1) is None
    assert choose(full, peak_bytes=0, seconds=1e-4, output_bytes=20 * MB) is None
    assert choose([large(assigned=8, free_slots=-6)], peak_bytes=0, seconds=1e-4) is None


@pytest.mark.parametrize(("running", "chosen"), [(1, "tall"), (3, None)])
def test_tasks_placed_before_their_kind_was_measured_count_once_it_is(running, chosen):
    worker, promises = large(threads=4, assigned=running), Promises()
    account = Account(worker)
    for key in range(running):
        promises.promise(key, Task(key, "t"), account, 0, 1.0, now=0.0)
    promises.measured("t", lambda key: Task(key, "t", peak_bytes=900 * MB))
    assert (worker.unmeasured, worker.untried) == (0, 0)
    assert choose([worker], peak_bytes=900 * MB) == chosen
    for key in range(running):
        promises.release(key)
    assert (worker.beside_peak_bytes, worker.promised_bytes, worker.busy_seconds) == (0, 0, 0)


def test_unmeasured_tasks_that_have_grown_keep_others_of_the_kind_away():
    assert choose([large(threads=4, assigned=2, unmeasured=2, unmanaged_bytes=400 * MB)]) == "tall"
    assert (
        choose([large(threads=4, assigned=2, unmeasured=2, unmanaged_bytes=1800 * MB, passing_bytes=1700 * MB)]) is None
    )


def test_inputs_do_not_leave_for_an_equal_worker_whose_memory_is_still_unknown():
    holder = Worker("holder", 3000 * MB, unmanaged_bytes=1500 * MB, held_bytes=300 * MB)
    needs = {"on": "holder", "inputs": 300, "peak_bytes": 300 * MB, "output_bytes": 300 * MB}
    assert choose([holder, large()], **needs) == "tall"
    assert choose([holder, large(assigned=1, unmeasured=1)], **needs) != "tall"


def test_a_trial_lasts_for_as_long_as_the_workers_memory_grows():
    worker = large(threads=4)
    account = Account(worker)
    account.end_trials(0.0)
    Promises().promise("t", Task("t", "t"), account, 0, 1.0, now=0.0)
    untried = []
    for second, megabytes in enumerate((500, 900, 1300, 1310, 1310), 1):
        worker.unmanaged_bytes = megabytes * MB
        account.end_trials(second)
        untried.append(worker.untried)
    assert untried == [1, 1, 1, 1, 0]


def test_a_killer_that_cannot_wait_still_goes_to_a_larger_worker():
    task = Task("t", "t", root=True, peak_bytes=0, killed_limit_bytes=500 * MB, largest_limit_bytes=3000 * MB)
    assert Adaptive().insist(task, [small(), large(assigned=5, free_slots=0, busy_seconds=99.0)]) == "tall"


@pytest.mark.parametrize(("inputs", "together"), [([], 12), ([1], 1), ([1, 1], 1), ([1, 4], 12)])
def test_large_results_are_not_batched_where_no_task_combines_them(inputs, together):
    first = last = SimpleNamespace(dependents=[])
    for count in inputs:
        last.dependents.append(last := SimpleNamespace(dependents=[], inputs=[None] * count))
    task = Task("t", "t", root=True, peak_bytes=0, output_bytes=21 * MB, seconds=0.01)
    task.used_alone = is_used_alone(first, lambda each: each.inputs)
    assert task.batch_size == together


def test_a_result_with_several_dependents_is_not_used_alone():
    dependents = [SimpleNamespace(dependents=[], inputs=[None] * count) for count in (1, 2)]
    assert not is_used_alone(SimpleNamespace(dependents=dependents), lambda each: each.inputs)
