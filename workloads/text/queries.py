"""Reads a file of queries."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.textfiles import content_suffix, open_text
from dask_ballast.workloads.text import records
from dask_ballast.workloads.text.records import OF_QUERIES, Record

MAX_QUERIES = 10_000_000


def read_queries(path: Path) -> list[Record]:
    queries: list[Record] = []
    for query in records.distinct(_queries(path), "query"):
        if len(queries) == MAX_QUERIES:
            raise BallastError(f"{path}: has over {MAX_QUERIES:,} queries; split it")
        queries.append(query)
    if not queries:
        raise BallastError(f"{path}: has no queries; write one on each line")
    return queries


def _queries(path: Path) -> Iterator[Record]:
    lines = records.first_lines(path)

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.match(pattern, line)) for line in lines) > len(lines)

    if mostly(r'\{\s*"') or content_suffix(path) in (".jsonl", ".ndjson", ".json"):
        return records.json_lines(path, OF_QUERIES, records.everything)
    if any(re.match(r"(<[^<>]*>\s*)*<top[\s>]", line, re.IGNORECASE) for line in lines):
        return _topics(path)
    if dialect := records.table_dialect(lines, OF_QUERIES):
        return records.table(path, dialect[0], OF_QUERIES, records.everything)
    if mostly(r"[^\t]+\t"):
        return records.id_lines(path, "\t", records.everything)
    # An id has a digit, which tells "12:tax forms" from a plain query such as "site:example".
    for separator in ":,;" if content_suffix(path) == ".csv" else ":":
        if mostly(rf'"?[\w.-]*\d[\w.-]*"?\s*{separator}'):
            return records.id_lines(path, separator, records.everything)
    return _plain_lines(path, content_suffix(path) in (".csv", ".tsv") and any(map(records.is_name_of_text, lines[:1])))


def _topics(path: Path) -> Iterator[Record]:
    for place, element in records.tagged(path, "top", records.everything):
        name, title = ("".join(records.fields_of(element, tag)[:1]) for tag in ("num", "title"))
        yield Record(place, re.sub(r"(?i)^number:\s*", "", name), re.sub(r"(?i)^topic:\s*", "", title))


def _plain_lines(path: Path, header: bool) -> Iterator[Record]:
    """The id is the query's position among the lines that are not empty, from 1."""
    with open_text(path) as file:
        filled = ((number, line.strip()) for number, line in enumerate(file, 1) if line.strip())
        for position, (number, line) in enumerate(islice(filled, header, None), 1):
            yield Record(f"{path}, line {number}", str(position), line)
