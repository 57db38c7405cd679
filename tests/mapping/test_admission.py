"""Admission as a state machine, with no cluster."""

from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.core.learning import Observation
from dask_ballast.mapping.guard.machine import (
    Admission,
    Changed,
    Ended,
    GiveBack,
    Ready,
    Restart,
    Resumed,
    Seceded,
    Spill,
    Start,
    WakeUp,
    WorkerSnapshot,
)
from dask_ballast.mapping.memory import Thresholds

MB = 10**6
IDLE = WorkerSnapshot(now=0.0, process_bytes=100 * MB, results_bytes=0)


def machine():
    return Admission(1000 * MB, Thresholds(fragile=False, overflow_bytes=4000 * MB))


def task(key, need_mb=0, priority=0, inputs=None, declared=False):
    return Ready(key, key.rstrip("0123456789"), priority, inputs or {}, need_mb * MB, declared)


def test_tasks_share_a_worker_up_to_its_pause_threshold():
    it = machine()
    assert [it.handle(task(f"a{n}", 300), IDLE) for n in range(3)] == [[Start("a0")], [Start("a1")], []]
    assert it.handle(Ended("a0"), IDLE) == [Start("a2")]


def test_a_task_larger_than_the_worker_starts_once_it_is_alone():
    it = machine()
    it.handle(task("small", 50), IDLE)
    assert it.handle(task("huge", 3000), IDLE) == []
    assert it.handle(Ended("small"), IDLE) == [Start("huge")]


def test_small_tasks_do_not_pass_a_large_one_that_comes_first():
    it = machine()
    it.handle(task("running", 300), IDLE)
    assert it.handle(task("large", 600, priority=1), IDLE) == it.handle(task("small", 20, priority=2), IDLE) == []
    assert it.handle(task("urgent", 20, priority=0), IDLE) == [Start("urgent")]


def test_results_are_spilled_for_a_task_but_not_its_inputs():
    full = WorkerSnapshot(0.0, 700 * MB, 600 * MB)
    spill, start = machine().handle(task("a", 300, inputs={"x": 100 * MB}), full)
    assert (spill, start) == (Spill(500 * MB, {"x": 100 * MB}, "a"), Start("a"))


def test_a_finished_tasks_inputs_get_a_moment_to_be_freed_before_anything_is_spilled():
    it, full = machine(), WorkerSnapshot(5.0, 700 * MB, 600 * MB)
    it.handle(task("first", 10), IDLE)
    it.handle(Ended("first"), full)
    assert isinstance(*it.handle(task("a", 300), full), WakeUp)
    assert it.handle(Changed(), IDLE._replace(now=5.03)) == [Start("a")]


def test_what_one_task_needed_holds_for_the_rest_of_its_kind():
    it = machine()
    it.handle(task("a0"), IDLE)
    it.handle(Ended("a0", Observation("a", 0, 500 * MB, 0, False)), IDLE)
    assert [it.handle(task(f"a{n}"), IDLE) for n in (1, 2)] == [[Start("a1")], []]


def test_tasks_of_unknown_need_start_one_by_one_while_the_first_still_grows():
    def at(now, megabytes):
        return it.handle(Changed(), WorkerSnapshot(now, megabytes * MB, 0))

    it = machine()
    assert it.handle(task("a0"), IDLE) == [Start("a0")]
    assert it.handle(task("a1"), IDLE) == at(0.01, 200) == at(0.02, 300) == [WakeUp(0.01)]
    assert at(0.03, 300) == [Start("a1")]
    it.handle(task("a2"), WorkerSnapshot(0.03, 300 * MB, 0))
    assert at(0.04, 600) == at(0.5, 600) == []


def test_light_tasks_share_a_worker_whose_leak_has_overflowed():
    it, leaked = machine(), WorkerSnapshot(0.0, 1500 * MB, 0)
    assert [it.handle(task(f"a{n}", 120), leaked) for n in range(3)] == [[Start("a0")], [Start("a1")], []]


def test_a_task_that_was_placed_unmeasured_goes_back_once_its_kind_is_known_not_to_fit():
    it = machine()
    assert it.handle(Ready("a0", "a", 0, {}, movable=True), IDLE) == [Start("a0")]
    it.handle(Ended("a0", Observation("a", 0, 2000 * MB, 0, False)), IDLE)
    assert it.handle(Ready("a1", "a", 0, {}, movable=True), IDLE) == [GiveBack("a1")]
    assert it.handle(Ready("a2", "a", 0, {}), IDLE) == [Start("a2")]


def test_a_task_that_has_seceded_keeps_no_room():
    it = machine()
    it.handle(task("parent", 600), IDLE)
    it.handle(task("child", 600), IDLE)
    assert it.handle(Seceded("parent"), IDLE) == [Start("child")]


def test_a_running_task_that_only_waits_does_not_hold_the_next_for_ever():
    it, blocked = machine(), IDLE._replace(now=4.0, cpu_percent=0.0)
    it.handle(task("waits", 600), IDLE)
    it.handle(task("sets", 600), IDLE)
    assert it.handle(Changed(), blocked._replace(cpu_percent=100.0)) == []
    assert it.handle(Changed(), blocked)[-1] == Start("sets")


def test_beside_child_processes_that_leave_no_room_it_goes_back_to_the_scheduler():
    it = machine()
    it.handle(task("waits", 600), IDLE)
    blocked = IDLE._replace(now=4.0, cpu_percent=0.0, children_bytes=600 * MB)
    assert it.handle(task("next", 600), blocked) == [GiveBack("next")]


def test_a_leak_is_carried_while_it_can_overflow_and_restarts_the_worker_when_it_cannot():
    leaked = WorkerSnapshot(0.0, 900 * MB, 0)
    assert machine().handle(task("a", 20), leaked) == [Start("a")]
    assert machine().handle(task("a", 20), leaked._replace(can_overflow=False)) == [Restart(900 * MB)]
    assert machine().handle(task("a", 20), WorkerSnapshot(0.0, 3100 * MB, 0)) == [Restart(3100 * MB)]
    assert machine().handle(task("a", 20), WorkerSnapshot(0.0, 790 * MB, 0, can_overflow=False)) == [Start("a")]


def test_a_worker_that_could_not_be_restarted_goes_on():
    it, leaked = machine(), WorkerSnapshot(0.0, 900 * MB, 0, can_overflow=False)
    it.handle(task("a", 20), leaked)
    assert it.handle(Changed(), leaked) == []
    assert it.handle(Resumed(), leaked) == [Start("a")]


@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 5)), max_size=12), st.integers(0, 700), st.randoms())
def test_every_task_starts_exactly_once_and_company_stays_under_the_threshold(tasks, results_mb, chance):
    it, started, now = machine(), [], 0.0
    pending = [task(f"k{'x' * at}", need, priority) for at, (need, priority) in enumerate(tasks)]
    keys = [each.key for each in pending]
    for _ in range(10 * len(tasks)):
        now += 0.03
        ends = it.running and chance.random() < 0.5
        event = Ended(chance.choice(list(it.running))) if ends else pending.pop() if pending else Changed()
        for instruction in it.handle(event, WorkerSnapshot(now, (100 + results_mb) * MB, results_mb * MB)):
            started += [instruction.key] if isinstance(instruction, Start) else []
        large = [each.need_bytes for each in it.running.values() if each.need_bytes > 5 * MB]
        assert len(large) < 2 or 100 * MB + sum(large) <= 800 * MB
    while it.waiting:
        now += 0.03
        event = Ended(next(iter(it.running))) if it.running else Changed()
        started += [each.key for each in it.handle(event, IDLE._replace(now=now)) if isinstance(each, Start)]
    assert sorted(started + [each.key for each in pending]) == sorted(keys)
