"""A corpus in columns: Parquet, or the partitions of a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.delimited import tidy
from dask_ballast.workloads.inputs.frames import as_arrow
from dask_ballast.workloads.inputs.locating import here, parquet_files
from dask_ballast.workloads.supersteps.parts import Held
from dask_ballast.workloads.supersteps.submitting import Superstep
from dask_ballast.workloads.text.records import OF_DOCUMENTS, Fields, Record, Wanted, roles

_BATCH_ROWS = 10_000


def id_and_texts(names: Sequence[str], place: object, read: Fields = OF_DOCUMENTS) -> list[str]:
    id_at, text_at = roles(names, read)
    if id_at is None or not text_at:
        raise BallastError(f"{place}: has the columns {', '.join(names):.100}; call one id and one text")
    return [names[at] for at in (id_at, *text_at)]


def records_of(batches: Iterable[Any], place: object, wanted: Wanted) -> Iterator[Record]:
    """The records in Arrow batches whose first column is the id."""
    position = 0
    for batch in batches:
        for name, *texts in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            if wanted(position):
                text = " ".join("" if cell is None else str(cell) for cell in texts)
                yield Record(
                    f"{place}, row {position + 1}",
                    "" if name is None else str(name),
                    text if text.isascii() else tidy(text),
                )
            position += 1


@dataclass(frozen=True)
class ParquetCorpus:
    path: Path

    def __call__(self, wanted: Wanted) -> Iterator[Record]:
        try:
            for file in (files := [pq.ParquetFile(file) for file in parquet_files(here(self.path))])[:1]:
                names = id_and_texts(file.schema_arrow.names, self.path)
                batches = chain.from_iterable(reader.iter_batches(_BATCH_ROWS, columns=names) for reader in files)
                yield from records_of((batch.select(names) for batch in batches), self.path, wanted)
        except (pa.ArrowException, OSError, KeyError) as error:
            reason = " ".join(str(error).split())
            raise BallastError(f"{self.path}: cannot be read as Parquet ({reason}); check the file") from None


class DaskCorpus:
    """A corpus in a Dask DataFrame. Only ids come to the client; each of P workers gets every P-th document."""

    def __init__(self, client: Client, frame: Any) -> None:
        frame = frame.rename(columns={name: str(name) for name in frame.columns})
        self._frame = frame[id_and_texts(list(frame.columns), "the DataFrame")]
        self._frames = client.compute(self._frame.to_delayed())
        ids = client.gather(client.map(_first_column, self._frames))
        self._starts = np.cumsum([0, *map(len, ids)]).tolist()
        self.ids: pd.Series[Any] = pd.concat(ids, ignore_index=True)

    def shares(self, client: Client, step: Superstep, names: list[str]) -> list[Held]:
        frames, self._frames = step.keep(self._frames or client.compute(self._frame.to_delayed())), []
        count = len(names)
        return [
            step.add("index-share", name, _Share, [
                step.add("index-rows", None, _rows, frame, (own - start) % count, count)
                for frame, start in zip(frames, self._starts, strict=False)
            ])
            for own, name in enumerate(names)
        ]  # fmt: skip


@dataclass(frozen=True)
class _Share:
    """A corpus that has one worker's documents, and no others."""

    tables: list[Any]

    def __call__(self, wanted: Wanted) -> Iterator[Record]:
        batches = chain.from_iterable(table.to_batches(_BATCH_ROWS) for table in self.tables)
        return records_of(batches, "the DataFrame", lambda position: True)

    def __sizeof__(self) -> int:
        return sum(table.nbytes for table in self.tables)


def _first_column(frame: pd.DataFrame) -> pd.Series[Any]:
    return frame.iloc[:, 0]


def _rows(frame: pd.DataFrame, first: int, step: int) -> Any:
    return as_arrow(frame.iloc[first::step].copy())
