"""Decides which runs are comparable: those of one series that did the same work.

A series is the runs that one ``ballast run`` command made. The work is what a run was asked to compute (its input,
script, arguments and faults), as opposed to the method that it used.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from dask_ballast.analysis.runs import swept_columns
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.provenance import without_folders, writer_is_alive
from dask_ballast.store.units import counted

Info = dict[str, Any]
# A series on another host counts as ended once it has written nothing for this long.
_BETWEEN_RUNS_SECONDS = 60
Infos = Mapping[str, Info]
ALL_SERIES = "all"
# The keys that choose the method. Any other key changes the work, so a new key splits a ranking until it is listed.
METHOD_KEYS = frozenset({
    "workers", "layout", "batch", "balance", "model", "parent", "terms", "block", "merge",
    "architecture", "fragment_by", "fragmenting", "within_group", "copies", "shared_folder",
})  # fmt: skip
_CONTENT = "content"


def _is_method(key: str) -> bool:
    return key in METHOD_KEYS or key.startswith("parameters.")


def without_superseded(runs: pd.DataFrame, known: Infos) -> pd.DataFrame:
    """Drop interrupted runs that ``--resume`` repeated. A run that lost its scheduler counts as interrupted."""
    described = [known.get(run_id, {}) for run_id in runs["run_id"]]
    interrupted = runs["status"].eq(RunStatus.INTERRUPTED) | pd.Series(
        [bool(i.get("cut_short")) for i in described], runs.index
    )
    last = {_series_position(info): run_id for run_id, info in known.items()}
    repeated = [
        "series" in info and last[_series_position(info)] != run_id
        for run_id, info in zip(runs["run_id"], described, strict=True)
    ]
    marked = runs.assign(status=runs["status"].mask(interrupted, RunStatus.INTERRUPTED.value))
    return marked[~(interrupted & pd.Series(repeated, runs.index, dtype=bool))]


def _series_position(info: Info) -> tuple[Any, ...]:
    return info.get("series"), info.get("number")


def series_of(runs: pd.DataFrame, known: Infos) -> pd.Series[str]:
    """Each run's series id. It is empty for runs of ``exec`` and ``record``, which have no series."""
    return pd.Series([known.get(run_id, {}).get("series", "") for run_id in runs["run_id"]], runs.index, dtype=str)


def series_goes_on(known: Infos, run_id: str) -> bool:
    """Whether the process that made this run is alive and its series still has runs to do."""
    info = known.get(run_id, {})
    if "series" not in info or not writer_is_alive(info["writer"], info["written"], _BETWEEN_RUNS_SECONDS):
        return False
    ended = [other for other in known.values() if other.get("series") == info["series"] and not other.get("cut_short")]
    done = {other.get("number") for other in ended if other["status"] not in (RunStatus.RUNNING, RunStatus.INTERRUPTED)}
    return bool(len(done) < info.get("planned", 0)) and info["status"] != RunStatus.INTERRUPTED


def work_of(described: list[Info]) -> list[dict[str, str]]:
    """The keys and values that describe each run's work.

    A workload key that only some of the runs have, as after an upgrade, is ignored.
    """
    workloads = [without_folders(info.get("settings", {}).get("workload", {})) for info in described]
    shared = set.intersection(*(set(keys) for keys in workloads if keys)) if any(workloads) else set()
    found = []
    for info, keys in zip(described, workloads, strict=True):
        settings = info.get("settings", {})
        work = {key: keys[key] for key in sorted(shared) if keys} | info.get("variant", {})
        work |= {
            "script": Path(settings.get("script", "")).name,
            "arguments": _arguments(settings),
            "faults": settings.get("faults"),
            _CONTENT: _digest(_contents(info)),
        }
        found.append({key: _text(value) for key, value in work.items() if not _is_method(key)})
    return found


def differing_work_keys(a: list[Info], b: list[Info], edits: bool = False) -> list[str]:
    """The keys in which the work of two sides differs. Changed code and input files count only with ``edits``."""
    work = work_of(a + b)
    keys = [
        key
        for key in dict.fromkeys(key for run_work in work for key in run_work)
        if edits or key not in (_CONTENT, "script")
    ]
    sides = work[: len(a)], work[len(a) :]
    return [
        key for key in keys if len({frozenset(run_work.get(key, "none") for run_work in side) for side in sides}) > 1
    ]


def _arguments(settings: Info) -> list[str] | None:
    """A script's arguments. Masked arguments are followed by a digest, so that they can still be compared."""
    digest = settings.get("arguments_digest")
    return [*settings["arguments"], f"({digest})"] if digest else settings.get("arguments")


def _contents(info: Info) -> list[str]:
    """The digests of an experiment's input files, or that of a script."""
    code = info.get("settings", {}).get("code")
    return info.get("inputs") or ([code] if code else [])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:6] if value else ""


def _text(value: Any) -> str:
    text = "none" if value in (None, "", []) else " ".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if len(text) <= 60 else f"{text[:50]}… {_digest(text)}"


def with_differing_columns(runs: pd.DataFrame, known: Infos) -> pd.DataFrame:
    """Add a column for the cluster shape, and for each key of the work, that varies without having been swept."""
    described = [known.get(run_id, {}) for run_id in runs["run_id"]]
    aspects = pd.DataFrame(work_of(described), runs.index).fillna("none")
    aspects["workers"] = [_text(info.get("settings", {}).get("workers")) for info in described]
    swept = swept_columns(runs)
    added = {key: aspects[key] for key in aspects.columns if key not in swept and aspects[key].nunique() > 1}
    # Leave out the content digest if other columns, such as file names, already distinguish the same runs.
    others = aspects.drop(columns=[_CONTENT, "workers"])
    if len(others.drop_duplicates()) == len(aspects.drop(columns="workers").drop_duplicates()):
        added.pop(_CONTENT, None)
    return runs.assign(**added)


def by_work(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Group the result of ``with_differing_columns`` by work. Each label lists the keys that differ."""
    keys = [key for key in swept_columns(runs) if not _is_method(key) and runs[key].map(str).nunique() > 1]
    names = [
        ", ".join(key_words(key, run[key]) for key in keys if pd.notna(run[key])) for run in runs.to_dict("records")
    ]
    return {str(name): group for name, group in runs.groupby(pd.Series(names, runs.index), sort=False)}


def key_words(key: str, value: Any) -> str:
    # A swept integer becomes a float where other runs of the store lack the key.
    return f"{key}={int(value) if isinstance(value, float) and value.is_integer() else value}"


def changes(before: Info, now: Info) -> list[str]:
    """What differs between two runs: versions, code, shape, input, settings and machine."""
    old, new = before.get("settings", {}), now.get("settings", {})
    found = _changed_values(before.get("versions", {}), now.get("versions", {}))
    files = _contents(before), _contents(now)
    if all(files) and files[0] != files[1]:
        # The only files that a job of the user's is known to read are its code.
        own = "script" in new or new.get("workload", {}).get("kind") == "python"
        changed = max(len(set(files[0]) - set(files[1])), len(set(files[1]) - set(files[0])), 1)
        found.append(f"the {'code' if own else 'input'} ({counted(changed, 'file')})")
    listed = ("workers", "faults", "seed")
    found += _changed_values(
        *({key: side.get(key) for key in listed} | {"arguments": _arguments(side)} for side in (old, new))
    )
    found += _changed_values(*(without_folders(settings.get("workload", {})) for settings in (old, new)))
    return found + _changed_values(before.get("machine", {}), now.get("machine", {}))


def _changed_values(old: Info, new: Info) -> list[str]:
    return [f"{key} from {_text(old[key])} to {_text(new[key])}" for key in new if key in old and old[key] != new[key]]
