"""The base class of pages: it polls the store and redraws what has changed."""

from __future__ import annotations

import time
from typing import Any

from bokeh.document import Document
from bokeh.models import Column, CustomJS, Row

from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.store.errors import BallastError

_EMPTY = "Runs appear here as soon as they start. Try: ballast demo"
_ACKNOWLEDGED = "acknowledged"


class Page:
    title = "Ballast"
    period_seconds = 1.0

    def __init__(self, document: Document, store: StoredRuns, arguments: dict[str, str]) -> None:
        self._store, self._arguments = store, arguments
        self._root = Column(sizing_mode="stretch_width")
        self._root.js_on_change("tags", CustomJS(code=f"cb_obj.name = '{_ACKNOWLEDGED}'"))
        self._rows: dict[tuple[Any, ...], Row] = {}
        self._drawn_state: object = None
        self._skip_until = 0.0
        self._tick()
        document.title = self.title
        document.add_root(self._root)
        document.add_periodic_callback(self._tick, int(1000 * self.period_seconds))

    def final_refresh(self) -> None:
        """Redraw now, and ask the browser to acknowledge.

        A change of ``tags`` makes the browser set the root's ``name``. It handles messages in order, so by then it has
        received the redraw.
        """
        self._skip_until = 0.0
        self._tick()
        self._root.tags = [time.monotonic()]

    @property
    def acknowledged(self) -> bool:
        return self._root.name == _ACKNOWLEDGED

    def _tick(self) -> None:
        if (began := time.monotonic()) < self._skip_until:
            return
        try:
            known = infos(self._store) if self._store.path.is_dir() and self._needs_run_list() else {}
            if known or not self._needs_run_list():
                self._update(known)
            elif self._changed("empty"):
                self._lay_out([text("heading", f"No runs in {self._store.path} yet", _EMPTY)])
        except (BallastError, OSError) as error:
            if self._changed(str(error)):
                self._lay_out([text("heading", "Nothing to show", str(error))])
        # A large run is redrawn less often, so that the server stays half idle.
        self._skip_until = time.monotonic() + min(5, time.monotonic() - began)

    def _needs_run_list(self) -> bool:
        return True

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        """``known`` maps each run's id to its info, oldest first. It is empty unless ``_needs_run_list``."""
        raise NotImplementedError

    def _changed(self, state: object) -> bool:
        changed, self._drawn_state = state != self._drawn_state, state
        return changed

    def _lay_out(self, blocks: list[Block]) -> None:
        """Set the page's blocks. Existing rows are reused, so that the browser does not rebuild their figures."""
        rows = [tuple(block) for block in blocks if isinstance(block, list)]
        self._rows = {row: self._rows.get(row) or Row(children=list(row), sizing_mode="stretch_width") for row in rows}
        self._root.children = [self._rows[tuple(block)] if isinstance(block, list) else block for block in blocks]
