"""Collects a store's usage: that of its runs, of pruned runs, and of idle time between the preload's runs.

In the store's ``usage`` folder, ``index.parquet`` is a cache of the runs' usage and can be rebuilt.
``pruned-*.parquet`` and ``idle-*.jsonl`` are the only copy of their data.
"""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.analysis.usage.accounting import AMOUNTS, COLUMNS, IDLE, OWNERS, SHAPE, account
from dask_ballast.store import reader
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import SUFFIX, USAGE
from dask_ballast.store.writer import new_id

_INDEX = "index.parquet"
# Indexing a large store takes minutes, so the index is saved in batches that survive an interrupt.
_RUNS_PER_SAVE = 200
_TYPES: dict[str, Any] = dict.fromkeys(COLUMNS, "string") | dict.fromkeys(["start", "stop", *AMOUNTS, *SHAPE], float)


def run_ids(store: Path) -> set[str]:
    if not store.is_dir():
        raise BallastError(f"{store}: no such store; name the folder that holds your runs")
    return {name.removesuffix(SUFFIX) for name in os.listdir(store) if name.endswith(SUFFIX)}  # noqa: PTH208


def of_store(store: Path) -> pd.DataFrame:
    ids = run_ids(store)
    pruned = _joined(map(_read, (store / USAGE).glob("pruned-*.parquet"))).drop_duplicates(["run", "start", *OWNERS])
    return _joined([_of_runs(store, ids), pruned[~pruned["run"].isin(ids)], *_idle(store)])


def keep_totals(store: Path, ids: Iterable[str]) -> None:
    """Save the usage of these runs. ``ballast prune`` calls this before it removes them."""
    rows = of_store(store)
    try:
        _write(rows[rows["run"].isin(set(ids))], store / USAGE / f"pruned-{new_id()}.parquet")
    except OSError as error:
        raise BallastError(f"{store / USAGE}: cannot be written ({error.strerror}), so nothing was removed") from None


def _of_runs(store: Path, ids: set[str]) -> pd.DataFrame:
    index = _joined([])
    with suppress(BallastError):  # there is none yet, or it is damaged
        index = _read(store / USAGE / _INDEX)
    index = index[index["run"].isin(ids)]
    ended, running = list[pd.DataFrame](), list[pd.DataFrame]()
    for run_id in ids - set(index["run"].unique()):
        path = store / f"{run_id}{SUFFIX}"
        try:
            info = reader.read_meta(path)
            rows = account(run_id, info, cache(partial(reader.read_sorted, path)))
        except BallastError as error:
            if path.exists():  # else it was pruned just now
                warnings.warn(str(error), stacklevel=2)
            continue
        if info.get("also_in_site_run"):
            rows = rows.tail(1).assign(**dict.fromkeys(AMOUNTS, 0.0))
        (running if info["status"] == RunStatus.RUNNING else ended).append(rows)
        if len(ended) == _RUNS_PER_SAVE:
            index, ended = _extended(index, ended, store), []
    return _joined([_extended(index, ended, store) if ended else index, *running])


def _extended(index: pd.DataFrame, ended: list[pd.DataFrame], store: Path) -> pd.DataFrame:
    index = _joined([index, _joined(ended)])
    with suppress(OSError):  # the store may be read-only
        _write(index, store / USAGE / _INDEX)
    return index


def _idle(store: Path) -> Iterator[pd.DataFrame]:
    for path in (store / USAGE).glob("idle-*.jsonl"):
        try:
            # The last line may be only partly written.
            lines = json.loads(f"[{','.join(path.read_text('utf-8').split(chr(10))[:-1])}]")
            periods = pd.DataFrame(lines, columns=["experiment", "start", "stop", "threads", "limit", "used"])
        except (OSError, ValueError) as error:
            raise BallastError(f"{path}: cannot be read ({error}); restore or delete the file") from None
        seconds = periods["stop"] - periods["start"]
        amounts = dict.fromkeys(("reserved_core_seconds", "idle_core_seconds"), seconds * periods["threads"])
        amounts |= {"reserved_byte_seconds": seconds * periods["limit"], "used_byte_seconds": seconds * periods["used"]}
        named = dict.fromkeys(["run", *OWNERS], IDLE)
        yield periods.assign(**dict.fromkeys(AMOUNTS, 0.0) | amounts, **named).reindex(columns=COLUMNS)


def _joined(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    filled = [part for part in parts if len(part)] or [pd.DataFrame(columns=COLUMNS)]
    return pd.concat(filled, ignore_index=True).astype(_TYPES)


def _read(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=COLUMNS)
    except (OSError, ValueError):
        raise BallastError(f"{path}: cannot be read; restore or delete the file") from None


def _write(rows: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f"{new_id()}.new")
    try:
        rows.to_parquet(draft, index=False)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
