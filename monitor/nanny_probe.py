"""Tells the scheduler how a worker process ended, and what it was running."""

from __future__ import annotations

from typing import Any

from distributed import Nanny, NannyPlugin

from dask_ballast.monitor.marks import marks_path, take_marks
from dask_ballast.monitor.messages import EXIT_TOPIC
from dask_ballast.monitor.patches import Patches


class NannyProbe(NannyPlugin):
    name = "ballast-exits"

    def setup(self, nanny: Nanny) -> None:
        self._patches = Patches()
        last_killed = nanny.memory_manager._last_terminated_pid

        async def report_exit(restart: Any, exit_code: int) -> None:
            nonlocal last_killed
            killed = nanny.memory_manager._last_terminated_pid
            memory_kill, last_killed = killed != last_killed, killed
            try:
                marks = take_marks(marks_path(nanny.local_directory, nanny.worker_address))
                running = None if marks is None else [tuple(mark) for mark in marks]
                body = (nanny.worker_address, exit_code, memory_kill, running)
                nanny.log_event(EXIT_TOPIC, {"body": body})
            finally:
                await restart(exit_code)

        self._patches.wrap(nanny, "_on_worker_exit", report_exit)

    def teardown(self, nanny: Nanny) -> None:
        self._patches.undo()
