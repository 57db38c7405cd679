"""The report: the dashboard's views in one HTML file that needs no network."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from bokeh.embed import components
from bokeh.resources import Resources

from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.conditions import series_of
from dask_ballast.analysis.compare.summary import by_experiment
from dask_ballast.analysis.overview import Overview
from dask_ballast.analysis.runs import StoredRuns, accounted, infos
from dask_ballast.analysis.sharing import shareable
from dask_ballast.analysis.usage.prices import prices
from dask_ballast.dashboards.blocks import CSS, TEMPLATES, Block
from dask_ballast.dashboards.comparison import comparison
from dask_ballast.dashboards.run_view import RunView
from dask_ballast.dashboards.trend import trend
from dask_ballast.dashboards.usage import usage
from dask_ballast.store.errors import BallastError


def write_report(
    store: StoredRuns, runs: pd.DataFrame, output: Path, series: str | None = None, opening: Sequence[Block] = ()
) -> None:
    """Write each experiment's comparison, trend (if any) and leading variant's median run, then the runs' usage."""
    with shareable(store, runs) as shared:
        _write(*shared, output, series, opening)


def _write(store: StoredRuns, runs: pd.DataFrame, output: Path, series: str | None, opening: Sequence[Block]) -> None:
    experiments, stored = by_experiment(runs), by_experiment(store.runs)
    blocks: list[Block] = [*opening]
    for name, group in experiments.items():
        decision = decide(store, group, series)
        blocks += comparison(store, name, decision, linked=False)
        history = stored[name][stored[name]["started"] <= group["started"].max()]
        if series_of(history, infos(store)).nunique() > 1 or (len(group) > 2 and not decision.series):
            blocks += trend(store, name, history, linked=False)
        view = RunView(overview := Overview(store.run(decision.leading_run)), linked=False)
        view.show(overview)
        blocks += view.top + view.rest
    blocks += usage(pd.concat([accounted(store.run(run_id)) for run_id in runs["run_id"]]), prices(), None, set())
    plots = [plot for block in blocks if isinstance(block, list) for plot in block]
    script, divs = components(plots) if plots else ("", ())
    placed = iter(divs)
    info = store.run(runs["run_id"].iloc[-1]).info
    contents: list[tuple[str, str]] = []

    def anchored(heading: re.Match[str]) -> str:
        contents.append((heading[1], re.sub("<.*?>", "", heading[2])))
        return f'<h{heading[1]} id="part-{len(contents)}">{heading[2]}</h{heading[1]}>'

    # A regex is safe here: user text is escaped, so every tag comes from a template.
    laid_out = [
        [next(placed) for _ in block]
        if isinstance(block, list)
        else re.sub(r"<h([12])>(.*?)</h\1>", anchored, block.text)
        for block in blocks
    ]
    page = TEMPLATES.get_template("report.html").render(
        title=", ".join(experiments),
        blocks=laid_out,
        contents=contents,
        provenance=f"Recorded on {info['machine']['cores']} cores with distributed {info['versions']['distributed']}.",
        css=CSS,
        bokeh=Resources(mode="inline", components=["bokeh"]).render(),
        script=script,
    )
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, "utf-8")
    except OSError as error:
        raise BallastError(f"{output}: cannot be written ({error.strerror}); choose another path") from None
