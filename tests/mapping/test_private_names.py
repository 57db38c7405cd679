"""Fails when distributed changes a private name that Ballast relies on. CI runs it on the oldest and newest release."""

import asyncio
import inspect
from operator import attrgetter

import pytest
from distributed import Nanny, Scheduler, SpecCluster, Worker
from distributed.comm.tcp import TCP
from distributed.scheduler import TaskState, WorkerState
from distributed.shuffle._scheduler_plugin import ShuffleSchedulerPlugin
from distributed.spans import Span
from distributed.stealing import WorkStealing
from distributed.worker_memory import WorkerMemoryManager

from dask_ballast.mapping.scheduler.hooks import require_known_scheduler
from dask_ballast.monitor.threads import _POOL

PARAMETERS = {
    Scheduler: {
        "_add_to_processing": "ts ws stimulus_id",
        "_get_prefix_duration": "prefix",
        "_propagate_erred": "ts worker cause exception traceback exception_text traceback_text",
        "_transition_waiting_processing": "key stimulus_id",
        "_transition_queued_processing": "key stimulus_id",
        "decide_worker_non_rootish": "ts",
        "decide_worker_rootish_queuing_enabled": "",
        "is_rootish": "ts",
        "send_task_to_worker": "worker ts",
        "stimulus_queue_slots_maybe_opened": "stimulus_id",
        "valid_workers": "ts",
    },
    ShuffleSchedulerPlugin: {"_calculate_worker_for": "spec"},
    WorkStealing: {"remove_key_from_stealable": "ts"},
    Worker: {"execute": "key stimulus_id", "batched_send": "msg"},
    WorkerMemoryManager: {"_maybe_pause_or_unpause": "worker memory"},
    Nanny: {"_on_worker_exit": "exitcode"},
    SpecCluster: {"_update_worker_status": "op msg", "_close": ""},
    TCP: {"write": "msg serializers on_error", "read": "deserializers"},
}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in PARAMETERS.items() for name in names])
def test_a_method_takes_what_ballast_gives_it(kind, name):
    assert list(inspect.signature(getattr(kind, name)).parameters)[1:] == PARAMETERS[kind][name].split()


def test_the_scheduler_has_the_state_that_ballast_reads():
    async def look():
        async with Scheduler(host="127.0.0.1", port=0, dashboard=False, dashboard_address="127.0.0.1:0") as scheduler:
            require_known_scheduler(scheduler)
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
