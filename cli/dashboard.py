"""``ballast dashboard``: serves the dashboard for a store."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from dask_ballast.cli.output import store_option


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8790, show_default=True, help="0 takes a free one.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on. There is no login.")
@click.option("--prefix", default="", metavar="PATH", help="Its path behind a proxy, such as /user/NAME/proxy/8790/.")
@click.option(
    "--allow-origin",
    "origins",
    multiple=True,
    metavar="HOST",
    help="The proxy's host. Repeatable.",
)
@store_option
def dashboard(port: int, host: str, prefix: str, origins: tuple[str, ...], store: Path) -> None:
    """Show running and stored runs in a browser, until Ctrl-C."""
    from dask_ballast.dashboards.server import serve

    with suppress(KeyboardInterrupt):
        serve(store, host, port, lambda address: click.echo(f"Dashboard: {address}"), prefix, origins)
