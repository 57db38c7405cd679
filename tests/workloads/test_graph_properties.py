"""The models' own wiring and kernels, run in this process on small odd graphs under arbitrary tables."""

import itertools
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_same, recommendations
from scipy.sparse import csgraph

from dask_ballast.workloads.graph import fragment, layouts
from dask_ballast.workloads.graph.algorithms import ALGORITHMS
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.engine import add_task
from dask_ballast.workloads.graph.fragment import FragmentSpec
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.models import MODELS, Loaded
from dask_ballast.workloads.graph.source import EdgeBatch, Source
from dask_ballast.workloads.graph.tasks import Traversal
from dask_ballast.workloads.supersteps.parts import Mapping, at_home, by_pair
from dask_ballast.workloads.supersteps.submitting import AtOnce

graphs = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11), st.integers(1, 5)), min_size=1, max_size=40)
clusters = st.tuples(st.sampled_from(list(MODELS)), st.sampled_from([1, 2, 5, 11]), st.integers(0, 99))


class Listed(Source):
    def __init__(self, edges):
        self.edges = np.array(edges)

    def batches(self, weighted):
        yield EdgeBatch(self.edges[:, 0], self.edges[:, 1], self.edges[:, 2].astype(float) if weighted else None)


def traverse(edges, name, cluster, sources=(), top=3):
    model_name, workers, seed = cluster
    algorithm, random = ALGORITHMS[name](iterations=4), np.random.default_rng(seed)
    spec = FragmentSpec(
        Listed(edges),
        algorithm.directions,
        algorithm.ignores_direction,
        algorithm.weighted,
        "hash",
        (1,) * workers,
    )
    surveyed = fragment.survey(spec)
    fragments = [fragment.build_fragment(spec, surveyed, own) for own in range(workers)]
    atlas = fragment.build_atlas(surveyed, [fragment.degrees_of(part) for part in fragments])
    graph = Loaded(
        list(map(str, range(workers))),
        [0] * workers,
        fragments,
        [atlas] * workers,
        seed % workers,
        len(atlas.home),
    )
    model = MODELS[model_name](graph)
    add = partial(add_task, AtOnce(), model, Traversal(algorithm, np.array(surveyed[0].find(sources), np.int64)))

    def mapping():
        return Mapping(
            random.integers(0, workers, (workers, 100)).astype(np.uint16) if seed % 3 else at_home(workers), True
        )

    model.follow(mapping())
    model.start(add)
    for step in itertools.count():
        hop = algorithm.hop(step)
        if not hop or not (entries := sum(model.count(partial(add, hop=hop)))[0]).any():
            return model.answers(partial(add, top=top), algorithm.sources == "many"), surveyed[0].ids
        model.follow(mapping())
        model.hop(partial(add, hop=hop, number=step), by_pair(model.table, entries))
    return None


def values_of(edges, name, cluster, sources=()):
    blocks, ids = traverse(edges, name, cluster, sources)
    values = np.full(len(ids), np.inf)
    for block in blocks:
        values[block.vertices] = block.values
    weights = np.zeros((len(ids), len(ids)))
    for tail, head, weight in sorted(edges, key=lambda edge: -edge[2]):
        weights[ids.searchsorted(tail), ids.searchsorted(head)] = weight
    return values, ids, weights


@pytest.mark.parametrize("name", ["tfr", "katz", "local-path", "personalized-pagerank"])
@given(graphs, clusters)
def test_recommenders_match_matrix_products(name, edges, cluster):
    sources = sorted({edge[0] for edge in edges} | {edges[0][1]})
    top = 3 if name == "tfr" else 20
    (block,), ids = traverse(edges, name, cluster, sources, top)
    found = pd.DataFrame({"source": block.per_entry(sources), "vertex": ids[block.vertices], "score": block.values})
    found = found.sort_values(["source", "score", "vertex"], ascending=[True, False, True])
    found["rank"] = found.groupby("source").cumcount() + 1
    assert_same(found, recommendations(np.array(edges)[:, :2], sources, name, top, iterations=4))


@pytest.mark.parametrize("name", ["bfs", "sssp"])
@given(graphs, clusters)
def test_distances_match_dijkstra(name, edges, cluster):
    values, ids, weights = values_of(edges, name, cluster, [edges[0][0]])
    expected = csgraph.dijkstra(sp.csr_array(weights), indices=ids.searchsorted(edges[0][0]), unweighted=name == "bfs")
    assert values.tolist() == expected.tolist()


@given(graphs, clusters)
def test_components_are_labelled_by_their_least_vertex(edges, cluster):
    values, _, weights = values_of(edges, "wcc", cluster)
    labels = csgraph.connected_components(weights, directed=False)[1].tolist()
    assert values.tolist() == [labels.index(label) for label in labels]


@given(graphs, clusters)
def test_pagerank_matches_powers_of_the_dense_matrix(edges, cluster):
    values, ids, weights = values_of(edges, "pagerank", cluster)
    links = np.where(weights.any(axis=1, keepdims=True), weights > 0, 1)
    google = 0.85 * links / links.sum(axis=1, keepdims=True) + 0.15 / len(ids)
    assert values == pytest.approx(np.linalg.matrix_power(google, 4).mean(axis=0))


def test_the_worked_example_of_tfr():
    u, a, b, x, y, p, q = range(7)
    follows = {u: [a, b], x: [a, b, p], y: [a, p, q], a: [b, q]}
    (block,), _ = traverse([(t, h, 1) for t, heads in follows.items() for h in heads], "tfr", ("dpm", 2, 1), [u])
    assert dict(zip(block.vertices, block.values, strict=True)) == {p: 3, q: 1}


@given(st.sets(st.integers(0, 300)), st.sampled_from([-7, 1, 255, 2**40, 0.5]))
def test_a_block_survives_its_packing(vertices, value):
    block = Block.of(np.array(sorted(vertices)), value)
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
