"""Saves a figure as SVG, PDF or PNG. Bokeh needs a browser for that, so Matplotlib draws the same glyphs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np

from dask_ballast.store.errors import BallastError

_INCHES_WIDE, _PIXELS_PER_INCH = 6.5, 100
_MARKERS = {
    "circle": "o",
    "x": "x",
    "dash": "|",
    "square": "s",
    "diamond": "D",
    "triangle": "^",
    "inverted_triangle": "v",
}


def save_figure(figure: Any, output: str | Path) -> None:
    """Save a figure of ``Run.plot`` or ``Store.plot`` for a paper. It needs ``dask-ballast[figures]``, and no browser.

    Parameters
    ----------
    figure
        What ``plot`` returned.
    output
        A path that ends in ``.svg``, ``.pdf`` or ``.png``.
    """
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".svg", ".pdf", ".png"):
        raise BallastError(f"{path}: is no SVG, PDF or PNG; end its name with .svg, .pdf or .png")
    try:
        import matplotlib
        from matplotlib.figure import Figure
    except ImportError:
        raise BallastError("saving a figure needs Matplotlib; install dask-ballast[figures]") from None
    # Do not parse $...$ in names as mathematics, and keep text editable in SVG and PDF.
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none", "pdf.fonttype": 42, "font.size": 9}):
        page = Figure((_INCHES_WIDE, max(2, figure.height / _PIXELS_PER_INCH)), layout="constrained")
        axes = page.add_subplot()
        drawn = {renderer.id: _draw(axes, renderer) for renderer in figure.renderers}
        _set_up_axes(axes, figure)
        if items := [item for legend in figure.legend for item in legend.items]:
            handles = [drawn[item.renderers[0].id][item.index or 0] for item in items]
            page.legend(handles, [item.label.value for item in items], loc="outside right upper", frameon=False)
        try:
            page.savefig(path, dpi=300)
        except OSError as error:
            raise BallastError(f"{path}: cannot be written ({error.strerror}); choose another path") from None


def _set_up_axes(axes: Any, figure: Any) -> None:
    axes.set_title(getattr(figure.title and figure.title.text, "text", ""), loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    for name, axis, limits in (("x", figure.below[0], figure.x_range), ("y", figure.left[0], figure.y_range)):
        # Matplotlib cannot run the JS formatter that adds units to ticks, so move its unit to the axis label.
        unit = re.search(r", '([^']+)', 9\)$", getattr(axis.formatter, "code", ""))
        label = " ".join(filter(None, [axis.axis_label, unit and f"({unit[1]})"]))
        axes.set(**{f"{name}label": label} | ({f"{name}scale": "log"} if type(axis).__name__ == "LogAxis" else {}))
        if names := axis.major_label_overrides:
            getattr(axes, f"set_{name}ticks")(list(names), [getattr(text, "text", text) for text in names.values()])
        elif len(ticks := getattr(axis.ticker, "ticks", ())) and type(axis).__name__ != "LogAxis":
            getattr(axes, f"set_{name}ticks")(ticks)
        getattr(axes, f"set_{name}lim")(*(None if np.isnan(end) else end for end in (limits.start, limits.end)))
    axes.yaxis.set_visible(figure.left[0].visible)


def _draw(axes: Any, renderer: Any) -> list[Any]:
    glyph, data = renderer.glyph, renderer.data_source.data
    count = len(next(iter(data.values())))

    def column(name: str) -> Any:
        spec = glyph.lookup(name).get_value(glyph)
        if fields := getattr(getattr(spec, "expr", None), "fields", None):
            return np.sum([data[field] for field in fields], axis=0)
        given = getattr(spec, "field", None)
        return data[given] if given else [0 if hasattr(spec, "expr") else getattr(spec, "value", spec)] * count

    def colours(kind: str) -> list[Any]:
        from matplotlib.colors import to_rgba

        pairs = zip(column(f"{kind}_color"), column(f"{kind}_alpha"), strict=True)
        return [to_rgba(f"#{it:08x}" if isinstance(it, np.integer) else it or "none", alpha) for it, alpha in pairs]

    def dash(pattern: Any) -> Any:
        return pattern if isinstance(pattern, str) else (0, list(pattern)) if len(pattern) else "solid"

    def bars(left: Any, right: Any, bottom: Any, top: Any) -> list[Any]:
        sizes = np.subtract(top, bottom), np.subtract(right, left)
        return [axes.bar(left, *sizes, bottom, align="edge", color=colours("fill"))]

    kind = type(glyph).__name__ if count else None
    match kind:
        case "Line":
            return list(axes.plot(column("x"), column("y"), color=glyph.line_color, linestyle=dash(glyph.line_dash)))
        case "MultiLine":
            return [
                axes.plot(x, y, color=colour)[0]
                for x, y, colour in zip(column("xs"), column("ys"), colours("line"), strict=True)
            ]
        case "Scatter":
            for x, y, marker, colour in zip(column("x"), column("y"), column("marker"), colours("line"), strict=True):
                axes.plot(x, y, _MARKERS.get(marker, "o"), color=colour, markersize=12 if marker == "dash" else 4)
        case "HSpan":
            for y, pattern, colour in zip(column("y"), column("line_dash"), colours("line"), strict=True):
                axes.axhline(y, color=colour, linestyle=dash(pattern), linewidth=0.8)
        case "Patches":
            for x, y, colour, hatch in zip(
                column("xs"), column("ys"), colours("fill"), column("hatch_pattern"), strict=True
            ):
                axes.fill(x, y, facecolor=colour, hatch=2 * hatch.strip(), edgecolor="grey", linewidth=0)
        case "HBar":
            half = np.divide(column("height"), 2)
            return bars(column("left"), column("right"), column("y") - half, column("y") + half)
        case "VBar":
            half = np.divide(column("width"), 2)
            return bars(column("x") - half, column("x") + half, column("bottom"), column("top"))
        case "Image":
            side = len(image := column("image")[0]) - 0.5
            axes.imshow(image, "Blues", aspect="auto", extent=(-0.5, side, side, -0.5), vmin=0)
        case "Text":
            centred = glyph.anchor == "center"
            for x, y, text, colour in zip(column("x"), column("y"), column("text"), colours("text"), strict=True):
                axes.text(
                    x,
                    y,
                    f" {text} ",
                    color=colour,
                    size=7,
                    ha="center" if centred else "left",
                    va="center" if centred else "top",
                    clip_on=True,
                )
    return []
