"""Usage, on a real site and on runs that are written by hand."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack

import dask
import pandas as pd
import pytest
from browsing import begun, crash, sample
from click.testing import CliRunner
from distributed import Client
from support import started, stock_cluster, task_row, until

import dask_ballast as ballast
from dask_ballast.analysis.usage.accounting import PARTS
from dask_ballast.cli.main import ballast as commands
from dask_ballast.clusters.recording import conclude
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import WorkerRow

CLIENT = """
import sys, time
{first}
from distributed import Client, span, worker_client

def spin(seconds):
    began = time.thread_time()
    while time.thread_time() < began + seconds:
        pass
    time.sleep(0.05)
    return time.thread_time() - began

def inside(seconds):
    with worker_client() as client:
        return client.submit(spin, seconds, pure=False).result()

with Client(sys.argv[1], name={name!r}) as client, span("nightly", "load"):
    futures = [*client.map(spin, [{seconds}] * 5, pure=False), client.submit(inside, {seconds}, pure=False)]
    print(sum(client.gather(futures)))
"""
LIFETIMES = """
import time
from distributed import SchedulerPlugin

class Lifetimes(SchedulerPlugin):
    def add_worker(self, scheduler, worker):
        open({file!r}, "a").write(f"{{-time.time()}}\\n")

    def remove_worker(self, scheduler, worker, **kwargs):
        open({file!r}, "a").write(f"{{time.time()}}\\n")

def dask_setup(scheduler):
    scheduler.add_plugin(Lifetimes())
"""


def said(store, *arguments):
    return CliRunner().invoke(commands, [*arguments, "--store", store], catch_exceptions=False).stdout


def test_three_clients_overlap_on_a_site_that_scales_and_stands_idle(tmp_path):
    (tmp_path / "lifetimes.py").write_text(LIFETIMES.format(file=str(tmp_path / "lifetimes")))
    scripts = {
        "ann": CLIENT.format(
            first="import dask, dask_ballast; dask.config.set({'ballast.user': 'ann'})", name="x", seconds=0.3
        ),
        "bob's notebook": CLIENT.format(first="", name="bob's notebook", seconds=0.2),
        "127.0.0.1": CLIENT.format(first="", name=None, seconds=0.4),
    }
    settings = {"record": True, "store": tmp_path / "runs", "name": "site", "run_length": "2s"}
    settings["scheduler_options"] = ("--preload", tmp_path / "lifetimes.py")
    with stock_cluster(tmp_path, "400MB", threads=2, **settings) as scheduler, ExitStack() as stack:
        options = ("--nthreads", 2, "--memory-limit", "400MB", "--no-dashboard", "--local-directory", tmp_path)
        stack.enter_context(started(sys.executable, "-m", "dask", "worker", scheduler.address, *options))
        piped = {"stdout": subprocess.PIPE, "text": True}
        clients = [
            stack.enter_context(started(sys.executable, "-c", text, scheduler.address, **piped))
            for text in scripts.values()
        ]
        measured = [float(each.stdout.read()) for each in clients]
        store = ballast.open_store(tmp_path / "runs")
        until(lambda: "running" not in set(store.runs["status"]))
        time.sleep(2)
        with Client(scheduler.address) as client:
            client.wait_for_workers(2)
            client.retire_workers(list(client.nthreads()))
            until(lambda: not client.nthreads())
        scheduler.terminate()
        scheduler.wait(30)
    usage = store.usage(by="user").set_index("user")
    assert usage.loc[list(scripts), "used_core_seconds"].tolist() == pytest.approx(measured, rel=0.05)
    assert usage.loc[list(scripts), "tasks"].tolist() == [7, 7, 7]
    lived = sum(map(float, (tmp_path / "lifetimes").read_text().split()))
    assert usage["reserved_core_seconds"].sum() == pytest.approx(2 * lived, rel=0.01)
    assert usage["reserved_byte_seconds"].sum() == pytest.approx(400e6 * lived, rel=0.01)
    assert usage[PARTS].sum(axis=1).tolist() == pytest.approx(usage["reserved_core_seconds"].tolist())
    assert len(store.runs) > 1
    assert store.usage(by="span").set_index("span").loc["nightly/load", "tasks"] == 21


def test_an_idle_client_adds_next_to_nothing_to_a_sites_run(tmp_path):
    with stock_cluster(tmp_path, "400MB", record=True, store=tmp_path / "runs") as scheduler:
        store = ballast.open_store(tmp_path / "runs")
        with Client(scheduler.address) as client:
            client.submit(abs, -1).result()
            time.sleep(4)
        until(lambda: store.runs["status"].tolist() == ["ok"])
    run = store.run("latest")
    assert len(run.samples) + len(run.transfers) + len(run.hosts) < 30
    assert run.usage["used_byte_seconds"].sum() == pytest.approx(
        run.samples["rss_bytes"].max() * run.info["recorded_seconds"], rel=0.1
    )


def by_hand(store, name="nightly", origin=1_798_675_200 - 50, user="ann"):
    """100 s around midnight, on two threads of 500 MB, of which one dies after 60 s."""
    writer = begun(store, name, workers=("w0", "w1"))
    writer.update(RunInfo(origin=origin, recorded_seconds=100))
    writer.append(sample(time, worker) for time in range(101) for worker in ("w0", "w1")[: 1 + (time <= 60)])
    good = task_row("sum-0", "w0", 10, 90)._replace(cpu_seconds=40, transfer_seconds=5, made_at="job.py:3", user=user)
    writer.append([good, task_row("max-0", "w1", 40, 60)._replace(status="lost", user=user), crash(60, "w1")])
    conclude(writer, "ok", 100)
    return ballast.Run(writer.path)


def test_every_grouping_divides_the_same_whole(tmp_path):
    (own,) = by_hand(tmp_path).usage.to_dict("records")
    assert (own["user"], [own[part] for part in PARTS]) == ("ann", pytest.approx([80, 20, 5, 0, 55]))
    assert (own["cpu_efficiency"], own["memory_efficiency"]) == pytest.approx((40 / 160, 0.2))
    store = ballast.open_store(tmp_path)
    for by in ("user", "experiment", "line", "day", "run", "client", "span"):
        assert store.usage(by)[["reserved_core_seconds", "reserved_byte_seconds"]].sum().tolist() == pytest.approx(
            [160, 8e10]
        )
    days = store.usage("day")
    assert days["day"].dt.strftime("%m-%d").tolist() == ["12-30", "12-31"]
    assert days["reserved_core_seconds"].tolist() == pytest.approx([100, 60])
    assert store.usage("line").set_index("line").loc["job.py:3", "used_core_seconds"] == pytest.approx(40)
    assert store.usage(since="2026-12-31")["reserved_core_seconds"].tolist() == pytest.approx([60])
    assert store.usage(until=pd.Timestamp("2026-12-30")).empty
    assert "It used 25% of the CPU and 20% of the memory" in str(store.run("latest").explain())


def test_totals_outlive_pruning_but_not_a_run_that_is_deleted_by_hand(tmp_path):
    runs, store = [by_hand(tmp_path, user=user) for user in ("ann", "bob", "cy")], ballast.open_store(tmp_path)
    before = store.usage().set_index("user").sort_index()
    said(tmp_path, "prune", "--keep", "1", "--yes")
    (tmp_path / "usage" / "index.parquet").write_text("damaged")
    assert len(store.runs) == 1
    pd.testing.assert_frame_equal(store.usage().set_index("user").sort_index(), before)
    runs[-1].path.unlink()
    assert set(store.usage()["user"]) == {"ann", "bob"}


def test_prices_come_from_the_configuration_or_from_machine_types(tmp_path):
    run, core_hours, gb_hours = by_hand(tmp_path), 160 / 3600, 80 / 3600
    assert "cost" not in run.usage
    with dask.config.set({"ballast.prices.core-hour": 0.04, "ballast.prices.gb-hour": 0.005}):
        assert run.usage["cost"].item() == pytest.approx(0.04 * core_hours + 0.005 * gb_hours)
    (tmp_path / "m.csv").write_text("name;memory;cores;price\na;8GB;2;0,14\nb;32GB;2;0,38\n")
    (row,) = json.loads(said(tmp_path, "usage", "--json", "--machines", tmp_path / "m.csv"))
    assert row["cost"] == pytest.approx(0.03 * core_hours + 0.01 * gb_hours)
    with dask.config.set({"ballast.prices.gb-hour": "cheap"}), pytest.raises(ballast.BallastError, match="gb-hour"):
        run.usage  # noqa: B018


def test_a_smaller_shape_is_named_with_what_it_saves_a_week(tmp_path):
    for week in range(3):
        writer = begun(tmp_path, "nightly", workers=())
        writer.update(RunInfo(origin=1e9 + week * 7 * 86400, recorded_seconds=3600))
        writer.append(WorkerRow(f"w{at}", 0, "h", 1, 16 * 10**9, 0.0) for at in range(4))
        writer.append(sample(time, f"w{at}", 1200) for time in (0, 3600) for at in range(4))
        conclude(writer, "ok", 3600)
    assert "nightly used 8% of its memory in 3 runs; 4 x 2 GB would do, and save 83.8 GB-hours a week." in said(
        tmp_path, "usage"
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [({"by": "users"}, "user"), ({"since": "1/2/2026"}, "2026-12-01"), ({"since": "1d", "until": "2d"}, "swap")],
)
def test_a_wrong_question_gets_its_remedy(tmp_path, options, words):
    by_hand(tmp_path)
    with pytest.raises(ballast.BallastError, match=words):
        ballast.open_store(tmp_path).usage(**options)
