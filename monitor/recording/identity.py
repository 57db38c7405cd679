"""Has each client of this process send its user's name with the graphs that it submits.

It is imported with the package, so it loads nothing of distributed, and waits until the program does.
"""

from __future__ import annotations

import getpass
import sys
from contextlib import suppress
from functools import wraps
from typing import Any

import dask.config

USER_KEY = "ballast-user"


def user_name() -> str | None:
    if (given := dask.config.get("ballast.user", None)) is not None:
        return str(given)
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None


def name_clients() -> None:
    if not _wrap_client():
        sys.meta_path.insert(0, _AfterImport())


class _AfterImport:
    """A no-op import hook that patches ``Client`` at the first import after ``distributed.client`` defines it."""

    def find_spec(self, *args: Any, **options: Any) -> None:
        if _wrap_client():
            # A new list: shrinking the old one would make the import in progress skip a finder.
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def _wrap_client() -> bool:
    if not (client := getattr(sys.modules.get("distributed.client"), "Client", None)):
        return False
    send = client._send_to_scheduler

    @wraps(send)
    def send_named(self: Any, msg: dict[str, Any]) -> None:
        # A scheduler without Ballast ignores the extra key in the span metadata.
        if msg.get("op") == "update-graph" and isinstance(
            metadata := getattr(msg.get("span_metadata"), "data", 0), dict
        ):
            msg["span_metadata"].data = metadata | {USER_KEY: user_name()}
        send(self, msg)

    client._send_to_scheduler = send_named
    return True
