"""The page in Dask's own dashboard: each worker's current memory, and the tasks that are held back."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from bokeh.document import Document
from bokeh.models import Column, HBar, Range1d, Segment
from bokeh.models.widgets import Div

from dask_ballast.dashboards.style import INK, MEGABYTE, PALETTE, columns, hover, name_ticks, panel, slots
from dask_ballast.mapping.core.status import Status
from dask_ballast.store.units import counted, duration

_PERIOD_MILLISECONDS = 500
# In stacking order, from the left.
_PARTS = {"unmanaged": "#d4d4d4", "results": PALETTE[0], "promised": PALETTE[1], "overflow": INK}
_TITLE = "Unmanaged (grey), results (blue), promised to tasks (orange), overflowed to disk (black), and the limit"


class ClusterPage:
    def __init__(self, document: Document, status: Callable[[], Status]) -> None:
        self._status, self._names = status, list[str]()
        self._width, self._rows = Range1d(start=0, end=1), slots(1, downward=True)
        self._plot = plot = panel(_TITLE, "(MB)", "", self._width, self._rows)
        plot.sizing_mode, plot.ygrid.visible = "stretch_both", False
        self._bars = columns("y", "left", "right", "size", "colour", "part", "worker")
        bar = HBar(y="y", height=0.7, left="left", right="right", fill_color="colour", line_color=None)
        hover(plot, [plot.add_glyph(self._bars, bar, name="memory")], ("worker", "@worker"), ("", "@part: @size{MB}"))
        self._limits = columns("x", "top", "bottom")
        plot.add_glyph(self._limits, Segment(x0="x", x1="x", y0="top", y1="bottom", line_color=INK, line_width=2))
        self._summary = Div(render_as_text=True, name="words", styles={"white-space": "pre-line"})
        self._show()
        document.title = "Dask: Ballast"
        document.add_root(Column(children=[self._summary, plot], sizing_mode="stretch_both"))
        document.add_periodic_callback(self._show, _PERIOD_MILLISECONDS)

    def _show(self) -> None:
        status = self._status()
        workers = status.workers
        if (names := [worker.name for worker in workers]) != self._names:
            self._names, self._rows.start = names, max(1, len(names)) - 0.4
            name_ticks(self._plot.yaxis, names, 25, chars=16)
        sizes = np.array([[getattr(worker, f"{part}_bytes") for part in _PARTS] for worker in workers]) / MEGABYTE
        sizes = sizes.reshape(len(workers), len(_PARTS))
        ends, rows = sizes.cumsum(axis=1), np.arange(len(workers))
        self._bars.data = {
            "y": rows.repeat(len(_PARTS)),
            "left": (ends - sizes).ravel(),
            "right": ends.ravel(),
            "size": sizes.ravel(),
            "colour": [*_PARTS.values()] * len(workers),
            "part": [*_PARTS] * len(workers),
            "worker": [name for name in names for _ in _PARTS],
        }
        limits = np.array([worker.limit_bytes or np.nan for worker in workers]) / MEGABYTE
        self._limits.data = {"x": limits, "top": rows - 0.45, "bottom": rows + 0.45}
        self._width.end = 1.03 * max(ends.max(initial=1), np.nan_to_num(limits).max(initial=1))
        self._summary.text = _summary(status)


def _summary(status: Status) -> str:
    causes = ", ".join(f"{count} {cause}" for cause, count in status.deaths.items() if count)
    deaths = counted(sum(status.deaths.values()), "death") + f" ({causes})" * bool(causes)
    waits = "; ".join(f"{counted(count, 'task')}, as {why}" for why, count in status.waiting.items() if count)
    cost = f" (at most {duration(status.overflow_seconds)})" * bool(status.overflows)
    head = f"Placed by {status.strategy}. So far {counted(status.overflows, 'overflowed task')}{cost} and {deaths}."
    return f"{head}\nKept back: {waits or 'no task'}."
