"""Applies the current masking of secrets to runs of older releases before they are reported or exported."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.store.masked_rows import masked_copy


@contextmanager
def shareable(store: StoredRuns, runs: pd.DataFrame) -> Iterator[tuple[StoredRuns, pd.DataFrame]]:
    """Yield the store and ``runs``, with temporary masked copies in place of runs of older releases.

    That covers these runs and the other runs of their experiments. An older run has no ``source`` in its info.
    """
    known, experiments = infos(store), set(runs["experiment"].dropna())
    older = {
        run_id
        for run_id, info in known.items()
        if "source" not in info and (info.get("experiment") in experiments or run_id in set(runs["run_id"]))
    }
    if not older:
        yield store, runs
        return
    with tempfile.TemporaryDirectory() as folder:
        for entry in store.path.iterdir():
            if entry.stem in older and entry.is_file():
                if entry == store.run(entry.stem).path:
                    masked_copy(entry, Path(folder, entry.name))
            else:
                Path(folder, entry.name).symlink_to(entry)
        copy = StoredRuns(Path(folder))
        yield copy, runs.assign(error=runs["run_id"].map(copy.runs.set_index("run_id")["error"]))
