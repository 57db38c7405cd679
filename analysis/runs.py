"""A store and its runs, as pandas tables."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dask_ballast.store import reader
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.schema import DEFAULT_STORE, FIGURES, WORKLOAD_FIGURES

if TYPE_CHECKING:
    from dask_ballast.analysis.compare.pairs import Comparison
    from dask_ballast.analysis.explain.forms import Explanation

_LEADING = ["run_id", "experiment", "strategy", "status", *FIGURES]
_TRAILING = ["repeat", "started", "error"]


class Run:
    """One run. Each table is read from its file when asked for, so a live run's tables grow."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.run_id = path.stem

    def __repr__(self) -> str:
        return f"<Run {self.run_id}: {self.status}>"

    def _repr_html_(self) -> str:
        return self.explain()._repr_html_()

    @property
    def info(self) -> dict[str, Any]:
        """The run's status, figures, settings, package versions and machine."""
        return reader.read_meta(self.path)

    @property
    def status(self) -> str:
        return str(self.info["status"])

    @property
    def workers(self) -> pd.DataFrame:
        return reader.read_table(self.path, "workers")

    @property
    def samples(self) -> pd.DataFrame:
        return self._in_order("samples", "time")

    @property
    def tasks(self) -> pd.DataFrame:
        tasks = self._in_order("tasks", "start")
        tasks.insert(1, "attempt", tasks.groupby("key").cumcount() + 1)
        return tasks

    @property
    def dependencies(self) -> pd.DataFrame:
        """A row for each input of each task: ``key`` needs ``dependency``."""
        tasks = [task for _, graph in reader.read_submissions(self.path) for task in graph.get("tasks", ())]
        keys = {number: key for number, key, *_ in tasks}
        pairs = [(key, keys[need]) for _, key, needs, *_ in tasks for need in needs if need in keys]
        return pd.DataFrame(pairs, columns=["key", "dependency"]).drop_duplicates(ignore_index=True)

    @property
    def transfers(self) -> pd.DataFrame:
        return self._in_order("transfers", "time")

    @property
    def hosts(self) -> pd.DataFrame:
        return self._in_order("hosts", "time")

    @property
    def events(self) -> pd.DataFrame:
        return self._in_order("events", "time")

    @property
    def steps(self) -> pd.DataFrame:
        return self._in_order("steps", "step")

    @property
    def result(self) -> pd.DataFrame:
        return reader.read_frame(self.path, "result")

    @property
    def queries(self) -> pd.DataFrame:
        """Of a query batch: each query's arrival and latency."""
        return reader.read_frame(self.path, "queries")

    @property
    def phases(self) -> pd.DataFrame:
        """Of a query batch: the five phases and the bytes, per superstep and worker."""
        return reader.read_frame(self.path, "phases")

    @property
    def supersteps(self) -> pd.DataFrame:
        """Of a query batch: w, h, the barrier and the imbalance of each superstep."""
        return reader.read_frame(self.path, "supersteps")

    def explain(self) -> Explanation:
        """Why workers died, and where memory and time went."""
        from dask_ballast.analysis.explain.building import explain

        return explain(self)

    def _in_order(self, table: str, column: str) -> pd.DataFrame:
        return reader.read_table(self.path, table).sort_values(column, kind="stable", ignore_index=True)


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._known: reader.Known = {}

    def __repr__(self) -> str:
        return f"<Store {self.path}>"

    @property
    def runs(self) -> pd.DataFrame:
        """A row per run, oldest first, with a column for each key that an experiment swept."""
        rows = [
            {"run_id": run_id, **meta.get("variant", {}), **meta.get("figures", {})}
            | {name: meta.get(name) for name in ("experiment", "strategy", "status", *_TRAILING)}
            for run_id, meta in infos(self).items()
        ]
        runs = pd.DataFrame(rows)
        own = [name for name in WORKLOAD_FIGURES if name in runs]
        runs = runs.reindex(columns=_LEADING + swept_columns(runs) + own + _TRAILING)
        runs[list(FIGURES)] = runs[list(FIGURES)].apply(pd.to_numeric)
        return runs.assign(started=pd.to_datetime(runs["started"], unit="s", utc=True))

    def run(self, run_id: str) -> Run:
        """The run with this id; ``"latest"`` is the last to have ended."""
        return Run(reader.find_run(self.path, run_id))

    def select(self, *names: str) -> pd.DataFrame:
        """The rows of ``runs`` for run ids, ``"latest"``, experiments or ``"experiment:strategy"``; else all."""
        if not all(isinstance(name, str) for name in names):
            raise TypeError("runs are named by text, one to an argument; for a Run, give its run_id")
        runs = self.runs
        if runs.empty:
            raise BallastError(f"{self.path}: holds no runs; make one with 'ballast run' or 'ballast demo'")
        experiments = runs["experiment"].astype("string")
        ways = [runs["run_id"], experiments, experiments + ":" + runs["strategy"].astype("string")]
        chosen = pd.Series(not names, runs.index)
        for name in names:
            named = next((way.isin([name]) for way in ways if way.isin([name]).any()), None)
            if named is None and name != "latest":
                known = {"latest", *experiments.dropna()}
                raise BallastError(f"{self.path}: {unknown('experiment or run', name, known)}")
            chosen |= runs["run_id"] == self.run(name).run_id if named is None else named
        return runs[chosen]

    def compare(self, a: str, b: str) -> Comparison:
        """B against A, each named as for ``select``."""
        from dask_ballast.analysis.compare.pairs import compare

        return compare(self, a, b)

    def export(self, output: str | Path, *names: str, format: str, tables: Sequence[str] = ()) -> None:
        """Write the named runs, or all, as csv, parquet, json, xlsx, markdown, trace or trec.

        The first four hold every table, or only ``tables``.
        """
        from dask_ballast.analysis.export.formats import Selection, export

        named = [tables] if isinstance(tables, str) else tables
        export(Selection(self, self.select(*names), named), format, Path(output).expanduser())


def infos(store: Store) -> dict[str, dict[str, Any]]:
    """Each run's ``info`` by its id, oldest first. They are shared between calls: change none."""
    return {path.stem: meta for path, meta in reader.list_runs(store.path, store._known)}


def last_of(store: Store, name: str) -> Run:
    """The last of the runs that ``select`` gives for the name, preferring one that finished."""
    runs = store.select(name)
    finished = runs[runs["status"] == "ok"]
    return store.run((finished if len(finished) else runs)["run_id"].iloc[-1])


def swept_columns(runs: pd.DataFrame) -> list[str]:
    """The swept keys that these runs have."""
    fixed = {*_LEADING, *WORKLOAD_FIGURES, *_TRAILING}
    return [name for name in runs.columns if name not in fixed and runs[name].notna().any()]


def open_store(path: str | Path = DEFAULT_STORE) -> Store:
    return Store(Path(path).expanduser())
