"""Loads a graph from a Dask DataFrame. Each partition is numbered on its worker, then split among the homes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from operator import getitem
from typing import Any

import pandas as pd
from distributed import Client

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.graph import fragment
from dask_ballast.workloads.graph.formats import Columnar
from dask_ballast.workloads.graph.fragment import EdgeChunks, FragmentSpec, Survey
from dask_ballast.workloads.graph.numbering import distinct_ids
from dask_ballast.workloads.graph.source import EdgeBatch, Ids, IdsTooLarge, Source
from dask_ballast.workloads.inputs.frames import as_arrow
from dask_ballast.workloads.supersteps.parts import Held
from dask_ballast.workloads.supersteps.submitting import Superstep


class _Partition(Columnar):
    def __init__(self, frame: pd.DataFrame, number: int | None, columns: Sequence[str] | None, text_ids: bool) -> None:
        self._table = as_arrow(frame)
        name = "the DataFrame" + f", partition {number}" * (number is not None)
        super().__init__(name, self._table.schema, columns, text_ids)

    def _record_batches(self, names: list[str]) -> Iterator[Any]:
        yield from self._table.select(names).to_batches(500_000)


class DaskEdges(Source):
    """A Dask DataFrame of edges. This object stays on the client; the workers get only partitions."""

    def __init__(self, frame: Any, columns: Sequence[str] | None, text_ids: bool) -> None:
        from dask.dataframe.dispatch import make_meta, meta_nonempty

        example = _Partition(meta_nonempty(make_meta(frame)).rename(columns=str), None, columns, text_ids)
        self.text_ids, self.doubt, self._names = example.text_ids, example.doubt, example.names
        self._frame = frame.rename(columns={name: str(name) for name in frame.columns})[self._names]

    def __str__(self) -> str:
        return "the DataFrame"

    def add_tasks(
        self, client: Client, step: Superstep, spec: FragmentSpec, names: list[str], largest: str
    ) -> tuple[Held, list[Held]]:
        """Add the tasks for the survey and each home's fragment. Dask can recompute them from the frame's own tasks."""
        frames = step.keep(client.compute(self._frame.to_delayed()))
        spec, read_args = replace(spec, source=Source()), (self._names, self.text_ids)
        ids = [step.add("graph-ids", None, _ids, frame, at, *read_args) for at, frame in enumerate(frames)]
        whole = frames if spec.layout == "min-cut" else []
        surveyed = step.add("graph-survey", largest, _survey, spec, ids, whole, *read_args)
        splits = [
            step.add("graph-deal", None, _split_by_home, spec, surveyed, frame, at, *read_args)
            for at, frame in enumerate(frames)
        ]
        return surveyed, [
            step.add(
                "graph-load",
                name,
                fragment.assemble,
                spec,
                surveyed,
                own,
                [step.add("graph-pick", None, getitem, by_home, own) for by_home in splits],
            )
            for own, name in enumerate(names)
        ]


class _Surveyed(Source):
    """The ids of all partitions, and their edges only where the layout needs them."""

    def __init__(self, ids: list[Ids], partitions: list[_Partition], text_ids: bool) -> None:
        self._ids, self._partitions, self.text_ids = ids, partitions, text_ids

    def __str__(self) -> str:
        return "the DataFrame"

    def lone_vertices(self) -> Iterator[Ids]:
        return (ids for ids in self._ids if len(ids))

    def batches(self, weighted: bool) -> Iterator[EdgeBatch]:
        return chain.from_iterable(partition.batches(weighted) for partition in self._partitions)


def _ids(frame: pd.DataFrame, number: int, columns: Sequence[str], text_ids: bool) -> Ids:
    try:
        return distinct_ids(_Partition(frame, number, columns, text_ids))
    except IdsTooLarge:
        raise BallastError(f'the DataFrame, partition {number}: has ids past 2^63; give ids="text"') from None


def _survey(
    spec: FragmentSpec, ids: list[Ids], frames: list[pd.DataFrame], columns: Sequence[str], text_ids: bool
) -> Survey:
    partitions = [_Partition(frame, at, columns, text_ids) for at, frame in enumerate(frames)]
    return fragment.survey(replace(spec, source=_Surveyed(ids, partitions, text_ids)))


def _split_by_home(
    spec: FragmentSpec, surveyed: Survey, frame: pd.DataFrame, number: int, columns: Sequence[str], text_ids: bool
) -> list[EdgeChunks]:
    batches = list(surveyed[0].edges(_Partition(frame, number, columns, text_ids), spec.weighted, spec.symmetric))
    return [fragment.own_edges(spec, surveyed[1] == own, batches) for own in range(len(spec.home_weights))]
