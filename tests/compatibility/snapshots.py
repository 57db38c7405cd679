"""Describes a Ballast by what its users can rely on. It runs under the release too, to write ``released/``.

The store in ``released/store`` was written by commit ac1bd28, from the experiments in ``released/``: ``ballast run``
for each built-in workload, ``ballast schedule --once`` for the job that kills a worker, and ``ballast calibrate``.
Its runs were then dumped as SQL, with the host, the platform and the folder replaced. Never write it again with
later code. To describe it anew, run this file with that commit installed.
"""

import hashlib
import inspect
import json
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Literal, get_args, get_origin

from distributed import SchedulerPlugin
from pydantic import BaseModel

import dask_ballast as ballast
from dask_ballast.cli.main import ballast as commands
from dask_ballast.dashboards.pages import ROUTES

RELEASED = Path(__file__).parent / "released"


def restored(folder):
    shutil.copytree(RELEASED / "store", folder, ignore=shutil.ignore_patterns("*.sql"))
    for dump in (RELEASED / "store").glob("*.sql"):
        with closing(sqlite3.connect(folder / f"{dump.stem}.sqlite")) as db:
            db.executescript(f"PRAGMA synchronous = OFF; {dump.read_text('utf-8')}")
    return ballast.open_store(folder)


def digest(table, columns):
    """Of the values, their order and their types."""
    content = [(name, table[name].dtype.kind, table[name].tolist()) for name in columns]
    return {"columns": " ".join(columns), "rows": len(table), "md5": hashlib.md5(repr(content).encode()).hexdigest()}


def parameters(function):
    """Each one's name, how it is passed, and its default."""
    try:
        listed = inspect.signature(function).parameters.values()
    except ValueError:  # built in
        return []
    return [f"{it.name} {it.kind.name} {'required' if it.default is it.empty else repr(it.default)}" for it in listed]


def python_names():
    found = {name: parameters(getattr(ballast, name)) for name in ballast.__all__}
    for name in ballast.__all__:
        for owner in reversed(getattr(getattr(ballast, name), "__mro__", ())):
            if owner.__module__.startswith("dask_ballast"):
                for member in (*vars(owner), *inspect.get_annotations(owner)):
                    # Dask calls the hooks of a plugin, and users do not.
                    if not member.startswith("_") and not callable(getattr(SchedulerPlugin, member, None)):
                        value = getattr(owner, member, None)
                        found[f"{name}.{member}"] = parameters(value) if inspect.isroutine(value) else []
    return found


def flags():
    return [
        f"{name} {flag} {'switch' if getattr(given, 'is_flag', False) else 'value'}"
        for name, command in commands.commands.items()
        for given in command.params
        for flag in given.opts
    ]


def keys(hint, path):
    """The dotted keys below a pydantic model, and the words that each accepts."""
    if get_origin(hint) is Literal:
        yield from (f"{path}={word}" for word in get_args(hint))
    elif inspect.isclass(hint) and issubclass(hint, BaseModel):
        for name, field in hint.model_fields.items():
            yield f"{path}.{field.alias or name}"
            yield from keys(field.annotation, f"{path}.{field.alias or name}")
    else:
        for part in get_args(hint):
            yield from keys(part, path)


def words(file_keys, read_experiment):
    found = set(keys(file_keys, "file"))
    for file in RELEASED.glob("*.toml"):
        found.update(keys(read_experiment(file).variants[0].workload.settings_type, file.stem))
    return {"flags": flags(), "keys": sorted(found), "routes": list(ROUTES)}


if __name__ == "__main__":
    from dask_ballast.experiments.files import read_experiment
    from dask_ballast.experiments.keys import FileKeys

    def write(name, content):
        lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        (RELEASED / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")

    write("names", python_names())
    (RELEASED / "words.json").write_text(json.dumps(words(FileKeys, read_experiment), indent=0) + "\n")
    with tempfile.TemporaryDirectory() as folder:
        store = restored(Path(folder) / "store")
        tables = {"runs": store.runs}
        for run in map(store.run, store.runs["run_id"]):
            names = [name for name, it in vars(ballast.Run).items() if isinstance(it, property)]
            tables |= {f"{run.run_id} {name}": getattr(run, name) for name in names if name not in ("info", "status")}
        write("tables", {name: digest(table, list(table)) for name, table in tables.items()})
