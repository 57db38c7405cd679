import re
import tomllib

import pytest

from dask_ballast.experiments.definition.files import build_experiment, read_experiment
from dask_ballast.experiments.series import run_order
from dask_ballast.store.errors import BallastError
from dask_ballast.store.shapes import WorkerShape, parse_shape

GOOD = """
repeats = 2
strategy = "location"
[cluster]
workers = ["1GB", "2GB"]
[workload]
kind = "graph"
graph = "g.txt"
sources = [1]
"""


def read(tmp_path, text):
    (tmp_path / "g.txt").write_text("1 2\n2 3\n")
    (tmp_path / "e.toml").write_bytes(text.encode())
    return read_experiment(tmp_path / "e.toml")


def test_a_sweep_wins_and_its_repeats_are_interleaved(tmp_path):
    text = "\ufeff" + GOOD + '[sweep]\nstrategy = ["dask", "random"]\nworkers = [["1GB", "1GB"]]\ntop = [1]'
    order = run_order(read(tmp_path, text.replace("\n", "\r\n")))
    assert [(variant.strategy, repeat) for variant, repeat in order] == [
        ("dask", 1),
        ("random", 1),
        ("random", 2),
        ("dask", 2),
    ]
    assert order[0][0].swept == {"workers": "2x1GB", "top": 1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("repeats", "repeets", "e.toml: unknown key 'repeets'; did you mean 'repeats'"),
        ("workers", "wokers", "cluster: unknown key 'wokers'; did you mean 'workers'"),
        ("sources", "source", "workload: unknown key 'source'; did you mean 'sources'"),
        ('"location"', '"locaton"', "unknown strategy 'locaton'; did you mean 'location'"),
        ('"graph"', '"graf"', "did you mean 'graph'"),
        ("[1]", '[1]\nmodel = "forkjoin"', "workload.model: .*did you mean 'fork-join'"),
        ("[1]", '[1]\nalgorithm = "page-rank"', "did you mean 'pagerank'"),
        ("[1]", '[1]\nparent = "w7"', "parent: unknown worker 'w7'"),
        ("[1]", "[1]\n[sweep]\ntops = [1]", "sweep: unknown key 'tops'; did you mean 'top'"),
        ("[1]", "[1]\ntop = 0", "workload.top: must be greater"),
        ("[1]", "[99]", "99 is not a vertex of .*g.txt"),
        ("[1]", "[]", "needs a source"),
        ("[1]", '[1, 2]\nalgorithm = "bfs"', "takes one source"),
        ('"1GB"', '"lots"', "cannot read the size 'lots'"),
        ('"1GB"', '"1MB"', "too small"),
        ('"1GB"', '{ memory = "1GB", count = 99999 }', "at most 1000 workers"),
        ('"g.txt"', '"h.txt"', "h.txt: no such file"),
        ('"g.txt"', "{ vertices = 5, edgs = 5 }", "workload.graph: unknown key 'edgs'; did you mean 'edges'"),
        ("repeats = 2", 'timeout = "soon"', "timeout: cannot read 'soon'"),
        ("repeats = 2", "repeats = ", "not valid TOML.*line 2"),
        ("[cluster]", '[cluster]\naddress = "tcp://127.0.0.1:1"', "either workers"),
    ],
)
def test_bad_input_is_one_line_with_place_and_remedy(tmp_path, old, new, message):
    with pytest.raises(BallastError, match=message) as caught:
        read(tmp_path, GOOD.replace(old, new))
    assert "\n" not in str(caught.value)


def test_sources_come_from_a_file_with_its_lines_named(tmp_path):
    (tmp_path / "ids.csv").write_text('Source\r\n"1"\r\n\r\n7\r\n')
    with pytest.raises(BallastError, match=r"ids\.csv, line 4: '7' is not a vertex"):
        read(tmp_path, GOOD.replace("[1]", '"ids.csv"'))


def test_shapes_are_read_from_text_and_tables():
    small, large = WorkerShape(500_000_000), WorkerShape(2**31, 2, "a")
    assert parse_shape("2x500MB, 500 mb") == (small,) * 3
    assert parse_shape(["500MB", {"memory": "2GiB", "threads": 2, "count": 2, "group": "a"}]) == (
        small,
        large,
        large,
    )


def test_the_examples_are_valid(request):
    files = sorted((request.config.rootpath / "examples").glob("*.toml"))
    assert files
    for file in files:
        small = re.sub(r"(vertices|edges|rows|documents) = [\d_]+", r"\1 = 5000", file.read_text())
        assert build_experiment(tomllib.loads(small), file.parent, file.stem).variants
