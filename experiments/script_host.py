"""The process in which ``ballast exec`` runs a script: any local cluster that it asks for is Ballast's."""

from __future__ import annotations

import inspect
import os
import runpy
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import dask.config
import distributed


class _Borrowed:
    """Stands in for ``LocalCluster``. Its shape is set by ``--workers``, and it outlives the script."""

    dashboard_link = ""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.scheduler_address = dask.config.get("scheduler-address")

    def __enter__(self) -> _Borrowed:
        return self

    def _ignored(self, *args: Any, **kwargs: Any) -> None:
        pass

    __exit__ = close = scale = adapt = wait_for_workers = _ignored

    def get_client(self) -> distributed.Client:
        return distributed.Client()


def _redirect_clients() -> None:
    connect: Any = distributed.Client.__init__
    own = set(inspect.signature(connect).parameters)

    def redirected(client: distributed.Client, address: Any = None, *args: Any, **options: Any) -> None:
        if isinstance(address, _Borrowed) or (address is None and not options.get("scheduler_file")):
            address, options = None, {name: value for name, value in options.items() if name in own}
        connect(client, address, *args, **options)

    distributed.Client.__init__ = redirected  # type: ignore[assignment, method-assign]
    # Shutting the cluster down would end the recording before its last rows are fetched.
    distributed.Client.shutdown = distributed.Client.close  # type: ignore[method-assign]
    for module in (distributed, distributed.deploy):
        module.LocalCluster = _Borrowed  # type: ignore[attr-defined]


def _exit_with_parent() -> None:
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def main() -> None:
    address, script = sys.argv[1:3]
    dask.config.set({"scheduler-address": address})
    _redirect_clients()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sys.argv, sys.path[0] = sys.argv[2:], str(Path(script).resolve().parent)
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != script:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


if __name__ == "__main__":
    main()
