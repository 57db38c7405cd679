"""Injects an experiment's faults from a thread, at their times after the start of the timed part of a run."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from distributed import Client

from dask_ballast.experiments.definition.keys import Fault
from dask_ballast.experiments.faults import on_worker
from dask_ballast.monitor.messages import EVENT_TOPIC
from dask_ballast.store.enums import EventKind


@contextmanager
def injected(client: Client, faults: Sequence[Fault]) -> Iterator[None]:
    moments = [(fault.at, True, fault) for fault in faults]
    moments += [(fault.at + fault.lasts, False, fault) for fault in faults if fault.lasts and fault.kind != "kill"]
    ended, began = threading.Event(), time.monotonic()

    def act() -> None:
        for moment, begins, fault in sorted(moments, key=lambda entry: entry[0]):
            if ended.wait(began + moment - time.monotonic()):
                return
            with suppress(OSError):  # the worker may have died by itself
                _apply(client, fault, begins)

    thread = threading.Thread(target=act, name="ballast-faults", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(10)


def _apply(client: Client, fault: Fault, begins: bool) -> None:
    workers = client.scheduler_info(n_workers=-1)["workers"]
    addresses = [address for address, worker in workers.items() if str(worker["name"]) == fault.worker]
    if not addresses:
        return
    detail = f"slow, by a factor of {fault.factor:g}" if fault.kind == "slow" else fault.kind
    kind = EventKind.FAULT if begins else EventKind.RECOVERED
    client.log_event(EVENT_TOPIC, {"worker": fault.worker, "kind": kind.value, "detail": detail})
    if fault.kind == "kill":
        client.run(on_worker.kill, workers=addresses)
    elif fault.kind == "pause":
        client.run(on_worker.pause, begins, workers=addresses)
    else:
        client.run(on_worker.slow, fault.factor if begins else 1, workers=addresses)
