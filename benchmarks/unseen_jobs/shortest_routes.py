"""Distances from some of the nodes are found in road maps of unequal sizes, each within one task."""

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph


def farthest(nodes):
    chance = np.random.default_rng(nodes)
    ends = (np.repeat(np.arange(nodes), 3), (np.repeat(np.arange(nodes), 3) + np.tile([1, 40, 900], nodes)) % nodes)
    roads = scipy.sparse.csr_array((chance.random(3 * nodes), ends), (nodes, nodes))
    distances = scipy.sparse.csgraph.dijkstra(roads, indices=np.arange(0, nodes, nodes // 5))
    return float(np.abs(distances[:, None] - distances).max())


def job(client):
    return round(sum(client.gather(client.map(farthest, [120_000 + 71_000 * n % 260_000 for n in range(22)]))), 2)
