"""Dask's command line and settings, asynchronous clients, and notebooks."""

import asyncio
import subprocess
import sys

import pytest
import yaml
from distributed import Client
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from support import cluster_client, hold
from traitlets.config import Config

import dask_ballast as ballast


@pytest.fixture(scope="module")
def client():
    with cluster_client(["600MB"]) as client:
        yield client


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_line_magic("load_ext", "dask_ballast")
    yield shell
    InteractiveShell.clear_instance()


def dask_cli(*arguments):
    return subprocess.run([sys.executable, "-m", "dask", *map(str, arguments)], capture_output=True, text=True)


def test_dasks_own_command_has_ballasts_commands_and_settings(tmp_path):
    settings = yaml.safe_load(dask_cli("config", "get", "ballast").stdout)
    assert settings.items() >= {"strategy": "adaptive", "record": False, "store": "ballast-runs"}.items()
    assert "Usage: dask ballast explain" in dask_cli("ballast", "explain", "--help").stdout
    refused = dask_cli("ballast", "explain", "--store", tmp_path / "none")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)


def test_an_asynchronous_client_is_recorded(client, tmp_path):
    async def work():
        async with Client(client.scheduler.address, asynchronous=True, set_as_default=False) as own:
            with pytest.raises(ballast.BallastError, match="async with"), ballast.record(own, store=tmp_path):
                pass
            async with ballast.record(own, "adaptive", store=tmp_path) as good:
                assert await own.submit(hold, 100) == 1
            with pytest.raises(ZeroDivisionError):
                async with ballast.record(own, store=tmp_path) as bad:
                    await own.submit(divmod, 1, 0)
            return good, bad

    good, bad = asyncio.run(work())
    assert (good.status, bad.status) == ("ok", "failed")
    assert good.tasks["peak_bytes"].max() > 90e6
    assert "own.submit(hold, 100)" in "".join(good.lines["text"])


def test_a_cell_is_recorded_and_shows_its_summary(client, shell, tmp_path):
    shell.user_ns |= {"client": client}
    cell = "import numpy as np\nblock = client.submit(np.ones, 10**8, 'u1')\nclient.submit(len, block).result()"
    with capture_output() as shown, client.as_current():
        result = shell.run_cell(f"%%ballast adaptive --name cell --store {tmp_path}\n{cell}")
    run = shell.user_ns["ballast_run"]
    assert (result.result, run.status, run.info["experiment"]) == (10**8, "ok", "cell")
    assert "block" in shell.user_ns
    assert run.run_id in str(shown.outputs[0].data)
    assert run.lines.loc[0, ["line", "text"]].tolist() == [3, cell.splitlines()[1].replace("u1", "***")]
    with capture_output():
        failed = shell.run_cell(f"%%ballast --store {tmp_path}\n1 / 0")
    assert isinstance(failed.error_in_exec, ZeroDivisionError)
    assert shell.user_ns["ballast_run"].status == "failed"
