"""The models' own wiring and kernels, run in this process on small odd graphs under arbitrary tables."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_same, recommendations
from scipy.sparse import csgraph

from dask_ballast.workloads.graph import layouts, traversal
from dask_ballast.workloads.graph.algorithms import ALGORITHMS, WITHOUT_SOURCES
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.models import MODELS
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.precompiling import build_in_process
from dask_ballast.workloads.graph.source import EdgeBatch, Source
from dask_ballast.workloads.supersteps.in_process import run_in_process
from dask_ballast.workloads.supersteps.parts import at_home

graphs = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11), st.integers(1, 5)), min_size=1, max_size=40)
clusters = st.tuples(st.sampled_from(list(MODELS)), st.sampled_from([1, 2, 3, 9]), st.integers(0, 99))
few = settings(max_examples=25)


class Listed(Source):
    def __init__(self, edges):
        self.edges = np.array(edges)

    def batches(self, weighted):
        yield EdgeBatch(self.edges[:, 0], self.edges[:, 1], self.edges[:, 2].astype(float) if weighted else None)


def traverse(edges, name, cluster, sources=(), top=3):
    model, workers, seed = cluster
    algorithm = ALGORITHMS[name](iterations=4) if isinstance(name, str) else name
    random, numbering = np.random.default_rng(seed), Numbering(Listed(edges))

    def table():
        return random.integers(0, workers, (workers, 100)).astype(np.uint16) if seed % 3 else at_home(workers)

    task = traversal.TraversalSpec(
        algorithm, model, seed % workers, top, np.array(numbering.find(sources), np.int64), 99
    )
    inputs = build_in_process(Listed(edges), algorithm, workers)
    # The smaller limit cuts the lanes into slices of about ten entries.
    parts = run_in_process(traversal.traverse, inputs, task, tables=table, limit_bytes=2000 if seed % 2 else 2**30)
    return [block for (block,), _ in parts if block is not None], numbering.ids


def values_of(edges, name, cluster, sources=()):
    blocks, ids = traverse(edges, name, cluster, sources)
    values = np.full(len(ids), np.inf)
    for block in blocks:
        values[block.vertices] = block.values
    weights = np.zeros((len(ids), len(ids)))
    for tail, head, weight in sorted(edges, key=lambda edge: -edge[2]):
        weights[ids.searchsorted(tail), ids.searchsorted(head)] = weight
    return values, ids, weights


@pytest.mark.parametrize(
    "name", ["tfr", "katz", "local-path", "personalized-pagerank", "hits", "salsa", "who-to-follow"]
)
@few
@given(graphs, clusters)
def test_recommenders_match_matrix_products(name, edges, cluster):
    sources = sorted({edge[0] for edge in edges} | {edges[0][1]})
    top = 3 if name == "tfr" else 20
    algorithm = ALGORITHMS[name](iterations=2, circle=3) if name == "who-to-follow" else ALGORITHMS[name](iterations=3)
    (block,), ids = traverse(edges, algorithm, cluster, sources, top)
    found = pd.DataFrame({"source": block.per_entry(sources), "vertex": ids[block.vertices], "score": block.values})
    found = found.sort_values(["source", "score", "vertex"], ascending=[True, False, True])
    found["rank"] = found.groupby("source").cumcount() + 1
    assert_same(found, recommendations(np.array(edges)[:, :2], sources, name, top, algorithm.iterations, circle=3))


@pytest.mark.parametrize("name", ["bfs", "sssp"])
@few
@given(graphs, clusters)
def test_distances_match_dijkstra(name, edges, cluster):
    values, ids, weights = values_of(edges, name, cluster, [edges[0][0]])
    expected = csgraph.dijkstra(sp.csr_array(weights), indices=ids.searchsorted(edges[0][0]), unweighted=name == "bfs")
    assert values.tolist() == expected.tolist()


@few
@given(graphs, clusters)
def test_components_are_labelled_by_their_least_vertex(edges, cluster):
    values, _, weights = values_of(edges, "wcc", cluster)
    labels = csgraph.connected_components(weights, directed=False)[1].tolist()
    assert values.tolist() == [labels.index(label) for label in labels]


@few
@given(graphs, clusters)
def test_pagerank_matches_powers_of_the_dense_matrix(edges, cluster):
    values, ids, weights = values_of(edges, "pagerank", cluster)
    links = np.where(weights.any(axis=1, keepdims=True), weights > 0, 1)
    google = 0.85 * links / links.sum(axis=1, keepdims=True) + 0.15 / len(ids)
    assert values == pytest.approx(np.linalg.matrix_power(google, 4).mean(axis=0))


@pytest.mark.parametrize("name", ["hits", "salsa"])
@few
@given(graphs, clusters)
def test_authorities_of_the_whole_graph_match_powers_of_the_dense_matrix(name, edges, cluster):
    values, _, weights = values_of(edges, WITHOUT_SOURCES[name](iterations=3), cluster)
    out = back = (weights > 0) * 1.0
    if name == "salsa":
        out, back = (out / np.maximum(out.sum(axis=axis, keepdims=True), 1) for axis in (1, 0))
    expected = (np.linalg.matrix_power(out @ back.T, 2) @ out).sum(axis=0)
    assert np.nan_to_num(values, posinf=0) == pytest.approx(expected / expected.sum())


@few
@given(graphs, clusters)
def test_labels_follow_the_votes_of_neighbours(edges, cluster):
    values, ids, weights = values_of(edges, "cdlp", cluster)
    labels = list(range(len(ids)))
    for _ in range(4):
        near = [[*weights[at].nonzero()[0], *weights[:, at].nonzero()[0]] for at in range(len(ids))]
        votes = [Counter(sorted(labels[other] for other in others)) for others in near]
        labels = [counted.most_common(1)[0][0] for counted in votes]
    assert values.tolist() == labels


@few
@given(graphs, clusters)
def test_clustering_coefficients_count_the_edges_among_neighbours(edges, cluster):
    values, ids, weights = values_of(edges, "lcc", cluster)
    for at in range(len(ids)):
        pairs = list(itertools.permutations({*(weights + weights.T)[at].nonzero()[0]} - {at}, 2))
        assert values[at] == pytest.approx(sum(weights[pair] > 0 for pair in pairs) / max(1, len(pairs)))


@pytest.mark.parametrize(("model", "kept"), [("fork-join", [0, 1, 0]), ("pregel", [0, 0, 1]), ("dpm", [1 / 3] * 3)])
def test_the_models_differ_in_who_merges(model, kept):
    routes, even = MODELS[model].routes(at_home(3), np.full((3, 100), 2, np.uint16), 1), np.full((3, 100), 1 / 300)
    assert routes.flows(even, even).keeping == pytest.approx(kept)


def test_the_worked_example_of_tfr():
    u, a, b, x, y, p, q = range(7)
    follows = {u: [a, b], x: [a, b, p], y: [a, p, q], a: [b, q]}
    (block,), _ = traverse([(t, h, 1) for t, heads in follows.items() for h in heads], "tfr", ("dpm", 2, 1), [u])
    assert dict(zip(block.vertices, block.values, strict=True)) == {p: 3, q: 1}


@given(st.sampled_from([0, 5, 100]), st.sampled_from([1, 70]), st.sampled_from([-7, 1, 255, 2**40, 0.5]))
def test_a_block_survives_its_packing(count, stride, value):
    block = Block.of(np.arange(count) * stride + 60, value)
    copy = pickle.loads(pickle.dumps(block))
    for array, copied in zip(block.arrays, copy.arrays, strict=True):
        np.testing.assert_array_equal(array, copied, strict=True)


@pytest.mark.parametrize("layout", layouts.LAYOUTS)
def test_layouts_give_each_home_its_share_and_all_its_buckets(layout):
    ring = np.random.default_rng(0).permutation(40_000)
    edges = [EdgeBatch(ring, np.roll(ring, 1)), EdgeBatch(np.roll(ring, 1), ring)]
    home = layouts.homes(layout, len(ring), [1, 1, 2], iter(edges))
    assert np.bincount(home) / len(ring) == pytest.approx([0.25, 0.25, 0.5], abs=0.02)
    assert len(set(layouts.buckets(len(ring))[home == 0])) == 100
    cut = (home[ring] != home[np.roll(ring, 1)]).mean()
    assert cut < 0.01 if layout == "min-cut" else cut > 0.5


def test_the_generator_is_seeded_and_skewed():
    first, again, other = (next(PowerLaw(10_000, 200_000, seed).batches(False)).targets for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert np.bincount(first).max() > 100 * np.median(np.bincount(first))
