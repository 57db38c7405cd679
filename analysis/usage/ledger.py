"""All of a store's usage: that of its runs, of those that were pruned, and of the time between a site's runs.

The folder ``usage`` has ``index.parquet``, which only saves reading the runs again, and the only copy of the other two.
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
# The first reading of a large store takes minutes, and one that is interrupted keeps what it has done.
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
    """Before these runs are removed."""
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
    ended, going = list[pd.DataFrame](), list[pd.DataFrame]()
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
        (going if info["status"] == RunStatus.RUNNING else ended).append(rows)
        if len(ended) == _RUNS_PER_SAVE:
            index, ended = _extended(index, ended, store), []
    return _joined([_extended(index, ended, store) if ended else index, *going])


def _extended(index: pd.DataFrame, ended: list[pd.DataFrame], store: Path) -> pd.DataFrame:
    index = _joined([index, _joined(ended)])
    with suppress(OSError):  # the store may be someone else's
        _write(index, store / USAGE / _INDEX)
    return index


def _idle(store: Path) -> Iterator[pd.DataFrame]:
    for path in (store / USAGE).glob("idle-*.jsonl"):
        try:
            # The last line may be on its way.
            lines = json.loads(f"[{','.join(path.read_text('utf-8').split(chr(10))[:-1])}]")
            spells = pd.DataFrame(lines, columns=["experiment", "start", "stop", "threads", "limit", "used"])
        except (OSError, ValueError) as error:
            raise BallastError(f"{path}: cannot be read ({error}); restore or delete the file") from None
        seconds = spells["stop"] - spells["start"]
        amounts = dict.fromkeys(("reserved_core_seconds", "idle_core_seconds"), seconds * spells["threads"])
        amounts |= {"reserved_byte_seconds": seconds * spells["limit"], "used_byte_seconds": seconds * spells["used"]}
        named = dict.fromkeys(["run", *OWNERS], IDLE)
        yield spells.assign(**dict.fromkeys(AMOUNTS, 0.0) | amounts, **named).reindex(columns=COLUMNS)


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
