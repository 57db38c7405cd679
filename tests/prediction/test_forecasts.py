"""The parts of the built-in workloads' forecasts, against figures worked out on paper."""

from dataclasses import fields, replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.simulator.costs import Costs
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.shapes import parse_shape
from dask_ballast.workloads.forecast import Cost, Movable, Stage
from dask_ballast.workloads.graph.hop_costs import RecordedHop
from dask_ballast.workloads.scan.query import Query
from dask_ballast.workloads.supersteps.parts import Part

FREE = Costs(**{each.name: 0.0 for each in fields(Costs)})
HOP = RecordedHop(1, 50_000, lanes=20, entries=1e5, visits=1e7, edges=1e6, state_bytes=1e7, update_seconds=0, pools=0)


def rehearsed(script, workers, link=None, cores=None, **costs):
    hardware = Hardware(parse_shape(workers), link, cores)
    simulation = Simulation(hardware, resolve("location"), replace(FREE, **costs), 0, 0)
    return simulation.run(script(Rehearsal(simulation, {}))).seconds


def stage_seconds(seconds, **hardware):
    return rehearsed(lambda cluster: cluster.stage(Stage(np.array(seconds, float))), f"{len(seconds)}x1GB", **hardware)


def even(workers):
    return np.full(workers, 1 / workers)


def cpu_seconds(hop, working, keeping):
    return (hop.expanding_seconds(working) + sum(hop.routing_seconds(np.outer(hop.sums(working), keeping)))).sum()


def test_a_stage_of_one_busy_worker_takes_its_time_and_an_empty_one_none():
    assert stage_seconds([3, 0, 0, 0], cores=2) == pytest.approx(3)
    assert stage_seconds([0, 0], cores=2) == pytest.approx(0, abs=1e-9)


def test_a_barrier_waits_longer_for_more_workers_and_for_those_that_share_a_host():
    few, many = (stage_seconds([1] * count, link=1e9) for count in (2, 200))
    assert 1 < few < many < 1.5
    assert few < stage_seconds([1, 1], cores=2) < 1.3
    assert 2 < stage_seconds([1] * 4, cores=2) < 2.6


def test_idle_workers_take_cores_from_a_stage():
    def script(cluster):
        return cluster.stage(Stage(np.array([1.0, 0, 0])))

    assert rehearsed(script, "3x1GB", cores=1, idle_seconds=0.2) == pytest.approx(1 / 0.4)


@pytest.mark.parametrize(("gil_share", "seconds"), [(0, 4), (0.75, 6), (1, 8)])
def test_threads_of_a_worker_take_turns_for_the_part_of_a_scan_that_holds_the_gil(gil_share, seconds):
    pieces = [Movable(Part("scan", 0), Cost(seconds=1), 0, 1, gil_share)] * 8
    assert rehearsed(lambda cluster: cluster.balance(pieces, [[0]], True), "1GB(2 threads)") == pytest.approx(seconds)


def test_a_scans_results_cross_the_clients_link():
    pieces = [Movable(Part("scan", at), Cost(output_bytes=5e6), at, 1) for at in (0, 1)]
    assert rehearsed(lambda cluster: cluster.balance(pieces, [[0], [1]], False), "2x1GB", 1e6) == pytest.approx(10)


@pytest.mark.parametrize(("keys", "held"), [([1, 2, 1], True), ([0.5, 1.5, 0.5], False)])
def test_a_scan_reports_the_gil_for_groups_in_slots_and_not_for_arrows_hash_table(keys, held):
    query, reported = Query(None, ("key",), (("value", "sum"),), ("key", "value_sum")), []
    assert query.of_piece(pa.table({"key": keys, "value": [1, 2, 3]}), reported.append)[1].to_pylist() == [4, 2]
    assert bool(reported) == held


@given(st.integers(1, 8), st.floats(1e4, 9e6), st.floats(1e-3, 100), st.booleans())
def test_a_fitted_hop_gives_the_recorded_sums_and_time_on_the_recorded_workers(workers, sums, seconds, one_keeper):
    keeping = np.eye(workers)[0] if one_keeper else even(workers)
    hop = HOP.fitted(even(workers), keeping, sums, seconds)
    assert hop.sums(even(workers)).sum() == pytest.approx(sums)
    assert cpu_seconds(hop, even(workers), keeping) == pytest.approx(seconds)


def test_more_workers_that_route_sums_take_more_cpu_in_all_and_less_each():
    hop, counts = HOP.fitted(even(2), even(2), 1e6, 1.0), np.array([2, 4, 8, 16])
    totals = np.array([cpu_seconds(hop, even(count), even(count)) for count in counts])
    assert (np.diff(totals) > 0).all()
    assert (np.diff(totals / counts) < 0).all()


def test_entries_that_stay_on_their_worker_cost_nothing_to_route():
    assert not np.any(HOP.routing_seconds(np.diag([1e6, 1e6])))
    sending, receiving = HOP.routing_seconds(np.array([[0, 1e6], [0, 0]]))
    assert sending[0] == receiving[1] > 0 == sending[1] == receiving[0]
