"""Runs that are written by hand, and ways to read and work a Bokeh page."""

import json

from support import task_row

from dask_ballast.clusters.recording import conclude
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import EventRow, SampleRow, WorkerRow
from dask_ballast.store.writer import RunWriter

NASTY = "</script><b>=1+1"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DRAWN = "window.Bokeh && Bokeh.documents.length && Bokeh.documents[0].is_idle"
# Not all_models, which keeps those that were removed for a while.
_MODELS = "[...new Set(Bokeh.documents[0].roots().flatMap(root => [...root.references()]))]"
# The view of the first figure that has a renderer of this name.
_VIEW = f"Bokeh.index.find_one({_MODELS}.find(it => it.type == 'Plot' && it.renderers.some(each => each.name == name)))"


def show(page, address):
    page.goto(address)
    page.wait_for_function(DRAWN)


def columns(page, name, field):
    """A column of each renderer of this name."""
    found = f"{_MODELS}.filter(it => it.name == name).map(it => Array.from(it.data_source.data[field]))"
    return page.evaluate(f"([name, field]) => {found}", [name, field])


def column(page, name, field):
    return next(iter(columns(page, name, field)), [])


def of_figure(page, name, code):
    """What the code says of the ``view`` of the figure that has this renderer."""
    return page.evaluate(f"name => {{ const view = {_VIEW}; return {code} }}", name)


def ticks(page, name, side):
    return of_figure(
        page, name, f"view.axis_views.find(it => it.model == view.model.{side}[0]).compute_labels("
        f"view.axis_views.find(it => it.model == view.model.{side}[0]).tick_coords.major[{int(side == 'left')}]"
        ").items.map(it => it.text)",
    )  # fmt: skip


def point(page, name, across, down=0.5):
    """Moves the mouse to these shares of a figure's frame."""
    page.wait_for_function(f"name => {_VIEW}?.has_finished()", arg=name)
    of_figure(page, name, "view.el.scrollIntoView({block: 'nearest'})")
    figure, frame = of_figure(page, name, "[view.el.getBoundingClientRect().toJSON(), view.frame.bbox.box]")
    x, y = figure["x"] + frame["x"] + across * frame["width"], figure["y"] + frame["y"] + down * frame["height"]
    page.mouse.move(x, y, steps=2)
    return x, y


def drag(page, name, start, end, meanwhile=lambda: None):
    point(page, name, start)
    page.mouse.down()
    meanwhile()
    point(page, name, end)
    page.mouse.up()


def begun(store, experiment, strategy="dask", workers=("w0",), **facts):
    writer = RunWriter(store, RunInfo(experiment=experiment, strategy=strategy, settings={}) | facts)
    writer.append(WorkerRow(name, 0, "h", 1, None if name == NASTY else 500_000_000, 0.0) for name in workers)
    return writer


def sample(time, worker="w0", megabytes=100, results=0):
    return SampleRow(time, worker, int(megabytes * 1e6), int(results * 1e6), 0, 5.0, int(10 * time), 0, 0, 0.0, None)


def crash(time, worker):
    facts = dict.fromkeys(["rss_bytes", "memory_limit_bytes", "running"]) | {"exit_code": 3, "assigned": 0}
    facts |= {"assigned_keys": [], "largest_results": [], "lost_results": 0, "lost_bytes": 0, "lost_seconds": 0}
    return EventRow(time, worker, "crash", NASTY, "exit code 3", json.dumps(facts))


def small_run(store, experiment, strategy="dask", seconds=1.0, status="ok", **facts):
    writer = begun(store, experiment, strategy, **facts)
    writer.append([sample(0), sample(seconds), task_row("sum-0", "w0", 0, seconds)])
    conclude(writer, status, seconds)
    return writer.run_id
