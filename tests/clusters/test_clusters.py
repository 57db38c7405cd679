import os

import psutil
import pytest
from distributed import Client

import dask_ballast as ballast


def test_a_local_cluster_has_its_shape_on_loopback_and_leaves_no_process():
    with (
        pytest.warns(UserWarning, match="limits add up"),
        pytest.raises(KeyboardInterrupt),
        ballast.local_cluster(["500MB", {"memory": "1000TB", "threads": 2}]) as cluster,
        Client(cluster) as client,
    ):
        workers = {worker["name"]: worker for worker in client.scheduler_info()["workers"].values()}
        pids = list(client.run(os.getpid).values())
        listening = [
            connection.laddr.ip
            for pid in (os.getpid(), *pids)
            for connection in psutil.Process(pid).net_connections()
            if connection.status == "LISTEN"
        ]
        raise KeyboardInterrupt
    assert (workers["w0"]["memory_limit"], workers["w0"]["nthreads"], workers["w1"]["nthreads"]) == (
        500e6,
        1,
        2,
    )
    assert set(listening) == {"127.0.0.1"}
    assert not any(map(psutil.pid_exists, pids))
