"""A run's predictions, beside what was measured."""

from __future__ import annotations

from typing import Any

import numpy as np
from bokeh.models import HBar, Plot, Segment

from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.dashboards.spread import AXES
from dask_ballast.dashboards.style import INK, PALETTE, columns, from_zero, hover, name_ticks, panel, slots
from dask_ballast.prediction.results import Prediction

_MOST = 12
_FIGURES = ("seconds", "peak_memory_bytes", "network_bytes")
_NOTE = (
    "Hatched bars are simulated by ballast predict, and were not measured. The line is the likely range of the time."
)


def predicted(measured: dict[str, Any], predictions: list[Prediction]) -> list[Block]:
    if not (predictions := predictions[-_MOST:]):
        return []
    rows = [(each.label, each.lines(), each.caveats) for each in predictions]
    plots = [_bars(name, measured.get(name), predictions) for name in _FIGURES]
    return [text("heading", "Predictions", _NOTE), text("predictions", rows), plots]


def _bars(name: str, measured: float | None, predictions: list[Prediction]) -> Plot:
    title, unit, divisor = AXES[name]
    values = np.array([measured, *(None if each.failure else getattr(each, name) for each in predictions)], float)
    spans = [(at, each) for at, each in enumerate(predictions, 1) if name == "seconds" and not each.failure]
    top = max([np.nan_to_num(values).max() / divisor, *(each.seconds_high for _, each in spans)])
    plot = panel(title, unit, "", from_zero(top), slots(len(values), downward=True), height=90 + 26 * len(values))
    labels = ["measured", *(f"predicted {at}" for at in range(1, len(values)))]
    name_ticks(plot.yaxis, labels, len(labels), letters=14)
    plot.ygrid.visible = False
    count = len(predictions)
    source = columns(
        y=list(range(len(values))), value=values / divisor, label=labels,
        alpha=[0.9] + [0.15] * count, hatch=[" "] + ["/"] * count,
    )  # fmt: skip
    look: Any = {"fill_color": PALETTE[0], "line_color": PALETTE[0], "hatch_color": PALETTE[0]}
    glyph = HBar(y="y", right="value", height=0.65, fill_alpha="alpha", hatch_pattern="hatch", **look)
    hover(plot, [plot.add_glyph(source, glyph, name="predicted")], ("", "@label"), (unit, "@value{0,0.[00]}"))
    ends = columns(
        y=[at for at, _ in spans], low=[p.seconds_low for _, p in spans], high=[p.seconds_high for _, p in spans]
    )
    plot.add_glyph(ends, Segment(x0="low", x1="high", y0="y", y1="y", line_color=INK, line_width=2))
    return plot
