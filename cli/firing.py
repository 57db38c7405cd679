"""Runs a scheduled experiment once (a "firing"), writes its report and exports, and finds regressions.

``ballast schedule`` starts a subprocess for each firing, so that a job cannot affect the schedule's process or the next
firing.
"""

from __future__ import annotations

import multiprocessing
import os
import threading
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from dask_ballast.cli.output import configure_process, leave
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import FIRINGS

_CLOSING_SECONDS = 30


def failure(text: str) -> dict[str, Any]:
    return {"outcome": "failure", "runs": [], "report": None, "findings": [{"kind": "failure", "text": text}]}


def fire(file: Path, store: Path) -> dict[str, Any]:
    """Run one firing in a subprocess, and return its outcome, run ids, report and findings."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_subprocess_main, args=(file, store, sender))
    process.start()
    try:
        with receiver:
            sender.close()
            found: dict[str, Any] = receiver.recv()
            return found
    except EOFError:
        process.join(_CLOSING_SECONDS)
        return failure(f"the process that ran {file} ended with status {process.exitcode}")
    except KeyboardInterrupt:
        process.terminate()
        raise
    finally:
        process.join(_CLOSING_SECONDS)
        process.kill()
        process.join()
        process.close()


def _subprocess_main(file: Path, store: Path, pipe: Connection) -> None:
    def exit_with_parent() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    if hasattr(os, "setsid"):
        os.setsid()  # so that Ctrl-C reaches this process only once, through its parent
    os.dup2(2, 1)  # what a job prints must not end up in the JSON
    configure_process()
    threading.Thread(target=exit_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            pipe.send(_run_and_report(file, store))
        except BallastError as error:
            pipe.send(failure(str(error)))
    leave(0)


def _run_and_report(file: Path, store: Path) -> dict[str, Any]:
    from dask_ballast.analysis.compare.history import alarms
    from dask_ballast.analysis.compare.verdict import Alarm, Outcome, outcome_of
    from dask_ballast.analysis.export.formats import FORMATS
    from dask_ballast.analysis.stores import open_store
    from dask_ballast.dashboards.report import write_report
    from dask_ballast.experiments.definition.files import read_experiment
    from dask_ballast.experiments.running import run_all

    try:
        experiment = read_experiment(file)
    except BallastError as error:
        return failure(str(error)) | {"bad_input": True}
    ids = run_all([experiment], store)
    opened = open_store(store)
    found = alarms(opened, ids)
    folder = opened.path / FIRINGS / opened.run(ids[0]).info["series"]
    writers = [partial(write_report, opened, opened.select(*ids), folder / "report.html")] + [
        partial(opened.export, folder / f"runs{FORMATS[name][1]}", *ids, format=name) for name in experiment.exports
    ]
    for write in writers:
        try:
            write()
        except BallastError as error:
            found.append(Alarm(Outcome.FAILURE, str(error)))
    return {
        "outcome": outcome_of(found).value,
        "runs": ids,
        "report": str(folder / "report.html"),
        "findings": [asdict(alarm) for alarm in found],
    }
