"""The examples of the docstrings and of the manual run as they are written."""

import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from support import cluster_client

import dask_ballast as ballast

ROOT = Path(__file__).parents[1]
TEXTS = {name: getattr(ballast, name).__doc__ or "" for name in ballast.__all__}
TEXTS |= {page.name: page.read_text() for page in sorted(ROOT.glob("docs/*.md"))}
EXAMPLES = [name for name, text in TEXTS.items() if ">>>" in text]


@pytest.fixture(scope="module")
def client():
    with cluster_client("2x800MB") as client:
        yield client


def test_every_public_name_has_a_docstring_and_a_place_in_the_reference():
    assert all(getattr(ballast, name).__doc__ for name in ballast.__all__)
    listed = re.findall(r"^::: dask_ballast\.(\w+)", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(ballast.__all__)


@pytest.mark.long
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_what_it_shows(name, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"ballast": ballast, "pd": pd, "client": client, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(TEXTS[name], names, name, None, None)
    said = []
    assert not doctest.DocTestRunner().run(example, out=said.append).failed, "".join(said)


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", ["tutorial", "dying-workers", "comparing"])
def test_a_pages_commands_end_as_it_shows(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    text = (ROOT / "docs" / f"{page}.md").read_text()
    commands = re.findall(r"^\$ (ballast .*)\n((?:(?!\$ |```).*\n)*)", text, re.MULTILINE)
    assert commands
    for command, shown in commands:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        said = done.stdout + done.stderr
        # Plain Dask now and then gets through, after some deaths.
        assert done.returncode in ((0, 1) if "): failed after" in shown else (0,)), said
        assert all(line in said for line in re.findall(r"Memory rose at \S+", shown)), said
    for script in re.findall(r"^```python\n(import .*?)^```", text, re.MULTILINE | re.DOTALL):
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
