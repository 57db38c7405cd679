"""``BallastError``, which every layer raises for bad input. It is in the lowest layer so that all can import it."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class BallastError(ValueError):
    """Bad input or a refusal. The message is one line that names the place and the remedy."""


def unknown(what: str, given: str, known: Iterable[str]) -> str:
    """The message for a name that is not among ``known``, with the nearest one if there is any."""
    names = sorted(known)
    near = difflib.get_close_matches(given.lower(), names, n=1)
    remedy = f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(names)}"
    return f"unknown {what} {given!r}; {remedy}"
