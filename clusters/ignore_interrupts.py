"""A worker preload for local clusters. Workers ignore Ctrl-C, and the process that owns them closes them."""

import signal
import threading


def dask_setup(worker: object) -> None:
    if threading.current_thread() is threading.main_thread():
        # Use a handler and unblock the signal: subprocesses of tasks would inherit SIG_IGN or the signal mask.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
