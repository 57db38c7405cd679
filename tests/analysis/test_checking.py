"""Budgets and baselines: in Python, on the command line, and in a project's pytest run."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, cluster_client

import dask_ballast as ballast

EXAMPLE = Path(__file__).parents[2] / "examples" / "ci"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    def work(first, second):
        np.ones(first * 10**6, np.uint8)
        np.ones(second * 10**6, np.uint8)

    found, store = {}, tmp_path_factory.mktemp("runs")
    with cluster_client(["1GB"]) as client:
        for name, sizes in {"main": (100, 20), "same": (100, 20), "grown": (100, 40)}.items():
            with ballast.record(client, store=store / name, name="job") as found[name]:
                client.submit(work, *sizes, pure=False).result()
    return found | {
        "first": f"{__file__}:{work.__code__.co_firstlineno + 1}",
        "second": f"{__file__}:{work.__code__.co_firstlineno + 2}",
    }


def test_a_budget_that_is_broken_names_its_line(runs):
    assert (
        not runs["main"]
        .check(peak_memory="1GB", task_memory=110e6, seconds="1m", deaths=0, spill=0, overflow=0, traffic=0)
        .failures
    )
    for budget in ("peak_memory", "task_memory"):
        with pytest.raises(AssertionError, match=f"budget of 50 MB, at {runs['first']}: np.ones"):
            runs["main"].check(**{budget: "50MB"})


def test_a_line_that_grew_is_found_under_a_peak_that_did_not(runs):
    runs["same"].check(baseline=runs["main"])
    runs["grown"].check(baseline=runs["main"].path, tolerance="150%")
    runs["grown"].check(baseline=runs["main"], figures=["peak_memory", "spill"])
    with pytest.raises(AssertionError, match=f"grew from 20.* MB to 40.* MB, at {runs['second']}"):
        runs["grown"].check(baseline=runs["main"].path.parent)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, "nothing to check"),
        ({"peak": 1}, "peak_memory"),
        ({"spill": "much"}, "like 1GB"),
        ({"figures": ["spill"]}, "name one"),
    ],
)
def test_a_check_that_checks_nothing_is_refused(runs, given, words):
    with pytest.raises(ballast.BallastError, match=words):
        runs["main"].check(**given)


def test_the_command_gives_the_text_for_a_pull_request(runs):
    done = cli(
        "check", "job", "--store", runs["grown"].path.parent, "--baseline", runs["main"].path.parent, "--markdown"
    )
    assert done.returncode == 1
    assert "| **failed** | a task's memory grew from 20" in done.stdout
    assert "| passed | the number of deaths was 0" in done.stdout


@pytest.mark.long
def test_a_projects_tests_fail_when_one_lines_need_doubles(tmp_path):
    def run_tests(folder, *options):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *options]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    main, branch = (shutil.copytree(EXAMPLE, tmp_path / name) for name in ("main", "branch"))
    assert run_tests(main, "--ballast-store", "runs").returncode == 0
    code = (main / "pipeline.py").read_text()
    (branch / "pipeline.py").write_text(code.replace("WINDOW = 20", "# Twice as wide.\nWINDOW = 40"))
    done = run_tests(branch, "--ballast-baseline", "../main/runs")
    assert done.returncode == 1
    assert "pipeline.py:12: ordered = np.sort(windows, axis=1)" in done.stdout


def test_the_plugin_loads_nothing_of_dask():
    probe = "import sys, pytest_ballast; sys.exit('dask' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0
