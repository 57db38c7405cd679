"""What the user has said of how a text file is written."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """None leaves it to the file, which must then allow only one reading."""

    encoding: str = "utf-8"
    undecodable: str = "refuse"
    decimal: str | None = None
    date_format: str | None = None
    # How many lines at the top, or which lines.
    skip_rows: int | tuple[int, ...] | None = None
    skip_footer: int | None = None
    # What this file's keys start with, or None if the user has no keys for it.
    prefix: str | None = ""

    def remedy(self, settings: str, otherwise: str) -> str:
        """``settings`` has a {0} before each key."""
        return otherwise if self.prefix is None else "set " + settings.format(self.prefix)


PLAIN = ReadOptions()
