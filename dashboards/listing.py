"""The view that lists experiments and runs."""

from __future__ import annotations

from typing import Any

import pandas as pd
from bokeh.models import CustomJSCompare
from bokeh.models.widgets import DataTable, HTMLTemplateFormatter, Select, TableColumn, TextInput

from dask_ballast.analysis.compare.conditions import series_goes_on, without_superseded
from dask_ballast.analysis.compare.contest import FAILURES
from dask_ballast.analysis.compare.summary import FORMS, SIZES, UNNAMED, by_experiment, variant_labels
from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, html, text
from dask_ballast.dashboards.style import columns
from dask_ballast.store.enums import RunStatus

_EXPERIMENTS = 10
_STATUSES: list[str | None] = ["any status", *map(str, RunStatus)]
_TEXT_COLUMNS = {"experiment": 150, "variant": 260, "status": 80}  # column widths in pixels
_NUMBER_COLUMNS = {"seconds": "time", **SIZES, "worker_deaths": "deaths"}
# Sorts NaN last in both directions. Bokeh negates the result for a descending sort, so the code reads the direction.
# Some Bokeh versions pass ``args`` as one list, hence ``flat()``.
_EMPTY_LAST = """
    if (!isNaN(x) && !isNaN(y)) return Math.sign(x - y)
    const ascending = Bokeh.index.find_one([table].flat()[0]).grid.getSortColumns()[0].sortAsc
    return (isNaN(x) - isNaN(y)) * (ascending ? 1 : -1)
"""
_NUMBER_HEADERS = (
    f".slick-header-column:nth-last-child(-n + {len(_NUMBER_COLUMNS)}) .slick-column-name {{ float: right }}"
)
_LINK = '<a href="run?id=<%- encodeURIComponent(value) %>" style="color: #005a8e"><%- value %></a>'


class Listing:
    def __init__(self) -> None:
        self._experiments = text()
        self._search = TextInput(placeholder="Filter by run, experiment or variant", width=340, margin=(4, 12, 8, 0))
        self._status = Select(value="any status", options=_STATUSES, margin=(4, 0))
        self._search.on_change("value_input", self._filter)
        self._status.on_change("value", self._filter)
        self._source = columns("run_id", *_TEXT_COLUMNS, *_NUMBER_COLUMNS)
        listed = [TableColumn(field="run_id", title="run", width=170, formatter=HTMLTemplateFormatter(template=_LINK))]
        listed += [TableColumn(field=name, title=name, width=width) for name, width in _TEXT_COLUMNS.items()]
        sorter = CustomJSCompare(code=_EMPTY_LAST)
        for name, title in _NUMBER_COLUMNS.items():
            shown = HTMLTemplateFormatter(template=f'<div style="text-align: right"><%- {name}_text %></div>')
            listed.append(TableColumn(field=name, title=title, width=90, formatter=shown, sorter=sorter))
        table = DataTable(
            source=self._source, columns=listed, index_position=None, selectable=False, reorderable=False,
            sizing_mode="stretch_width", height=520, margin=0, stylesheets=[_NUMBER_HEADERS],
        )  # fmt: skip
        sorter.args = {"table": table}
        self.blocks: list[Block] = [self._experiments, [self._search, self._status], [table]]

    def show(self, store: StoredRuns) -> None:
        runs, known = store.runs, infos(store)
        groups = by_experiment(runs[::-1])
        rows = [_progress(name, group, known) for name, group in list(groups.items())[:_EXPERIMENTS]]
        self._experiments.text = html("experiments", rows, len(groups) - _EXPERIMENTS)
        labels = pd.concat([variant_labels(group) for group in groups.values()])
        self._runs = runs.assign(experiment=runs["experiment"].fillna(UNNAMED), variant=labels)[::-1]
        self._filter("", None, None)

    def _filter(self, attr: str, old: Any, new: Any) -> None:
        runs = self._runs
        if self._status.value in list(RunStatus):
            runs = runs[runs["status"] == self._status.value]
        for word in self._search.value_input.lower().split():
            described = (runs["run_id"] + " " + runs["experiment"] + " " + runs["variant"]).str.lower()
            runs = runs[described.str.contains(word, regex=False)]
        data: dict[str, Any] = {name: runs[name].tolist() for name in ("run_id", *_TEXT_COLUMNS)}
        for name in _NUMBER_COLUMNS:
            data |= {name: runs[name].to_numpy(float), f"{name}_text": list(map(FORMS[name], runs[name]))}
        self._source.data = data


def _progress(name: str, newest_first: pd.DataFrame, known: dict[str, dict[str, Any]]) -> dict[str, Any]:
    runs = without_superseded(newest_first, known)
    described = [known[run_id] for run_id in runs["run_id"] if run_id in known] or [{}]
    series = [info for info in described if info.get("series") == described[0].get("series")]
    running = sum(info.get("status") == RunStatus.RUNNING for info in series)
    return {
        "name": name,
        "runs": len(runs),
        "failed": int(runs["status"].isin(FAILURES).sum()),
        "interrupted": int((runs["status"] == RunStatus.INTERRUPTED).sum()),
        "done": len(series) - running,
        "planned": described[0].get("planned", len(series)),
        "running": running or series_goes_on(known, newest_first["run_id"].iloc[0]),
    }
