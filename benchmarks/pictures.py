"""The plots of the validation page."""

import shutil

from bokeh.embed import file_html
from bokeh.plotting import figure
from bokeh.resources import INLINE
from playwright.sync_api import sync_playwright

from dask_ballast.dashboards.style import GREY, PALETTE

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DRAWN = "window.Bokeh && Bokeh.documents.length && Bokeh.documents[0].is_idle"
LOGS = {"x_axis_type": "log", "y_axis_type": "log", "toolbar_location": None, "width": 640, "height": 440}


def scatter(points):
    plot = figure(x_axis_label="measured (s)", y_axis_label="predicted (s)", **LOGS)
    ends = [min(min(point[1:]) for point in points) / 1.3, max(max(point[1:]) for point in points) * 1.3]
    plot.varea(
        ends, [end * 0.9 for end in ends], [end * 1.1 for end in ends], color=GREY, alpha=0.2, legend_label="within 10%"
    )
    for kind, colour, marker in zip(
        dict.fromkeys(kind for kind, *_ in points), PALETTE, ("circle", "square", "triangle", "diamond"), strict=False
    ):
        x, y = zip(*(point[1:] for point in points if point[0] == kind), strict=True)
        plot.scatter(list(x), list(y), size=9, color=colour, marker=marker, legend_label=kind)
    plot.legend.location = "top_left"
    return plot


def speed_up(counts, curves):
    plot = figure(x_axis_label="workers", y_axis_label="simulated speed-up over one worker", **LOGS)
    for (label, gains), colour in zip(curves.items(), PALETTE, strict=False):
        plot.line(counts, gains, color=colour, line_width=2, legend_label=label)
    plot.scatter([5, 5], [4.3, 3.7], size=9, color="black", marker="x", legend_label="the paper: local and global")
    plot.legend.location = "bottom_left"
    return plot


def picture(plot, path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page(offline=True)
        page.set_content(file_html(plot, INLINE))
        page.wait_for_function(DRAWN)
        page.locator(".bk-Figure").screenshot(path=path)
