"""Recorded bytes against the kernel's own counters for each socket."""

import socket
import struct

import dask.array as da
import numpy as np
import pytest
from distributed import wait
from distributed.comm.core import Comm
from support import cluster_client

import dask_ballast as ballast

_BYTES_RECEIVED_OFFSET = 128  # in Linux's struct tcp_info


class Opaque:
    def __init__(self, payload):
        self.payload = payload


@pytest.fixture(scope="module")
def client():
    with cluster_client(["1GB"] * 3) as client:
        yield client


def kernel_counts(client):
    """Bytes received, by the pair of workers at the two ends of each socket."""

    def sockets(dask_worker):
        found = []
        for comm in list(Comm._instances):
            if stream := getattr(comm, "stream", None):
                info = stream.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
                ends = (stream.socket.getsockname(), stream.socket.getpeername())
                found.append((dask_worker.name, *ends, struct.unpack_from("Q", info, _BYTES_RECEIVED_OFFSET)[0]))
        return found

    ends = [end for found in client.run(sockets).values() for end in found]
    owners = {(own, peer): name for name, own, peer, _ in ends}
    counts = {}
    for name, own, peer, received in ends:
        pair = (owners.get((peer, own)), name)
        counts[pair] = counts.get(pair, 0) + received
    return counts


def send_object(client, wrap):
    made = client.submit(lambda: wrap(np.random.default_rng(0).bytes(50_000_000)), workers=["w0"], pure=False)
    client.submit(lambda _: None, made, workers=["w1"]).result()


def send_by_shuffle(client):
    import dask

    with dask.annotate(workers=["w0"]):
        x = client.persist(da.random.default_rng(0).random((2500, 2500), chunks=(250, -1)))
    wait(x)
    with dask.annotate(workers=["w0", "w1"]), dask.config.set({"optimization.fuse.active": False}):
        wait(client.persist(x.rechunk((-1, 250), method="p2p")))


@pytest.mark.parametrize(
    ("send", "least"),
    [
        (lambda client: send_object(client, lambda raw: np.frombuffer(raw)), 50e6),
        (lambda client: send_object(client, Opaque), 50e6),
        (send_by_shuffle, 15e6),
    ],
    ids=["array", "misjudged", "p2p"],
)
def test_bytes_are_charged_to_the_right_pair(client, send, least, tmp_path):
    before = kernel_counts(client)
    with ballast.record(client, store=tmp_path) as run:
        send(client)
    by_kernel = kernel_counts(client)["w0", "w1"] - before.get(("w0", "w1"), 0)
    pairs = run.transfers.groupby(["source", "target"])["bytes"].sum()
    assert by_kernel >= least
    assert pairs["w0", "w1"] == pytest.approx(by_kernel, rel=0.02)
    assert not {("w2", "w0"), ("w2", "w1"), ("w0", "w2"), ("w1", "w2")} & set(pairs.index)
    totals = run.samples.groupby("worker")[["sent_bytes", "received_bytes"]].last()
    assert totals["sent_bytes"]["w0"] == pytest.approx(by_kernel, rel=0.02)
    assert totals["received_bytes"]["w1"] == pytest.approx(by_kernel, rel=0.02)
    assert totals.loc["w2"].max() < 200_000
    assert run.hosts.groupby("host")["sent_bytes"].max().item() >= by_kernel


def test_the_scheduler_and_a_client_are_told_apart(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        client.scatter(np.zeros(5_000_000, np.uint8), workers=["w0"], direct=False, hash=False)
        sent = client.scatter(np.zeros(9_000_000, np.uint8), workers=["w1"], direct=True, hash=False)
        client.gather(sent, direct=True)
    pairs = run.transfers.groupby(["source", "target"])["bytes"].sum()
    assert pairs["scheduler", "w0"] == pytest.approx(5e6, rel=0.02)
    assert [pairs["client", "w1"], pairs["w1", "client"]] == pytest.approx([9e6, 9e6], rel=0.02)
    assert run.info["figures"]["network_bytes"] == 0
