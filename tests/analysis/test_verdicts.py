"""The gate, the schedule and the trend, on histories of runs that are written by hand."""

import random

import pytest
from click.testing import CliRunner

import dask_ballast as ballast
from dask_ballast.analysis.compare.history import alarms, history
from dask_ballast.analysis.compare.intervals import difference
from dask_ballast.analysis.compare.verdict import outcome_of
from dask_ballast.analysis.runs import infos
from dask_ballast.cli.main import ballast as commands
from dask_ballast.dashboards.trend import verdict
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.writer import RunWriter


def stored(store, series, seconds, status="ok", arguments=(), **figures):
    info = RunInfo(experiment="e", strategy="dask", series=series, settings={"arguments": list(arguments)})
    writer = RunWriter(store, info)
    writer.update(RunInfo(status=status, figures={"seconds": seconds, "worker_deaths": 0} | figures))
    writer.close()
    return writer.run_id


def gate(store):
    arguments = ["compare", "old", "new", "--fail-if-worse", "20%", "--store", store]
    return CliRunner().invoke(commands, arguments, standalone_mode=False, catch_exceptions=False).return_value


@pytest.mark.parametrize("seed", range(40))
def test_the_three_agree_and_none_is_calm_without_having_compared(seed, tmp_path):
    chance, sides = random.Random(seed), {}
    factor, unlike = chance.choice([1, 1, 1.4, 5]), chance.random() < 0.2
    for series in ("old", "new"):
        failing = chance.choice([0, 0, 0, 0.5, 1])
        statuses = [
            chance.choice(["failed", "timeout"]) if chance.random() < failing else "ok"
            for _ in range(chance.choice([1, 1, 2, 4]))
        ]
        is_new = series == "new"
        times = [chance.uniform(0.97, 1.03) * (factor if is_new else 1) for _ in statuses]
        ids = [
            stored(tmp_path, series, *run, ["other"] * (unlike and is_new)) for run in zip(times, statuses, strict=True)
        ]
        sides[series] = statuses
    store = ballast.open_store(tmp_path)
    outcome, said = outcome_of(alarms(store, ids)), verdict(history(store.runs, infos(store)))
    assert gate(tmp_path) == {"ok": 0, "failure": 1, "regression": 1, "not-compared": 3}[outcome]
    words = {
        "ok": "no regression",
        "failure": "did not finish",
        "regression": "1 regression",
        "not-compared": "could not",
    }
    assert [name for name, text in words.items() if text in said.partition(" Earlier")[0]] == [outcome]
    finished = set(sides["new"]) == {"ok"}
    assert (outcome == "failure") == (not finished)
    assert (outcome == "ok") == (finished and "ok" in sides["old"] and factor == 1 and not unlike)
    assert outcome == "regression" or not (finished and "ok" in sides["old"] and factor == 5)


@pytest.mark.parametrize(
    ("before", "now", "status"),
    [
        ({"network_bytes": 0}, {"network_bytes": 403}, 0),
        ({"peak_worker_bytes": 68e6}, {"peak_worker_bytes": 169e6}, 1),
        ({"overflow_bytes": 0}, {"overflow_bytes": 1e9}, 1),
        ({"network_bytes": 5e9}, {"network_bytes": None}, 3),
        ({}, {"peak_worker_bytes": 169e6}, 0),
    ],
)
def test_the_gate_weighs_each_figure(before, now, status, tmp_path):
    stored(tmp_path, "old", 1, **before)
    stored(tmp_path, "new", 0.5, **now)
    assert gate(tmp_path) == status


def test_a_wide_interval_is_no_proof_of_sameness_and_a_useless_one_is_not_given():
    wide, useless = difference([([1, 2, 1.5], [1.2, 3, 2])]), difference([([1, 30], [1.1, 1.11])])
    assert (wide.verdict, useless.verdict) == ("inconclusive", "inconclusive")
    assert wide.low < 1 < wide.high < 10
    assert (useless.low, useless.high) == (None, None)
