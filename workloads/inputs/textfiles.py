"""Opens the text files that workloads read, compressed or not."""

from __future__ import annotations

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.locating import here

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# What stands in the text for bytes that are not UTF-8.
UNDECODED = "\ufffd"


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
def open_text(path: Path) -> Iterator[IO[str]]:
    require_file(path)
    try:
        with _OPENERS.get(path.suffix.lower(), open)(here(path), "rt", encoding="utf-8-sig", errors="replace") as file:
            yield file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise BallastError(f"{path}: cannot be read ({error}); check that the file is whole") from None
