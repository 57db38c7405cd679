"""What a run keeps about where it was made, and how a reader tells that its writer is gone."""

from __future__ import annotations

import os
import platform
import socket
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

_PACKAGES = ("dask-ballast", "dask", "distributed", "numpy", "pandas", "numba", "pyarrow")
# A writer on another host cannot be looked up, so silence this long counts as its death.
_SILENCE_SECONDS = 60


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def machine() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "platform": platform.platform(),
        "cores": os.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
    }


def this_writer() -> dict[str, Any]:
    return {"host": socket.gethostname(), "pid": os.getpid(), "born": psutil.Process().create_time()}


def writer_is_alive(writer: dict[str, Any], written_at: float) -> bool:
    if writer["host"] != socket.gethostname():
        return time.time() - written_at < _SILENCE_SECONDS
    try:
        process = psutil.Process(writer["pid"])
        # The birth time tells the writer from a later process that was given its pid.
        return bool(abs(process.create_time() - writer["born"]) < 2 and process.status() != "zombie")
    except psutil.NoSuchProcess:
        return False


def without_folders(workload: dict[str, Any]) -> dict[str, Any]:
    """A workload's settings with files by name alone. Digests say what was in them, wherever they were."""
    return {
        key: Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value
        for key, value in workload.items()
    }
