"""Calls that end on time, whatever the function does."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")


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
        raise OutOfTime(seconds)
    return outcome.result()
