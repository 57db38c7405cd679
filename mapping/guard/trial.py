"""The last word on a refused task: it runs in a fork, with no limit, and is stopped when it has touched too much.

A task may map far more than it touches, as ``np.zeros`` does, and plain Dask would finish it.
"""

from __future__ import annotations

import os
import signal
import time
import warnings
from collections.abc import Callable

import psutil

from dask_ballast.mapping.guard.refusals import refusal_in

_LOOK_SECONDS = 0.002
# A fork has none of the worker's other threads, so a task that needs them stands still there.
_STILL_SECONDS = 3.0
_BEYOND_THE_HOST = 3


def fits(run: Callable[[], object], ceiling_bytes: int, refused_past_bytes: int) -> bool:
    """``refused_past_bytes`` is how much the process could map when the task was refused."""
    # A fork's size leaves out the files that the worker has mapped, until it reads them again.
    files_bytes = psutil.Process().memory_info().shared
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if pid == 0:
        code = 0
        try:
            run()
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
            return got_past and not over
        time.sleep(_LOOK_SECONDS)
    too_large = os.waitstatus_to_exitcode(ended[1]) in (_BEYOND_THE_HOST, -signal.SIGKILL)
    return not too_large and ended[2].ru_maxrss * 1024 + files_bytes <= ceiling_bytes
