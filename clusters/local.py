"""Starts local clusters whose workers may differ in memory limit and threads."""

from __future__ import annotations

import inspect
import logging
import signal
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask.config
import distributed
from distributed import Nanny, Scheduler, SpecCluster, Worker
from distributed.core import Server as BaseServer

from dask_ballast.clusters.deadlines import interrupts_deferred
from dask_ballast.clusters.processes import descendants, stop
from dask_ballast.clusters.scaling import ByMemory, limit_bytes
from dask_ballast.monitor.lines.origins import noting
from dask_ballast.monitor.memory.cgroups import host_memory_bytes
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.schema import Shape
from dask_ballast.store.shapes import WorkerLike, parse_shape
from dask_ballast.store.units import size


class LocalCluster(SpecCluster):
    def __init__(self, shape: Shape, silence_logs: int = logging.WARNING, **worker_options: Any) -> None:
        if (total := sum(worker.memory_bytes for worker in shape)) > host_memory_bytes():
            warnings.warn(
                f"the workers' limits add up to {size(total)}, and this machine has "
                f"{size(host_memory_bytes())}; it may run out before any worker reaches its limit",
                stacklevel=3,
            )
        require_options(worker_options, Nanny)
        # A worker that is killed leaves its spilled data behind, and no later cluster would own it.
        self._scratch = tempfile.TemporaryDirectory(
            prefix="ballast-", dir=dask.config.get("temporary-directory", None), ignore_cleanup_errors=True
        )
        self.until_closed = ExitStack()
        common = {
            "host": "127.0.0.1",
            "dashboard_address": "127.0.0.1:0",
            "silence_logs": silence_logs,
            "local_directory": self._scratch.name,
        }
        if hasattr(signal, "pthread_sigmask"):
            preload = worker_options.get("preload") or dask.config.get("distributed.worker.preload")
            argv = worker_options.get("preload_argv") or dask.config.get("distributed.worker.preload-argv")
            preload = [preload] if isinstance(preload, str) else list(preload)
            worker_options["preload"] = [*preload, "dask_ballast.clusters.ignore_interrupts"]
            # Dask would pass a single list of arguments to every preload, including the one added here.
            argv_per_preload = argv if argv and not isinstance(argv[0], str) else [argv] * len(preload)
            worker_options["preload_argv"] = [*argv_per_preload, []]
        workers = {
            f"w{index}": {
                "cls": Nanny,
                "options": common | {"memory_limit": worker.memory_bytes, "nthreads": worker.threads} | worker_options,
            }
            for index, worker in enumerate(shape)
        }
        self._kinds = [kind["options"] for kind in workers.values()]
        smallest = min(workers.values(), key=lambda kind: limit_bytes(kind) or host_memory_bytes())
        options = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
        # Dask cannot close a cluster that is half started.
        with interrupts_deferred(then=self.close), _sigint_blocked():
            super().__init__(workers, {"cls": Scheduler, "options": options}, smallest, silence_logs=silence_logs)  # type: ignore[no-untyped-call]

    def adapt(self, Adaptive: Any = ByMemory, *args: Any, **options: Any) -> Any:
        """Scale adaptively with the smallest kind of worker, and add a larger one when a task fits no other."""
        if Adaptive is ByMemory:
            options.setdefault("kinds", self._kinds)
        return super().adapt(Adaptive, *args, **options)

    def _new_worker_name(self, number: int) -> str:
        return f"w{number}"

    def _update_worker_status(self, op: str, msg: Any) -> None:
        # SpecCluster closes a nanny whose worker is slow to restart, which is likely just when memory is short.
        with dask.config.set({"distributed.deploy.lost-worker-timeout": "10m"}):
            super()._update_worker_status(op, msg)  # type: ignore[no-untyped-call]

    async def _close(self) -> None:
        # Dask stops the workers, but not the subprocesses that their tasks started.
        pids = [pid for nanny in self.workers.values() if (pid := getattr(nanny, "pid", None))]
        subprocesses = [process for pid in pids for process in descendants(pid)]
        try:
            await super()._close()  # type: ignore[no-untyped-call]
        finally:
            stop(subprocesses)
            self._scratch.cleanup()
            self.until_closed.close()


@contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block SIGINT in the workers that are started inside the block.

    Ctrl-C reaches the whole process group, and a worker that is still importing would print a traceback. Workers
    inherit the signal mask from the cluster's threads, which inherit it from this thread.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would clear the calling thread's signal mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def require_options(options: Mapping[str, Any], cluster: Any) -> None:
    """Reject unknown options here. Dask would pass them to each worker's process, which fails with a traceback."""
    if cluster in (Nanny, distributed.LocalCluster) and "worker_class" not in options:
        classes = {cluster, Nanny, Worker, BaseServer}
        names = {name for cls in classes for name in inspect.signature(cls.__init__).parameters} - {"self"}
        if stray := options.keys() - names:
            raise BallastError(unknown("option of the cluster", min(stray), names))


def local_cluster(workers: str | Sequence[WorkerLike], *, threads: int = 1, **options: Any) -> SpecCluster:
    """Start the workers ``w0``, ``w1``, ... on loopback, each under a nanny that enforces its own limit.

    Parameters
    ----------
    workers
        A text such as ``"2x500MB,2x3GB"``, or a list such as
        ``["500MB", {"memory": "3GB", "threads": 2, "count": 2}]``.
    threads
        The threads of each worker that does not give its own.
    **options
        Given to each ``distributed.Nanny``.

    Examples
    --------
    >>> with ballast.local_cluster("1x500MB,1x1GB") as cluster:
    ...     sorted(cluster.workers)
    ['w0', 'w1']
    """
    cluster = LocalCluster(parse_shape(workers, threads), **options)
    cluster.until_closed.enter_context(noting())  # for graphs that are built before record() begins
    return cluster
