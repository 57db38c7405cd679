"""The tables from which a run is explained, each read once and only if it is needed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any

import pandas as pd

from dask_ballast.analysis.explain.forms import Place
from dask_ballast.store.enums import EventKind, TaskStatus
from dask_ballast.store.texts import from_json

# A task that needs less than this is never worth a mention.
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
        """With ``layer``, which is the same for the tasks of one operation, as a prefix is for all of that name."""
        tasks = self.table("tasks")
        # A refused attempt needed what it asked for too.
        asked = {event["task"]: event.get("need_bytes") for event in self.facts(EventKind.REFUSED)}
        if asked:
            wanted = tasks["key"].map(asked).astype(float).where(tasks["status"] == TaskStatus.REFUSED)
            tasks = tasks.assign(need_bytes=pd.concat([tasks["need_bytes"], wanted], axis=1).max(axis=1))
        keys, made_at = tasks["key"].astype("str"), tasks["made_at"].astype(object)
        indexed = keys.str.startswith("(")
        kin = keys.str.replace(r",.*", "", regex=True).where(indexed, keys)
        guessed = tasks["made_guessed"].astype("boolean").fillna(True)
        # Where a fused task was seen to take its memory, its other attempts and those like it probably did too.
        seen = tasks.assign(kin=kin)[~guessed].sort_values("need_bytes").groupby("kin")["made_at"].last()
        borrowed = kin.map(seen).astype(object)
        made_at = made_at.mask(guessed & borrowed.notna(), borrowed)
        others = tasks["prefix"].astype("str") + " " + made_at.fillna("").astype("str")
        return tasks.assign(layer=kin.where(indexed, others), made_at=made_at)

    @cached_property
    def idle_bytes(self) -> float:
        """What a worker holds before a task begins, besides results."""
        tasks = self.tasks
        floor = (tasks["peak_rss_bytes"] - tasks["peak_bytes"] - tasks["input_bytes"]).min()
        return float(max(floor if known(floor) else 0, self.samples["rss_bytes"].min() if len(self.samples) else 0))

    def facts(self, *kinds: str) -> list[dict[Any, Any]]:
        """The events of these kinds, each with its facts beside its columns."""
        events = self.events[self.events["kind"].isin(kinds)].to_dict("records")
        return [event | (from_json(event["facts"]) if known(event["facts"]) else {}) for event in events]

    @cached_property
    def texts(self) -> dict[str, str]:
        sources = self.table("sources")
        return {f"{file}:{line}": text.strip() for file, line, text in sources.itertuples(index=False)}

    def place(self, role: str, at: Any, guessed: Any = False) -> list[Place]:
        """A list, which is empty if the place is not known."""
        if not known(at):
            return []
        file, _, line = at.rpartition(":")
        return [Place(role, file, int(line), self.texts.get(at), bool(guessed) if known(guessed) else True)]

    def places(self, tasks: Iterable[Record], unsure: bool = False) -> list[Place]:
        """For each task, where its memory rose and where it was made. Each line comes once."""
        found: dict[tuple[str, int], Place] = {}
        for task in tasks:
            for role, column in (("Memory rose at", "rose"), ("Task made at", "made")):
                for place in self.place(role, task.get(f"{column}_at"), unsure or task.get(f"{column}_guessed")):
                    found.setdefault((place.file, place.line), place)
        return list(found.values())


def known(value: Any) -> bool:
    return not pd.isna(value)
