"""Provides the cluster for an experiment's runs: a local one, one made from a class, or an existing one."""

from __future__ import annotations

import json
import logging
import pkgutil
import ssl
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Client, Security, SpecCluster

from dask_ballast.clusters.deadlines import OutOfTime, within
from dask_ballast.clusters.local import LocalCluster, require_options
from dask_ballast.clusters.scaling import ByMemory, add_worker, kind_of
from dask_ballast.experiments.definition.keys import ClusterKeys, Tls
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import Shape
from dask_ballast.store.units import counted
from dask_ballast.workloads.inputs import shipping
from dask_ballast.workloads.upkeep import cancelled_tasks, trim

_CONNECT_SECONDS, _ANSWER_SECONDS = 5, 20
# How long to wait for workers. Those of a cluster class get longer, because they may be in a job queue.
_WAIT_SECONDS, _QUEUE_SECONDS = 30, 600
# The cluster is replaced if a worker has grown this much since its first run, so the next run does not inherit that.
_LEFTOVER_BYTES = 16 * 2**20


class ClusterLease:
    """Reuses a cluster that Ballast started while runs leave it clean. An existing cluster is never closed."""

    def __init__(self, keys: ClusterKeys) -> None:
        self.keys = keys
        self._cluster: Any = None
        self._shape: Shape | None = None
        self._baseline_rss: dict[str, int] | None = None
        self._may_have_cancelled_tasks = self._shipped = False

    @contextmanager
    def client(self, shape: Shape | None) -> Iterator[Client]:
        """A client per run: closing it releases all that the run left on the cluster."""
        if shape != self._shape:
            self.discard()
        self._shape = shape
        if not (self._cluster or self.keys.borrowed):
            self._cluster = LocalCluster(shape, silence_logs=logging.CRITICAL) if shape else _start(self.keys)
        client = self._connect()
        try:
            self._await_workers(client, len(shape) if shape else self._expected_workers())
            yield client
        finally:
            with suppress(OSError):
                client.close(timeout=_ANSWER_SECONDS)

    def ship(self, client: Client, inputs: list[Path]) -> None:
        if self._shape is None:
            self._shipped |= shipping.ship(client, inputs)

    def after_run(self, client: Client, succeeded: bool, built_in: bool) -> bool:
        """Return whether the cluster can be reused for the next run."""
        self._may_have_cancelled_tasks = self.keys.borrowed and not succeeded
        if self._shape is None:
            return succeeded or self.keys.borrowed
        with suppress(OSError, OutOfTime):
            return succeeded and built_in and within(_ANSWER_SECONDS, self._is_clean, client)
        return False

    def reset_baseline(self) -> None:
        """Measure the workers' baseline RSS again, because another workload imports other libraries."""
        self._baseline_rss = None

    def discard(self) -> None:
        if self._shipped:
            self._shipped = False
            with suppress(BallastError, OSError, OutOfTime), self._connect() as client:
                within(_ANSWER_SECONDS, shipping.remove, client)
        cluster, self._cluster, self._baseline_rss = self._cluster, None, None
        if cluster:
            cluster.close()

    def _expected_workers(self) -> int:
        keys = self.keys
        if keys.adapt:  # loading needs one worker, and adaptive scaling adds the rest
            return max(1, keys.adapt.minimum)
        planned = len(getattr(self._cluster, "plan", ()))
        return planned if keys.kinds else keys.scale or planned or 1

    def _connect(self) -> Client:
        if self._cluster:
            return Client(self._cluster)
        keys = self.keys
        address = keys.address or _address_in(keys.scheduler_file)
        try:
            return Client(address, timeout=_CONNECT_SECONDS, security=_security(keys.tls) if keys.tls else None)
        except (ssl.SSLError, FileNotFoundError, TypeError, RuntimeError) as error:
            raise BallastError(f"{address}: no TLS connection ({error}); check [cluster.tls] and tls://") from None
        except (OSError, ValueError) as error:
            reason = "does not answer" if isinstance(error, OSError) else f"is not an address ({error})"
            remedy = "correct the address" + " or [cluster.tls]" * address.startswith("tls")
            raise BallastError(f"{address} {reason}; start a scheduler there, or {remedy}") from None

    def _await_workers(self, client: Client, count: int) -> None:
        seconds = self.keys.wait or (_QUEUE_SECONDS if self.keys.class_name else _WAIT_SECONDS)
        try:
            client.wait_for_workers(count, timeout=seconds)
        except TimeoutError:
            lack = f"the cluster did not have {counted(count, 'running worker')} within {seconds:g} s"
            raise BallastError(f"{lack}; start more, or raise cluster.wait") from None
        # Wait for a failed run's tasks: Dask cannot stop a running task, and borrowed workers cannot be restarted.
        deadline = time.monotonic() + seconds
        with suppress(OSError, OutOfTime):
            while self._may_have_cancelled_tasks and any(within(_ANSWER_SECONDS, client.run, cancelled_tasks).values()):
                if time.monotonic() > deadline:
                    warnings.warn("cancelled tasks still run on the cluster, and may slow the next run", stacklevel=1)
                    break
                time.sleep(0.2)

    def _is_clean(self, client: Client) -> bool:
        deadline = time.monotonic() + 3
        while any(client.has_what().values()):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        now = client.run(trim)
        self._baseline_rss = first = self._baseline_rss or now
        return now.keys() == first.keys() and all(now[key] - first[key] < _LEFTOVER_BYTES for key in now)


def _security(tls: Tls) -> Security:
    files = {"tls_ca_file": tls.ca_file, "tls_client_cert": tls.cert, "tls_client_key": tls.key or tls.cert}
    return Security(require_encryption=True, **{name: str(file) for name, file in files.items()})


def _address_in(file: Path | None) -> str:
    # Dask would wait for ever for a file that is missing.
    assert file
    try:
        return str(json.loads(file.read_bytes())["address"])
    except (OSError, ValueError, KeyError, TypeError):
        raise BallastError(f"{file}: is no scheduler file; make it with 'dask scheduler --scheduler-file'") from None


def _start(keys: ClusterKeys) -> Any:
    try:
        make = pkgutil.resolve_name(str(keys.class_name))
    except (ImportError, AttributeError, ValueError) as error:
        raise BallastError(f"cluster.class: cannot import {keys.class_name} ({error}); install or correct it") from None
    require_options(keys.options, make)
    cluster: Any = None
    try:
        cluster = make(**keys.options)
        if not hasattr(cluster, "scheduler_address"):
            raise TypeError("it makes no Dask cluster")
        _scale(cluster, keys)
    except Exception as error:
        if hasattr(cluster, "close"):
            cluster.close()
        raise BallastError(f"{keys.class_name} did not start ({error!r}); check cluster.class and options") from None
    return cluster


def _scale(cluster: Any, keys: ClusterKeys) -> None:
    planned = len(getattr(cluster, "plan", ()))
    wanted = keys.scale or planned or int(not any(kind.scale for kind in keys.kinds))
    if wanted > planned and isinstance(cluster, SpecCluster) and not cluster.new_spec:
        raise ValueError(f"it has {counted(planned, 'worker')}, and cannot start more")
    if wanted != planned and (keys.scale or hasattr(cluster, "scale")):
        cluster.scale(wanted)
    for kind in keys.kinds:
        for _ in range(kind.scale):
            add_worker(cluster, kind_of(cluster, kind.options))
    if keys.kinds:
        cluster.sync(cluster._correct_state)
    if keys.adapt:
        how = {"Adaptive": ByMemory, "kinds": [kind.options for kind in keys.kinds]} if keys.kinds else {}
        cluster.adapt(minimum=max(1, keys.adapt.minimum), maximum=keys.adapt.maximum, **how)
