"""Predictions at a size that was never run, held against what the job's own arithmetic says."""

import json
import re

import pytest
from support import cli, cluster_client, run_sweep

import dask_ballast as ballast
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.prediction.advise import Adviser
from dask_ballast.prediction.models.plan import Takes, plan_of
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.scale import AtScale
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.shapes import parse_shape

JOBS = """
import time
import dask.array as da
import numpy as np

def nap(index):
    time.sleep(0.05)
    return index

def more_tasks(client, size):
    return client.submit(sum, client.map(nap, range(4 * size), pure=False)).result()

def widen(index, size):
    block = np.ones(size * 20_000_000, np.uint8)  # the hungry line
    time.sleep(0.1)
    return int(block[0])

def larger_tasks(client, size):
    return sum(client.gather(client.map(widen, range(6), size=size, pure=False)))

def more_chunks(client, size):
    return da.ones((8 * size, 1_000_000), chunks=(1, -1)).cumsum(axis=1).sum(axis=0).max().compute()

def more_borders(client, size):
    parts = client.map(nap, range(2 * size), pure=False)
    return client.gather(client.map(max, parts, parts[1:]))

def more_stages(client, size):
    return [client.submit(nap, index, pure=False).result() for index in range(3 * size)]

def the_same(client, size):
    return client.gather(client.map(nap, range(4), pure=False))
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    with cluster_client("2x1GB") as client:

        def sweep(job, sizes=(1, 2, 4)):
            (folder := tmp_path_factory.mktemp(job)).joinpath("jobs.py").write_text(JOBS)
            run_sweep(client, folder, folder, {"size": list(sizes)}, kind="python", job=f"jobs.py:{job}")
            return ballast.open_store(folder)

        yield sweep


def predict(predictor, workers, strategy="adaptive"):
    return predictor.predict(predictor.hardware(parse_shape(workers)), strategy, seeds=1)


def without_the_clock(*arguments):
    """A recorded plan with nominal times, since the measured ones depend on how busy the machine was."""
    plan = plan_of(*arguments)
    for at, wave in enumerate(plan.waves):
        tasks = [task._replace(takes=Takes(blocked_seconds=0.05 * (task.prefix == "nap"))) for task in wave.tasks]
        plan.waves[at] = wave._replace(time=0.0, tasks=[task._replace(stop=0.0) for task in tasks])
    return plan


def test_tasks_that_grow_in_number_take_their_time_on_any_shape(swept, monkeypatch):
    for module in ("scale", "predict"):
        monkeypatch.setattr(f"dask_ballast.prediction.{module}.plan_of", without_the_clock)
    predictor = AtScale(swept("more_tasks"), "test", 25)
    assert len([task for task in predictor._forecast.plan.tasks if task.prefix == "nap"]) == 400
    assert predict(predictor, "2x1GB").changed == {"size": "100"}
    for count in (2, 8):
        hardware, costs = (
            Hardware(parse_shape(f"{count}x1GB"), None, 16),
            Costs(**{name: cost / 100 for name, cost in vars(Costs()).items()}),
        )
        simulation = Simulation(hardware, resolve("adaptive"), costs, 0, 0)
        seconds = simulation.run(predictor._forecast.script(Rehearsal(simulation, {}), {})).seconds
        assert seconds == pytest.approx(400 * 0.05 / count, rel=0.02)


def test_the_borders_between_parts_grow_as_the_parts_do(swept):
    tasks = AtScale(swept("more_borders"), "test", 25)._forecast.plan.tasks
    assert sum(task.prefix == "max" for task in tasks) == 199


@pytest.mark.long
def test_the_kind_that_outgrows_a_worker_is_named_with_its_line_and_size(swept):
    store = swept("larger_tasks")
    predictor = AtScale(store, "test", 25)
    assert "widen" in predict(predictor, "2x1GB", "dask").failure
    failing = predict(predictor, "2x1GB")
    assert failing.overflow_bytes > 1e9
    # Overflow begins at 850 MB, and each unit of size takes 20 MB.
    reached = float(re.search(r"1 GB is widen, at size (\d+)", failing.outgrowing)[1])
    assert reached == pytest.approx((850e6 - predictor.idle_bytes) / 20e6, abs=1.5)
    assert "jobs.py:" in failing.outgrowing
    limit, (best, *_) = Adviser(predictor, None, None, {}).smallest()
    assert best.is_safe
    # A task of 2 GB and the idle process stay under 85% of the limit, with a margin of 12%.
    assert 2e9 < 0.85 * limit / 1.12 < 2.35e9
    advice = json.loads(cli("advise", "test", "--scale", 25, "--store", store.path, "--json").stdout)
    assert advice["options"].startswith(f"--workers 2x{limit / 1e9:g}GB --threads ")
    assert f'memory="{limit / 1e9:g}GB"' in advice["jobqueue"]


@pytest.mark.long
def test_a_reduction_stays_a_tree_and_fits_where_it_did(swept):
    found = predict(AtScale(swept("more_chunks"), "test", 25), "2x500MB")
    assert found.is_safe
    assert "No kind" in found.outgrowing


@pytest.mark.long
@pytest.mark.parametrize(
    ("job", "sizes", "why"),
    [("more_stages", (1, 2, 4), "more stages"), ("the_same", (1, 2), "no kind"), ("the_same", (1,), "two sizes")],
)
def test_runs_that_support_no_answer_are_refused_with_the_reason(swept, job, sizes, why):
    with pytest.raises(ballast.BallastError, match=why):
        AtScale(swept(job, sizes), "test", 10)
