"""The recommenders as sparse matrix products, which share nothing with the engine or its verifier."""

import numpy as np
import pandas as pd
import scipy.sparse as sp


def recommendations(edges, sources, algorithm, top=10, iterations=20, circle=100):
    ids, ends = np.unique(edges, return_inverse=True)
    follows = sp.csr_array((np.ones(len(edges), np.int64), tuple(ends.reshape(-1, 2).T)), shape=(len(ids),) * 2)
    follows.data[:] = 1
    rows = []
    for source in sources:
        start = (ids == source).astype(np.int64)
        followed = start @ follows
        outside = followed + start == 0
        scores = _scores(algorithm, follows, start, followed, outside, iterations, circle) * outside
        best = [at for at in np.lexsort((ids, -scores))[:top] if scores[at] > 0]
        rows += [(source, rank, ids[at], scores[at]) for rank, at in enumerate(best, 1)]
    return pd.DataFrame(rows, columns=["source", "rank", "vertex", "score"])


def _scores(algorithm, follows, start, followed, outside, iterations, circle):
    if algorithm == "tfr":
        return (follows @ followed * outside) @ follows
    if algorithm in ("hits", "salsa"):
        return _authorities(follows, start, iterations, split=algorithm == "salsa")
    two = followed @ follows
    three = two @ follows
    if algorithm == "local-path":
        return two + 0.1 * three
    if algorithm == "katz":
        return 1e-4 * followed + 1e-8 * two + 1e-12 * three + 1e-16 * (three @ follows)
    degrees, ranks = follows.sum(axis=1), start
    for _ in range(iterations):
        ranks = 0.85 * (ranks / np.maximum(degrees, 1)) @ follows
        ranks = ranks + (1 - ranks.sum()) * start
    if algorithm == "who-to-follow":
        hubs = np.lexsort((np.arange(len(ranks)), -ranks.round(12)))[: min(circle, np.count_nonzero(ranks))]
        return _authorities(follows[hubs], np.ones(len(hubs)), iterations, split=True)
    return ranks


def _authorities(follows, hubs, iterations, split):
    out = back = follows
    if split:
        out = sp.diags_array(1 / np.maximum(follows.sum(axis=1), 1)) @ follows
        back = follows @ sp.diags_array(1 / np.maximum(follows.sum(axis=0), 1))
    scores = hubs @ out * 1.0
    for _ in range(iterations - 1):
        scores = (back @ scores) @ out
    return scores / (scores.sum() or 1)


def assert_same(found, expected):
    assert found[["source", "rank"]].to_numpy().tolist() == expected[["source", "rank"]].to_numpy().tolist()
    np.testing.assert_allclose(found["score"].to_numpy(float), expected["score"].to_numpy(float), rtol=1e-9)
    if found["score"].dtype.kind == "i":
        assert found["vertex"].tolist() == expected["vertex"].tolist()
    else:  # scores that tie but for rounding may come in either order
        both = found.merge(expected, on=["source", "vertex"])
        np.testing.assert_allclose(both["score_x"].to_numpy(float), both["score_y"].to_numpy(float), rtol=1e-9)
        assert len(both) >= 0.8 * len(found)
