"""Predictions from real runs. How near their times come is in the benchmarks."""

import hashlib
import json
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from distributed import get_worker
from support import cli, cluster_client, hold, quick_to_collect, run_sweep

import dask_ballast as ballast
from dask_ballast.analysis.usage.machines import Machine, read_machines
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.prediction.advise import Adviser
from dask_ballast.prediction.models.plan import plan_of
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.models.replay import Replay
from dask_ballast.prediction.predict import Predictor
from dask_ballast.prediction.simulator.costs import Costs, costs_of
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.calibration import read_calibration
from dask_ballast.store.shapes import parse_shape
from dask_ballast.store.units import describe_shape
from dask_ballast.workloads.registry import WORKLOADS, Registered


@pytest.fixture(scope="module")
def client():
    with cluster_client("2x2GB") as client:
        yield quick_to_collect(client)


@pytest.fixture(scope="module")
def peaks(client, tmp_path_factory):
    with ballast.record(client, store=tmp_path_factory.mktemp("runs")) as run:
        blocks = client.map(hold, [400] * 4, seconds=1.5, pure=False)
        assert client.submit(sum, blocks, key="total").result() == 4
    return run


def predict(run, workers, strategy, link=None, **changed):
    predictor = Predictor(run)
    return predictor.predict(predictor.hardware(parse_shape(workers), link), strategy, changed)


def test_dependencies_are_recorded(peaks):
    assert set(peaks.dependencies["key"]) == {"total"}
    assert set(peaks.dependencies["dependency"]) == set(peaks.tasks["key"]) - {"total"}


def test_deaths_are_called_by_shape_and_strategy(peaks):
    assert predict(peaks, "300MB,2GB", "dask").dying_workers == ["w0"]
    assert predict(peaks, "300MB,2GB", "adaptive").is_clean
    assert predict(peaks, "2x300MB", "adaptive").overflow_bytes
    assert predict(peaks, "2x300MB", "dask").failure


def test_a_client_that_waits_between_stages_is_replayed_in_stages(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        for _ in range(3):
            client.gather(client.map(time.sleep, [0.2] * 4, pure=False))
    one, four, many = (predict(run, f"{count}x1GB", "dask", 1e9).seconds for count in (1, 4, 64))
    # 1.8 s on paper, and at least half of that once corrected. A difference, since the client's pauses add to both.
    assert one - four > 0.8
    assert many == pytest.approx(four, rel=0.1)


def test_the_last_task_is_awaited_though_its_workers_clock_is_ahead(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        client.submit(len, client.map(time.sleep, [0.2] * 6, pure=False)).result()
    plan = plan_of(run, 0, Costs())
    plan.waves[-1] = plan.waves[-1]._replace(time=run.tasks["stop"].max() - 0.03)
    alone = Simulation(Hardware(parse_shape("2GB")), resolve("dask"), Costs(), 0, 0)
    assert alone.run(Replay(plan).script(Rehearsal(alone, {}), {})).seconds > 6 * 0.19


def test_the_advised_limit_leaves_a_tenth_of_room_below_where_overflow_begins(peaks):
    limit, _ = Adviser(Predictor(peaks), None, None, {}).smallest()
    assert 0.85 * limit > 1.1 * peaks.tasks["peak_rss_bytes"].max()


@pytest.mark.parametrize("plain", [600e6, 1500e6])
def test_the_advised_limit_passes_over_limits_that_spill_more_than_smaller_ones(peaks, monkeypatch, plain):
    def is_sure(hardware, strategy, changed, disk_share):
        limit = hardware.shape[0].memory_bytes
        spills = 630e6 < limit < 900e6 and disk_share < 1
        return limit > 600e6 and not spills if strategy == "adaptive" else limit > plain

    monkeypatch.setattr(predictor := Predictor(peaks), "is_sure", is_sure)
    assert Adviser(predictor, None, None, {}).smallest()[0] == pytest.approx(1.12 * 900e6, rel=0.04)


@pytest.mark.parametrize(("megabytes", "threads"), [(150, 1), (1, 2)])
def test_more_threads_are_advised_only_where_their_tasks_fit_together(client, tmp_path, megabytes, threads):
    with ballast.record(client, store=tmp_path) as run:
        client.gather(client.map(hold, [megabytes] * 4, pure=False))
    adviser = Adviser(Predictor(run), None, 2, {})

    def faster_with_threads(shape, strategy, real=adviser._predict):
        # Uneven tasks can seem so by their order alone, even if each waits for the other's memory.
        return replace(real(shape, strategy), seconds=1 / shape[0].threads)

    adviser._predict = faster_with_threads
    adviser.smallest()
    assert adviser.threads == threads


def test_plain_dask_is_advised_room_for_a_measured_peak_that_the_simulation_does_not_reach(peaks):
    predictor = Predictor(peaks)
    predictor.info = peaks.info | {"figures": peaks.info["figures"] | {"peak_worker_bytes": 900 * 10**6}}
    plain = Adviser(predictor, None, None, {}).advice([], None, None).plain_dask
    assert 0.95 * plain.worker_limit_bytes["w0"] == pytest.approx(1.12 * 900e6, rel=0.04)


def test_plain_dask_is_kept_from_pausing_where_allocators_keep_what_tasks_free(peaks):
    def is_sure(leftover_bytes):
        predictor = Predictor(peaks)
        for wave in predictor._forecast.plan.waves:
            wave.tasks[:] = [
                task._replace(takes=task.takes._replace(leftover_bytes=leftover_bytes)) for task in wave.tasks
            ]
        limit = peaks.info["figures"]["peak_worker_bytes"] / 0.83
        return predictor.is_sure(predictor.hardware(parse_shape(f"2x{limit:.0f}")), "dask", {}, 1)

    assert is_sure(0)
    assert not is_sure(10**6)


def test_the_advised_limit_is_just_above_the_peak_and_the_cheapest_type_meets_the_deadline(peaks):
    adviser = Adviser(Predictor(peaks), None, None, {})
    limit, (best, *_) = adviser.smallest()
    assert 1 < limit / peaks.tasks["peak_rss_bytes"].max() < 1.8
    assert best.is_clean
    assert adviser.scaling(limit, best.strategy)[0] == 4
    machines = [
        Machine("tiny", 300 * 10**6, 1, 0.01, None),
        Machine("dear", 10**10, 1, 9, None),
        Machine("fit", 10**9, 1, 1, None),
    ]
    deadline = predict(peaks, "2x1GB", "adaptive", 1e9).seconds * 1.2
    assert [(r.machine, r.count) for r in adviser.rentals(machines, deadline, "adaptive")] == [("fit", 2), ("dear", 2)]
    late = repr(adviser.advice(machines, 1, None))
    count, seconds = re.search(r"within 1.00 s; the fastest, (\d+) x \w+, takes (\S+) s", late).groups()
    assert int(count) >= 4
    assert 1 < float(seconds) < deadline


@pytest.mark.long
@pytest.mark.parametrize(
    ("workload", "key", "values"),
    [
        (
            {"kind": "graph", "graph": {"vertices": 20_000, "edges": 300_000}, "sources": {"highest_degree": 30}},
            "model",
            ["fork-join", "dpm"],
        ),
        (
            {"kind": "queries", "corpus": {"documents": 2000}, "queries": {"count": 3000}, "top": 50},
            "batch",
            [3000, 1000],
        ),
    ],
)
def test_a_built_in_workloads_traffic_is_predicted_for_other_settings(client, tmp_path, workload, key, values):
    recorded, other = run_sweep(client, tmp_path, tmp_path, {key: values}, **workload).values()
    found = predict(recorded, "2x2GB", "location", **{key: str(values[1])})
    assert found.network_bytes == pytest.approx(other.info["figures"]["network_bytes"], rel=0.2)
    assert predict(recorded, "16x2GB", "location").network_bytes > 2 * found.network_bytes


def test_a_new_workload_is_one_module_and_one_registration(client, tmp_path, monkeypatch):
    monkeypatch.setitem(WORKLOADS, "ring", Registered("toy_workload:Ring", "toy_workload:RingForecast"))
    small, large = run_sweep(client, tmp_path, tmp_path, {"size": [10**6, 3 * 10**6]}, kind="ring").values()
    assert large.result["received"].tolist() == [3 * 10**6] * 2
    sent = large.info["figures"]["network_bytes"]
    assert predict(small, "2x2GB", "location", size="3000000").network_bytes == pytest.approx(sent, rel=0.1)
    assert predict(large, "6x2GB", "location").network_bytes == pytest.approx(3 * sent, rel=0.1)


@pytest.mark.parametrize(("column", "growth"), [("kind", 16), ("amount", 1)])
def test_more_pieces_return_more_only_as_far_as_their_groups_repeat(client, tmp_path, column, growth):
    (run,) = run_sweep(client, tmp_path, tmp_path, {}, kind="scan", table={"rows": 20_000}, group_by=[column]).values()
    # On so slow a link, the time is that of the pieces' results.
    few, many = (predict(run, workers, "location", 1).seconds for workers in ("2x2GB", "32x2GB"))
    assert many / few == pytest.approx(growth, rel=0.1)


@pytest.mark.long
def test_a_scans_copies_and_balancing_are_simulated(client, tmp_path):
    keys = {"table": {"rows": 4_000_000, "skew": 0.6}, "fragment_by": "key", "group_by": ["kind"]}
    (run,) = run_sweep(client, tmp_path, tmp_path, {}, kind="scan", **keys).values()
    copies = predict(run, "2x2GB", "location", 1e6)
    alone = predict(run, "2x2GB", "location", 1e6, architecture="shared-nothing", balance="false")
    assert copies.seconds < alone.seconds
    assert copies.peak_memory_bytes > alone.peak_memory_bytes
    assert copies.network_bytes == alone.network_bytes == 0
    # Loading is not simulated, but a worker must hold it, and that takes more than the scan does.
    least = min(point.limit_bytes for point in run.advise().curve)
    assert least > Predictor(run).loading_bytes > run.samples.groupby("worker")["rss_bytes"].first().max()


@pytest.mark.long
def test_the_commands_mark_predictions_and_say_when_they_are_outside_what_was_validated(client, peaks):
    store = ("--store", peaks.path.parent)
    assert cli("calibrate", "--address", client.scheduler.address, "--rounds", 1, *store).returncode == 0
    costs = costs_of(read_calibration(peaks.path.parent))
    assert 0 < costs.byte_seconds < costs.scheduler_seconds < costs.barrier_seconds < 5
    said = cli("predict", peaks.run_id, "--workers", "64x4GB", "--strategy", "adaptive", "--network", "1Gbit", *store)
    assert said.stdout.startswith("Predicted, not measured")
    assert "Outside what was validated: more than 8 workers" in said.stdout
    advice = json.loads(cli("advise", peaks.run_id, "--json", *store).stdout)
    assert (advice["predicted"], len(parse_shape(advice["workers"]))) == (True, 2)
    for arguments in (["--network", "fast"], ["--set", "model=dpm"], ["--strategy", "adaptiv"]):
        refused = cli("predict", *arguments, *store)
        assert (refused.returncode, len(refused.stderr.splitlines())) == (2, 1)


def test_machine_types_are_read_as_a_spreadsheet_saves_them(tmp_path):
    file = tmp_path / "types.csv"
    file.write_bytes("\ufeffPrices;;;\r\nName;Memory;Cores;Price\r\n\r\nsmall;7,5 GB;2;0,096\r\n".encode())
    assert read_machines(file) == [Machine("small", 7_500_000_000, 2, 0.096, None)]
    file.write_text("name,memory,cores,price\nsmall,16,2,1\n")
    with pytest.raises(ballast.BallastError, match="type small: cannot read the memory '16'; write it like 16GB"):
        read_machines(file)


def test_a_shape_is_read_as_it_is_printed():
    shape = parse_shape([{"memory": "2.5GB", "threads": 4, "count": 2}, "500MB"])
    assert parse_shape(describe_shape(shape)) == shape


@pytest.mark.long
def test_one_large_worker_is_advised_where_few_tasks_need_it(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        client.gather([client.submit(hold, 900, key="large"), *client.map(time.sleep, [0.1] * 30, pure=False)])
    adviser = Adviser(predictor := Predictor(run), None, None, {})
    limit, (best, *_) = adviser.smallest()
    (large, small), found = adviser.unequal(limit, best)
    assert large.memory_bytes == limit > predictor.idle_bytes + 900e6
    # No more than its idle process needs, whose size depends on what earlier tests have imported.
    assert small.memory_bytes < 1.8 * predictor.idle_bytes
    assert found.is_safe


@pytest.mark.long
def test_the_advised_shape_holds_results_that_are_read_again_and_again(tmp_path):
    # Fresh workers, whose idle size does not depend on what earlier tests have imported.
    with cluster_client("2x2GB") as client, ballast.record(client, store=tmp_path) as run:
        table = (da.ones(800_000_000, dtype="u1", chunks=20_000_000) + 1).persist()
        assert [int(table.max().compute()) + turn for turn in range(6)] == [2, 3, 4, 5, 6, 7]
    advice = run.advise()
    advised, tight, plain = (
        each.worker_limit_bytes["w0"] for each in (advice.strategies[0], advice.tight, advice.plain_dask)
    )
    assert tight < 400e6 < advised <= plain
    assert advice.tight.is_safe
    assert f"Tasks also fit in {advice.tight.workers}" in repr(advice)
    assert min(point.limit_bytes for point in advice.curve) <= tight


def test_a_first_import_is_stated_and_is_not_part_of_the_time(client, tmp_path):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(1.5)")

    def nap(index, folder=str(tmp_path)):
        sys.path.append(folder)
        __import__("slow_to_import")
        time.sleep(0.15)

    with ballast.record(client, store=tmp_path) as run:
        client.gather(client.map(nap, range(20)))
    found = predict(run, "2x2GB", "dask")
    assert found.one_time_seconds > 1.4
    assert found.seconds + found.one_time_seconds == pytest.approx(run.info["figures"]["seconds"], rel=0.15)


def test_a_librarys_threads_take_cores_however_many_tasks_wait_for_them(client, tmp_path):
    def spin():
        until = time.thread_time() + 0.15
        while time.thread_time() < until:
            hashlib.sha256(bytes(2**20))

    def delegate(index):
        with ThreadPoolExecutor(2) as pool:
            return [pool.submit(spin) for _ in range(2)] and index

    with ballast.record(client, store=tmp_path) as run:
        client.gather(client.map(delegate, range(8)))
    simulated = Simulation(Hardware(parse_shape("2GB", threads=8), None, 1), resolve("dask"), Costs(), 0, 0)
    outcome = simulated.run(Replay(plan_of(run, 0, Costs())).script(Rehearsal(simulated, {}), {}))
    assert outcome.seconds > 0.8 * 8 * 2 * 0.15


@pytest.mark.parametrize("strategy", ["dask", "adaptive"])
def test_a_rechunk_sends_its_data_under_any_strategy(client, strategy, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        da.random.random((2000, 5000), chunks=(200, -1)).rechunk((-1, 500), method="p2p").std(axis=0).max().compute()
    planned = [task for wave in plan_of(run, 0, Costs()).waves for task in wave.tasks]
    assert sum(task.takes.shuffled_bytes for task in planned) == pytest.approx(80e6, rel=0.02)
    # Three quarters of that are for another of four workers; and any of it may be fetched before that.
    assert 55e6 < predict(run, "4x1GB", strategy).network_bytes < 140e6


def test_what_arrow_allocates_is_recorded_and_costs_no_time_under_a_guard(client, tmp_path):
    def double(_):
        import pyarrow.compute as pc

        column = pc.random(5_000_000)
        return sum(len(pc.add(column, column)) for _ in range(9))

    with ballast.record(client, "dask", store=tmp_path) as run:
        client.gather(client.map(double, range(8)))
    assert run.tasks["arrow_bytes"].tolist() == pytest.approx([400e6] * 8, rel=0.02)
    near, far = (predict(run, workers, "adaptive").seconds for workers in ("1x1GB", "1x4GB"))
    assert pytest.approx(near, rel=0.02) == far == pytest.approx(predict(run, "1x4GB", "dask").seconds, rel=0.02)


def test_a_run_whose_threads_shared_their_peaks_is_not_contradicted(tmp_path):
    def brief_peak(index):
        time.sleep(0.1 * (index % 4))
        return hold(150, 0.02) and time.sleep(0.3)

    with cluster_client("600MB(4 threads)") as client, ballast.record(client, "adaptive", store=tmp_path) as run:
        client.gather(client.map(brief_peak, range(12)))
    found = predict(run, "600MB(4 threads)", "adaptive")
    assert found.is_safe
    assert (found.worker_deaths, found.overflow_bytes) == (0, 0)
    assert run.tasks["need_bytes"].tolist() == pytest.approx([150e6] * 12, rel=0.02)
    assert not [caveat for caveat in found.caveats if "death" in caveat]


def test_a_pause_does_not_save_a_worker_from_tasks_that_start_together(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        client.gather(client.map(hold, [400] * 4, seconds=0.5, pure=False))
    # One of them is enough to pass the line at which Dask pauses.
    limit = int((Predictor(run).idle_bytes + 400e6) / 0.85)
    assert predict(run, [{"memory": limit, "threads": 1}], "dask").is_safe
    assert predict(run, [{"memory": limit, "threads": 4}], "dask").worker_deaths


def test_more_threads_are_not_predicted_to_speed_up_tasks_that_hold_the_gil(tmp_path):
    def interpreted(seed):
        return sum(number * seed % 7 for number in range(3_000_000))

    def hashed(seed):
        return hashlib.pbkdf2_hmac("sha256", bytes(seed), b"salt", 600_000)

    gains = {}
    with cluster_client("500MB(2 threads)") as client:
        for function in (interpreted, hashed):
            with ballast.record(client, "dask", store=tmp_path) as run:
                client.gather(client.map(function, range(8)))
            one, eight = (run.predict("1x500MB", threads=count, cores=16).seconds for count in (1, 8))
            gains[function] = one / eight
    assert gains[interpreted] < 2 < 3 < gains[hashed]


def test_views_are_not_counted_beside_the_results_that_they_look_at(client, tmp_path):
    with ballast.record(client, store=tmp_path) as run:
        table = client.submit(np.ones, (25_000, 1000), workers=["w0"])
        views = [client.submit(np.transpose, table, pure=False, workers=["w0"]) for _ in range(4)]
        client.submit(lambda *_: time.sleep(0.3), table, *views, workers=["w0"]).result()
    predicted = predict(run, "2x8GB", "dask").worker_peak_bytes["w0"]
    assert predicted == pytest.approx(run.info["figures"]["peak_worker_bytes"], rel=0.1)


def test_what_allocators_keep_is_not_charged_to_the_tasks_before_they_kept_it(tmp_path):
    def keep(megabytes):
        get_worker().kept = getattr(get_worker(), "kept", b"") or b"x" * (megabytes * 10**6)

    with cluster_client("2GB") as client, ballast.record(client, store=tmp_path) as run:
        for megabytes in (0, 0, 200, 0, 0, 0, 0):
            client.submit(keep, megabytes, pure=False).result()
    plan = plan_of(run, run.samples["rss_bytes"].iloc[0], Costs())
    assert [round(task.takes.leftover_bytes / 1e8) for task in plan.tasks] == [0, 0, 0, 2, 2, 2, 2]
