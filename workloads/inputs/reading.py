"""The user's options for reading a text file."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """An option that is None is detected from the file, which is refused if it is ambiguous."""

    encoding: str = "utf-8"
    undecodable: str = "refuse"
    decimal: str | None = None
    date_format: str | None = None
    # A number of lines at the top, or a tuple of line numbers.
    skip_rows: int | tuple[int, ...] | None = None
    skip_footer: int | None = None
    # The prefix of this file's experiment keys, such as "queries_", or None if it has no keys.
    prefix: str | None = ""

    def remedy(self, settings: str, otherwise: str) -> str:
        """Advice to set ``settings``, in which {0} stands for the prefix; or ``otherwise`` if the file has no keys."""
        return otherwise if self.prefix is None else "set " + settings.format(self.prefix)


PLAIN = ReadOptions()
