"""The options that ``predict`` and ``advise`` share."""

from __future__ import annotations

import math

import click

from dask_ballast.store.errors import BallastError
from dask_ballast.store.units import link_bytes_per_second


def _speed(context: click.Context, option: click.Parameter, given: str | None) -> float | None:
    try:
        return None if given is None else link_bytes_per_second(given)
    except ValueError:
        raise BallastError(f"--network: cannot read {given!r}; write it like 1Gbit or 100MB/s") from None


def _finite(context: click.Context, option: click.Parameter, given: float | None) -> float | None:
    if given is not None and math.isnan(given):
        raise BallastError("--scale: is not a number; write it like 10")
    return given


def _pairs(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if stray := [text for text in given if "=" not in text]:
        raise BallastError(f"--set: cannot read {stray[0]!r}; write it like model=pregel")
    return {key.strip(): value.strip() for key, _, value in (text.partition("=") for text in given)}


network_option = click.option(
    "--network", "link", metavar="SPEED", callback=_speed, help="Separate hosts, each with this link, such as 1Gbit."
)
scale_option = click.option(
    "--scale",
    type=click.FloatRange(1, 1e9),
    metavar="N",
    callback=_finite,
    help="The job at N times the largest size that its experiment swept.",
)
cores_option = click.option("--cores", type=click.IntRange(1), help="The cores of a host, which its workers share.")
set_option = click.option(
    "--set", "changed", metavar="KEY=VALUE", multiple=True, callback=_pairs, help="Change a built-in workload's key."
)
