"""Digests of input files, to detect that an input has changed."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs.locating import files_in, stamp


def digests(inputs: Iterable[Path]) -> list[str]:
    """A digest of each input's content, so that a file that was only copied or touched is the same input."""
    try:
        return [_digest(path, stamp(path)) for path in inputs]
    except OSError as error:
        raise BallastError(f"{error.filename}: cannot be read ({error.strerror}); check its permissions") from None


@lru_cache(maxsize=256)
def _digest(path: Path, changed: int) -> str:
    whole = hashlib.sha256()
    for file in files_in(path):
        with file.open("rb") as opened:
            whole.update(bytes(file.relative_to(path)) + hashlib.file_digest(opened, "sha256").digest())
    return whole.hexdigest()[:32]
