"""The last word on a refused task: it runs in a fork, with no limit, and is stopped when it has touched too much.

A task may map far more than it touches, as ``np.zeros`` does, and plain Dask would finish it.
"""

from __future__ import annotations

import os
import signal
import time
import warnings
from collections.abc import Callable
from enum import Enum, auto

import psutil

from dask_ballast.mapping.guard.refusals import refusal_in
from dask_ballast.monitor.system import read_proc

_LOOK_SECONDS = 0.002
# A fork has none of the worker's other threads, so a task that needs them stands still there.
_STILL_SECONDS = 3.0
_BEYOND_THE_HOST, _MAPPED_FAR_MORE = 3, 4


class Finding(Enum):
    TOO_LARGE = auto()
    FITS = auto()
    # It fits, though it maps far more.
    SPARSE = auto()
    STOOD_STILL = auto()


def judge(run: Callable[[], object], ceiling_bytes: int, refused_past_bytes: int) -> Finding:
    """``refused_past_bytes`` is how much the process could map when the task was refused."""
    # A fork's size leaves out the files that the worker has mapped, until it reads them again.
    files_bytes = psutil.Process().memory_info().shared
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        code, left = 0, refused_past_bytes - psutil.Process().memory_info().data
        try:
            before = _most_mapped_bytes()
            run()
            code = _MAPPED_FAR_MORE * (_most_mapped_bytes() - before > left + ceiling_bytes // 10)
        except BaseException as error:
            # Any other error is the task's own, and the user is to see it.
            code = _BEYOND_THE_HOST * ((refusal := refusal_in(error)) is not None and refusal.asked_bytes > 0)
        finally:
            os._exit(code)
    child, worked, worked_at, got_past = psutil.Process(pid), (0, 0.0, 0.0), time.monotonic(), False
    while not (ended := os.wait4(pid, os.WNOHANG))[0]:
        memory = child.memory_info()
        got_past |= memory.data > refused_past_bytes + ceiling_bytes // 10
        if (signs := (memory.rss, *child.cpu_times()[:2])) != worked:
            worked, worked_at = signs, time.monotonic()
        over = memory.rss + max(0, files_bytes - memory.shared) > ceiling_bytes
        if over or time.monotonic() - worked_at > _STILL_SECONDS:
            child.kill()
            os.waitpid(pid, 0)
            return Finding.TOO_LARGE if over else Finding.SPARSE if got_past else Finding.STOOD_STILL
        time.sleep(_LOOK_SECONDS)
    code = os.waitstatus_to_exitcode(ended[1])
    if code in (_BEYOND_THE_HOST, -signal.SIGKILL) or ended[2].ru_maxrss * 1024 + files_bytes > ceiling_bytes:
        return Finding.TOO_LARGE
    return Finding.SPARSE if code == _MAPPED_FAR_MORE else Finding.FITS


def _most_mapped_bytes() -> int:
    return 1024 * int(read_proc("status").partition(b"VmPeak:")[2].split()[0])
