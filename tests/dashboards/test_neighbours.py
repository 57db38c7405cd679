"""Pages that others serve: the one in Dask's own dashboard, and the dashboard behind Jupyter's proxy."""

import json
import os
import secrets
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest
from browsing import column, show, small_run
from distributed import Client, wait
from services import free_port
from support import started, stock_cluster, until


def test_the_page_in_dasks_dashboard_moves_with_a_job(page, tmp_path):
    def results():
        return sum(column(page, "memory", "size")[1::4])

    with stock_cluster(tmp_path, "600MB") as scheduler, Client(scheduler.address) as client:
        with urllib.request.urlopen(scheduler.pages + "individual-plots.json") as listed:  # as JupyterLab does
            assert "/individual-ballast" in json.load(listed).values()
        show(page, scheduler.pages + "individual-ballast")
        assert (column(page, "memory", "worker"), results()) == (["w0"] * 4, 0)
        wait(block := client.submit(np.ones, 10**8, "u1"))
        until(lambda: results() == pytest.approx(100, abs=1))
        waiting = client.map(time.sleep, [1] * 50, pure=False)
        page.get_by_text("tasks, as the strategy wanted a worker that was busy").wait_for()
        del block, waiting
        page.goto("about:blank")


@pytest.mark.long
def test_the_dashboard_works_through_jupyters_proxy(page, tmp_path):
    hub, port, token = free_port(), free_port(), secrets.token_hex(16)
    prefix, run_id = f"/user/ada/proxy/{port}/", small_run(tmp_path, "proxied")
    jupyter = (sys.executable, "-m", "jupyter_server", "--allow-root", "--ip=127.0.0.1", f"--port={hub}")
    jupyter += ("--ServerApp.base_url=/user/ada/", f"--IdentityProvider.token={token}")
    jupyter += ("--ServerApp.jpserver_extensions=jupyter_server_proxy=True",)
    own = {f"JUPYTER_{name}_DIR": str(tmp_path / name) for name in ("CONFIG", "RUNTIME")}
    dashboard = (sys.executable, "-m", "dask_ballast.cli", "dashboard", "--port", port, "--store", tmp_path)
    with (
        started(*jupyter, env=os.environ | own, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as proxy,
        started(*dashboard, "--prefix", prefix, "--allow-origin", f"127.0.0.1:{hub}", stdout=subprocess.PIPE) as ours,
    ):
        assert any("is running at" in line for line in proxy.stderr)
        ours.stdout.readline()
        show(page, f"http://127.0.0.1:{hub}{prefix}?token={token}")
        page.get_by_role("link", name="Live").click()
        page.get_by_text(run_id).wait_for()
        assert page.url.startswith(f"http://127.0.0.1:{hub}{prefix}")
        assert until(lambda: column(page, "tasks", "key")) == ["sum-0"]
        page.goto("about:blank")
