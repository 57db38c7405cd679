import numpy as np
import pytest

from dask_ballast.experiments.calibration import query_timing
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.prediction.models import query_model
from dask_ballast.prediction.models.query_work import WORK
from dask_ballast.workloads.text.sequential import Sequential
from dask_ballast.workloads.text.server import Report, Rules, pre_rank


@pytest.fixture(scope="module")
def workload(tmp_path_factory):
    keys = {"kind": "queries", "corpus": {"documents": 3000}, "queries": {"count": 300}}
    document = {"cluster": {"workers": "1GB"}, "workload": keys}
    return build_experiment(document, tmp_path_factory.mktemp("none"), "test").variants[0].workload


def test_the_statistics_foretell_the_postings_that_the_search_really_reads(workload):
    recipe, texts = workload.on_one_core()
    engine, report = Sequential(recipe), Report()
    plan = engine.plan(texts)
    pre_rank(engine.shard, plan, engine.shard.slots(plan.terms), Rules(1, engine.top, "whole"), report)
    scanned = query_model.counts(engine.shard, plan, engine.top)["accumulate"][:, 3 :: len(WORK)].sum(axis=0)
    # Generated words are independent, which the first of the odds assumes.
    assert scanned[0] == pytest.approx(report.postings, rel=0.1)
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


def test_the_model_is_tested_on_queries_that_it_was_not_fitted_to(workload, tmp_path, monkeypatch):
    monkeypatch.setattr(query_timing, "_REPEATS", 1)
    found = query_timing.time_queries(workload, tmp_path)
    assert (found["fitted_queries"], found["tested_queries"]) == (150, 150)
    assert list(found["query_seconds"]) == list(query_model.PHASES)
    assert all(seconds > 0 for seconds in found["query_seconds"].values())
    assert list(found["errors"]) == ["memory", "disk"]
