"""The entry point: lists the commands, and turns errors into one line and an exit status."""

from __future__ import annotations

from importlib import import_module

import click

from dask_ballast.cli.output import configure_process, leave
from dask_ballast.store.errors import BallastError

# Each name is both a module in this package and the click command in it.
_COMMANDS = (
    "demo run exec_ runs explain report compare check usage export dashboard schedule prune calibrate predict advise"
)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    commands=[getattr(import_module(f"dask_ballast.cli.{name}"), name) for name in _COMMANDS.split()],
)
@click.version_option(package_name="dask-ballast")
def ballast() -> None:
    """Place Dask's tasks by memory, record every worker, and compare runs."""


def main(arguments: list[str] | None = None, name: str = "ballast") -> None:
    configure_process()
    try:
        leave(ballast(arguments, prog_name=name, standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.ClickException as error:
        _fail(f"{error.format_message()} See '{name} --help'.", 2)
    except BallastError as error:
        _fail(str(error), 2)
    except (click.Abort, KeyboardInterrupt):
        _fail("interrupted", 130)


def _fail(message: str, status: int) -> None:
    click.echo(f"ballast: {' '.join(message.splitlines())}", err=True)
    leave(status)
