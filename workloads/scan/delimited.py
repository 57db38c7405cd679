"""A table in CSV or TSV. Each column gets the narrowest type that all its values have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs.delimited import Delimited, RowBatch
from dask_ballast.workloads.inputs.values import TEXT, Column, Spelling, present
from dask_ballast.workloads.scan.totals import FOOTER_ROWS, require_no_leading_total, require_no_subtotal, total_line


@dataclass(frozen=True)
class TextTable:
    """``schema`` infers the types in a first pass, and stores what ``batches`` needs in the fields' metadata."""

    text: Delimited

    def __str__(self) -> str:
        return str(self.text.file)

    @property
    def names(self) -> Sequence[str]:
        return [name for name in self.text.names if name]

    def schema(self, columns: Sequence[str]) -> pa.Schema:
        places = [self.text.names.index(name) for name in columns]
        found, count = [Column(self.text, at) for at in places], 0

        def see(rows: RowBatch) -> int:
            self.text.require_width(rows, len(self.text.names))
            require_no_subtotal(self.text, rows)
            for at, column in zip(places, found, strict=True):
                column.see(rows[at], rows.lines)
            return len(rows)

        # Hold back the last rows, so that a totals row cannot affect the inferred types.
        waiting: list[RowBatch] = []
        for rows in self.text.batches():
            if not waiting:
                require_no_leading_total(self.text, rows)
            waiting.append(rows)
            while sum(map(len, waiting[1:])) > FOOTER_ROWS:
                count += see(waiting.pop(0))
        total = total_line(self.text, waiting)
        for rows in waiting:
            count += see(rows.take(rows.lines < total) if total else rows)
        spellings = [column.spelling(found) for column in found]
        typed = (f"{name} ({_described(spelling)})" for name, spelling in zip(columns, spellings, strict=True))
        left_out = [f"the total on line {total}"] if total else []
        if unnamed := sum(
            not name and any(row[at] for row in self.text.sample) for at, name in enumerate(self.text.names)
        ):
            left_out.append(f"{counted(unnamed, 'column')} without a name")
        account = self.text.account(f"{counted(count, 'row')} of {', '.join(typed)}", *left_out)
        fields = []
        for name, column, spelling in zip(columns, found, spellings, strict=True):
            notes = {"form": spelling.form, "rows": str(count)}
            if spelling == TEXT:
                notes |= {"example": column.odd[0], "doubt": column.doubt()}
            fields.append(pa.field(name, spelling.kind, metadata=notes))
        return pa.schema(fields, {"account": account})

    def batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        left = int(schema[0].metadata[b"rows"])
        for rows in self.text.batches():
            texts = [rows[self.text.names.index(field.name)][:left] for field in schema]
            yield pa.record_batch(list(map(_typed, texts, schema)), schema=schema)
            if (left := left - len(rows)) <= 0:
                return


def _typed(text: pa.Array, field: pa.Field) -> pa.Array:
    if field.type == pa.string():
        return text
    if (values := Spelling(field.type, field.metadata[b"form"].decode()).read(present(text))) is None:
        raise BallastError(f"table: column {field.name!r} has changed since it was first read; run again")
    return values


def _described(spelling: Spelling) -> str:
    form = {",": "decimal comma", ".": "decimal point"}.get(spelling.form, spelling.form)
    return f"{str(spelling.kind).removesuffix('32[day]')}, {form}".removesuffix(", ")
