"""The user's script, with what each line cost beside it. A click on a line opens its tasks."""

from __future__ import annotations

import json
from typing import Any

from dask_ballast.analysis.overview import Overview
from dask_ballast.dashboards.blocks import TEMPLATES, Block, text
from dask_ballast.store import reader, units

# A file is shown around its measured lines only.
_CONTEXT_LINES = 2
_MAX_LINES = 200


def script(run: Overview) -> list[Block]:
    block = text()
    block.text = script_html(run)
    return [block] if block.text else []


def script_html(run: Overview) -> str:
    if run.lines.empty:
        return ""
    sources, measured = reader.read_table(run.run.path, "sources"), run.lines.head(_MAX_LINES)
    files = {}
    for file, lines in measured.groupby("file", sort=False):
        texts: dict[int, str] = dict(sources.loc[sources["file"] == file, ["line", "text"]].itertuples(index=False))
        costs = {line["line"]: line | {"shown": json.loads(line["shown"])} for line in lines.to_dict("records")}
        near = {number + offset for number in costs for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
        numbers = {*costs, *(near & texts.keys())}
        files[file] = [(number, texts.get(number, ""), costs.get(number)) for number in sorted(numbers)]
    most: Any = measured["peak_bytes"].fillna(0).max()
    return TEMPLATES.get_template("script.html").render(
        files=files, most=max(most, 1), size=units.size, duration=units.duration
    )
