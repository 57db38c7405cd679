"""Resolves the ``sources`` setting to the vertices at which a traversal starts."""

from __future__ import annotations

import csv
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.settings import GraphSettings, HighestDegree
from dask_ballast.workloads.inputs.delimited import tidy
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.inputs.textfiles import open_text
from dask_ballast.workloads.supersteps.compiled import Array

_HEADERS = {"id", "ids", "source", "sources", "user", "users", "vertex", "node"}


def choose_sources(
    settings: GraphSettings, wanted: str, graph: str, numbering: Numbering, out_degrees: Callable[[], Array]
) -> Array:
    """The sources' vertex numbers, without repeats, in the order given. ``wanted`` is ``Algorithm.sources``."""
    given, name = settings.sources, settings.algorithm
    if wanted in ("none", "each"):
        return np.empty(0, np.int64)  # any that are given are for the other algorithms of a sweep
    if isinstance(given, HighestDegree):
        found = list(np.argsort(-out_degrees(), kind="stable")[: given.highest_degree])
    else:
        listed = (
            _read(given, settings.reading())
            if isinstance(given, Path)
            else [("sources", source) for source in given or ()]
        )
        numbers = numbering.find([source for _, source in listed])
        for (place, source), number in zip(listed, numbers, strict=True):
            if number is None:
                raise BallastError(f"{place}: {source!r} is not a vertex of {graph}; use the file's own ids")
        found = list(dict.fromkeys(numbers))
    if not found:
        raise BallastError(f"sources: {name} needs a source; give ids, a file of ids, or {{ highest_degree = 1 }}")
    if wanted == "one" and len(found) > 1:
        raise BallastError(f"sources: {name} takes one source and has {len(found)}; sweep `sources` to run several")
    return np.array(found, np.int64)


def _read(path: Path, reading: ReadOptions) -> list[tuple[str, int | str]]:
    with open_text(path, reading) as file:
        lines = [(number, text) for number, line in enumerate(file, 1) if (text := tidy(line).strip(" \t,;"))]
    ids = [(number, next(csv.reader([text], delimiter="\0"))[0]) for number, text in lines if text[:2] != "# "]
    if ids and ids[0][1].lower() in _HEADERS:
        del ids[0]
    return [(f"{path}, line {number}", text) for number, text in ids]
