"""The rows of a CSV or TSV file whose fields are long texts."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path

from dask_ballast.store.errors import BallastError


def filled_rows(path: Path, file: Iterable[str], separator: str, longest: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the number of its first line."""
    csv.field_size_limit(longest)
    lines, width = enumerate(pairwise(chain(file, [""])), 1), 0

    def parsed(texts: Iterable[str]) -> list[str]:
        return next(csv.reader(texts, delimiter=separator, skipinitialspace=separator != "\t", strict=True))

    for number, (line, following) in lines:
        try:
            row = parsed([line])
        except csv.Error:
            # Much TSV is written without quoting, so a quote that does not close is text where each line is a row.
            if separator == "\t" and all(
                not text or text.count("\t") >= max(1, width - 1) for text in (line, following)
            ):
                row = line.rstrip("\n").split("\t")
            else:
                try:
                    row = parsed(chain([line], (text for _, (text, _) in lines)))
                except csv.Error as error:
                    raise BallastError(f"{path}, line {number}: {error}; check its quotes") from None
        if any(map(str.strip, row)):
            width = len(row)
            yield number, row
