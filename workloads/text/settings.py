"""The keys of a query workload in an experiment file."""

from __future__ import annotations

from typing import Annotated, Literal

import Stemmer
from pydantic import Field, Tag, ValidationInfo, field_validator

from dask_ballast.store.errors import unknown
from dask_ballast.workloads.inputs.keys import QueryReadingKeys
from dask_ballast.workloads.text.queries import MAX_QUERIES
from dask_ballast.workloads.text.stopwords import STOPWORDS
from dask_ballast.workloads.workload import BY_FORM, InputPath, Settings

MAX_DOCUMENTS = 2**31 - 2**20
_CODES = {"en": "english", "es": "spanish", "pt": "portuguese"}


class GeneratedCorpus(Settings):
    documents: int = Field(ge=1, le=MAX_DOCUMENTS)
    vocabulary: int = Field(50_000, ge=1, le=10_000_000)
    length: int = Field(100, ge=1, le=100_000)


class GeneratedQueries(Settings):
    count: int = Field(ge=1, le=MAX_QUERIES)
    skewed: bool = False


class QuerySettings(QueryReadingKeys):
    kind: Literal["queries"]
    corpus: Annotated[Annotated[InputPath, Tag("(file)")] | Annotated[GeneratedCorpus, Tag("(table)")], BY_FORM]
    queries: Annotated[Annotated[InputPath, Tag("(file)")] | Annotated[GeneratedQueries, Tag("(table)")], BY_FORM]
    stemmer: str = "none"
    stopwords: str = "none"
    k1: float = Field(1.2, ge=0, le=1000)
    b: float = Field(0.75, ge=0, le=1)
    top: int = Field(10, ge=1, le=MAX_DOCUMENTS)

    layout: Literal["local", "global", "random-blocks"] = "local"
    terms: Literal["lexicographic", "hashed"] = "lexicographic"
    block: int = Field(1024, ge=1, le=MAX_DOCUMENTS)
    merge: Literal["exact", "truncated"] = "exact"
    batch: int | None = Field(None, ge=1, le=MAX_QUERIES)
    rate: float | None = Field(None, ge=0.001, allow_inf_nan=False)

    @field_validator("stemmer", "stopwords")
    @classmethod
    def _known(cls, given: str, info: ValidationInfo) -> str:
        known = ["none", *(Stemmer.algorithms() if info.field_name == "stemmer" else STOPWORDS)]
        language = _CODES.get(given.lower(), given.lower())
        if language not in known:
            raise ValueError(unknown("language", given, known))
        return language
