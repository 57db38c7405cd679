"""Options, printing and process setup that the commands share.

Commands import everything else inside their functions, to keep ``--help`` fast.
"""

from __future__ import annotations

import json
import logging
import os
import signal
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

import click

from dask_ballast.clusters.deadlines import abandoned_thread
from dask_ballast.store.schema import DEFAULT_STORE
from dask_ballast.store.texts import printable as printable

_FORCED_EXIT_SECONDS = 5
# Exit statuses by the outcome of a comparison. Bad input exits with 2.
EXIT_STATUSES = {"ok": 0, "failure": 1, "regression": 1, "not-compared": 3}

store_option = click.option(
    "--store",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_STORE,
    show_default=True,
    help="The folder that holds the runs.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dashboard_option = click.option("--dashboard", is_flag=True, help="Serve the live dashboard meanwhile.")


def configure_process() -> None:
    """Set up signals, logging and warnings for a process that runs a command."""
    # Treat both as Ctrl-C, so that the same `finally` blocks close the cluster and the run.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    # A client that is closed while reconnecting logs a traceback. Ballast reports a lost scheduler in one line.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    warnings.formatwarning = lambda message, *_, **__: f"ballast: warning: {str(message).removeprefix('Ballast: ')}\n"


def leave(status: int | None) -> NoReturn:
    """Exit. After a job has timed out, force the exit, because Python would wait for its threads for ever."""
    if abandoned_thread.is_set():
        with suppress(OSError):
            sys.stdout.flush()
        timer = threading.Timer(_FORCED_EXIT_SECONDS, os._exit, [status or 0])
        timer.daemon = True
        timer.start()
    sys.exit(status)


def print_table(cells: Any, left: int = 1, columns: list[str] | None = None) -> None:
    """Print anything that ``DataFrame`` accepts, with the first ``left`` columns aligned left.

    Cells are never truncated or interpreted as markup.
    """
    import pandas as pd
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table, drawn = pd.DataFrame(cells, columns=columns), Table(box=None, pad_edge=False)
    for index, column in enumerate(table.columns):
        drawn.add_column(Text(column), justify="left" if index < left else "right")
    for row in table.itertuples(index=False):
        drawn.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=10_000).print(drawn)


def print_json(found: Any) -> None:
    """Print JSON, with a DataFrame as a list of records and dataclasses as objects."""
    if hasattr(found, "to_json"):
        from dask_ballast.analysis.export.values import records_json

        click.echo(records_json(found, indent=2))
    else:
        click.echo(json.dumps(found, indent=2, default=asdict))
