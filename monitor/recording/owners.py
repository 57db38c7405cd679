"""Tracks each task's user, client and span on the scheduler. A shared task belongs to whoever submitted it first."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from distributed import Scheduler

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.patches import Patches
from dask_ballast.monitor.recording.identity import USER_KEY

_CLIENT_ID = re.compile(r"(?s)[^-]*-(?:(.*)-)?([0-9a-f]{8})(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MOST_CHARACTERS = 200


class Owner(NamedTuple):
    user: str | None = None
    client: str | None = None
    span: str | None = None


_NOBODY = Owner()


class Owners:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._by_key: dict[Any, Owner] = {}
        # A task that is cancelled runs on, and is reported after the scheduler has forgotten it.
        self._cancelled: dict[Any, Owner] = {}

    def wrap(self, patches: Patches) -> None:
        patches.wrap(self._scheduler, "_create_taskstate_from_graph", self._on_graph)

    def of(self, key: Any) -> Owner:
        return self._by_key.get(key) or self._cancelled.get(key, _NOBODY)

    def cancelled(self, key: Any) -> None:
        self._cancelled[key] = self.of(key)
        keep_newest(self._cancelled)

    def forget(self, key: Any) -> None:
        self._by_key.pop(key, None)

    def _on_graph(self, create: Any, **graph: Any) -> Any:
        user = (graph["span_metadata"] or {}).pop(USER_KEY, None)
        span = "/".join(map(str, (graph["global_annotations"] or {}).get("span", {}).get("name", ())))
        # Tasks submitted by a task belong to that task's user, whatever account the worker runs under.
        if (owner := self.of(graph["submitting_task"])) is _NOBODY:
            owner = self._owner(graph["client"], user)
        owner = owner._replace(span=span[:_MOST_CHARACTERS] or owner.span)
        answer = create(**graph)
        known, tasks = self._by_key, self._scheduler.tasks
        known.update({key: owner for key in graph["dsk"] if key not in known and key in tasks})
        return answer

    def _owner(self, client: str, user: object) -> Owner:
        name, digits = found.groups() if (found := _CLIENT_ID.fullmatch(client)) else (client, None)
        stream = self._scheduler.client_comms.get(client)
        host = getattr(stream and stream.comm, "peer_address", "").partition("://")[2].rpartition(":")[0]
        return Owner(str(user or name or host)[:_MOST_CHARACTERS] or None, str(name or digits)[:_MOST_CHARACTERS])
