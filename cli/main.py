"""The entry point: lists the commands, and turns errors into one line and an exit status."""

from __future__ import annotations

import signal
import sys
import warnings

import click

from dask_ballast.cli import compare, demo, exec_, explain, export, report, run, runs
from dask_ballast.store.errors import BallastError


@click.group(
    commands=[
        demo.demo,
        run.run,
        exec_.exec_,
        runs.runs,
        explain.explain,
        report.report,
        compare.compare,
        export.export,
    ]
)
@click.version_option(package_name="dask-ballast")
def ballast() -> None:
    """Place Dask's tasks by memory, record every worker, and compare runs."""


def main() -> None:
    # Both leave through the same `finally` blocks as Ctrl-C, which close the cluster and the run.
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"ballast: warning: {message}\n"
    try:
        sys.exit(ballast(prog_name="ballast", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(f"{error.format_message()} See 'ballast --help'.", 2)
    except BallastError as error:
        _fail(str(error), 2)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)


def _fail(message: str, status: int) -> None:
    click.echo(f"ballast: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
