"""Random graphs, peaks, shapes and thresholds end with the right value, and each task is entered once."""

import pytest
from random_jobs import Shape, ends_rightly

import dask_ballast as ballast
from dask_ballast.mapping.core import held_up
from dask_ballast.mapping.strategies.registry import BUILT_IN

pytestmark = pytest.mark.filterwarnings("ignore:Ballast")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(held_up, "BLOCKED_SECONDS", 0.5)


@pytest.mark.parametrize("seed", [0, 5])
def test_under_pressure(seed, tmp_path):
    shape, cases = Shape(seed), range(100 * seed, 100 * seed + 5)
    with shape.client() as client, ballast.record(client, "adaptive", store=tmp_path) as run:
        assert [ends_rightly(client, case, shape) for case in cases] == [None] * len(cases)
    assert run.info["figures"]["worker_deaths"] == 0
    assert run.tasks["overflow_bytes"].max() > 0


@pytest.mark.long
def test_with_ample_memory_under_every_strategy(tmp_path):
    shape = Shape(3, ample=True)
    with shape.client() as client:
        for at, strategy in enumerate(BUILT_IN):
            with ballast.record(client, strategy, store=tmp_path):
                assert [ends_rightly(client, case, shape) for case in (2 * at, 2 * at + 1)] == [None, None], strategy
