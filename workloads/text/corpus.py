"""Opens a corpus in any supported format. Any process can read it independently and keep a subset."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.delimited import Delimited
from dask_ballast.workloads.inputs.locating import files_in, here, parquet_files
from dask_ballast.workloads.inputs.reading import PLAIN, ReadOptions
from dask_ballast.workloads.inputs.textfiles import TextFile, content_suffix, not_text, open_text
from dask_ballast.workloads.text import records
from dask_ballast.workloads.text.records import OF_DOCUMENTS, Record, Records, Wanted
from dask_ballast.workloads.text.tables import ParquetCorpus

Corpus = Callable[[Wanted], Iterator[Record]]
_TREC_HEADS = ("title", "headline", "head", "hl", "lp", "leadpara")


def open_corpus(path: Path, reading: ReadOptions = PLAIN) -> Corpus:
    if path.exists() and {member.suffix.lower() for member in parquet_files(path)} in ({".parquet"}, {".pq"}):
        return ParquetCorpus(path)
    file = TextFile(path, reading)
    if path.is_dir():
        return Records(partial(_folder, path, reading), file, "as many files")
    lines = records.first_lines(file)
    if not lines:
        raise BallastError(f"{path}: has no documents; name a corpus")
    if lines[0].startswith("{") or content_suffix(path) in (".jsonl", ".ndjson", ".json"):
        with suppress(ValueError, TypeError, RecursionError):  # the reader says what is wrong, and where
            _warn_of_lone_title(path, list(dict(json.loads(lines[0]))))
        return Records(partial(records.json_lines, file, OF_DOCUMENTS), file, "JSON Lines")
    if table := records.table(file, OF_DOCUMENTS):
        assert isinstance(table.source, Delimited)
        _warn_of_lone_title(path, list(table.source.names))
        return table
    if any(re.match(r"(<[^<>]*>\s*)*<doc[\s>]", line, re.IGNORECASE) for line in lines):
        return Records(partial(_trec, file), file, "TREC")
    if "\t" in lines[0] or 2 * sum("\t" in line for line in lines) > len(lines):
        return records.id_lines(file, "\t")
    raise BallastError(
        f"{path}, line 1: is not JSON Lines, TREC or a table; a table needs a header with the columns id and text"
    )


def _warn_of_lone_title(path: Path, names: list[str]) -> None:
    if unread := records.unread_beside_title(names):
        advice = f"to search one of {', '.join(unread)} too, name it text"
        warnings.warn(f"{path}: only the title is indexed; {advice}", stacklevel=1)


def _trec(file: TextFile, wanted: Wanted) -> Iterator[Record]:
    for place, element in records.tagged(file, "doc", wanted):
        name = "".join(records.fields_of(element, "docno")[:1])
        if texts := records.fields_of(element, "text"):
            yield Record(place, name, " ".join([*records.fields_of(element, *_TREC_HEADS), *texts]))
        else:
            yield Record(place, name, records.plain(element).replace(name, "", 1))


def _folder(folder: Path, reading: ReadOptions, wanted: Wanted) -> Iterator[Record]:
    names = sorted(path.relative_to(here(folder)) for path in files_in(here(folder)))
    visible = (name for name in names if not any(part.startswith(".") for part in name.parts))
    for position, name in enumerate(visible):
        if wanted(position):
            with open_text(folder / name, reading) as file:
                text = file.read()
            if "\0" in text:
                raise not_text(folder / name, 1 + text.count("\n", 0, text.index("\0")), reading)
            yield Record(str(folder / name), name.as_posix(), text)
