"""The nanny plugin that reports how a worker process ended, and what it was running.

It also keeps the nanny from killing a worker for overflowed pages, which the kernel can evict.
"""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, ref

import psutil
from distributed import Nanny, NannyPlugin

from dask_ballast.monitor.deaths.marks import last_lines, marks_path, read_marks, remove_marks
from dask_ballast.monitor.memory.overflow import overflowing
from dask_ballast.monitor.messages import EXIT_TOPIC
from dask_ballast.monitor.patches import Patches

_SEND_TIMEOUT_SECONDS = 2
# Writes after a fork, or into a reservation, stay in memory until the pager moves them, which a busy host delays.
_GRACE_CHECKS, _GRACE_FACTOR = 20, 1.5
_memory_check_patches: WeakKeyDictionary[Nanny, Patches] = WeakKeyDictionary()


class NannyProbe(NannyPlugin):
    name = "ballast-exits"

    def setup(self, nanny: Nanny) -> None:
        self._patches = Patches()
        last_killed = nanny.memory_manager._last_terminated_pid

        async def send_exit(exit_code: int, memory_kill: bool) -> None:
            if not nanny.worker_address:
                return
            path = marks_path(nanny.local_directory, nanny.worker_address)
            marks, lines = read_marks(path), last_lines(path)
            remove_marks(path)
            running = None if marks is None else [(*mark[:-1], mark.spot and tuple(mark.spot)) for mark in marks]
            # The scheduler knows the worker by the address at which others reach it.
            body = (nanny.contact_address or nanny.worker_address, exit_code, memory_kill, running, lines)
            with suppress(OSError, RuntimeError):  # the scheduler is gone, or the nanny has closed
                await asyncio.wait_for(
                    nanny.scheduler.log_event(topic=EXIT_TOPIC, msg={"body": body}), _SEND_TIMEOUT_SECONDS
                )

        async def report_exit(restart: Any, exit_code: int) -> None:
            nonlocal last_killed
            killed = nanny.memory_manager._last_terminated_pid
            memory_kill, last_killed = killed != last_killed, killed
            try:
                await asyncio.shield(send_exit(exit_code, memory_kill))
            finally:
                await restart(exit_code)

        async def report_signal(close: Any, *args: Any, **options: Any) -> Any:
            # `dask worker` answers a signal by closing its nannies, which first remove their plugins.
            word, _, number = options.get("reason", "").partition("-")
            if word == "signal" and number.isdecimal():
                await send_exit(-int(number), False)
            return await close(*args, **options)

        self._patches.wrap(nanny, "_on_worker_exit", report_exit)
        self._patches.wrap(nanny, "close", report_signal)
        if (timer := nanny.periodic_callbacks.get("memory_monitor")) and nanny not in _memory_check_patches:
            _memory_check_patches[nanny] = Patches()
            _memory_check_patches[nanny].wrap(timer, "callback", _MemoryCheck(nanny))

    def teardown(self, nanny: Nanny) -> None:
        self._patches.undo()
        # Overflowed memory may outlive this plugin, and then the patched check must stay.
        if nanny in _memory_check_patches and not (nanny.pid and overflowing(nanny.pid)):
            _memory_check_patches.pop(nanny).undo()


class _MemoryCheck:
    """Wraps the nanny's memory check. That check reads the RSS, which includes overflowed pages until eviction."""

    def __init__(self, nanny: Nanny) -> None:
        self._nanny: Any = ref(nanny)
        self._checks_over = 0

    def __call__(self, check: Any) -> None:
        nanny, checks_over, self._checks_over = self._nanny(), self._checks_over, 0
        most = nanny.memory_manager.memory_limit * nanny.memory_manager.memory_terminate_fraction
        with suppress(psutil.Error):
            if not nanny.pid or (process := psutil.Process(nanny.pid)).memory_info().rss <= most:
                return
            if (state := overflowing(nanny.pid)) and state.unevictable_bytes <= most:
                return
            # The worker is stopped while its pages are moved.
            self._checks_over = checks_over + (process.status() != psutil.STATUS_STOPPED)
            spared = state and state.has_room and state.unevictable_bytes <= _GRACE_FACTOR * most
            if not spared or self._checks_over > _GRACE_CHECKS:
                check()
