"""The ``dask ballast`` subcommand. Every ``dask`` command loads this module, so it imports the CLI lazily."""

from __future__ import annotations

import click


class _Forwarding(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args
        return args

    def invoke(self, ctx: click.Context) -> None:
        from dask_ballast.cli.main import main

        main(ctx.args, "dask ballast")


ballast = _Forwarding("ballast", help="Place tasks by memory, record every worker, and compare runs.")
