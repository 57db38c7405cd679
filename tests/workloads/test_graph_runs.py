"""The graph workload on real workers, against SciPy and the Graphalytics outputs."""

from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from oracles import assert_same, recommendations
from support import addresses, cluster_client, quick_to_collect, run_sweep, until

import dask_ballast as ballast
from dask_ballast.clusters.recording import Recording, conclude
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.mapping.strategies.registry import BUILT_IN
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.writer import RunWriter

MODELS = ["fork-join", "pregel", "dpm"]
WIKI, WIKI_SOURCES = "wiki-vote/wiki-Vote.txt", [2565, 766, 11]


@pytest.fixture(scope="module")
def client():
    with cluster_client(["1GB", "2GB", "2GB"], **{"distributed.scheduler.validate": False}) as client:
        yield quick_to_collect(client)


@pytest.fixture
def run_all(client, tmp_path):
    return lambda folder, sweep, **keys: run_sweep(client, tmp_path, folder, sweep, kind="graph", **keys)


def workload_of(folder, **keys):
    keys |= {"kind": "graph", "graph": {"vertices": 5000, "edges": 50_000}}
    return build_experiment({"cluster": {"workers": "3x1GB"}, "workload": keys}, folder, "test").variants[0].workload


@contextmanager
def recorded(client, strategy, store):
    recording = Recording(client, ballast.Placement(strategy))
    writer = RunWriter(store, RunInfo(experiment=None, strategy="test"))
    with recording.into(writer):
        yield recording.steps.step
    conclude(writer, "ok", recording.seconds)


@pytest.mark.long
def test_tfr_on_twitter_is_exact_and_strategies_differ_as_they_should(data, run_all):
    file = "ego-twitter/twitter_combined.rebuilt.txt.gz"
    edges = np.loadtxt(data / file, np.int64)
    ids, degrees = np.unique(edges[:, 0], return_counts=True)
    sources = ids[np.argsort(-degrees, kind="stable")[:8]].tolist()
    runs = run_all(data, {"strategy": ["location", "round-robin", "max-memory"]}, graph=file, sources=sources)
    for run in runs.values():
        assert_same(run.result, recommendations(edges, sources, "tfr"))
    sent = {label: run.info["figures"]["network_bytes"] for label, run in runs.items()}
    assert sent["location"] < sent["max-memory"] < sent["round-robin"]
    assert sent["round-robin"] > 2 * sent["location"]
    at_home, moved = (runs[label].steps.groupby("worker")["items"].sum() for label in ("location", "max-memory"))
    given = at_home["w0"] / 4
    assert moved.tolist() == pytest.approx([2 * given, at_home["w1"] + given, at_home["w2"] + given], rel=0.03)


@pytest.mark.parametrize("strategies", [["adaptive"], pytest.param(list(BUILT_IN), marks=pytest.mark.long)])
def test_tfr_is_exact_under_every_model_and_strategy(edge_file, run_all, strategies):
    wiki = edge_file(WIKI)
    runs = run_all(wiki.parent, {"model": MODELS, "strategy": strategies}, graph=wiki.name, sources=WIKI_SOURCES)
    expected = recommendations(np.loadtxt(wiki, np.int64), WIKI_SOURCES, "tfr")
    for run in runs.values():
        assert_same(run.result, expected)
        steps = run.steps
        assert len(steps) == 4 * 3
        parts = steps[["compute_seconds", "transfer_seconds", "wait_seconds"]]
        assert (parts >= 0).all(axis=None)
        assert parts.sum(axis=1).tolist() == pytest.approx((steps["stop"] - steps["start"]).tolist())
        assert (parts.sum() > 0).all()


@pytest.mark.parametrize(
    ("algorithm", "model"),
    [
        ("katz", "fork-join"),
        ("local-path", "pregel"),
        ("personalized-pagerank", "dpm"),
        ("hits", "fork-join"),
        ("salsa", "pregel"),
        ("who-to-follow", "dpm"),
    ],
)
def test_the_other_recommenders_match_scipy(edge_file, run_all, algorithm, model):
    wiki = edge_file(WIKI)
    sweep = {"model": [model], "strategy": ["available-memory"]}
    runs = run_all(
        wiki.parent, sweep, graph=wiki.name, sources=WIKI_SOURCES, algorithm=algorithm, iterations=4, batch=2
    )
    expected = recommendations(np.loadtxt(wiki, np.int64), WIKI_SOURCES, algorithm, iterations=4)
    for run in runs.values():
        assert_same(run.result, expected)


@pytest.mark.parametrize(
    "graph",
    [
        "dir",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("undir", "example-directed", "example-undirected")),
    ],
)
@pytest.mark.parametrize("algorithm", ["bfs", "sssp", "wcc", "pagerank", "cdlp", "lcc"])
def test_graphalytics_outputs_match_under_each_model(data, run_all, algorithm, graph):
    short = algorithm.replace("pagerank", "pr")
    iterations = {"dir": 5, "undir": 5} if algorithm == "cdlp" else {"dir": 14, "undir": 26}
    keys = {"iterations": iterations.get(graph, 2), "directed": "undir" not in graph}
    keys["sources"] = [2 if graph == "example-undirected" else 1]
    if graph.startswith("example"):
        keys["graph"], output = f"example/{graph}.e", f"example/{graph}-{short.upper()}"
    else:
        keys |= (
            {"graph": f"sssp/{graph}-input.e"}
            if algorithm == "sssp"
            else {"graph": f"{short}/{graph}-input", "format": "adjacency"}
        )
        output = f"{short}/{graph}-output"
    expected = pd.read_csv(data / "graphalytics" / output, sep=" ", names=["vertex", "value"]).sort_values("vertex")
    for run in run_all(data / "graphalytics", {"model": MODELS}, algorithm=algorithm, **keys).values():
        assert run.result["vertex"].tolist() == expected["vertex"].tolist()
        assert run.result["value"].tolist() == pytest.approx(
            expected["value"].tolist(), rel=1e-5 * (short in ("pr", "sssp")), abs=1e-6 * (short == "lcc")
        )


def test_a_strategy_without_a_table_chooses_where_each_homes_work_goes(client, tmp_path):
    class OnLast(ballast.Strategy):
        def choose(self, task, workers):
            return workers[-1].name

    workload = workload_of(tmp_path, algorithm="wcc", model="dpm")
    with recorded(client, OnLast(), tmp_path) as timer:
        answer = workload.run(client, workload.load(client), timer)
    assert workload.verify(workload.collect(client, answer)) is None
    assert set(ballast.open_store(tmp_path).run("latest").steps.query("work > 0")["worker"]) == {"w2"}


def test_batches_are_halved_after_one_that_overflows(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from dask_ballast.workloads.graph.algorithms import Tfr\n"
        "class Hungry(Tfr):\n"
        "    def start(self, scope):\n"
        "        taken = b'x' * (700_000_000 * (scope.seeds.lanes > 2))\n"
        "        return super().start(scope)\n"
    )
    keys = {"graph": {"vertices": 500, "edges": 5000}, "sources": {"highest_degree": 9}, "batch": 3}
    with cluster_client(["600MB"]) as client:
        sweep = {"strategy": ["adaptive"]}
        (run,) = run_sweep(client, tmp_path, tmp_path, sweep, kind="graph", algorithm="mine.py:Hungry", **keys).values()
    # One batch of three and three of two, each in four steps.
    assert run.steps["step"].nunique() == 4 * 4


def test_a_users_algorithm_runs_on_text_ids_and_a_wrong_answer_is_caught(client, run_all, tmp_path):
    (tmp_path / "g.csv").write_text("from,to\nann,bob\nann,cy\nbob,dee\ncy,dee\ncy,eve\n")
    (tmp_path / "mine.py").write_text(
        "from dask_ballast import Algorithm, Hop\n"
        "class TwoHops(Algorithm):\n"
        "    def hop(self, step): return Hop() if step < 2 else None\n"
        "    def start(self, scope): return {'frontier': scope.seeds}\n"
        "    def update(self, step, scope, state, inbox, stranded): return {'frontier': inbox}\n"
        "class Wrong(TwoHops):\n"
        "    def reference(self, edges, source): return edges.push(edges.unit(source))\n"
    )
    keys = {"graph": "g.csv", "sources": ["ann"]}
    for run in run_all(tmp_path, {"model": MODELS}, algorithm="mine.py:TwoHops", **keys).values():
        assert run.result.to_numpy().tolist() == [["ann", 1, "dee", 2], ["ann", 2, "eve", 1]]
    with pytest.raises(AssertionError, match="recommendations for ann differ"):
        run_all(tmp_path, {}, algorithm="mine.py:Wrong", **keys)


@pytest.mark.parametrize(("model", "parent"), [("fork-join", "w1"), ("dpm", "w2")])
def test_a_worker_killed_in_a_superstep_costs_time_and_not_the_answer(client, model, parent, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os, distributed\n"
        "from dask_ballast.workloads.graph.algorithms import PageRank\n"
        "class Fatal(PageRank):\n"
        "    def hop(self, step):\n"
        f"        if step == 3 and distributed.get_worker().address == {addresses(client)['w1']!r}:\n"
        "            os.kill(os.getpid(), 9)\n"
        "        return super().hop(step)\n"
    )
    workload = workload_of(tmp_path, algorithm="mine.py:Fatal", model=model, parent=parent, iterations=6)
    with recorded(client, "round-robin", tmp_path) as timer:
        answer = workload.collect(client, workload.run(client, workload.load(client), timer))
    run = ballast.open_store(tmp_path).run("latest")
    assert workload.verify(answer) is None
    assert run.info["figures"]["worker_deaths"] == 1
    assert run.tasks.query("prefix == 'graph-load' and attempt == 2")["worker"].tolist() == ["w1"]


def test_runs_leave_no_spans_or_task_groups_to_pile_up_on_the_scheduler(client, run_all, tmp_path):
    spans, left = client.cluster.scheduler.extensions["spans"], []
    for _ in range(3):
        run_all(tmp_path, {"model": ["dpm"]}, graph={"vertices": 500, "edges": 5000}, sources=[1])
        until(lambda: not client.cluster.scheduler.tasks)
        left.append((len(spans.spans), len(spans.spans["ballast"].groups)))
    assert left[2][0] == left[0][0]
    # A run makes a few groups, and those of the last may remain.
    assert left[2][1] < 20
    assert spans.merge_all().stop
