"""Applies a ``Mask`` to every field of a run's rows and info that may contain text from the user's code."""

from __future__ import annotations

import json
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from dask.utils import key_split

from dask_ballast.store.enums import Cause, EventKind
from dask_ballast.store.masking import Mask, digest_of, masked_code
from dask_ballast.store.tables import EventRow, Row, SpillRow, SpotRow, SubmissionRow, TaskRow
from dask_ballast.store.texts import from_json

ERROR_LENGTH = 1000
_ERRORS = (EventKind.TASK_ERROR, EventKind.STRATEGY_ERROR, Cause.CRASH)
# Event facts that are never masked: code locations and user names are used for lookups.
_PLACES = ("at", "made_at", "rose_at", "last_lines", "user")


def masked_rows(mask: Mask, rows: Iterable[Row]) -> Iterator[Row]:
    rows = list(rows)
    owners = {name for row in rows if type(row) is TaskRow for name in (row.client, row.span) if name}
    if any(mask.key(name) != name for name in owners):
        rows = [_with_masked_owner(mask, row) if type(row) is TaskRow else row for row in rows]
    mask_keys = mask.may_change("\n".join([row.key for row in rows if type(row) in (TaskRow, SpotRow, SpillRow)]))  # type: ignore[attr-defined]
    for row in rows:
        if isinstance(row, EventRow):
            detail = row.detail and _detail(mask, row.kind, row.detail)
            yield row._replace(task=row.task and mask.key(row.task), detail=detail, facts=_json(mask, row.facts))
        elif isinstance(row, SubmissionRow):
            yield row._replace(graph=_graph(mask, row.graph))
        elif mask_keys and isinstance(row, TaskRow | SpotRow | SpillRow) and (key := mask.key(row.key)) != row.key:
            yield row._replace(key=key, prefix=key_split(key)) if isinstance(row, TaskRow) else row._replace(key=key)
        else:
            yield row


def _with_masked_owner(mask: Mask, row: TaskRow) -> TaskRow:
    """Mask the client and span names.

    The user name is masked only if it is the client's name: a login name is in the environment, so the mask may have
    learned it as a secret.
    """
    client, span = (name and mask.key(name) for name in (row.client, row.span))
    return row._replace(user=client if row.user == row.client else row.user, client=client, span=span)


def masked_info(mask: Mask, info: Any) -> Any:
    changed = {name: _map_strings(mask.key, info[name]) for name in ("waits", "wait_spans") if name in info}
    if parameters := info.get("settings", {}).get("parameters"):
        changed["settings"] = info["settings"] | {
            "parameters": {name: _parameter(mask, name, value) for name, value in parameters.items()}
        }
    if info.get("error"):
        changed["error"] = mask.message(info["error"])[:ERROR_LENGTH]
    return info | changed


def _parameter(mask: Mask, name: str, value: Any) -> Any:
    if isinstance(value, str):
        mask.learn(value, name)
    return _map_strings(mask.key, value)


def masked_copy(run: Path, copy: Path) -> None:
    """Copy a run of an older release and apply the current masking, learning secrets from its stored source."""
    shutil.copyfile(run, copy)
    with closing(sqlite3.connect(copy)) as db, db:
        mask, meta = Mask(), {key: from_json(text) for key, text in db.execute("SELECT key, json FROM meta")}
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        mask.learn_environment(os.environ)
        mask.learn_arguments(arguments := meta.get("settings", {}).get("arguments", []))
        lines = db.execute("SELECT file, rowid, text FROM sources ORDER BY file, line") if "sources" in tables else ()
        for _, rows in groupby(list(lines), lambda row: row[0]):
            _, numbers, texts = zip(*rows, strict=True)
            mask.learn_code(code := "\n".join(texts))
            db.executemany("UPDATE sources SET text = ? WHERE rowid = ?", zip(masked_code(code), numbers, strict=True))
        functions: dict[str, Callable[..., Any]] = {
            "masked_key": lambda text: text and mask.key(text),
            "masked_detail": lambda kind, text: text and _detail(mask, kind, text),
            "masked_facts": lambda text: _json(mask, text),
            "masked_graph": lambda text: _graph(mask, text),
        }
        for name, function in functions.items():
            db.create_function(name, -1, function)
        changes = {
            "tasks": "key = masked_key(key), prefix = masked_key(prefix)",
            "events": "task = masked_key(task), detail = masked_detail(kind, detail), facts = masked_facts(facts)",
            "submissions": "graph = masked_graph(graph)",
        } | dict.fromkeys(("spots", "spills"), "key = masked_key(key)")
        for table in tables & changes.keys():
            db.execute(f"UPDATE {table} SET {changes[table]}")
        meta = masked_info(mask, meta) | {"overview": False}
        if (kept := mask.arguments(arguments)) != arguments:
            digest = digest_of(arguments, Path(meta["settings"].get("script", "")).name)
            meta["settings"] |= {"arguments": kept, "arguments_digest": digest}
        db.executemany("REPLACE INTO meta VALUES (?, ?)", [(key, json.dumps(value)) for key, value in meta.items()])


def _detail(mask: Mask, kind: str, text: str) -> str:
    return mask.message(text)[:ERROR_LENGTH] if kind in _ERRORS else mask.key(text)


def _graph(mask: Mask, text: str) -> str:
    graph = json.loads(text)
    if not mask.may_change("\n".join([task[1] for task in graph.get("tasks", ())])):
        return text
    return json.dumps(graph | {"tasks": [[number, mask.key(key), *rest] for number, key, *rest in graph["tasks"]]})


def _json(mask: Mask, text: str | None) -> str | None:
    return text and json.dumps(_map_strings(mask.key, json.loads(text)))


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, dict):
        return {name: item if name in _PLACES else _map_strings(change, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
