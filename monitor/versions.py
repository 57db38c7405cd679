"""Checks that the scheduler and the workers have the same version of Ballast, and copes with workers that lack it."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import cloudpickle
from distributed import NannyPlugin, Scheduler, WorkerPlugin
from distributed.protocol import Serialize, Serialized, deserialize

from dask_ballast.monitor.messages import WORKER_EVENT_TOPIC
from dask_ballast.store.enums import EventKind
from dask_ballast.store.errors import BallastError

DISTRIBUTION = "dask-ballast"


def require_same(wanted: str, found: Mapping[str, object]) -> None:
    """``found`` holds each process's version, or anything else where it has none."""
    for where, theirs in found.items():
        if theirs != wanted:
            has = f"has {DISTRIBUTION} {theirs}" if isinstance(theirs, str) else f"lacks {DISTRIBUTION}"
            raise BallastError(f"{where} {has}; install {DISTRIBUTION}=={wanted} there")


async def require_on_cluster(scheduler: Scheduler, wanted: str) -> None:
    answers = await call_on_workers(scheduler, version, DISTRIBUTION)
    found = {f"worker {scheduler.workers[address].name}": answer for address, answer in answers.items()}
    require_same(wanted, {"the scheduler": version(DISTRIBUTION), **found})


async def call_on_workers(scheduler: Scheduler, function: Any, *args: object, workers: Any = None) -> dict[str, object]:
    """``function`` must not be one of ours, which a worker without Ballast could not unpickle."""
    call = {"function": function, "args": args, "kwargs": {}}
    message = {"op": "run"} | {name: pickle.dumps(value) for name, value in call.items()}
    answers = await scheduler.broadcast(msg=message, workers=workers, on_error="ignore")
    return {address: _result(answer) for address, answer in answers.items() if address in scheduler.workers}


def portable(plugin: WorkerPlugin | NannyPlugin) -> bytes:
    """The plugin, pickled so that a worker that joins without this Ballast goes on without it, and says so."""
    name, wanted, pickled, nanny = (
        DISTRIBUTION,
        version(DISTRIBUTION),
        pickle.dumps(plugin),
        isinstance(plugin, NannyPlugin),
    )
    detail = f"lacks {name} {wanted}, so it is neither measured nor guarded; install {name}=={wanted} there"
    topic, event = WORKER_EVENT_TOPIC, {"kind": EventKind.MISSING_DATA.value, "detail": detail}

    # These two are sent by value, and must name nothing of Ballast.
    class Absent(WorkerPlugin):
        def setup(self, worker: Any) -> None:
            if sum(type(installed).__name__ == "Absent" for installed in worker.plugins.values()) == 1:
                worker.log_event(topic, {"body": event})
                worker.log_event(
                    "warn",
                    {"message": pickle.dumps(f"worker {worker.name} {detail}"), "category": pickle.dumps(UserWarning)},
                )

    def load() -> object:
        try:
            if version(name) == wanted:
                return pickle.loads(pickled)
        except ImportError:
            pass
        return NannyPlugin() if nanny else Absent()

    class Loader:
        def __reduce__(self) -> tuple[Any, ...]:
            return load, ()

    return bytes(cloudpickle.dumps(Loader()))


def _result(answer: Mapping[str, Any]) -> object:
    result = answer.get("result")
    if isinstance(result, Serialize):  # from a worker in this process
        return result.data
    return deserialize(result.header, result.frames) if isinstance(result, Serialized) else result
