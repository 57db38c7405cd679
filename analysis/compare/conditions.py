"""Which runs may be held against each other: those of one series that did the same work."""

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
# On another host, a series that has been silent for this long is not said to go on.
_BETWEEN_RUNS_SECONDS = 60
Infos = Mapping[str, Info]
ALL_SERIES = "all"
# The keys that say how work is done. Any other says what is done, so a new key splits a ranking until it is listed.
METHOD_KEYS = frozenset({
    "workers", "layout", "batch", "balance", "model", "parent", "terms", "block", "merge",
    "architecture", "fragment_by", "fragmenting", "within_group", "copies", "shared_folder",
})  # fmt: skip
_CONTENT = "content"


def _is_method(key: str) -> bool:
    return key in METHOD_KEYS or key.startswith("parameters.")


def without_superseded(runs: pd.DataFrame, known: Infos) -> pd.DataFrame:
    """Without the runs that ``--resume`` made again. One whose scheduler was lost counts as interrupted."""
    described = [known.get(run_id, {}) for run_id in runs["run_id"]]
    cut = runs["status"].eq(RunStatus.INTERRUPTED) | pd.Series(
        [bool(i.get("cut_short")) for i in described], runs.index
    )
    last = {_place(info): run_id for run_id, info in known.items()}
    again = [
        "series" in info and last[_place(info)] != run_id
        for run_id, info in zip(runs["run_id"], described, strict=True)
    ]
    marked = runs.assign(status=runs["status"].mask(cut, RunStatus.INTERRUPTED.value))
    return marked[~(cut & pd.Series(again, runs.index, dtype=bool))]


def _place(info: Info) -> tuple[Any, ...]:
    return info.get("series"), info.get("number")


def series_of(runs: pd.DataFrame, known: Infos) -> pd.Series[str]:
    """The runs of ``exec`` and ``record`` belong to none, and have the empty text."""
    return pd.Series([known.get(run_id, {}).get("series", "") for run_id in runs["run_id"]], runs.index, dtype=str)


def series_goes_on(known: Infos, run_id: str) -> bool:
    """Whether the command that made this run is alive, and has more of its series to make."""
    info = known.get(run_id, {})
    if "series" not in info or not writer_is_alive(info["writer"], info["written"], _BETWEEN_RUNS_SECONDS):
        return False
    ended = [each for each in known.values() if each.get("series") == info["series"] and not each.get("cut_short")]
    done = {each.get("number") for each in ended if each["status"] not in (RunStatus.RUNNING, RunStatus.INTERRUPTED)}
    return bool(len(done) < info.get("planned", 0)) and info["status"] != RunStatus.INTERRUPTED


def work_of(described: list[Info]) -> list[dict[str, str]]:
    """What each run was asked to do. A key that only some have, as after an upgrade, tells none apart."""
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


def unlike_work(a: list[Info], b: list[Info], edits: bool = False) -> list[str]:
    """The keys by which two sides were asked for other work. Only with ``edits`` do other code and files count."""
    work = work_of(a + b)
    keys = [
        key for key in dict.fromkeys(key for each in work for key in each) if edits or key not in (_CONTENT, "script")
    ]
    sides = work[: len(a)], work[len(a) :]
    return [key for key in keys if len({frozenset(each.get(key, "none") for each in side) for side in sides}) > 1]


def _arguments(settings: Info) -> list[str] | None:
    """With what tells them apart, where some are masked."""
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


def told_apart(runs: pd.DataFrame, known: Infos) -> pd.DataFrame:
    """With a column, as a swept key has, for a shape or a piece of work that differs though it was not swept."""
    described = [known.get(run_id, {}) for run_id in runs["run_id"]]
    aspects = pd.DataFrame(work_of(described), runs.index).fillna("none")
    aspects["workers"] = [_text(info.get("settings", {}).get("workers")) for info in described]
    swept = swept_columns(runs)
    added = {key: aspects[key] for key in aspects.columns if key not in swept and aspects[key].nunique() > 1}
    # Files of other names have other contents, which needs no saying.
    others = aspects.drop(columns=[_CONTENT, "workers"])
    if len(others.drop_duplicates()) == len(aspects.drop(columns="workers").drop_duplicates()):
        added.pop(_CONTENT, None)
    return runs.assign(**added)


def by_work(runs: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Runs that ``told_apart`` gave, grouped by the words that tell their work from the others'."""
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
    found = _moved(before.get("versions", {}), now.get("versions", {}))
    files = _contents(before), _contents(now)
    if all(files) and files[0] != files[1]:
        # The only files that a job of the user's is known to read are its code.
        own = "script" in new or new.get("workload", {}).get("kind") == "python"
        changed = max(len(set(files[0]) - set(files[1])), len(set(files[1]) - set(files[0])), 1)
        found.append(f"the {'code' if own else 'input'} ({counted(changed, 'file')})")
    listed = ("workers", "faults", "seed")
    found += _moved(*({key: it.get(key) for key in listed} | {"arguments": _arguments(it)} for it in (old, new)))
    found += _moved(*(without_folders(settings.get("workload", {})) for settings in (old, new)))
    return found + _moved(before.get("machine", {}), now.get("machine", {}))


def _moved(old: Info, new: Info) -> list[str]:
    return [f"{key} from {_text(old[key])} to {_text(new[key])}" for key in new if key in old and old[key] != new[key]]
