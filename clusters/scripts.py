"""Runs a user's unchanged script against a recorded local cluster."""

from __future__ import annotations

import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from unittest.mock import patch

import dask.config
from distributed import Client

from dask_ballast.analysis.runs import Run
from dask_ballast.clusters import script_host
from dask_ballast.clusters.local import LocalCluster
from dask_ballast.clusters.processes import family_of, stop
from dask_ballast.clusters.recording import StrategyError, recorded
from dask_ballast.clusters.script_host import Request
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
) -> Run | int:
    """The cluster starts when the script asks for one. If it never does, its exit status is all there is."""
    store = store.absolute()
    # The arguments are not stored: they may hold secrets.
    settings = {"script": str(script.resolve()), "workers": describe_shape(shape)}
    with _started(script, arguments, output_to_stderr) as (child, connection):
        if (request := _request(child, connection)) is None:
            return child.wait()
        with (
            _inherited(request),
            LocalCluster(shape, silence_logs=logging.ERROR, **request.worker_options) as cluster,
            Client(cluster) as client,
            suppress(ScriptFailed, StrategyError),
            recorded(client, strategy, store, script.name, profile, settings) as run,
        ):
            try:
                with suppress(OSError):  # it has ended meanwhile
                    connection.send(cluster.scheduler_address)
                status = child.wait()
            finally:
                _stop(child)
            if status:
                raise ScriptFailed(f"{script.name} ended with exit status {status}")
    return run


@contextmanager
def _started(
    script: Path, arguments: Sequence[str], output_to_stderr: bool
) -> Iterator[tuple[subprocess.Popen[bytes], Connection]]:
    with Listener() as listener:
        host = f"from {script_host.__name__} import main; main()"
        command = [sys.executable, "-P", "-c", host, str(listener.address), str(script), *arguments]
        with subprocess.Popen(command, stdout=sys.stderr if output_to_stderr else None) as child:
            try:
                with listener.accept() as connection:
                    yield child, connection
            finally:
                _stop(child)


def _request(child: subprocess.Popen[bytes], connection: Connection) -> Request | None:
    with suppress(EOFError, OSError):
        # A process that the script forked may keep the connection open after its end.
        while child.poll() is None:
            if connection.poll(0.1):
                request: Request = connection.recv()
                return request
    return None


@contextmanager
def _inherited(request: Request) -> Iterator[None]:
    """The scheduler runs in this process, and the workers are its children."""
    with (
        patch.dict(os.environ, request.environment, clear=True),
        patch.object(sys, "path", request.path),
        dask.config.set(request.config),
        chdir(request.folder),
    ):
        yield


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        stop(family_of(child.pid))
