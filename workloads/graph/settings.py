"""The keys of a graph workload in an experiment file."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field, Tag, ValidationInfo, field_validator

from dask_ballast.store.errors import unknown
from dask_ballast.workloads.graph.algorithms import ALGORITHMS
from dask_ballast.workloads.graph.numbering import MAX_VERTICES
from dask_ballast.workloads.inputs.keys import ReadingKeys
from dask_ballast.workloads.user_job import resolve_reference
from dask_ballast.workloads.workload import BY_FORM, InputPath, Settings

MAX_SOURCES = 10_000_000


class GeneratedGraph(Settings):
    vertices: int = Field(ge=1, le=MAX_VERTICES)
    edges: int = Field(ge=0, le=10**11)
    seed: int | None = Field(None, ge=0)


class HighestDegree(Settings):
    highest_degree: int = Field(ge=1, le=MAX_SOURCES)


class GraphSettings(ReadingKeys):
    kind: Literal["graph"]
    graph: Annotated[Annotated[InputPath, Tag("(file)")] | Annotated[GeneratedGraph, Tag("(table)")], BY_FORM]
    format: Literal["edges", "adjacency", "matrix-market", "parquet", "graphalytics"] | None = None
    columns: list[str] | None = Field(None, min_length=2, max_length=3)
    header: bool | None = None
    ids: Literal["integer", "text"] | None = None
    directed: bool = True

    algorithm: str = "tfr"
    sources: (
        Annotated[
            Annotated[list[int | str], Field(max_length=MAX_SOURCES), Tag("(list)")]
            | Annotated[InputPath, Tag("(file)")]
            | Annotated[HighestDegree, Tag("(table)")],
            BY_FORM,
        ]
        | None
    ) = None
    top: int = Field(10, ge=1, le=MAX_VERTICES)
    iterations: int = Field(20, ge=0, le=100_000)
    damping: float = Field(0.85, gt=0, lt=1)
    circle: int = Field(100, ge=1, le=MAX_VERTICES)

    model: Literal["fork-join", "pregel", "dpm"] = "fork-join"
    parent: str | None = None
    layout: Literal["hash", "range", "min-cut"] = "hash"
    balance: Literal["even", "memory"] = "even"
    batch: int | None = Field(None, ge=1, le=MAX_SOURCES)

    @field_validator("algorithm")
    @classmethod
    def _known(cls, name: str, info: ValidationInfo) -> str:
        if ":" in name:
            return resolve_reference(name, info)
        if name not in ALGORITHMS:
            raise ValueError(unknown("algorithm", name, ALGORITHMS))
        return name
