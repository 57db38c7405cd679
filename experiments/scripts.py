"""Runs a user's unchanged script against a recorded local cluster."""

from __future__ import annotations

import logging
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Client

from dask_ballast.analysis.runs import Run
from dask_ballast.experiments import script_host
from dask_ballast.experiments.clusters import LocalCluster
from dask_ballast.experiments.recording import StrategyError, recorded
from dask_ballast.store.reader import list_runs
from dask_ballast.store.schema import Shape
from dask_ballast.store.units import describe_shape


class ScriptFailed(RuntimeError):
    pass


def last_run_of(script: Path, store: Path) -> str | None:
    """The script's latest run that got as far as running a task."""
    for path, meta in reversed(list_runs(store) if store.is_dir() else []):
        if meta["settings"].get("script") == str(script.resolve()) and len(Run(path).tasks):
            return str(path.stem)
    return None


def run_script(
    script: Path,
    arguments: Sequence[str],
    shape: Shape,
    strategy: str,
    profile: str | None,
    store: Path,
    output_to_stderr: bool = False,
) -> Run:
    # Workers inherit this path, and so can import the modules beside the script.
    sys.path.append(str(script.resolve().parent))
    # The arguments are not stored: they may hold secrets.
    settings = {"script": str(script.resolve()), "workers": describe_shape(shape)}
    with (
        LocalCluster(shape, silence_logs=logging.ERROR) as cluster,
        Client(cluster) as client,
        suppress(ScriptFailed, StrategyError),
        recorded(client, strategy, store, script.name, profile, settings) as run,
    ):
        command = [
            sys.executable,
            "-m",
            script_host.__name__,
            cluster.scheduler_address,
            str(script),
            *arguments,
        ]
        with subprocess.Popen(command, stdout=sys.stderr if output_to_stderr else None) as child:
            try:
                status = child.wait()
            finally:
                _stop(child)
        if status:
            raise ScriptFailed(f"{script.name} ended with exit status {status}")
    return run


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [*psutil.Process(child.pid).children(recursive=True), psutil.Process(child.pid)]
            for process in family:
                process.terminate()
            for process in psutil.wait_procs(family, timeout=3)[1]:
                process.kill()
