"""Runs in the files that other tools read."""

from __future__ import annotations

import re
from pathlib import Path

from dask_ballast.analysis.runs import Run
from dask_ballast.store.errors import BallastError


def write_trec(run: Run, output: Path) -> None:
    """A query batch's answers, as trec_eval reads them."""
    hits = run.result
    if "query" not in hits or "document" not in hits:
        raise BallastError(f'run {run.run_id} has no answers to queries; name a finished run of kind "queries"')
    for column in ("query", "document"):
        if len(spaced := hits.loc[hits[column].str.contains(r"\s"), column]):
            raise BallastError(
                f"the {column} id {spaced.iloc[0]!r} has a space, which TREC's format forbids; rename it"
            )
    tag = re.sub(r"\s+", "-", run.info["experiment"])
    with output.open("w", encoding="utf-8") as file:
        for query, rank, document, score in hits.itertuples(index=False):
            file.write(f"{query} Q0 {document} {rank} {score:.8f} {tag}\n")
