"""Refuses a cluster that does not run this Ballast everywhere."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from distributed import Scheduler
from distributed.protocol import Serialize, Serialized, deserialize

from dask_ballast.store.errors import BallastError

DISTRIBUTION = "dask-ballast"


def require_same(wanted: str, found: Mapping[str, object]) -> None:
    """``found`` holds each process's version, or anything else where it has none."""
    for where, theirs in found.items():
        if theirs != wanted:
            has = f"has {DISTRIBUTION} {theirs}" if isinstance(theirs, str) else f"lacks {DISTRIBUTION}"
            raise BallastError(f"{where} {has}; install {DISTRIBUTION}=={wanted} there")


async def require_on_cluster(scheduler: Scheduler, wanted: str) -> None:
    # A function of the standard library, since a worker without Ballast could unpickle none of ours.
    call = {"function": version, "args": (DISTRIBUTION,), "kwargs": {}}
    message = {"op": "run"} | {name: pickle.dumps(value) for name, value in call.items()}
    answers = await scheduler.broadcast(msg=message, on_error="ignore")
    found = {
        f"worker {scheduler.workers[address].name}": _result(answer)
        for address, answer in answers.items()
        if address in scheduler.workers
    }
    require_same(wanted, {"the scheduler": version(DISTRIBUTION), **found})


def _result(answer: Mapping[str, Any]) -> object:
    result = answer.get("result")
    if isinstance(result, Serialize):  # from a worker in this process
        return result.data
    return deserialize(result.header, result.frames) if isinstance(result, Serialized) else result
