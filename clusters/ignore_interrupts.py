"""The preload of a local cluster's workers: Ctrl-C is left to the process that owns them, and that closes them."""

import signal
import threading


def dask_setup(worker: object) -> None:
    if threading.current_thread() is threading.main_thread():
        # A handler and not SIG_IGN, which the processes that tasks start would inherit, as they would the mask.
        signal.signal(signal.SIGINT, lambda number, frame: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
