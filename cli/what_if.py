"""The options that ``predict`` and ``advise`` share."""

from __future__ import annotations

import click

from dask_ballast.store.errors import BallastError


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if stray := [text for text in given if "=" not in text]:
        raise BallastError(f"--set: cannot read {stray[0]!r}; write it like model=pregel")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in given)}


network_option = click.option("--network", metavar="SPEED", help="Separate hosts, each with this link, such as 1Gbit.")
scale_option = click.option(
    "--scale",
    type=click.FloatRange(1, 1e9),
    metavar="N",
    help="The job at N times the largest size that its experiment swept.",
)
cores_option = click.option("--cores", type=click.IntRange(1), help="The cores of a host, which its workers share.")
set_option = click.option(
    "--set", "changed", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="Change a built-in workload's key."
)
