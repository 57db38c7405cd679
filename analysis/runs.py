"""``Run`` and ``StoredRuns``: read stored runs as pandas tables."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dask_ballast.analysis.checking import STEADY_FIGURES, Checked, check
from dask_ballast.analysis.explain.building import explain
from dask_ballast.analysis.explain.evidence import Evidence
from dask_ballast.analysis.explain.forms import Explanation
from dask_ballast.analysis.explain.lines import lines
from dask_ballast.analysis.usage.accounting import account
from dask_ballast.analysis.usage.prices import prices
from dask_ballast.analysis.usage.totals import totals
from dask_ballast.store import reader
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.schema import FIGURES, OTHER_FIGURES
from dask_ballast.store.tables import FRAMES, TABLES

# The tables that a user reads and exports. Submissions are shown as the dependencies that they hold.
RUN_TABLES = [*("dependencies" if name == "submissions" else name for name in TABLES), "lines", "usage", *FRAMES]
_LEADING = ["run_id", "experiment", "strategy", "status", *FIGURES]
_TRAILING = ["repeat", "started", "error"]


class Run:
    """One run, as ``record`` and ``Store.run`` give it.

    Each table is a pandas DataFrame that is read from the file when asked for, so a live run's tables grow.

    Parameters
    ----------
    path
        The run's SQLite file.
    """

    if TYPE_CHECKING:  # each of RUN_TABLES is made a property below

        def __getattr__(self, table: str) -> pd.DataFrame: ...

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
        """One of ``running``, ``ok``, ``wrong``, ``failed``, ``timeout`` and ``interrupted``."""
        return str(self.info["status"])

    @property
    def tasks(self) -> pd.DataFrame:
        """A row for each attempt of each task, with its worker, times, memory and traffic."""
        tasks = _read(self, "tasks")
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
    def lines(self) -> pd.DataFrame:
        """A row for each line of the user's code that made or ran tasks, largest peak memory first."""
        return lines(evidence(self))

    def explain(self) -> Explanation:
        """Why workers died, and where memory and time went."""
        return explain(self.run_id, evidence(self))

    @property
    def usage(self) -> pd.DataFrame:
        """What the run's workers reserved and used, with a row for each user. ``Store.usage`` has other groupings."""
        return totals(accounted(self), "user", prices())

    def check(
        self,
        *,
        baseline: Run | str | Path | None = None,
        figures: Sequence[str] | None = None,
        tolerance: str | float = "25%",
        **budgets: str | float | None,
    ) -> Checked:
        """Raise ``AssertionError``, naming the line at fault, if the run failed or broke a budget.

        Parameters
        ----------
        **budgets
            The most allowed of ``peak_memory`` (of one worker), ``task_memory``, ``spill``, ``overflow`` and
            ``traffic``, in bytes or as ``"1GB"``; of ``seconds``; and of ``deaths``.
        baseline
            A run, a run's file, or a store whose last finished run of the same experiment counts.
        figures
            Those of these names to hold against the baseline: by default each line's ``task_memory`` and ``deaths``.
        tolerance
            The rise over the baseline that passes.
        """
        __tracebackhide__ = True
        if (result := checked(self, budgets, baseline, figures, tolerance)).failures:
            raise AssertionError(str(result))
        return result

    def plot(self, figure: str = "memory", *, worker: str | None = None) -> Any:
        """One of the dashboard's Bokeh figures, for ``bokeh.io.show`` or ``save_figure``.

        Parameters
        ----------
        figure
            ``"memory"``, ``"tasks"``, ``"network"``, ``"pairs"``, ``"work"``, ``"supersteps"`` or ``"latency"``.
        worker
            For memory: what this one worker holds, in place of a line for each.
        """
        return from_above("dashboards.plots:of_run")(self, figure, worker)

    def predict(self, workers: Any = None, **options: Any) -> Any:
        """Simulate this run on another shape. The answer has the fields of ``ballast predict --json``.

        Parameters
        ----------
        workers
            A shape, such as ``"8x2GB"``; by default the run's own.
        **options
            ``threads``, ``strategy``, ``network``, ``cores``, ``scale`` and ``group``, as for the command, and
            ``changed``, a dict of the workload's keys.
        """
        return from_above("experiments.what_if:predict")(self, workers, **options)

    def advise(self, *, verify: bool = False, **options: Any) -> Any:
        """Find the least memory that will do, and what more is worth. It has the fields of ``ballast advise --json``.

        Parameters
        ----------
        verify
            Run the advised shape too, if this run is of a script or an experiment.
        **options
            ``machines``, ``deadline``, ``network``, ``cores`` and ``scale``, as for the command, and ``changed``, a
            dict of the workload's keys.
        """
        return from_above("experiments.repeating:verified" if verify else "experiments.what_if:advise")(self, **options)


def from_above(name: str) -> Any:
    """Import a function of a higher layer by name. The import is deferred because that layer imports this one."""
    return pkgutil.resolve_name(f"dask_ballast.{name}")


def accounted(run: Run) -> pd.DataFrame:
    """The run's usage, with a row for each hour and owner."""
    known = evidence(run)
    return account(run.run_id, known.info, known.table)


def checked(
    run: Run,
    budgets: Mapping[str, Any],
    baseline: Run | str | Path | None,
    figures: Sequence[str] | None,
    tolerance: str | float,
) -> Checked:
    """``Run.check`` without raising on a failure."""
    if figures and baseline is None:
        raise BallastError("figures: are held against a baseline; name one")
    if baseline is not None and not isinstance(baseline, Run):
        baseline = _baseline(run, Path(baseline).expanduser())
    figures = [figures] if isinstance(figures, str) else figures or STEADY_FIGURES
    return check(run.run_id, evidence(run), budgets, evidence(baseline) if baseline else None, figures, tolerance)


def _baseline(run: Run, path: Path) -> Run:
    if path.is_file():
        return Run(path)
    name = run.info.get("experiment")
    for other, info in reversed(reader.list_runs(path)):
        if other.stem != run.run_id and (info.get("experiment"), info["status"]) == (name, RunStatus.OK):
            return Run(other)
    raise BallastError(f"{path}: has no other finished run of {name or 'no name'}; name a run's file as the baseline")


def evidence(run: Run) -> Evidence:
    return Evidence(run.info, partial(_read, run))


def _read(run: Run, table: str) -> pd.DataFrame:
    return reader.read_frame(run.path, table) if table in FRAMES else reader.read_sorted(run.path, table)


for _table in set(RUN_TABLES) - set(vars(Run)):
    setattr(Run, _table, property(partial(_read, table=_table), doc=f"The run's {_table}, as a DataFrame."))


class StoredRuns:
    """The part of a ``Store`` that lists and finds runs."""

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
        other_figures = [name for name in OTHER_FIGURES if name in runs]
        runs = runs.reindex(columns=_LEADING + swept_columns(runs) + other_figures + _TRAILING)
        runs[list(FIGURES)] = runs[list(FIGURES)].apply(pd.to_numeric)
        return runs.assign(started=pd.to_datetime(runs["started"], unit="s", utc=True))

    def run(self, run_id: str) -> Run:
        """The run with this id; ``"latest"`` is the last to have ended."""
        return Run(reader.find_run(self.path, run_id))

    def select(self, *names: str) -> pd.DataFrame:
        """The rows of ``runs`` for run ids, ``"latest"``, experiments, ``"experiment:strategy"`` or series."""
        if not all(isinstance(name, str) for name in names):
            raise TypeError("runs are named by text, one to an argument; for a Run, give its run_id")
        runs = self.runs
        if runs.empty:
            raise BallastError(f"{self.path}: holds no runs; make one with 'ballast run' or 'ballast demo'")
        experiments = runs["experiment"].astype("string")
        series = runs["run_id"].map({run_id: info.get("series") for run_id, info in infos(self).items()})
        name_columns = [runs["run_id"], experiments, experiments + ":" + runs["strategy"].astype("string"), series]
        chosen = pd.Series(not names, runs.index)
        for name in names:
            named = next((column.isin([name]) for column in name_columns if column.isin([name]).any()), None)
            if named is None and name != "latest":
                known = {"latest", *experiments.dropna()}
                raise BallastError(f"{self.path}: {unknown('experiment or run', name, known)}")
            chosen |= runs["run_id"] == self.run(name).run_id if named is None else named
        return runs[chosen]


def infos(store: StoredRuns) -> dict[str, dict[str, Any]]:
    """Each run's ``info`` by its id, oldest first. The dicts are cached, so callers must not modify them."""
    return {path.stem: meta for path, meta in reader.list_runs(store.path, store._known)}


def last_of(store: StoredRuns, name: str) -> Run:
    """The last of the runs that ``select`` gives for the name, preferring one that finished."""
    runs = store.select(name)
    finished = runs[runs["status"] == RunStatus.OK]
    return store.run((finished if len(finished) else runs)["run_id"].iloc[-1])


def swept_columns(runs: pd.DataFrame) -> list[str]:
    """The swept keys that these runs have."""
    fixed = {*_LEADING, *OTHER_FIGURES, *_TRAILING}
    return [name for name in runs.columns if name not in fixed and runs[name].notna().any()]
