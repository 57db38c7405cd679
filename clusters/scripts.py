"""Runs a user's unchanged script against a recorded local cluster, for ``ballast exec``.

The cluster and the recording are in this process. The script runs in a subprocess: see ``script_host.py``.
"""

from __future__ import annotations

import hashlib
import linecache
import logging
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any
from unittest.mock import patch

import dask.config
from distributed import Client

from dask_ballast.analysis.runs import Run
from dask_ballast.clusters import script_host
from dask_ballast.clusters.asked_shape import asked_shape
from dask_ballast.clusters.local import LocalCluster
from dask_ballast.clusters.processes import process_tree, stop
from dask_ballast.clusters.recording import StrategyError, recorded
from dask_ballast.clusters.script_host import Request
from dask_ballast.store.masking import Mask, digest_of
from dask_ballast.store.reader import list_runs, read_table
from dask_ballast.store.schema import Shape
from dask_ballast.store.texts import storable
from dask_ballast.store.units import describe_shape
from dask_ballast.store.writer import SOURCE_SETTING


class ScriptFailed(RuntimeError):
    pass


def last_run_of(script: Path, arguments: Sequence[str], store: Path) -> str | None:
    """The script's latest run on these arguments that got as far as running a task."""
    wanted = (storable(str(script.resolve())), _digest(script, arguments))
    for path, meta in reversed(list_runs(store) if store.is_dir() else []):
        settings = meta["settings"]
        if settings.get("script") != wanted[0]:
            continue
        digest = settings.get("arguments_digest") or _digest(script, settings.get("arguments", []))
        if digest == wanted[1] and len(read_table(path, "tasks", limit=1)):
            return str(path.stem)
    return None


def _digest(script: Path, arguments: Sequence[str]) -> str:
    return digest_of(arguments, script.name) if arguments else ""


def run_script(
    script: Path,
    arguments: Sequence[str],
    shape: Shape | None,
    strategy: str,
    profile: str | None,
    store: Path,
    output_to_stderr: bool = False,
    *,
    threads: int | None = None,
    name: str | None = None,
    logs: int = logging.ERROR,
) -> Run | int:
    """Return the script's run, or its exit status if it never asks for a cluster.

    The cluster starts when the script asks for one. Without ``shape`` it has the shape that the script asks for, with
    ``threads`` if that is given.
    """
    store = store.absolute()
    mask = Mask()
    mask.learn_arguments(arguments)
    settings: dict[str, Any] = {"script": str(script.resolve()), "arguments": mask.arguments(arguments)}
    if settings["arguments"] != list(arguments):
        settings["arguments_digest"] = _digest(script, arguments)
    text = "".join(linecache.updatecache(str(script)))  # read now, before a chdir or an edit
    settings["code"] = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
    mask.learn_code(text)
    # A choice on the command line wins over the script's own configuration.
    chosen = {} if (source := dask.config.get(SOURCE_SETTING)) is True else {SOURCE_SETTING: source}
    with _started(script, arguments, output_to_stderr) as (child, connection):
        if (request := _request(child, connection)) is None:
            return child.wait()
        shape = shape or asked_shape(request.shape_options, threads)
        for file in request.files:
            mask.learn_code("".join(linecache.getlines(file)))
        settings["workers"] = describe_shape(shape)
        with (
            _inherited(request),
            dask.config.set(chosen),
            LocalCluster(shape, silence_logs=logs, **request.worker_options) as cluster,
            Client(cluster) as client,
            suppress(ScriptFailed, StrategyError),
            recorded(client, strategy, store, name or script.name, profile, settings, mask=mask) as run,
        ):
            try:
                with suppress(OSError):  # the script has already exited
                    connection.send(cluster.scheduler_address)
                status = child.wait()
            finally:
                _stop(child)
            if status:
                raise ScriptFailed(f"{script.name} ended with exit status {status}{_error_suffix(connection)}")
    return run


def _error_suffix(connection: Connection) -> str:
    with suppress(EOFError, OSError):
        if connection.poll():
            return f": {connection.recv()}"
    return ""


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
    """Adopt the script's environment, path, configuration and folder, for the scheduler and workers to inherit."""
    with (
        patch.dict(os.environ, request.environment, clear=True),
        patch.object(sys, "path", request.path),
        dask.config.set(request.config),
        chdir(request.folder),
    ):
        yield


def _stop(child: subprocess.Popen[bytes]) -> None:
    if child.poll() is None:
        stop(process_tree(child.pid))
