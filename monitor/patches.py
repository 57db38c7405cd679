"""Applies and undoes Ballast's monkey patches of Dask, after checking that Dask has the names that they rely on."""

from __future__ import annotations

import inspect
from collections.abc import Callable, MutableMapping
from functools import cache, partial
from operator import attrgetter
from pkgutil import resolve_name
from typing import Any

import distributed

from dask_ballast.store.errors import BallastError

# What Ballast wraps, or calls though it is private. A function is listed with the parameters that it must have,
# and an attribute that a constructor sets with a dot before it.
RELIED_ON = {
    "distributed:Scheduler": """_TRANSITIONS_TABLE _add_to_processing(ts,ws,stimulus_id) _get_prefix_duration(prefix)
        _propagate_erred(ts,cause,exception,exception_text) decide_worker_non_rootish(ts) is_rootish(ts)
        decide_worker_rootish_queuing_enabled() send_task_to_worker(worker,ts) valid_workers(ts) remove_plugin(name)
        stimulus_queue_slots_maybe_opened(stimulus_id) remove_worker(address,expected) restart_workers(workers)
        _task_to_msg(ts) _reschedule(key,worker,stimulus_id) scatter(data,workers,client,broadcast)
        handle_task_finished(key,worker) adaptive_target(target_duration) ._broker
        _create_taskstate_from_graph(dsk,client,global_annotations,submitting_task,span_metadata)""",
    "distributed.scheduler:TaskState": "_queueable",
    "distributed.shuffle._core:": "barrier_key(shuffle_id)",
    "distributed.shuffle._comms:CommShardsBuffer": "write(data)",
    "distributed.shuffle._limiter:ResourceLimiter": "._acquired .limit",
    "distributed.shuffle._scheduler_plugin:ShuffleSchedulerPlugin": "_calculate_worker_for(spec)",
    "distributed.shuffle._buffer:ShardsBuffer": "process(id,shards,size) write(data)",
    "distributed.stealing:WorkStealing": "remove_key_from_stealable(ts) move_task_request(ts,victim,thief)",
    "distributed:Worker": """execute(key,stimulus_id) batched_send(msg) gather_dep(worker,to_gather,total_nbytes)
        get_data(comm,keys,who,serializers) _instances""",
    "distributed.worker:": """_run_task(task,data,execution_state,key)
        _run_actor(func,args,kwargs,execution_state,key)""",
    "distributed.system_monitor:SystemMonitor": "get_process_memory()",
    "distributed.spill": "SpillBuffer.evict() Slow.__setitem__(key,value)",
    "zict:LRU": "evict(key) .heavy .order",
    "distributed.protocol.serialize:": "maybe_compress(payload)",
    "distributed.worker_memory:WorkerMemoryManager": "_maybe_pause_or_unpause(worker,memory)",
    "distributed.worker_memory:NannyMemoryManager": "._last_terminated_pid",
    "distributed:SpecCluster": "_correct_state() _update_worker_status(op,msg) _close() _new_worker_name",
    "distributed.deploy:Cluster": "._loop_runner",
    "dask._task_spec:": "_execute_subgraph",
    "cloudpickle:Pickler": "_dispatch_table",
    "distributed.threadpoolexecutor:ThreadPoolExecutor": "submit(fn)",
    "distributed:Nanny": "_on_worker_exit(exitcode) close(reason)",
    "distributed:Client": "shutdown() _send_to_scheduler(msg) _graph_to_futures(expr,keys,span_metadata)",
    "dask.highlevelgraph:HighLevelGraph": "from_collections(name,layer,dependencies)",
    "dask._expr:Expr": """__new__ simplify_once lower_once rewrite _substitute _tune_up _tune_down
        _simplify_up _simplify_down _lower _layer _name""",
    "distributed.comm": """tcp.TCP.write(msg) tcp.TCP.read() tcp.read_bytes_rw(stream,n)
        core.Comm.handshake_info() core.Comm._instances""",
    "distributed": "LocalCluster deploy.LocalCluster utils.PickleBuffer",
}
# Names on instances and in the standard library are checked only when they are replaced.
NAMES = {"__init__", "callback", "_current_frames"}
NAMES |= {entry.partition("(")[0].rpartition(".")[2] for entries in RELIED_ON.values() for entry in entries.split()}


@cache
def require_known_dask() -> None:
    listed = [(owner, entry) for owner, entries in RELIED_ON.items() for entry in entries.split()]
    changed = [entry.partition("(")[0].lstrip(".") for owner, entry in listed if not _has(owner, entry)]
    if changed:
        raise BallastError(
            f"distributed {distributed.__version__} has changed {', '.join(changed)}, which Ballast needs; "
            "install one from 2025.5.1 to 2026.11.0, or a newer dask-ballast"
        )


def _has(owner: str, entry: str) -> bool:
    name, _, parameters = entry.rstrip(")").partition("(")
    try:
        if name.startswith("."):
            return any(name[1:] in _constructor_names(cls) for cls in resolve_name(owner).__mro__)
        found = attrgetter(name)(resolve_name(owner))
    except (AttributeError, ImportError):
        return False
    return not parameters or set(parameters.split(",")) <= set(inspect.signature(found).parameters)


def _constructor_names(cls: type) -> tuple[str, ...]:
    return getattr(getattr(vars(cls).get("__init__"), "__code__", None), "co_names", ())


class Patches:
    def __init__(self) -> None:
        require_known_dask()
        self._undo: list[Callable[[], object]] = []

    def attribute(self, owner: Any, name: str, value: object) -> None:
        self._undo.append(_replace(owner, name, value))

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., object]) -> None:
        """``wrapper`` gets what it wraps as its first argument. Wrappers of one name may be undone in any order."""
        inner, held = getattr(owner, name), [wrapper]

        def outer(*args: Any, **kwargs: Any) -> object:
            return held[0](inner, *args, **kwargs) if held else inner(*args, **kwargs)

        def undo() -> None:
            held.clear()
            vars(outer)["leave"] = restore
            while leave := getattr(vars(owner).get(name), "leave", None):
                leave()

        restore = _replace(owner, name, outer)
        self._undo.append(undo)

    def item(self, mapping: MutableMapping[str, Any], key: str, value: object) -> None:
        if key in mapping:
            self._undo.append(partial(mapping.__setitem__, key, mapping[key]))
        else:
            self._undo.append(partial(mapping.pop, key))
        mapping[key] = value

    def handler(self, handlers: dict[str, Any], key: str, function: Callable[..., object]) -> None:
        """Install a handler. Dask caches handlers for ever, so it gets a proxy that drops ``function`` on undo."""
        held = [function]

        def forward(*args: Any, **kwargs: Any) -> object:
            return held[0](*args, **kwargs)

        assert key in handlers or key.startswith("ballast"), f"Dask has no handler {key}"
        forward.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        self._undo.append(held.clear)
        self.item(handlers, key, forward)

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()


def _replace(owner: Any, name: str, value: object) -> Callable[[], None]:
    assert name in NAMES, f"list {name} in RELIED_ON"
    getattr(owner, name)
    own = name in vars(owner)
    restore = partial(setattr, owner, name, vars(owner)[name]) if own else partial(delattr, owner, name)
    setattr(owner, name, value)
    return restore
