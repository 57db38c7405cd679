"""``Resident``: the base of ``Graph`` and ``Index``, which stay on a client's workers until they are closed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import pandas as pd
from distributed import Client, Scheduler

from dask_ballast.mapping.scheduler.plugin import Placement
from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.monitor.messages import PLACEMENT_PLUGIN
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs import shipping
from dask_ballast.workloads.inputs.frames import as_file
from dask_ballast.workloads.workload import StepTimer, step_timers, untimed

# By scheduler address: the number of open residents, and where they installed a placement plugin or shipped files. The
# last resident to close removes those.
_open_counts: Counter[str] = Counter()
_placed: set[str] = set()
_shipped: set[str] = set()


class Resident:
    def __init__(self, client: Client) -> None:
        if client.asynchronous:
            raise BallastError("this client is asynchronous; call from another thread, as with asyncio.to_thread")
        self._client, self._address = client, str(getattr(client.scheduler, "address", ""))
        self._closers: ExitStack | None = ExitStack()
        self._uses_cluster = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Free its memory on the workers."""
        closers, self._closers = self._closers, None
        if closers:
            self._release()
            closers.close()

    def _release(self) -> None:
        raise NotImplementedError

    def _require_open(self) -> ExitStack:
        if not self._closers:
            raise BallastError(f"this {type(self).__name__.lower()} is closed; load it again")
        return self._closers

    def _file_of(self, given: Any, name: str) -> Path:
        if isinstance(given, pd.DataFrame):
            return as_file(given, Path(self._require_open().enter_context(TemporaryDirectory(prefix="ballast-"))))
        if not isinstance(given, str | Path):
            raise BallastError(f"{name}: is a {type(given).__name__}; give a path, or a DataFrame of pandas or Dask")
        return Path(given).expanduser().absolute()

    def _ship(self, files: list[Path]) -> None:
        if shipping.ship(self._client, files):
            _shipped.add(self._address)

    @property
    def _timer(self) -> StepTimer:
        """The superstep timer of this process's recording of the cluster, if there is one."""
        return step_timers.get(self._address, untimed)

    @contextmanager
    def _placing(self, strategy: str | Strategy | None = None) -> Iterator[None]:
        """Ensure that the placement plugin is installed, since it sends tasks to their homes.

        If the cluster has none, one with the ``dask`` strategy is installed and stays until the last resident closes.
        ``strategy`` replaces that strategy within the ``with`` block.
        """
        client, closers = self._client, self._require_open()
        if not client.nthreads():
            raise BallastError("the cluster has no workers; wait for them with client.wait_for_workers")
        if not self._uses_cluster:
            self._uses_cluster = True
            _open_counts[self._address] += 1
            closers.callback(self._clean_up_cluster)
        found = client.run_on_scheduler(_strategy_in_force)
        is_ours = found is None or (found == "dask" and self._address in _placed)
        if strategy and not is_ours and found != getattr(strategy, "name", strategy):
            raise BallastError(f"strategy: the cluster is placed by {found} already; leave it out, or change that")
        if found is None or (strategy and is_ours):
            client.register_plugin(Placement(strategy or "dask"))
            _placed.add(self._address)
        try:
            yield
        finally:
            if strategy and is_ours:
                client.register_plugin(Placement("dask"))

    def _clean_up_cluster(self) -> None:
        _open_counts[self._address] -= 1
        if _open_counts[self._address] or self._client.status != "running":
            return
        with suppress(OSError):
            if self._address in _shipped:
                _shipped.remove(self._address)
                shipping.remove(self._client)
            if self._address in _placed:
                _placed.remove(self._address)
                if self._client.run_on_scheduler(_strategy_in_force) == "dask":
                    self._client.unregister_scheduler_plugin(PLACEMENT_PLUGIN)


def _strategy_in_force(dask_scheduler: Scheduler) -> str | None:
    placement: Any = dask_scheduler.plugins.get(PLACEMENT_PLUGIN)
    return placement and str(placement.strategy.name)
