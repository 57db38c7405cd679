"""A view is a list of blocks: text, or a row of figures. The dashboard and the report each lay them out."""

from __future__ import annotations

from importlib.resources import files
from typing import Any, TypeAlias

import jinja2
from bokeh.models.widgets import Div

Block: TypeAlias = Div | list[Any]

TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
CSS = (files(__package__) / "page.css").read_text("utf-8")


def html(part: str, *args: Any) -> str:
    """Render the macro ``part`` of ``parts.html``."""
    return str(getattr(TEMPLATES.get_template("parts.html").module, part)(*args))


def text(part: str | None = None, *args: Any) -> Div:
    filled = html(part, *args) if part else ""
    return Div(text=filled, disable_math=True, sizing_mode="stretch_width", margin=0, stylesheets=[CSS])


def rows_of(plots: list[Any], per_row: int) -> list[Block]:
    return [plots[at : at + per_row] for at in range(0, len(plots), per_row)]
