"""Opens the text files that workloads read, compressed or not."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs.locating import here
from dask_ballast.workloads.inputs.reading import PLAIN, ReadOptions

MAX_LINE_CHARACTERS = 10_000_000
_BLOCK_CHARACTERS = 2**21
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# A line with only these characters counts as empty.
FILLER = ' \t\n,;|"'
# No decoder produces a lone surrogate, so one marks where decoding failed.
_MARK = "\udfff"
codecs.register_error("ballast-mark", lambda error: (_MARK, error.end))

# A line number, and the text that starts at that line.
Numbered = tuple[int, str]


def content_suffix(path: Path) -> str:
    """The suffix that says what is in the file, under any compression."""
    return (path.with_suffix("") if path.suffix.lower() in _OPENERS else path).suffix.lower()


def bare_name(name: str) -> str:
    """A column's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def require_file(path: Path) -> None:
    if here(path).is_dir():
        raise BallastError(f"{path}: is a folder; name a file")
    if not here(path).is_file():
        raise BallastError(f"{path}: no such file; paths are relative to the experiment file")


@contextmanager
def open_text(path: Path, reading: ReadOptions = PLAIN) -> Iterator[IO[str]]:
    require_file(path)
    encoding = "utf-8-sig" if codecs.lookup(reading.encoding).name == "utf-8" else reading.encoding

    def opened(errors: str) -> Any:
        return _OPENERS.get(path.suffix.lower(), open)(here(path), "rt", encoding=encoding, errors=errors)

    try:
        try:
            with opened("replace" if reading.undecodable == "replace" else "strict") as file:
                yield file
        except UnicodeError:
            number = 1
            with suppress(UnicodeError), opened("ballast-mark") as file:
                while (block := file.read(_BLOCK_CHARACTERS)) and _MARK not in block:
                    number += block.count("\n")
                number += block.partition(_MARK)[0].count("\n")
            keys = '{0}encoding to its own, such as "windows-1252", or undecodable = "replace" for stray bytes'
            remedy = reading.remedy(keys, "save it as UTF-8")
            raise BallastError(f"{path}, line {number}: is not {reading.encoding.upper()} text; {remedy}") from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise BallastError(f"{path}: cannot be read ({error}); check that the file is whole") from None


def not_text(path: Path, line: int, reading: ReadOptions) -> BallastError:
    remedy = reading.remedy('{0}encoding = "utf-16-le" if it is that', "save it as UTF-8")
    problem = f"has a NUL byte, so it is not {reading.encoding.upper()} text"
    return BallastError(f"{path}, line {line}: {problem}; remove it, give a compressed file its suffix, or {remedy}")


@dataclass(frozen=True)
class TextFile:
    path: Path
    reading: ReadOptions = PLAIN

    def __str__(self) -> str:
        return str(self.path)

    def blocks(self, first: int = 1, size: int | None = None) -> Iterator[Numbered]:
        """Blocks of whole lines. Lines above ``first`` and skipped lines are blanked, to keep the line numbers."""
        skipped, footer = self.reading.skip_rows or 0, self.reading.skip_footer or 0
        first, listed = (max(first, skipped + 1), set()) if isinstance(skipped, int) else (first, set(skipped))
        number, held, fenced = 1, "", False
        with open_text(self.path, self.reading) as file:
            while block := _next_block(file, size or _BLOCK_CHARACTERS):
                if len(block) - (start := block.rfind("\n", 0, -1) + 1) > MAX_LINE_CHARACTERS:
                    line = number + (held + block[:start]).count("\n")
                    limit = f"has over {MAX_LINE_CHARACTERS:,} characters, the most that is read"
                    raise BallastError(f"{self}, line {line}: {limit}; split it, or check the file's line ends")
                if fenced := fenced or (number == 1 and block.startswith("```")):  # pasted from Markdown
                    block = re.sub(r"(?m)^```\w*$", "", block)
                block, held = _split_footer(held + block, footer)
                count = block.count("\n")
                if number < first:
                    *above, rest = block.split("\n", first - number)
                    block = "\n" * len(above) + rest
                if any(number <= line < number + count for line in listed):
                    lines = enumerate(block.split("\n"), number)
                    block = "\n".join("" if at in listed else line for at, line in lines)
                if block:
                    yield number, block
                number += count

    def lines(self, first: int = 1, size: int | None = None) -> Iterator[Numbered]:
        """Each line with its number, without the newline."""
        return chain.from_iterable(numbered(*block) for block in self.blocks(first, size))

    def head(self, count: int) -> list[Numbered]:
        """The lines down to the ``count``-th that is not empty, or fewer if they are very long."""
        found: list[Numbered] = []
        room = 2**22
        for number, line in self.lines(size=2**16):
            if "\0" in line:
                raise not_text(self.path, number, self.reading)
            filled = bool(line.strip(FILLER))
            if filled or found:
                found.append((number, line))
            count, room = count - filled, room - len(line) - bool(found)
            if count <= 0 or room <= 0:
                break
        return found

    def account(self, found: str, *left_out: str) -> str:
        """A line for the user on how the file was read."""
        rows, footer = self.reading.skip_rows, self.reading.skip_footer
        by_keys = [f"{counted(rows if isinstance(rows, int) else len(rows), 'line')} by skip_rows"] if rows else []
        by_keys += [f"{counted(footer, 'line')} by skip_footer"] if footer else []
        text = f"{self.path.name}: {found}; {self.reading.encoding.upper()}"
        text += ", undecodable bytes replaced" * (self.reading.undecodable == "replace")
        return f"{text}; left out: {', '.join([*left_out, *by_keys]) or 'nothing'}"


def numbered(number: int, block: str) -> Iterator[Numbered]:
    return enumerate(block.split("\n")[:-1], number)


def _next_block(file: IO[str], size: int) -> str:
    """Read about ``size`` characters of whole lines, ending outside quotes if possible."""
    block = file.read(size) + file.readline(MAX_LINE_CHARACTERS + 1)
    for _ in range(100 if '"' in block and block.count('"') % 2 else 0):
        if len(block) > size + MAX_LINE_CHARACTERS or not (line := file.readline(MAX_LINE_CHARACTERS + 1)):
            break
        block += line
        if line.count('"') % 2:
            break
    return block + "\n" if block and block[-1] != "\n" else block


def _split_footer(block: str, lines: int) -> tuple[str, str]:
    """Split the block before its last ``lines`` non-empty lines."""
    end = len(block)
    while lines and end:
        start = block.rfind("\n", 0, end - 1) + 1
        lines, end = lines - bool(block[start:end].strip(FILLER)), start
    return block[:end], block[end:]
