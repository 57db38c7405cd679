import json
import os
import signal
import socket
import subprocess
import sys
from functools import partial

import psutil
import pytest
from support import cli, started, until

import dask_ballast as ballast

JOBS = """
import concurrent.futures, pathlib, subprocess, time
import numpy as np

def fine(client):
    print("chatter")
    with client:
        return sum(client.gather(client.map(lambda x: x + 1, range(10))))

def hog(client):
    client.submit(lambda: (np.ones(10**8), time.sleep(5))[1], key="hog").result()

def start_child(name):
    pathlib.Path(name).write_text(str(subprocess.Popen(["sleep", "600"]).pid))

def stuck(client):
    start_child("own.pid")
    client.submit(start_child, "tasks.pid").result()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(time.sleep, 600)
        slow(client)

def slow(client):
    client.submit(time.sleep, 600).result()
"""


def experiment(folder, jobs, head="", cluster='workers = ["300MB"]'):
    (folder / "jobs.py").write_text(JOBS)
    listed = json.dumps([f"jobs.py:{job}" for job in jobs])
    (folder / "e.toml").write_text(
        f'{head}\n[cluster]\n{cluster}\n[workload]\nkind = "python"\n[sweep]\njob = {listed}\n'
    )
    return folder / "e.toml"


@pytest.mark.long
def test_failed_runs_are_results_and_the_next_starts_healthy(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    file = experiment(tmp_path, ["hog", "stuck", "fine"], 'strategy = "dask"\ntimeout = "8s"')
    done = cli("run", file, "--json", cwd=tmp_path)
    runs = json.loads(done.stdout)
    assert done.returncode == 0
    assert [(run["status"], run["worker_deaths"]) for run in runs] == [
        ("failed", 1),
        ("timeout", 0),
        ("ok", 0),
    ]
    assert "Traceback" not in done.stderr
    children = [int((tmp_path / name).read_text()) for name in ("own.pid", "tasks.pid")]
    assert all(not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie" for pid in children)
    assert ballast.open_store(tmp_path / "ballast-runs").run("latest").result["value"].tolist() == [55]
    assert (tmp_path / "ballast-runs" / "e-report.html").exists()
    assert "job=jobs.py:stuck" in cli("runs", cwd=tmp_path).stdout
    explained = json.loads(cli("explain", runs[0]["run_id"], "--json", cwd=tmp_path).stdout)
    assert explained["deaths"][0]["task"] == "hog"


@pytest.mark.long
def test_a_graph_experiment_ends_in_a_table(tmp_path):
    (tmp_path / "e.toml").write_text(
        '[cluster]\nworkers = ["600MB", "1GB"]\n[workload]\nkind = "graph"\nsources = [1, 2]\n'
        'graph = { vertices = 500, edges = 5000 }\n[sweep]\nstrategy = ["location", "round-robin"]\n'
    )
    done = cli("run", "e.toml", cwd=tmp_path)
    assert done.returncode == 0
    assert [line.split()[:2] for line in done.stdout.splitlines()[2:4]] == [
        ["location", "1/1"],
        ["round-robin", "1/1"],
    ]
    store = ballast.open_store(tmp_path / "ballast-runs")
    second = store.run("latest")
    assert "graph-load" not in set(second.tasks["prefix"])
    assert second.samples.groupby("worker")["sent_bytes"].first().tolist() == [0, 0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_the_run_and_every_process(tmp_path, number):
    command = [
        sys.executable,
        "-m",
        "dask_ballast.cli",
        "run",
        experiment(tmp_path, ["slow"]),
        "--store",
        tmp_path,
    ]
    # Tests that were started in a shell's background would pass on that SIGINT is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with started(*command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        until(lambda: any(tmp_path.glob("*.sqlite")))
        store = ballast.open_store(tmp_path)
        until(lambda: len(store.run(store.runs["run_id"][0]).samples) > 12)
        family = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        errors = process.communicate(timeout=60)[1]
        until(lambda: not any(child.is_running() and child.status() != "zombie" for child in family), seconds=5)
    assert process.returncode == 130
    assert "Traceback" not in errors
    assert store.runs["status"].tolist() == ["interrupted"]


def test_bad_input_is_one_line_and_status_2(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        silent = experiment(tmp_path, ["fine"], cluster=f'address = "tcp://127.0.0.1:{unused.getsockname()[1]}"')
        cases = {
            "does not answer": ["run", silent],
            "No such file": ["run", "missing.toml"],
            "no such store": ["runs", "--store", "nowhere"],
            "holds no run": ["explain", "x", "--store", tmp_path],
            "cannot read the size": ["exec", "jobs.py", "--workers", "2xbig"],
            "minutes or months": ["prune", "--older-than", "1M"],
            "No such option": ["runs", "--jsno"],
        }
        for message, arguments in cases.items():
            done = cli(*arguments, cwd=tmp_path)
            assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
            assert message in done.stderr


def test_exec_runs_an_unchanged_script_and_starts_from_its_last_profile(tmp_path):
    (tmp_path / "helper.py").write_text("def double(x): return 2 * x\n")
    (tmp_path / "script.py").write_text(
        "import sys\nfrom dask.distributed import Client, LocalCluster\nfrom helper import double\n"
        "client = Client(n_workers=7) if sys.argv[1] == '0' else Client(LocalCluster(n_workers=7))\n"
        "print(len(client.nthreads()), client.submit(double, 21).result())\nsys.exit(int(sys.argv[1]))\n"
    )
    first, second = (cli("exec", "script.py", "--workers", "500MB,1GB", "--", "0", cwd=tmp_path) for _ in range(2))
    runs = ballast.open_store(tmp_path / "ballast-runs").runs
    assert [(done.returncode, done.stdout) for done in (first, second)] == [(0, "2 42\n")] * 2
    assert runs["status"].tolist() == ["ok", "ok"]
    assert first.stderr.startswith("Run ")
    assert f"profile of run {runs['run_id'][0]}" in second.stderr


OWN_CLUSTER = """
import asyncio, os, sys
import dask
from dask.distributed import Client, LocalCluster

def seen():
    from elsewhere import NAME
    return os.environ["MODE"], dask.config.get("my.key"), open("in.txt").read(), NAME

async def again():
    async with LocalCluster(asynchronous=True) as cluster, Client(cluster, asynchronous=True) as client:
        return await client.submit(abs, -1)

os.environ["MODE"] = "real"
dask.config.set({"my.key": 7})
sys.path.append(os.path.abspath("lib"))
os.chdir("lib")
with LocalCluster(n_workers=9, resources={"DB": 1}) as cluster, cluster.get_client() as client:
    client.cluster.scale(3)
    print(*client.submit(seen, resources={"DB": 1}).result(60), list(cluster.workers))
print(asyncio.run(again()))
"""


def test_the_workers_of_exec_inherit_what_the_script_set_up(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "elsewhere.py").write_text("NAME = 'found'")
    (tmp_path / "lib" / "in.txt").write_text("right")
    (tmp_path / "script.py").write_text(OWN_CLUSTER)
    done = cli("exec", "script.py", "--workers", "500MB", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "real 7 right found ['w0']\n1\n"), done.stderr
    assert "Traceback" not in done.stderr
    assert ballast.open_store(tmp_path / "ballast-runs").runs["status"].tolist() == ["ok"]


@pytest.mark.long
def test_exec_says_when_a_script_never_made_a_client(tmp_path):
    (tmp_path / "script.py").write_text("print('alone')")
    done = cli("exec", "script.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "alone\n")
    assert "call Client()" in done.stderr


def test_help_and_plugins_import_nothing_heavy():
    code = (
        "import sys, dask_ballast.cli.main, dask_ballast.mapping.scheduler.plugin;"
        "import dask_ballast.monitor.recording.recorder;"
        "print(*{'pandas', 'numba', 'bokeh.plotting'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
