"""A stand-in for dask-cuda's buffer, which keeps results on a GPU apart from those in host memory."""

import logging
from collections import ChainMap

from distributed import Client, wait
from support import until

import dask_ballast as ballast
from dask_ballast.mapping.scheduler.workers import in_memory_bytes


class OnDevice:
    __cuda_array_interface__ = None

    def __sizeof__(self):
        return 4 * 10**9


class DeviceAndHost(ChainMap):
    def __init__(self):
        super().__init__({}, {})
        self.device, self.host = self.maps

    def __setitem__(self, key, value):
        (self.device if isinstance(value, OnDevice) else self.host)[key] = value

    def __delitem__(self, key):
        del (self.device if key in self.device else self.host)[key]


def test_results_on_a_device_do_not_count_as_host_memory(tmp_path):
    with (
        ballast.local_cluster("500MB", silence_logs=logging.CRITICAL, data=DeviceAndHost) as cluster,
        Client(cluster) as client,
        ballast.record(client, "adaptive", store=tmp_path) as run,
    ):
        wait([array := client.submit(OnDevice, key="array"), host := client.submit(bytes, 10**7)])
        [state], adapter = cluster.scheduler.workers.values(), cluster.scheduler.plugins["ballast-placement"]._adapter
        until(lambda: state.metrics["managed_bytes"] >= 4.01e9)
        assert 1e7 <= in_memory_bytes(state) < 2e7
        assert 1e7 <= adapter.current()[0].held_bytes < 2e7
        assert sum(adapter.core.needs.estimate("array", 0)) < 1e7
        del array, host
    assert 1e7 <= run.samples["managed_bytes"].max() < 2e7
