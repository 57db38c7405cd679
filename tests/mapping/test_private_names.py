"""Fails when distributed changes a private name that Ballast relies on. CI runs it on the lowest and newest release."""

import asyncio
import inspect
import itertools
from operator import attrgetter
from types import SimpleNamespace

import pytest
from distributed import Nanny, Scheduler, SpecCluster, Worker
from distributed.scheduler import TaskState, WorkerState
from distributed.spans import Span

from dask_ballast import BallastError
from dask_ballast.monitor.patches import Patches, require_known_dask
from dask_ballast.monitor.threads import _POOL


def test_a_dask_that_has_changed_a_wrapped_name_is_refused_at_the_start(monkeypatch):
    monkeypatch.setattr(Worker, "execute", lambda self, task: None)
    monkeypatch.delattr(Nanny, "_on_worker_exit")
    with pytest.raises(BallastError, match=r"changed execute, _on_worker_exit, which.*install"):
        require_known_dask.__wrapped__()


def test_a_name_that_is_not_checked_cannot_be_wrapped():
    with pytest.raises(AssertionError, match="RELIED_ON"):
        Patches().wrap(Worker, "heartbeat", print)


@pytest.mark.parametrize("order", list(itertools.permutations("abc")))
def test_wrappers_of_one_name_are_undone_in_any_order(order):
    owner = SimpleNamespace(execute=str)
    patches = {letter: Patches() for letter in "abc"}
    for letter, its in patches.items():
        its.wrap(owner, "execute", lambda inner, letter=letter: inner() + letter)
    for count, letter in enumerate(order, 1):
        patches[letter].undo()
        assert owner.execute() == "".join(sorted(order[count:]))
    assert owner.execute is str


def test_the_other_private_methods_take_what_ballast_gives_them():
    assert list(inspect.signature(SpecCluster._update_worker_status).parameters) == ["self", "op", "msg"]
    assert list(inspect.signature(SpecCluster._close).parameters) == ["self"]


def test_the_scheduler_has_the_state_that_ballast_reads(pytestconfig):
    if pytestconfig.getoption("quick"):
        pytest.skip("--quick starts no scheduler")

    async def look():
        async with Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
            require_known_dask()
            attrgetter("_broker.truncate", "idle_task_count", "queued", "WORKER_SATURATION", "rootish_tg_threshold")(
                scheduler
            )
            return set(scheduler._TRANSITIONS_TABLE), {*scheduler.handlers, *scheduler.stream_handlers}

    transitions, handlers = asyncio.run(look())
    assert {(start, "processing") for start in ("waiting", "queued", "no-worker")} <= transitions
    assert {"scatter", "unregister", "restart_workers", "task-finished"} <= handlers
    assert all(hasattr(TaskState, name) for name in ("_queueable", "processing_on", "loose_restrictions", "run_spec"))
    assert all(hasattr(WorkerState, name) for name in ("needs_what", "long_running", "occupancy", "metrics"))
    assert hasattr(Span, "groups")


def test_the_threads_that_run_tasks_are_known_by_their_name():
    assert _POOL in inspect.getsource(Worker.__init__)
