"""What every page does: it looks at the store on a timer, and draws what has changed."""

from __future__ import annotations

import time
from typing import Any

from bokeh.document import Document
from bokeh.models import Column, CustomJS, Row

from dask_ballast.analysis.runs import StoredRuns, infos
from dask_ballast.dashboards.blocks import Block, text
from dask_ballast.store.errors import BallastError

_EMPTY = "Runs appear here as soon as they start. Try: ballast demo"
_SEEN = "seen"


class Page:
    title = "Ballast"
    period_seconds = 1.0

    def __init__(self, document: Document, store: StoredRuns, arguments: dict[str, str]) -> None:
        self._store, self._arguments = store, arguments
        self._root = Column(sizing_mode="stretch_width")
        self._root.js_on_change("tags", CustomJS(code=f"cb_obj.name = '{_SEEN}'"))
        self._rows: dict[tuple[Any, ...], Row] = {}
        self._shown: object = None
        self._rest_until = 0.0
        self._tick()
        document.title = self.title
        document.add_root(self._root)
        document.add_periodic_callback(self._tick, int(1000 * self.period_seconds))

    def final_refresh(self) -> None:
        """Draws what there is. The browser takes messages in order, so its answer to the last says that it has all."""
        self._rest_until = 0.0
        self._tick()
        self._root.tags = [time.monotonic()]

    @property
    def seen(self) -> bool:
        return self._root.name == _SEEN

    def _tick(self) -> None:
        if (began := time.monotonic()) < self._rest_until:
            return
        try:
            known = infos(self._store) if self._store.path.is_dir() and self._needs_list() else {}
            if known or not self._needs_list():
                self._update(known)
            elif self._changed("empty"):
                self._lay_out([text("heading", f"No runs in {self._store.path} yet", _EMPTY)])
        except (BallastError, OSError) as error:
            if self._changed(str(error)):
                self._lay_out([text("heading", "Nothing to show", str(error))])
        # A large run is redrawn less often, so that the server stays half idle.
        self._rest_until = time.monotonic() + min(5, time.monotonic() - began)

    def _needs_list(self) -> bool:
        return True

    def _update(self, known: dict[str, dict[str, Any]]) -> None:
        raise NotImplementedError

    def _changed(self, state: object) -> bool:
        changed, self._shown = state != self._shown, state
        return changed

    def _lay_out(self, blocks: list[Block]) -> None:
        """A block that is there already stays as it is."""
        rows = [tuple(block) for block in blocks if isinstance(block, list)]
        self._rows = {row: self._rows.get(row) or Row(children=list(row), sizing_mode="stretch_width") for row in rows}
        self._root.children = [self._rows[tuple(block)] if isinstance(block, list) else block for block in blocks]
