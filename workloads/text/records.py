"""The file formats that corpora and queries share. Each gives records of a place, an id and a text."""

from __future__ import annotations

import html
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.textfiles import bare_name, open_text
from dask_ballast.workloads.text.rows import filled_rows

MAX_RECORD_CHARACTERS = 200_000_000
_ID_NAMES = ("id", "docid", "docno", "documentid", "pid", "qid", "queryid", "topicid")
_TEXT_NAMES = ("text", "contents", "content", "body", "passage", "query", "question")
# Of each group of names, the first that a file has is read.
Fields = tuple[tuple[str, ...], ...]
OF_QUERIES: Fields = (("title",), _TEXT_NAMES)
OF_DOCUMENTS: Fields = (("title", "headline"), ("abstract", "summary"), (*_TEXT_NAMES, "description", "article"))
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


class Record(NamedTuple):
    place: str
    id: str
    text: str


# Says of a record's position whether it is wanted, so that a reader can skip the cost of parsing it.
Wanted = Callable[[int], bool]


def everything(position: int) -> bool:
    return True


def first_lines(path: Path, count: int = 50) -> list[str]:
    with open_text(path) as file:
        read = iter(lambda: file.readline(100_000), "")
        lines = list(itertools.islice((line.strip() for line in read if line.strip()), count))
    if any("\0" in line for line in lines):
        raise BallastError(f"{path}: is not UTF-8 text; save it as UTF-8, or give a compressed file its suffix")
    return lines


def _roles(names: Iterable[str], read: Fields) -> tuple[int | None, list[int]]:
    """Among these field names, the position of the id, and those of the texts."""
    bare = list(map(bare_name, names))
    found = [next((bare.index(name) for name in role if name in bare), None) for role in (_ID_NAMES, *read)]
    return found[0], [at for at in found[1:] if at is not None]


def unread_beside_title(names: Sequence[str]) -> list[str]:
    """Where a document's only known text is its title, the fields that may hold the rest."""
    id_at, text_at = _roles(names, OF_DOCUMENTS)
    if not text_at or _roles(names, OF_DOCUMENTS[1:])[1]:
        return []
    return [name.strip() for at, name in enumerate(names) if at not in (id_at, *text_at) and name.strip()]


def is_name_of_text(line: str) -> bool:
    return bare_name(line) in (*_TEXT_NAMES, "queries", "questions")


def json_lines(path: Path, read: Fields, wanted: Wanted) -> Iterator[Record]:
    roles: dict[tuple[str, ...], tuple[int | None, list[int]]] = {}
    with open_text(path) as file:
        for position, (number, line) in enumerate(pair for pair in enumerate(file, 1) if not pair[1].isspace()):
            if not wanted(position):
                continue
            place = f"{path}, line {number}"
            try:
                fields = json.loads(line)
            except (ValueError, RecursionError) as error:
                problem = getattr(error, "msg", "too deeply nested or too long a number")
                raise BallastError(f"{place}: is not JSON ({problem}); write one object on each line") from None
            names = tuple(fields) if isinstance(fields, dict) else ()
            id_at, text_at = roles.get(names) or roles.setdefault(names, _roles(names, read))
            texts = [fields[names[at]] or "" for at in text_at]
            if id_at is None or not isinstance(fields[names[id_at]], str | int) or not texts:
                raise BallastError(f'{place}: needs an object with "_id" and "text"; add what is missing')
            yield Record(place, str(fields[names[id_at]]), " ".join(map(str, texts)))


def table_dialect(lines: Sequence[str], read: Fields) -> tuple[str, list[str]] | None:
    """The separator of a table whose header names an id and a text, and that header."""
    for line in lines[:20]:
        for separator in "\t,;|":
            id_at, text_at = _roles(names := line.split(separator), read)
            if id_at is not None and text_at:
                return separator, names
    return None


def table(path: Path, separator: str, read: Fields, wanted: Wanted) -> Iterator[Record]:
    """CSV or TSV below its header."""
    with open_text(path) as file:
        rows = filled_rows(path, file, separator, MAX_RECORD_CHARACTERS)
        for _, header in rows:
            id_at, text_at = _roles(header, read)
            if id_at is not None and text_at:
                break
        else:
            return
        for position, (number, row) in enumerate(rows):
            place = f"{path}, line {number}"
            if len(row) <= max(id_at, *text_at) or any(row[len(header) :]):
                raise BallastError(f"{place}: has {len(row)} fields, the header {len(header)}; quote its text")
            if wanted(position):
                yield Record(place, row[id_at].strip(), " ".join(row[at] for at in text_at))


def id_lines(path: Path, separator: str, wanted: Wanted) -> Iterator[Record]:
    """An id, the separator, then the text to the end of the line."""
    with open_text(path) as file:
        filled = (pair for pair in enumerate(file, 1) if pair[1].strip(separator + " \t\n"))
        for position, (number, line) in enumerate(filled):
            name, found, text = line.partition(separator)
            if not found and len(name.split()) > 1:
                raise BallastError(
                    f"{path}, line {number}: has no {separator!r} after an id, as the others do; add one"
                )
            if wanted(position):
                yield Record(f"{path}, line {number}", name.strip().strip('"'), text.strip())


def tagged(path: Path, tag: str, wanted: Wanted) -> Iterator[tuple[str, str]]:
    """The place and the inside of each ``tag`` element. TREC's files are not XML: they have no root."""
    boundary = re.compile(rf"<(/?){tag}(?:\s[^>]*)?>", re.IGNORECASE)
    opened = position = 0
    parts: list[str] = []
    with open_text(path) as file:
        for number, line in enumerate(file, 1):
            start = 0
            for match in boundary.finditer(line):
                if bool(match[1]) != bool(opened):
                    raise BallastError(f"{path}, line {opened or number}: <{tag}> and </{tag}> do not pair up; mend it")
                if opened:
                    if wanted(position):
                        yield f"{path}, line {opened}", "".join([*parts, line[start : match.start()]])
                    position += 1
                opened, parts, start = 0 if opened else number, [], match.end()
            if opened:
                parts.append(line[start:])
    if opened:
        raise BallastError(f"{path}, line {opened}: <{tag}> is never closed; check that the file is whole")


def fields_of(element: str, *tags: str) -> list[str]:
    """The text of these fields. One that is never closed, as in TREC topics, ends at the next tag."""
    found = []
    for tag in tags:
        closed = re.findall(rf"<{tag}(?:\s[^>]*)?>(.*?)</{tag}>", element, re.IGNORECASE | re.DOTALL)
        found += closed or re.findall(rf"<{tag}>([^<]*)", element, re.IGNORECASE)
    return [plain(text) for text in found]


def plain(markup: str) -> str:
    return html.unescape(_TAG.sub(" ", markup)).strip()


def distinct(records: Iterable[Record], noun: str) -> Iterator[Record]:
    seen: set[str] = set()
    for record in records:
        if not record.id:
            raise BallastError(f"{record.place}: this {noun} has no id; give it one")
        if record.id in seen:
            raise BallastError(f"{record.place}: the {noun} id {record.id!r} is repeated; give each its own")
        seen.add(record.id)
        yield record
