"""Publishes Ballast's Prometheus metrics on the scheduler's ``/metrics``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import dask.config
from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from dask_ballast.mapping.core.status import Status

_WORKER_GAUGES = {
    "limit_bytes": "The worker's memory limit, or 0",
    "results_bytes": "Results that the worker holds in memory",
    "unmanaged_bytes": "All other memory of the worker's process",
    "promised_bytes": "Memory that the worker's assigned tasks will fetch, take and return",
    "overflow_bytes": "Memory that the worker has on disk because it does not fit",
}
_WORKER_COUNTERS = {
    "sent_bytes": "Bytes that the worker's process has sent",
    "received_bytes": "Bytes that the worker's process has received",
}
_USER_COUNTERS = {
    "tasks": "Task attempts that have ended",
    "reserved_core_seconds": "Time for which they held a thread",
    "used_core_seconds": "Their CPU time",
    "used_byte_seconds": "Their inputs and needs, times their time",
}


class _Collector(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status
        self._prefix = "_".join(
            filter(None, [dask.config.get("distributed.dashboard.prometheus.namespace"), "ballast"])
        )

    def describe(self) -> list[Metric]:
        """Declare no names, or the registry would refuse those of a second scheduler in this process."""
        return []

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        for kind, fields in ((GaugeMetricFamily, _WORKER_GAUGES), (CounterMetricFamily, _WORKER_COUNTERS)):
            for field, meaning in fields.items():
                values = {worker.name: getattr(worker, field) for worker in status.workers}
                yield self._family(kind, f"worker_{field}", meaning, "worker", values)
        for field, meaning in _USER_COUNTERS.items():
            values = {user: getattr(totals, field) for user, totals in list(status.users.items())}
            yield self._family(CounterMetricFamily, f"user_{field}", meaning, "user", values)
        waiting = {reason.name.lower(): count for reason, count in status.waiting.items()}
        yield self._family(GaugeMetricFamily, "waiting_tasks", "Ready tasks that are kept back", "reason", waiting)
        deaths = {cause.value: count for cause, count in status.deaths.items()}
        yield self._family(CounterMetricFamily, "deaths", "Workers that have died", "cause", deaths)
        yield CounterMetricFamily(f"{self._prefix}_overflows", "Tasks that have overflowed to disk", status.overflows)
        yield CounterMetricFamily(f"{self._prefix}_overflow_seconds", "Time that this cost", status.overflow_seconds)

    def _family(
        self,
        kind: type[GaugeMetricFamily | CounterMetricFamily],
        name: str,
        meaning: str,
        label: str,
        values: Mapping[str, int],
    ) -> Metric:
        family = kind(f"{self._prefix}_{name}", meaning, labels=[label])
        for text, value in values.items():
            family.add_metric([text], value)
        return family


@contextmanager
def published(status: Callable[[], Status]) -> Iterator[None]:
    REGISTRY.register(collector := _Collector(status))
    try:
        yield
    finally:
        REGISTRY.unregister(collector)
