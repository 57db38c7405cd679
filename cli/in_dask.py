"""``dask ballast``. Every call of ``dask`` loads this, so the commands are imported only when one is asked for."""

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
