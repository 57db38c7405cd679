"""The keys of a scan in an experiment file."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import Field, Tag

from dask_ballast.workloads.inputs.keys import ReadingKeys
from dask_ballast.workloads.scan.architectures import Architecture
from dask_ballast.workloads.workload import BY_FORM, InputPath, Settings

MAX_ROWS = 2**32 - 1
Method = Literal["range", "hash", "round-robin"]


class GeneratedTable(Settings):
    rows: int = Field(ge=0, le=MAX_ROWS)
    skew: float = Field(0.0, ge=0, le=1)


class ScanSettings(ReadingKeys):
    kind: Literal["scan"]
    table: Annotated[Annotated[InputPath, Tag("(file)")] | Annotated[GeneratedTable, Tag("(table)")], BY_FORM]
    select: list[str] | None = Field(None, min_length=1)
    where: list[list[Any]] = Field(default_factory=list, max_length=1000)
    group_by: list[str] = Field(default_factory=list)
    aggregate: list[list[str]] = Field(default_factory=list)

    fragment_by: str | None = None
    fragmenting: Method | None = None
    within_group: Method | None = None
    architecture: Architecture = "clustered-disk"
    copies: int | None = Field(None, ge=1)
    balance: bool = True
    shared_folder: InputPath | None = None
