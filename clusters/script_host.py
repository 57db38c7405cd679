"""The subprocess in which ``ballast exec`` runs a script.

``LocalCluster`` is patched to connect to the recorded cluster that the parent process (``scripts.py``) starts.
"""

from __future__ import annotations

import json
import linecache
import os
import runpy
import sys
import threading
import time
import traceback
from collections.abc import Generator
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client as connect
from multiprocessing.connection import Connection
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple

import dask.config
import distributed
from distributed.core import Status, rpc
from distributed.deploy import Cluster
from distributed.objects import SchedulerInfo

from dask_ballast.monitor.lines.frames import own_files
from dask_ballast.monitor.lines.origins import noting
from dask_ballast.monitor.patches import Patches
from dask_ballast.store.masking import Mask

# The options of ``LocalCluster`` that a job may depend on, and that say nothing of the shape.
_WORKER_OPTIONS = ("resources", "env", "preload", "preload_argv")
_ERROR_LENGTH = 2000
_until_exit = ExitStack()
_SHAPE_OPTIONS = ("n_workers", "threads_per_worker", "memory_limit")


class Request(NamedTuple):
    """The script's request for a cluster, with the state that a cluster in its own process would inherit."""

    environment: dict[str, str]
    folder: Path
    path: list[str]
    config: dict[str, Any]
    worker_options: dict[str, Any]
    shape_options: dict[str, Any]
    # The files of the user's modules that the script has imported.
    files: list[str]


class _ParentCluster(Cluster):
    """Replaces ``LocalCluster`` with a handle on the parent's cluster, which it can neither scale nor close."""

    parent: ClassVar[Connection]
    _address: ClassVar[str | None] = None
    _request_lock: ClassVar = threading.Lock()

    def __init__(self, *args: Any, asynchronous: bool = False, loop: Any = None, **options: Any) -> None:
        with self._request_lock:
            if _ParentCluster._address is None:
                kept = {name: options[name] for name in _WORKER_OPTIONS if name in options}
                given = dict(zip(("name", *_SHAPE_OPTIONS[:2]), args, strict=False)) | options
                shape = {name: given[name] for name in _SHAPE_OPTIONS if name in given}
                # Send only JSON values: the parent could not unpickle the script's own objects.
                config = json.loads(json.dumps(dask.config.config, skipkeys=True, default=lambda _: None))
                self.parent.send(Request(dict(os.environ), Path.cwd(), sys.path, config, kept, shape, own_files()))
                try:
                    _ParentCluster._address = self.parent.recv()
                except EOFError:  # the parent has printed the error
                    os._exit(1)
                _until_exit.enter_context(noting(str(_ParentCluster._address)))
        self.scheduler = SimpleNamespace(address=self._address)
        super().__init__(asynchronous=asynchronous, loop=loop)  # type: ignore[no-untyped-call]
        if not self.called_from_running_loop:
            self._loop_runner.start()
            self.sync(self._join)  # type: ignore[no-untyped-call]

    async def _join(self) -> _ParentCluster:
        if self.status == Status.created:
            # Not Cluster._start: a scheduler sends worker updates to only one cluster object, which is the parent's.
            self.scheduler_comm = rpc(self._address)
            await self._refresh_info()
            self.status = Status.running
        return self

    async def _refresh_info(self) -> None:
        assert self.scheduler_comm
        self.scheduler_info = SchedulerInfo(await self.scheduler_comm.identity(n_workers=-1))

    def __await__(self) -> Generator[Any, None, _ParentCluster]:
        return self._join().__await__()

    @property
    def workers(self) -> dict[str, SimpleNamespace]:
        if not self.asynchronous and self.status == Status.running:
            self.sync(self._refresh_info)  # type: ignore[no-untyped-call]
        listed = self.scheduler_info["workers"].items()
        return {worker["name"]: SimpleNamespace(worker_address=address, **worker) for address, worker in listed}

    def _ignored(self, *args: Any, **kwargs: Any) -> Any:
        return self if self.asynchronous else None

    scale = adapt = wait_for_workers = _ignored


def _exit_with_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def _masked(error: Exception) -> str:
    """The error with secrets masked. Only this process knows what the script imported and set after its request."""
    mask = Mask()
    mask.learn_environment(os.environ)
    mask.learn_arguments(sys.argv[1:])
    for file in own_files():
        mask.learn_code("".join(linecache.getlines(file)))
    return mask.message(f"{type(error).__name__}: {error}")[:_ERROR_LENGTH]


def main() -> None:
    listener, script = sys.argv[1:3]
    _ParentCluster.parent = connect(listener)
    # A bare Client() makes a LocalCluster, unless the settings name a scheduler.
    dask.config.set({"scheduler-address": None})
    patches = Patches()  # never undone, because threads and exit handlers outlive the script
    for module in (distributed, distributed.deploy):
        patches.attribute(module, "LocalCluster", _ParentCluster)
    # Shutting the cluster down would end the recording before its last rows are fetched.
    patches.attribute(distributed.Client, "shutdown", distributed.Client.close)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sys.argv = sys.argv[2:]
    sys.path.insert(0, str(Path(script).resolve().parent))
    _until_exit.enter_context(noting())  # a script may build its graph before it asks for a cluster
    try:
        runpy.run_path(script, run_name="__main__")
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if _ParentCluster._address:
            with suppress(OSError):
                _ParentCluster.parent.send(_masked(error))
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)
