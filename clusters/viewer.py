"""Starts the dashboard beside a run, in a process of its own so that looking costs the run nothing."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dask_ballast.store.errors import BallastError

# Time for an open page to draw the end of the run.
_LAST_LOOK_SECONDS = 0.7


@contextmanager
def dashboard_beside(store: Path, wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    command = [sys.executable, "-P", "-m", "dask_ballast.dashboards.server", str(store.absolute())]
    # It ends when its input closes, as that does however this process ends.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        assert child.stdout
        if not (address := child.stdout.readline().strip()):
            raise BallastError("the dashboard did not start; run 'ballast dashboard' to see why")
        print(f"Dashboard: {address}live", file=sys.stderr, flush=True)
        try:
            yield
        finally:
            time.sleep(_LAST_LOOK_SECONDS)
            child.terminate()
