"""The "What if" form of a run's page."""

from __future__ import annotations

import asyncio
import sys
from contextlib import suppress
from subprocess import DEVNULL, PIPE

from bokeh.events import ValueSubmit
from bokeh.models.widgets import Button, Select, TextInput

from dask_ballast.analysis.runs import Run
from dask_ballast.dashboards.blocks import Block, html, text
from dask_ballast.mapping.strategies.registry import BUILT_IN

_TIMEOUT_SECONDS, _MAX_SHAPE_CHARS = 300, 2000
_NOTE = "Simulates this run on another shape or strategy, as ballast predict does."
# The simulation in progress. All sessions share this, so that only one runs at a time.
_simulating: set[asyncio.Task[None]] = set()


class PredictionForm:
    """Runs ``ballast predict`` in a subprocess, so the server is not blocked. The result goes to the store."""

    def __init__(self, run: Run, shape: str, strategy: str) -> None:
        self._run, self._message, self._message_div = run, "", text()
        self._shape = TextInput(title="Shape", placeholder=shape, width=300, margin=(4, 12, 4, 0))
        chosen = strategy if strategy in BUILT_IN else "dask"
        names: list[str | None] = [*BUILT_IN]
        self._strategy = Select(title="Strategy", value=chosen, options=names, margin=(4, 12, 4, 0))
        button = Button(label="Predict", align="end", margin=(4, 0))
        button.on_click(self._submit)
        self._shape.on_event(ValueSubmit, lambda event: self._submit())
        form = [self._shape, self._strategy, button]
        self.blocks: list[Block] = [text("heading", "What if", _NOTE), form, self._message_div]

    def show(self) -> None:
        self._message_div.text = html("message", self._message) if self._message else ""

    def _submit(self) -> None:
        shape, strategy = self._shape.value.strip(), self._strategy.value
        if _simulating:
            self._message = "Another prediction is being made; ask again when it is done."
        elif strategy not in BUILT_IN or len(shape) > _MAX_SHAPE_CHARS or not shape.isprintable():
            self._message = "Choose a listed strategy, and write the shape like 2x500MB,2x3GB."
        else:
            self._message = "Simulating…"
            options = [f"--strategy={strategy}"] + [f"--workers={shape}"] * bool(shape)
            _simulating.add(task := asyncio.create_task(self._predict(options)))
            task.add_done_callback(_simulating.discard)
        self.show()

    async def _predict(self, options: list[str]) -> None:
        command = ["-P", "-m", "dask_ballast.cli", "predict", f"--store={self._run.path.parent}", *options]
        process = await asyncio.create_subprocess_exec(
            sys.executable, *command, "--", self._run.run_id, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
        )
        try:
            _, stderr = await asyncio.wait_for(process.communicate(), _TIMEOUT_SECONDS)
            fallback = f"The simulation ended with status {process.returncode}." if process.returncode else ""
            self._message = (stderr.decode(errors="replace").splitlines() or [fallback])[-1].removeprefix("ballast: ")
        except TimeoutError:
            self._message = f"It took over {_TIMEOUT_SECONDS} s; use ballast predict, which has no limit."
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
