"""Fails when distributed changes a private name that Ballast relies on. CI runs it on the lowest and newest release."""

import ast
import asyncio
import itertools
import pkgutil
import re
import threading
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import distributed.deploy
import pytest
from distributed import Nanny, Scheduler, Worker
from distributed.scheduler import TaskState, WorkerState
from distributed.spans import Span
from distributed.utils import offload
from distributed.worker_memory import NannyMemoryManager

import dask_ballast
from dask_ballast import BallastError
from dask_ballast.monitor.patches import NAMES, RELIED_ON, Patches, require_known_dask
from dask_ballast.monitor.tasks.tracer import _NOT_LIBRARIES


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


def test_an_attribute_that_a_constructor_no_longer_sets_is_noticed(monkeypatch):
    monkeypatch.setattr(NannyMemoryManager, "__init__", lambda self: None)
    with pytest.raises(BallastError, match="changed _last_terminated_pid, which"):
        require_known_dask.__wrapped__()


def test_every_private_name_that_the_source_takes_from_dask_is_listed():
    nodes = [
        node
        for module in pkgutil.walk_packages(dask_ballast.__path__, "dask_ballast.")
        if (origin := Path(module.module_finder.find_spec(module.name).origin)).suffix == ".py"
        for node in ast.walk(ast.parse(origin.read_text()))
    ]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"}
    own |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    standard = {"_asdict", "_fields", "_make", "_replace", "_exit", "_getframe"}
    used = {node.attr for node in attributes if re.match("_[^_]", node.attr)} - own - standard
    # A method of one of Dask's classes that a subclass replaces.
    for node in nodes:
        for base in node.bases if isinstance(node, ast.ClassDef) else ():
            inherited = dir(getattr(distributed.deploy, ast.unparse(base), None))
            methods = {getattr(each, "name", "") for each in node.body}
            used |= {name for name in methods.intersection(inherited) if re.match("_[^_]", name)}
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("dask", "distributed"):
            used |= {alias.name for alias in node.names if "._" in f"{node.module}.{alias.name}"}
    assert {"_queueable", "_execute_subgraph", "_close"} <= used
    assert used - NAMES - {owner.partition(":")[2] for owner in RELIED_ON} == set()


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


def test_dasks_own_threads_are_not_taken_for_a_librarys(pytestconfig):
    if pytestconfig.getoption("quick"):
        pytest.skip("--quick starts no scheduler")

    async def thread_names():
        local, before = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}, set(threading.enumerate())
        async with (
            Scheduler(port=0, dashboard=False, **local) as scheduler,
            Worker(scheduler.address, name="w0", **local) as worker,
        ):
            pools = [executor.submit(threading.current_thread).result() for executor in worker.executors.values()]
            started = set(threading.enumerate()) - before
            return {thread.name for thread in (*pools, *started, await offload(threading.current_thread))}

    names = asyncio.run(thread_names())
    assert len(names) >= 3
    assert [name for name in names if not _NOT_LIBRARIES.search(name)] == []
