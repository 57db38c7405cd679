"""The experiment keys that say how a text file is read."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, Tag, model_serializer

from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.workload import BY_FORM, Settings

MAX_SKIPPED = 100_000


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f'unknown encoding {name!r}; name one such as "windows-1252" or "utf-16"') from None
    return name


def _whole_date(form: str) -> str:
    moment = datetime(2024, 11, 23, tzinfo=UTC)
    try:
        if not form or datetime.strptime(moment.strftime(form), form).date() == moment.date():
            return form
    except Exception:  # a repeated directive raises re.error
        pass
    raise ValueError(f'{form!r} does not spell a day, a month and a year; write it like "%d/%m/%Y"')


Encoding = Annotated[str, AfterValidator(_known_encoding)]
LineCount = Annotated[int, Field(ge=0, le=MAX_SKIPPED)]
SkippedRows = Annotated[
    Annotated[LineCount, Tag("(file)")]
    | Annotated[list[Annotated[int, Field(ge=1)]], Field(max_length=MAX_SKIPPED), Tag("(list)")],
    BY_FORM,
]


class ReadingKeys(Settings):
    """The keys for reading a workload's table, graph or corpus."""

    encoding: Encoding | None = None
    undecodable: Literal["refuse", "replace"] | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Annotated[str, AfterValidator(_whole_date)] | None = None
    skip_rows: SkippedRows | None = None
    skip_footer: LineCount | None = None

    def reading(self, prefix: str = "") -> ReadOptions:
        encoding, rows, footer = (getattr(self, prefix + key) for key in ("encoding", "skip_rows", "skip_footer"))
        rows = tuple(rows) if isinstance(rows, list) else rows
        undecodable = self.undecodable or "refuse"
        return ReadOptions(encoding or "utf-8", undecodable, self.decimal, self.date_format, rows, footer, prefix)

    @model_serializer(mode="wrap")
    def _without_unset(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Omit unset keys, so that the fingerprint matches runs that were stored without these keys."""
        keys = tuple(ReadingKeys.model_fields)
        return {key: value for key, value in dump(self).items() if value is not None or not key.endswith(keys)}


class QueryReadingKeys(ReadingKeys):
    """Separate keys for the file of queries, which seldom has the same origin as the corpus."""

    queries_encoding: Encoding | None = None
    queries_skip_rows: SkippedRows | None = None
    queries_skip_footer: LineCount | None = None
