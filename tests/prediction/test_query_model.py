import numpy as np
import pytest

from dask_ballast.experiments.calibration import query_timing
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.workloads.text import forecast, query_model
from dask_ballast.workloads.text.query_work import WORK
from dask_ballast.workloads.text.searching import Search
from dask_ballast.workloads.text.sequential import Sequential


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    keys = {"kind": "queries", "corpus": {"documents": 3000}, "queries": {"count": 300}}
    document = {"cluster": {"workers": "1GB"}, "workload": keys}
    return build_experiment(document, tmp_path_factory.mktemp("none"), "test").variants[0].workload


def test_the_statistics_foretell_the_postings_that_the_search_really_reads(workload):
    spec, texts = workload.on_one_core()
    engine = Sequential(spec)
    plan = engine.plan(texts)
    search = Search(engine.shard, plan)
    search.pre_rank(engine.top)
    scanned = query_model.counts(engine.shard, plan, engine.top)["accumulate"][:, 3 :: len(WORK)].sum(axis=0)
    # Generated words are independent, which the first of the odds assumes.
    assert scanned[0] == pytest.approx(search.postings, rel=0.1)
    assert scanned[0] > scanned[-1]


def test_a_planted_cost_is_recovered_for_other_groups():
    chance = np.random.default_rng(0)
    fitted, others = ({phase: chance.random((80, 3)) for phase in query_model.PHASES} for _ in range(2))
    seconds = {phase: rows @ [1, 0, 3] * chance.normal(1, 0.01, 80) for phase, rows in fitted.items()}
    simulated = query_model.simulate(query_model.fit(fitted, seconds), others)
    assert query_model.relative_deviation(simulated["sort"], others["sort"] @ [1, 0, 3]) < 0.01


def test_lists_on_disk_cost_a_seek_each_and_the_mode_for_every_other_block():
    disk = {"seek_seconds": [0.004, 0.008], "block_seconds": 0.001}
    assert query_model.disk_seconds(disk, 1000, 3000, np.random.default_rng(0)) == pytest.approx(6 + 2, rel=0.03)


def test_timing_gives_each_phase_a_cost_and_each_medium_an_error(workload, tmp_path, monkeypatch):
    monkeypatch.setattr(query_timing, "_REPEATS", 1)
    found = query_timing.time_queries(workload, tmp_path)
    assert (found["fitted_queries"], found["tested_queries"]) == (150, 150)
    assert list(found["query_seconds"]) == list(query_model.PHASES)
    assert all(seconds > 0 for seconds in found["query_seconds"].values())
    assert list(found["errors"]) == ["memory", "disk"]
    assert found["unit_seconds"].keys() == forecast._UNIT_SECONDS.keys()
    assert 0 < found["unit_seconds"]["visit"] + found["unit_seconds"]["posting"] < 1e-3


def test_the_model_does_not_see_the_times_of_the_queries_that_it_is_tested_on(workload, tmp_path, monkeypatch):
    monkeypatch.delattr("os.posix_fadvise", raising=False)

    def with_tested_queries_slower_by(factor):
        def times(engine, plans, chance):
            # The tested groups come first. Any group that shares a query with them is slowed too.
            tested = np.concatenate([plan.queries for plan in plans[: 150 // query_timing.GROUP]])
            seconds = [len(p.terms) * (factor if np.isin(p.queries, tested).any() else 1) for p in plans]
            return np.tile(np.array(seconds, float)[:, None], (2, 1, len(query_model.PHASES)))

        monkeypatch.setattr(query_timing, "_times", times)
        return query_timing.time_queries(workload, tmp_path)

    plain, slowed = with_tested_queries_slower_by(1), with_tested_queries_slower_by(10)
    assert slowed["model"] == plain["model"]
    assert slowed["query_seconds"] == plain["query_seconds"]
    assert plain["errors"]["memory"]["model"] < 0.05
    assert slowed["errors"]["memory"]["model"] == pytest.approx(0.9, abs=0.01)
