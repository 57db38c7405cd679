"""Experiments, figures and advice from Python."""

import time
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bokeh.models import Plot
from browsing import NASTY, begun, sample
from support import cli, task_row

import dask_ballast as ballast
from dask_ballast.clusters.recording import conclude
from dask_ballast.experiments.definition.files import read_experiment
from dask_ballast.prediction.results import Point
from dask_ballast.store import predictions
from dask_ballast.store.tables import StepRow, TransferRow

MINE = """
import dask_ballast as ballast

class Nth(ballast.Strategy):
    def __init__(self, at, label="plain"):
        self.at = at

    def choose(self, task, workers):
        return workers[self.at].name
"""
EXPERIMENT = """
[cluster]
workers = "2x500MB"
[parameters]
label = "fine"
[workload]
kind = "graph"
graph = { vertices = 10, edges = 10 }
algorithm = "wcc"
[sweep]
strategy = ["mine.py:Nth", "dask"]
parameters.at = [0, 1]
"""


def test_a_files_own_strategy_has_its_parameters_swept_and_others_run_once(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    (file := tmp_path / "e.toml").write_text(EXPERIMENT)
    variants = read_experiment(file).variants
    assert [each.label for each in variants] == ["Nth, parameters.at=0", "Nth, parameters.at=1", "dask"]
    assert (variants[1].own_strategy.at, variants[1].settings["parameters"]) == (1, {"at": 1, "label": "fine"})
    file.write_text(EXPERIMENT.replace("label", "lable"))
    with pytest.raises(ballast.BallastError, match=r"lable.*parameters"):
        read_experiment(file)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def hold(index):
        block = np.ones(150_000_000, np.uint8)
        time.sleep(0.2)
        return int(block[index])

    def job(client):
        return sum(client.gather(client.map(hold, range(6))))

    folder, own = tmp_path_factory.mktemp("runs"), {}
    exec(MINE, own)
    keys = {"name": "mine", "cluster": {"workers": "2x1GB"}, "workload": {"kind": "python", "job": job}}
    runs = ballast.run(keys | {"sweep": {"strategy": [own["Nth"](0), own["Nth"](1), "dask"]}}, folder)
    assert runs["status"].tolist() == ["ok"] * 3
    return ballast.open_store(folder)


def test_objects_run_as_an_experiment_and_its_results_show_as_tables(store):
    first, second, _ = map(store.run, store.runs["run_id"])
    assert [set(run.tasks["worker"]) for run in (first, second)] == [{"w0"}, {"w1"}]
    assert (second.result["value"].item(), second.info["settings"]["parameters"]) == (6, {"at": 1})
    conclusion = store.conclusion("mine")
    assert conclusion.table["variant"].tolist() == ["Nth, parameters.at=0", "Nth, parameters.at=1", "dask"]
    assert len(conclusion.groups) == 1
    for shown in (conclusion, store.compare(first.run_id, second.run_id), store.run("latest").predict("4x1GB")):
        assert "<table" in shown._repr_html_()
        assert max(map(len, repr(shown).splitlines())) < 400


def test_a_strategy_that_cannot_be_simulated_is_refused_by_name(store):
    own = store.run(store.runs["run_id"][0])
    with pytest.raises(ballast.BallastError, match="Nth is not installed"):
        own.predict("4x1GB")
    assert any("Nth" in caveat for caveat in own.predict("4x1GB", strategy="dask").caveats)


def test_advice_has_a_curve_with_a_knee_and_its_shape_runs(store):
    run = store.run(store.select("mine:dask")["run_id"].iloc[0])
    advice = run.advise(verify=True)
    (knee,) = [point for point in advice.curve if point.is_knee]
    assert advice.curve[0].overflow_bytes > knee.overflow_bytes == 0
    assert knee.seconds <= 1.1 * advice.curve[-1].seconds
    assert predictions.saved_curve(run.path, Point) == advice.curve
    assert (advice.measured["status"], advice.measured["worker_deaths"]) == ("ok", 0)
    assert advice.measured["peak_worker_bytes"] < min(advice.plain_dask.worker_limit_bytes.values()) < 500e6
    assert "Measured there" in repr(advice)
    assert "(knee)" in cli("advise", run.run_id, "--store", store.path).stdout


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    for count in (1, 2):
        writer = begun(folder, "50% of $x_1", workers=("w0", NASTY), series="one", variant={"workers": f"{count}x1GB"})
        writer.append(sample(at, name, 100 + 50 * at, 20) for at in range(4) for name in ("w0", NASTY))
        writer.append(
            [
                task_row("sum-0", "w0", 0, 2, 10**8),
                TransferRow(1, "w0", NASTY, 10**6),
                StepRow(0, "w0", 0, 2, 1, 0.5, 0.5, 1, 1),
            ]
        )
        writer.put_frame("queries", pd.DataFrame({"arrival": 0.0, "latency_seconds": [0.01, 0.1, 1]}))
        conclude(writer, "ok", 4 / count)
    return ballast.open_store(folder)


def saved_texts(figure, path):
    assert isinstance(figure, Plot)
    ballast.save_figure(figure, path)
    return {each.text for each in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("memory", NASTY),
        ("tasks", "time (s)"),
        ("network", "(MB)"),
        ("pairs", " 1 MB "),
        ("work", "w0"),
        ("supersteps", "superstep"),
        ("latency", "latency (s)"),
    ],
)
def test_each_figure_of_a_run_is_saved_with_its_words(drawn, tmp_path, name, text):
    assert text in saved_texts(drawn.run("latest").plot(name), tmp_path / "figure.svg")


def test_comparisons_are_saved_as_figures_and_as_latex(drawn, tmp_path):
    assert "w0, limit 500 MB" in saved_texts(drawn.run("latest").plot(worker="w0"), tmp_path / "w0.svg")
    assert "dask, workers=2x1GB" in saved_texts(drawn.plot("time"), tmp_path / "time.svg")
    assert {"dask", "workers"} <= saved_texts(drawn.plot("speed-up"), tmp_path / "speed-up.svg")
    drawn.export(tmp_path / "table.tex", format="latex")
    assert r"\caption{50\% of \$x\_1." in (tmp_path / "table.tex").read_text()
