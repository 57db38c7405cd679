"""Chooses old runs, and removes them."""

from __future__ import annotations

import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.opening import journal_of
from dask_ballast.store.reader import list_runs
from dask_ballast.store.schema import FIRINGS, PREDICTIONS

Listed = list[tuple[Path, dict[str, Any]]]


def expired(runs: Listed, before: float | None, keep: int | None) -> Listed:
    """The runs that began before a moment and are not among the last ``keep`` of their experiment."""
    later: Counter[str | None] = Counter()
    chosen = []
    for path, meta in reversed(runs):
        if meta["status"] != RunStatus.RUNNING:
            later[meta.get("experiment")] += 1
            if later[meta.get("experiment")] > (keep or 0) and (before is None or meta["started"] < before):
                chosen.append((path, meta))
    return chosen[::-1]


def remove(store: Path, runs: Listed) -> None:
    """Remove the runs, their predictions, and the report and exports of each firing that has no run left."""
    try:
        for path, _ in runs:
            path.unlink(missing_ok=True)
            journal_of(path).unlink(missing_ok=True)
            shutil.rmtree(store / PREDICTIONS / path.stem, ignore_errors=True)
        emptied = {meta.get("series") for _, meta in runs} - {meta.get("series") for _, meta in list_runs(store)}
        for folder in (store / FIRINGS).glob("*"):
            if folder.name in emptied:
                shutil.rmtree(folder)
    except OSError as error:
        raise BallastError(f"{error.filename}: cannot be removed ({error.strerror}); check its permissions") from None
