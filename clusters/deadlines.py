"""Timeouts for arbitrary function calls, and deferral of interrupts around code that must not be interrupted."""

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
# Set once a call has timed out, because its threads may still be running.
abandoned_thread = threading.Event()


class OutOfTime(Exception):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"did not end within {seconds:g} s")


def within(seconds: float, function: Callable[..., _T], *args: Any) -> _T:
    """Call ``function``, and raise ``OutOfTime`` after ``seconds``.

    It runs in a daemon thread that can be abandoned, since a job may ignore every request to stop.
    """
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
        # Otherwise a job that loops would take CPU time from every later run.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
        abandoned_thread.set()
        raise OutOfTime(seconds)
    return outcome.result()


@contextmanager
def interrupts_deferred(then: Callable[[], object]) -> Iterator[None]:
    """Defer SIGINT and SIGTERM until the block ends, then call ``then`` and raise ``KeyboardInterrupt``.

    A second signal of the same kind interrupts at once.
    """
    main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if main and signal.getsignal(n) is signal.default_int_handler]
    received, level = [], logging.root.manager.disable

    def defer(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(number, signal.default_int_handler)
        logging.disable()  # child processes got the signal too, and their exits need no logging

    for number in numbers:
        signal.signal(number, defer)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)
        if received:
            with suppress(Exception):
                then()
            logging.disable(level)
            raise KeyboardInterrupt
