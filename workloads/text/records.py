"""The file formats that corpora and queries share. Each yields records: a location for errors, an id and a text."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs import layout
from dask_ballast.workloads.inputs.delimited import Delimited, tidy
from dask_ballast.workloads.inputs.textfiles import FILLER, TextFile, bare_name

_ID_NAMES = ("id", "docid", "docno", "documentid", "pid", "qid", "queryid", "topicid")
_TEXT_NAMES = ("text", "contents", "content", "body", "passage", "query", "question")
# Groups of alternative field names. From each group, the first name that the file has is read.
Fields = tuple[tuple[str, ...], ...]
OF_QUERIES: Fields = (("title",), _TEXT_NAMES)
OF_DOCUMENTS: Fields = (("title", "headline"), ("abstract", "summary"), (*_TEXT_NAMES, "description", "article"))
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


class Record(NamedTuple):
    place: str
    id: str
    text: str


# Tells from a record's position whether it is wanted, so that a reader can skip parsing it.
Wanted = Callable[[int], bool]


def everything(position: int) -> bool:
    return True


@dataclass(frozen=True)
class Records:
    """A file in one of the formats. Any process can read it for itself."""

    read: Callable[[Wanted], Iterator[Record]]
    source: TextFile | Delimited
    form: str
    left_out: tuple[str, ...] = ()

    def __call__(self, wanted: Wanted) -> Iterator[Record]:
        return (
            record if record.text.isascii() else record._replace(text=tidy(record.text)) for record in self.read(wanted)
        )

    def account(self, found: str) -> str:
        return self.source.account(f"{found} from {self.form}", *self.left_out)


def first_lines(file: TextFile) -> list[str]:
    return [line.strip() for _, line in file.head(50) if line.strip(FILLER)]


def roles(names: Iterable[str], read: Fields) -> tuple[int | None, list[int]]:
    """Among these field names, the position of the id, and those of the texts."""
    bare = list(map(bare_name, names))
    found = [next((bare.index(name) for name in role if name in bare), None) for role in (_ID_NAMES, *read)]
    return found[0], [at for at in found[1:] if at is not None]


def unread_beside_title(names: Sequence[str]) -> list[str]:
    """If the title is the only recognised text field, the names of the other fields, which are not indexed."""
    id_at, text_at = roles(names, OF_DOCUMENTS)
    if not text_at or roles(names, OF_DOCUMENTS[1:])[1]:
        return []
    return [name.strip() for at, name in enumerate(names) if at not in (id_at, *text_at) and name.strip()]


def names_a_text(names: list[str]) -> bool:
    return any(bare_name(name) in (*_TEXT_NAMES, "queries", "questions") for name in names)


def json_lines(file: TextFile, read: Fields, wanted: Wanted) -> Iterator[Record]:
    known: dict[tuple[str, ...], tuple[int | None, list[int]]] = {}
    for position, (number, line) in enumerate(pair for pair in file.lines() if pair[1] and not pair[1].isspace()):
        if not wanted(position):
            continue
        place = f"{file}, line {number}"
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "too deeply nested or too long a number")
            raise BallastError(f"{place}: is not JSON ({problem}); write one object on each line") from None
        names = tuple(fields) if isinstance(fields, dict) else ()
        id_at, text_at = known.get(names) or known.setdefault(names, roles(names, read))
        texts = [fields[names[at]] or "" for at in text_at]
        if id_at is None or not isinstance(fields[names[id_at]], str | int) or not texts:
            raise BallastError(f'{place}: needs an object with "_id" and "text"; add what is missing')
        yield Record(place, str(fields[names[id_at]]), " ".join(map(str, texts)))


def table(file: TextFile, read: Fields, numbered: bool = False) -> Records | None:
    """Open a CSV or TSV whose header names an id and a text. With ``numbered``, ids default to positions from 1."""

    def is_header(names: list[str]) -> bool:
        id_at, text_at = roles(names, read)
        return id_at is not None and bool(text_at)

    separator, rows = layout.sample(file, is_header)
    if (at := layout.find_header(rows, is_header)) is not None:
        id_at, text_at = roles(rows[at].fields, read)
    elif numbered and rows and names_a_text(rows[0].fields) and not any(map(str.isdecimal, rows[0].fields)):
        at, id_at, text_at = 0, None, [[names_a_text([name]) for name in rows[0].fields].index(True)]
        separator = separator if len(rows[0].fields) > 1 else "\t"  # in a single column, a comma is text
        rows = rows if len(rows[0].fields) > 1 else rows[:1]
    else:
        return None
    found = layout.laid_out(file, separator, rows, at + 1, rows[at].fields)
    used = [at for at in (id_at, *text_at) if at is not None]
    unused = tuple(f"the column {name}" for at, name in enumerate(found.names) if name and at not in used)
    return Records(partial(_rows, found, id_at, text_at), found, ", ".join(found.names[at] for at in used), unused)


def _rows(table: Delimited, id_at: int | None, text_at: list[int], wanted: Wanted) -> Iterator[Record]:
    position = 0
    for rows in table.batches():
        table.require_width(rows, max(id_at or 0, *text_at) + 1)
        names = range(position + 1, position + 1 + len(rows)) if id_at is None else rows[id_at].to_pylist()
        for line, name, *texts in zip(rows.lines, names, *(rows.raw[at].to_pylist() for at in text_at), strict=True):
            if wanted(position):
                yield Record(f"{table.file}, line {line}", str(name or ""), " ".join(text or "" for text in texts))
            position += 1


def id_lines(file: TextFile, separator: str) -> Records:
    """An id, the separator, then the text to the end of the line."""
    head = [(number, *line.partition(separator)[::2]) for number, line in file.head(50) if line.strip(FILLER)]
    ids = [bool(re.fullmatch(r"\S*\d\S*", name.strip())) for _, name, _ in head]
    titles = 0
    if file.reading.skip_rows is None and any(ids) and all(ids[(first := ids.index(True)) :]):
        # Lines above ids that all have a digit: words without a text are a title, and with a text may be a header.
        for number, name, text in head[:first]:
            if name.startswith("# ") or not (text.strip(FILLER) or len(name.split()) < 2):
                titles += 1
            elif len(head) - first > 1:
                remedy = file.reading.remedy(f"{{0}}skip_rows = {number} to leave it out, or 0 to keep it", "")
                raise BallastError(f"{file}, line {number}: {name!r:.40} is a header or an id; {remedy}")
    if not any(ids) and all(re.fullmatch(r"\S*\d\S*", text.strip()) and " " in name.strip() for _, name, text in head):
        raise BallastError(f"{file}, line {head[0][0]}: has its id first or last; add a header that names id and text")
    left_out = (f"{counted(titles, 'line')} of title",) if titles else ()
    return Records(partial(_id_lines, file, separator, head[titles][0]), file, "lines of an id and a text", left_out)


def _id_lines(file: TextFile, separator: str, first: int, wanted: Wanted) -> Iterator[Record]:
    filled = (pair for pair in file.lines(first) if pair[1].strip(FILLER + separator))
    for position, (number, line) in enumerate(filled):
        name, found, text = line.partition(separator)
        if not found and len(name.split()) > 1:
            raise BallastError(f"{file}, line {number}: has no {separator!r} after an id, as the others do; add one")
        if wanted(position):
            yield Record(f"{file}, line {number}", tidy(name).strip('"'), text.strip(" \t" + separator))


def tagged(file: TextFile, tag: str, wanted: Wanted) -> Iterator[tuple[str, str]]:
    """The location and content of each ``tag`` element. TREC files have no root element, so are not valid XML."""
    boundary = re.compile(rf"<(/?){tag}(?:\s[^>]*)?>", re.IGNORECASE)
    opened = position = 0
    parts: list[str] = []
    for number, line in file.lines():
        start = 0
        for match in boundary.finditer(line):
            if bool(match[1]) != bool(opened):
                raise BallastError(f"{file}, line {opened or number}: <{tag}> and </{tag}> do not pair up; mend it")
            if opened:
                if wanted(position):
                    yield f"{file}, line {opened}", "".join([*parts, line[start : match.start()]])
                position += 1
            opened, parts, start = 0 if opened else number, [], match.end()
        if opened:
            parts.append(line[start:] + "\n")
    if opened:
        raise BallastError(f"{file}, line {opened}: <{tag}> is never closed; check that the file is whole")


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
