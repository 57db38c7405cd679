"""What ``explain`` found, and its forms as text, JSON and HTML."""

from __future__ import annotations

import html
import textwrap
from dataclasses import asdict, dataclass
from typing import Any

from dask_ballast.store.enums import Cause
from dask_ballast.store.units import counted, duration, size


@dataclass(frozen=True)
class Death:
    """What is said of a worker that left during the run. A retirement is told in the same form."""

    worker: str
    time: float
    # The text of a ``Cause``, but "unknown" for a worker that vanished.
    cause: str
    exit_code: int | None
    # The one task that was running. With several, or where no nanny could tell, there are only candidates.
    task: str | None
    candidates: list[str]
    rss_bytes: int | None
    memory_limit_bytes: int | None
    largest_results: list[tuple[str, int]]
    lost_results: int
    lost_bytes: int
    lost_seconds: float
    verdict: str
    running: str
    advice: str

    def lines(self) -> list[str]:
        lines = [f"Running: {self.running}"]
        if self.rss_bytes is not None:
            limit = f" of {size(self.memory_limit_bytes)}" if self.memory_limit_bytes else ""
            lines.append(f"Memory at its last sample: {size(self.rss_bytes)}{limit}.")
        if self.largest_results:
            held = ", ".join(f"{key} ({size(count)})" for key, count in self.largest_results)
            lines.append(f"Largest results held: {held}.")
        if self.cause != Cause.RETIRED:
            results = f"{counted(self.lost_results, 'result')} of {size(self.lost_bytes)}, and "
            lines.append(f"Lost: {results if self.lost_results else ''}{duration(self.lost_seconds)} of work.")
        return [*lines, f"What to do: {self.advice}"]


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str


@dataclass(frozen=True)
class Explanation:
    run_id: str
    headline: str
    deaths: list[Death]
    findings: list[Finding]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        paragraphs = [_wrapped(self.headline, "")]
        for death in self.deaths:
            paragraphs.append("\n".join([_wrapped(death.verdict, ""), *(_wrapped(x, "  ") for x in death.lines())]))
        if self.findings:
            paragraphs.append("\n".join(_wrapped(finding.text, "- ") for finding in self.findings))
        return "\n\n".join(paragraphs)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def listed(lines: list[str]) -> str:
            return "<ul>" + "".join(f"<li>{html.escape(line)}</li>" for line in lines) + "</ul>"

        deaths = "".join(f"<p>{html.escape(death.verdict)}</p>{listed(death.lines())}" for death in self.deaths)
        findings = listed([finding.text for finding in self.findings])
        return f"<div><p><strong>{html.escape(self.headline)}</strong></p>{deaths}{findings}</div>"


def _wrapped(text: str, lead: str) -> str:
    # Keys are never broken, so that they can be searched for.
    indent = "    " if lead == "  " else "  "
    return textwrap.fill(
        text,
        100,
        initial_indent=lead,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
