"""The versions, machine and process that a run records, and the check of whether its writer is still alive."""

from __future__ import annotations

import os
import platform
import socket
import time
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil

_PACKAGES = ("dask-ballast", "dask", "distributed", "numpy", "pandas", "numba", "pyarrow")
# A writer on another host cannot be checked, so it counts as dead after this long without a write. That allows for
# clock skew, file system caches and suspended batch jobs.
_SILENCE_SECONDS = 7 * 24 * 3600


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):  # a scheduler that records may have a light install
            found[name] = version(name)
    return found


def machine() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def this_writer() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}


def writer_is_alive(writer: dict[str, Any], written_at: float, silence_seconds: float = _SILENCE_SECONDS) -> bool:
    if writer["host"] != socket.gethostname():
        return time.time() - written_at < silence_seconds
    try:
        process = psutil.Process(writer["pid"])
        # The birth time tells the writer from a later process that was given its pid.
        return bool(abs(process.create_time() - writer["born"]) < 2 and process.status() != "zombie")
    except psutil.NoSuchProcess:
        return False


def without_folders(workload: dict[str, Any]) -> dict[str, Any]:
    """A workload's settings with absolute paths reduced to file names. Digests identify the files' contents."""
    return {
        key: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for key, value in workload.items()
    }
