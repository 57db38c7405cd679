import json

import numpy as np
import pytest
from scipy import stats
from support import cli

import dask_ballast as ballast
from dask_ballast.analysis.compare.intervals import CONFIDENCE, difference
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.writer import RunWriter


def stored(store, experiment, strategy, seconds, status="ok", deaths=0, **meta):
    writer = RunWriter(store, RunInfo(experiment=experiment, strategy=strategy, settings={}) | meta)
    writer.update(RunInfo(status=status, figures={"seconds": seconds, "spilled_bytes": 0, "worker_deaths": deaths}))
    writer.close()
    return writer.run_id


def test_identical_pairs_rarely_differ_and_a_fifth_more_is_nearly_always_found():
    random = np.random.default_rng(0)

    def noisy():
        """Jitter of 5%, and one run in twenty disturbed by a quarter."""
        return random.lognormal(0, 0.05, 10) * np.where(random.random(10) < 0.05, 1.25, 1)

    verdicts = [[difference([(noisy(), factor * noisy())]).verdict for _ in range(500)] for factor in (1, 1.2)]
    assert verdicts[0].count("no-difference") >= 475
    assert verdicts[1].count("higher") >= 450


def test_the_interval_is_welchs():
    a, b = [1.0, 1.2, 0.9], [2.0, 2.1, 2.6, 1.9]
    expected = stats.ttest_ind(np.log(b), np.log(a), equal_var=False).confidence_interval(CONFIDENCE)
    found = difference([(a, b)])
    assert [found.low, found.high] == pytest.approx(np.exp(expected))


def test_zeros_and_single_runs_get_an_honest_answer():
    assert difference([([0, 0], [0, 0])]).verdict == "no-difference"
    assert (found := difference([([0, 0], [5, 5])])).verdict == "higher"
    assert found.ratio is None
    assert (difference([([2], [1])]).ratio, difference([([2], [1])]).verdict) == (0.5, "too-few-runs")


def test_variants_are_matched_and_failures_are_counted_not_averaged(tmp_path):
    for noise in (0.99, 1, 1.01):
        for top, seconds in ((1, 1), (2, 100)):
            stored(tmp_path, "e", "dask", seconds * noise, variant={"top": top})
            stored(tmp_path, "e", "adaptive", seconds * noise / 2, variant={"top": top})
    stored(tmp_path, "e", "adaptive", 9999, "failed", deaths=1, variant={"top": 1}, settings={"workers": "1x1GB"})
    comparison = ballast.open_store(tmp_path).compare("e:dask", "e:adaptive")
    assert (comparison.figures["seconds"].ratio, comparison.figures["seconds"].verdict) == (pytest.approx(0.5), "lower")
    assert comparison.figures["network_bytes"].verdict == "too-few-runs"
    assert [warning[:20] for warning in comparison.warnings] == [
        "B: 1 of 7 runs did n",
        "B: 1 run lost a work",
        "B: runs of one varia",
        "the runs differ in w",
    ]
    assert [alarm.kind for alarm in comparison.alarms(0.1)] == ["failure"]


def test_the_command_fails_only_past_its_threshold(tmp_path):
    for seconds in (0.99, 1, 1.01):
        stored(tmp_path, "old", "dask", seconds)
        stored(tmp_path, "new", "dask", 1.2 * seconds)
    strict, lenient = (
        cli("compare", "old", "new", "--store", tmp_path, "--json", "--fail-if-worse", limit)
        for limit in ("10%", "30%")
    )
    assert (strict.returncode, lenient.returncode) == (1, 0)
    assert json.loads(strict.stdout)["seconds"]["verdict"] == "higher"


def test_a_side_without_a_sweep_meets_its_own_variant_in_the_other(tmp_path):
    for noise in (0.99, 1, 1.01):
        stored(tmp_path, "old", "dask", 100 * noise)
        stored(tmp_path, "old", "adaptive", noise)
        stored(tmp_path, "new", "adaptive", 2 * noise)
        stored(tmp_path, "other", "random", noise)
    store = ballast.open_store(tmp_path)
    assert store.compare("old", "new").figures["seconds"].ratio == pytest.approx(2)
    with pytest.raises(ballast.BallastError, match="agree in no value of strategy"):
        store.compare("old", "other")


def test_an_edit_amid_the_repeats_is_told_and_a_move_to_another_folder_is_not(tmp_path):
    for strategy in ("dask", "adaptive"):
        for folder in ("here", "there"):
            settings = {"workload": {"job": str(tmp_path / folder / "job.py:job")}}
            stored(tmp_path, "moved", strategy, 1, settings=settings, inputs=["same"])
            stored(tmp_path, "edited", strategy, 1, inputs=[folder])
    store = ballast.open_store(tmp_path)
    assert not store.compare("moved:dask", "moved:adaptive").warnings
    assert "differ in the content" in store.compare("edited:dask", "edited:adaptive").warnings[0]
