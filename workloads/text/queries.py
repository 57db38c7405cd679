"""Reads a file of queries."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs.reading import PLAIN, ReadOptions
from dask_ballast.workloads.inputs.textfiles import TextFile, content_suffix
from dask_ballast.workloads.text import records
from dask_ballast.workloads.text.records import OF_QUERIES, Record, Records, Wanted

MAX_QUERIES = 10_000_000


class QueryList(list[Record]):
    # A line for the user on how the file was read.
    account: str


def read_queries(path: Path, reading: ReadOptions = PLAIN) -> QueryList:
    queries, found = QueryList(), _queries(TextFile(path, reading))
    for query in records.distinct(found(records.everything), "query"):
        if len(queries) == MAX_QUERIES:
            raise BallastError(f"{path}: has over {MAX_QUERIES:,} queries; split it")
        queries.append(query)
    if not queries:
        raise BallastError(f"{path}: has no queries; write one on each line")
    queries.account = found.account("1 query" if len(queries) == 1 else f"{len(queries):,} queries")
    return queries


def accounts(corpus: object, documents: int, queries: list[Record]) -> list[str]:
    """A line on how the corpus was read, and one for the queries, for those that come from files."""
    found = [corpus.account(counted(documents, "document"))] if isinstance(corpus, Records) else []
    return [*found, queries.account] if isinstance(queries, QueryList) else found


def _queries(file: TextFile) -> Records:
    lines, suffix = records.first_lines(file), content_suffix(file.path)

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.match(pattern, line)) for line in lines) > len(lines)

    if mostly(r'\{\s*"') or suffix in (".jsonl", ".ndjson", ".json"):
        return Records(partial(records.json_lines, file, OF_QUERIES), file, "JSON Lines")
    if any(re.match(r"(<[^<>]*>\s*)*<top[\s>]", line, re.IGNORECASE) for line in lines):
        return Records(partial(_topics, file), file, "TREC topics")
    if table := records.table(file, OF_QUERIES):
        return table
    if mostly(r"[^\t]+\t") and not (suffix == ".tsv" and records.names_a_text(lines[0].split("\t")[:1])):
        return records.id_lines(file, "\t")
    # An id has a digit, which tells "12:tax forms" from a plain query such as "site:example".
    for separator in ":,;|" if suffix in (".csv", ".tsv") else ":":
        if mostly(rf'"?[\w.-]*\d[\w.-]*"?\s*[{separator}]'):
            return records.id_lines(file, separator)
    table = records.table(file, OF_QUERIES, numbered=True) if suffix in (".csv", ".tsv") else None
    return table or Records(partial(_plain_lines, file), file, "plain lines")


def _topics(file: TextFile, wanted: Wanted) -> Iterator[Record]:
    for place, element in records.tagged(file, "top", wanted):
        name, title = ("".join(records.fields_of(element, tag)[:1]) for tag in ("num", "title"))
        yield Record(place, re.sub(r"(?i)^number:\s*", "", name), re.sub(r"(?i)^topic:\s*", "", title))


def _plain_lines(file: TextFile, wanted: Wanted) -> Iterator[Record]:
    """The id is the query's position among the lines that are not empty, from 1."""
    for position, (number, line) in enumerate(pair for pair in file.lines() if pair[1].strip()):
        if wanted(position):
            yield Record(f"{file}, line {number}", str(position + 1), line.strip())
