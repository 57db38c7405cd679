"""Serves the dashboard during a run, from a subprocess so that viewing it does not slow the run."""

from __future__ import annotations

import shlex
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dask_ballast.store.errors import BallastError

_SERVER = ("-P", "-m", "dask_ballast.dashboards.server")
# The server exits once its pages show the run's end, or after a timeout much shorter than this.
_ENDING_SECONDS = 30


@contextmanager
def dashboard_beside(store: Path, wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    reopen = shlex.join(["ballast", "dashboard", "--store", str(store.absolute())])
    # The server also exits when its stdin closes, which happens however this process ends.
    with subprocess.Popen(
        [sys.executable, *_SERVER, str(store.absolute()), reopen],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as child:
        assert child.stdout
        if not (address := child.stdout.readline().strip()):
            raise BallastError("the dashboard did not start; run 'ballast dashboard' to see why")
        print(f"Dashboard: {address}live", file=sys.stderr, flush=True)
        try:
            yield
        finally:
            try:
                with suppress(subprocess.TimeoutExpired):
                    child.communicate("\n", _ENDING_SECONDS)
            finally:
                child.terminate()
            with suppress(OSError):  # the terminal has gone
                print(f"To see the run again, start this and choose Live: {reopen}", file=sys.stderr, flush=True)
