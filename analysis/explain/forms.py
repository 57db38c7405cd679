"""The records that ``explain`` returns, and their rendering as text, JSON and HTML."""

from __future__ import annotations

import html
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dask.utils import key_split

from dask_ballast.store.enums import Cause
from dask_ballast.store.units import counted, duration, size


@dataclass(frozen=True)
class Place:
    """A line of the user's code. ``role`` says how it is involved, such as "Memory rose at"."""

    role: str
    file: str
    line: int
    # None where the run keeps no source.
    text: str | None
    guessed: bool

    def __str__(self) -> str:
        where = f"{self.role} {self.file}:{self.line}{' (a guess)' if self.guessed else ''}"
        return f"{where}: {self.text}" if self.text else where


# A sentence, the lines of code that it is about, and the sentences that belong under it.
Note = tuple[str, list[Place], list[str]]


@dataclass(frozen=True)
class Death:
    """The explanation of one worker leaving during the run. Retirements use this record too."""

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
    places: list[Place] = field(default_factory=list)

    def lines(self) -> list[str]:
        lines = [f"Running: {self.running}"]
        if self.rss_bytes is not None:
            limit = f" of {size(self.memory_limit_bytes)}" if self.memory_limit_bytes else ""
            lines.append(f"Memory at its last sample: {size(self.rss_bytes)}{limit}.")
        if self.largest_results:
            held = ", ".join(f"{key} ({size(count)})" for key, count in self.largest_results)
            lines.append(f"Largest results held: {held}.")
        if self.cause not in (Cause.RETIRED, Cause.INTERRUPTED):
            results = f"{counted(self.lost_results, 'result')} of {size(self.lost_bytes)}, and "
            lines.append(f"Lost: {results if self.lost_results else ''}{duration(self.lost_seconds)} of work.")
        return [*lines, f"What to do: {self.advice}"]


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    places: list[Place] = field(default_factory=list)


def grouped(deaths: list[Death]) -> list[Note]:
    """One note for each group of deaths with the same cause and line, or the same kind of task."""
    groups: dict[object, list[Death]] = {}
    for death in deaths:
        named = [(place.file, place.line) for place in death.places[:1]]
        kind = named[0] if named else key_split(death.task or "".join(death.candidates[:1]))
        groups.setdefault((death.cause, death.exit_code if death.cause == Cause.CRASH else None, kind), []).append(
            death
        )
    return [_summed(group) for group in groups.values()]


def _summed(group: list[Death]) -> Note:
    """Describe a group by one death, preferably one whose line is not a guess, with the losses of all."""
    example = min(group, key=lambda death: any(place.guessed for place in death.places[:1]))
    if len(group) == 1:
        return example.verdict, example.places, example.lines()
    workers = Counter(death.worker for death in group)
    names = [name if count == 1 else f"{name} {count} times" for name, count in workers.items()]
    listed = ", ".join(names[:6]) + (f" and {len(names) - 6} more" if len(names) > 6 else "")
    span = f"from {duration(group[0].time)} to {duration(group[-1].time)}"
    *lines, advice = replace(
        example,
        lost_results=sum(death.lost_results for death in group),
        lost_bytes=sum(death.lost_bytes for death in group),
        lost_seconds=sum(death.lost_seconds for death in group),
    ).lines()
    lines = [
        line.replace("Lost:", f"Lost in the {len(group)} deaths:", 1) if line.startswith("Lost:") else line
        for line in lines
    ]
    return (
        f"{example.verdict} That happened {len(group)} times in all ({listed}), {span}.",
        example.places,
        [*lines, advice],
    )


@dataclass(frozen=True)
class Explanation:
    run_id: str
    headline: str
    deaths: list[Death]
    findings: list[Finding]
    # The shares of the reserved threads that tasks computed on, and of the reserved memory that was in use.
    cpu_efficiency: float | None = None
    memory_efficiency: float | None = None

    def _efficiencies(self) -> list[str]:
        shares = {"CPU": self.cpu_efficiency, "memory": self.memory_efficiency}
        used = [f"{share:.0%} of the {name}" for name, share in shares.items() if share is not None]
        return [f"It used {' and '.join(used)} that its workers reserved."] * bool(used)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        # A line of code is never wrapped.
        paragraphs = [[_wrapped(self.headline, ""), *self._efficiencies()]]
        for verdict, places, lines in grouped(self.deaths):
            paragraphs.append([_wrapped(verdict, ""), *(f"  {x}" for x in places), *(_wrapped(x, "  ") for x in lines)])
        paragraphs.append(
            [
                x
                for finding in self.findings
                for x in (_wrapped(finding.text, "- "), *(f"    {x}" for x in finding.places))
            ]
        )
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def listed(places: list[Place], lines: list[str]) -> str:
            items = [f"<code>{html.escape(str(place))}</code>" for place in places] + [*map(html.escape, lines)]
            return "<ul>" + "".join(f"<li>{item}</li>" for item in items) + "</ul>" if items else ""

        deaths = "".join(f"<p>{html.escape(verdict)}</p>{listed(*rest)}" for verdict, *rest in grouped(self.deaths))  # type: ignore[arg-type]
        findings = "".join(
            f"<li>{html.escape(finding.text)}{listed(finding.places, [])}</li>" for finding in self.findings
        )
        head = " ".join([f"<strong>{html.escape(self.headline)}</strong>", *self._efficiencies()])
        return f"<div><p>{head}</p>{deaths}<ul>{findings}</ul></div>"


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
