"""A run's tables as explanations use them. Each is read lazily, and only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any

import pandas as pd

from dask_ballast.analysis.explain.forms import Place
from dask_ballast.store.enums import EventKind, TaskStatus
from dask_ballast.store.texts import from_json

# Tasks that need less than this are not reported.
NOTABLE_BYTES = 16_000_000

Record = Mapping[Any, Any]


class Evidence:
    def __init__(self, info: dict[str, Any], read: Callable[[str], pd.DataFrame]) -> None:
        self.info = info
        self.table = cache(read)

    @property
    def workers(self) -> pd.DataFrame:
        return self.table("workers")

    @property
    def samples(self) -> pd.DataFrame:
        return self.table("samples")

    @property
    def events(self) -> pd.DataFrame:
        return self.table("events")

    @property
    def seconds(self) -> float:
        return self.info.get("figures", {}).get("seconds") or (self.samples["time"].max() if len(self.samples) else 0.0)

    @cached_property
    def tasks(self) -> pd.DataFrame:
        """The tasks table, with a ``layer`` column that groups the tasks of one operation.

        A prefix is coarser: it is shared by all operations of the same name.
        """
        tasks = self.table("tasks")
        # A refused attempt needed at least the allocation that was refused.
        asked = {event["task"]: event.get("need_bytes") for event in self.facts(EventKind.REFUSED)}
        if asked:
            wanted = tasks["key"].map(asked).astype(float).where(tasks["status"] == TaskStatus.REFUSED)
            tasks = tasks.assign(need_bytes=pd.concat([tasks["need_bytes"], wanted], axis=1).max(axis=1))
        keys, made_at = tasks["key"].astype("str"), tasks["made_at"].astype(object)
        indexed = keys.str.startswith("(")
        key_name = keys.str.replace(r",.*", "", regex=True).where(indexed, keys)
        guessed = tasks["made_guessed"].astype("boolean").fillna(True)
        # Replace a guessed line of a fused task by the line observed for another attempt of the same layer.
        seen = tasks.assign(key_name=key_name)[~guessed].sort_values("need_bytes").groupby("key_name")["made_at"].last()
        observed_at = key_name.map(seen).astype(object)
        made_at = made_at.mask(guessed & observed_at.notna(), observed_at)
        others = tasks["prefix"].astype("str") + " " + made_at.fillna("").astype("str")
        return tasks.assign(layer=key_name.where(indexed, others), made_at=made_at)

    @cached_property
    def idle_bytes(self) -> float:
        """A worker's baseline memory, without task results and running tasks."""
        tasks = self.tasks
        floor = (tasks["peak_rss_bytes"] - tasks["peak_bytes"] - tasks["input_bytes"]).min()
        return float(max(floor if known(floor) else 0, self.samples["rss_bytes"].min() if len(self.samples) else 0))

    def facts(self, *kinds: str) -> list[dict[Any, Any]]:
        """The events of these kinds as dicts, with the JSON of their ``facts`` column merged in."""
        events = self.events[self.events["kind"].isin(kinds)].to_dict("records")
        return [event | (from_json(event["facts"]) if known(event["facts"]) else {}) for event in events]

    @cached_property
    def texts(self) -> dict[str, str]:
        sources = self.table("sources")
        return {f"{file}:{line}": text.strip() for file, line, text in sources.itertuples(index=False)}

    def place(self, role: str, at: Any, guessed: Any = False) -> list[Place]:
        """The ``Place`` for a FILE:LINE in a list, which is empty if ``at`` is missing."""
        if not known(at):
            return []
        file, _, line = at.rpartition(":")
        return [Place(role, file, int(line), self.texts.get(at), bool(guessed) if known(guessed) else True)]

    def places(self, tasks: Iterable[Record], unsure: bool = False) -> list[Place]:
        """The distinct lines at which these tasks allocated their memory and were created."""
        found: dict[tuple[str, int], Place] = {}
        for task in tasks:
            for role, column in (("Memory rose at", "rose"), ("Task made at", "made")):
                for place in self.place(role, task.get(f"{column}_at"), unsure or task.get(f"{column}_guessed")):
                    found.setdefault((place.file, place.line), place)
        return list(found.values())


def known(value: Any) -> bool:
    return not pd.isna(value)
