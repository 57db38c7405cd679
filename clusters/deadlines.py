"""Calls that end on time, whatever the function does, and those that must not be cut."""

from __future__ import annotations

import ctypes
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

_T = TypeVar("_T")
# Set once a call has run out of time, and may still have threads.
left_behind = threading.Event()


class OutOfTime(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"did not end within {seconds:g} s")


def within(seconds: float, function: Callable[..., _T], *args: Any) -> _T:
    """Call in a thread that can be left behind, since a job may ignore every request to stop."""
    outcome: Future[_T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function(*args))
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=call, name="ballast-workload", daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        # Else a job that loops would take the processor from every later run.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
        left_behind.set()
        raise OutOfTime(seconds)
    return outcome.result()


@contextmanager
def interrupts_deferred(then: Callable[[], object]) -> Iterator[None]:
    """An interrupt waits for the block, and is raised after ``then``. A second one does not wait."""
    main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if main and signal.getsignal(n) is signal.default_int_handler]
    noted, level = [], logging.root.manager.disable

    def note(number: int, frame: object) -> None:
        noted.append(number)
        signal.signal(number, signal.default_int_handler)
        logging.disable()  # child processes got it too, and their ends are no news

    for number in numbers:
        signal.signal(number, note)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if noted:
            with suppress(Exception):
                then()
            logging.disable(level)
            raise KeyboardInterrupt
