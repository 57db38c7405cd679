"""``advise --verify``: runs a stored run's work again, on the advised shape."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from dask_ballast.analysis.runs import Run
from dask_ballast.clusters.scripts import run_script
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.experiments.running import run_all
from dask_ballast.experiments.what_if import advise
from dask_ballast.prediction.advice import Advice
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import SUFFIX
from dask_ballast.store.shapes import parse_shape


def verified(run: Run, **options: Any) -> Advice:
    """The advice for a run, with the measurements of a real run on the advised shape."""
    if any(options.get(name) for name in ("scale", "network", "cores")):
        raise BallastError(
            "--verify: runs on this machine, at the run's own size; leave out --scale, --network and --cores"
        )
    _require_repeatable(run)
    advice = advise(run, **options)
    again = _repeat(run, advice.workers, advice.threads, advice.strategy, options.get("changed") or {})
    figures = again.info.get("figures", {})
    measured = {name: figures.get(name) for name in ("seconds", "worker_deaths", "peak_worker_bytes", "overflow_bytes")}
    return replace(advice, measured={"run_id": again.run_id, "status": again.status, **measured})


def _require_repeatable(run: Run) -> None:
    settings = run.info["settings"]
    if "arguments_digest" in settings:
        raise BallastError(f"--verify: the arguments of run {run.run_id} are masked; run ballast exec with the options")
    if "workload" not in settings and not Path(settings.get("script", "")).is_file():
        raise BallastError(
            f"--verify: run {run.run_id} has no script or experiment to run again; try the shape yourself"
        )


def _repeat(run: Run, workers: str, threads: int, strategy: str, changed: dict[str, str]) -> Run:
    """Run the same work under another experiment name, so that the original's history is unchanged."""
    info, store, shape = run.info, run.path.parent, parse_shape(workers, threads)
    settings, name = info["settings"], f"{info['experiment']}, verified"[-200:]
    if "workload" not in settings:
        again = run_script(
            Path(settings["script"]), settings["arguments"], shape, strategy, None, store, True, name=name
        )
        if isinstance(again, int):
            raise BallastError(f"--verify: {settings['script']} started no cluster this time; run it in its own folder")
        return again
    workload = {key: value for key, value in settings["workload"].items() if value is not None}
    workload |= {key: _value(str(text)) for key, text in changed.items()}
    cluster = {"workers": [{"memory": worker.memory_bytes, "threads": threads} for worker in shape]}
    keys = {"name": name, "strategy": strategy, "cluster": cluster, "workload": workload}
    (run_id,) = run_all(
        [build_experiment(keys | {key: settings[key] for key in ("seed", "timeout")}, store, name)], store
    )
    return Run(store / f"{run_id}{SUFFIX}")


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
