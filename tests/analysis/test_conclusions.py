"""Who is named the winner, on stores that are written by hand."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from support import task_row

import dask_ballast as ballast
from dask_ballast.analysis.compare.conclusion import decide
from dask_ballast.analysis.compare.conditions import METHOD_KEYS
from dask_ballast.analysis.compare.contest import Entrant, judge
from dask_ballast.analysis.compare.history import history
from dask_ballast.analysis.runs import infos
from dask_ballast.cli.main import ballast as commands
from dask_ballast.store.schema import RunInfo
from dask_ballast.store.tables import EventRow, SampleRow, WorkerRow
from dask_ballast.store.units import duration
from dask_ballast.store.writer import RunWriter

NOISE = (0.99, 1, 1.01)


def stored(store, strategy, seconds, status="ok", rows=(), **meta):
    writer = RunWriter(store, RunInfo(experiment="e", strategy=strategy, settings={}) | meta)
    writer.append(rows)
    writer.update(RunInfo(status=status, figures={"seconds": seconds, "worker_deaths": 0}, **meta))
    writer.close()
    return writer.run_id


def decided(store, series=None):
    opened = ballast.open_store(store)
    return decide(opened, opened.runs, series)


def said(store, *arguments):
    return CliRunner().invoke(commands, [*map(str, arguments), "--store", store], catch_exceptions=False).stdout


@pytest.mark.long
def test_equal_variants_rarely_have_a_winner_and_one_a_fifth_faster_is_found():
    random = np.random.default_rng(0)

    def winners(factor):
        times = random.lognormal(0, 0.05, (1000, 5, 5)) * np.array([factor, 1, 1, 1, 1])[:, None]
        return [judge([Entrant(str(at), [each]) for at, each in enumerate(trial.tolist())]).winner for trial in times]

    named, found = 1000 - winners(1).count(None), winners(1 / 1.2).count("0")
    print(f"a winner among equals: {named}; the faster one found: {found}")
    assert named <= 50
    assert found >= 800


def test_speed_does_not_make_up_for_failing():
    frail, sound = Entrant("frail", [[1, 1.01, 0.99, 1]], 6), Entrant("sound", [[2, 2.01, 1.99] * 3], 1)
    outcome = judge([frail, sound])
    assert (outcome.winner, outcome.order) == (None, ["sound", "frail"])
    assert "sound finished most often (9 of 10 runs), but frail was faster" in outcome.text
    assert judge([Entrant("frail", [[1, 1]], 8), Entrant("sound", [[2, 2.1] * 5])]).winner == "sound"


def test_one_chance_failure_does_not_hand_the_other_a_win():
    assert judge([Entrant("a", [[1, 1.1, 0.9, 1]], 1), Entrant("b", [[1, 1.1, 0.9, 1, 1]])]).winner is None


def test_the_winner_must_beat_every_other_variant():
    best, second, erratic = Entrant("a", [NOISE]), Entrant("b", [[1.2, 1.21, 1.19]]), Entrant("c", [[0.5, 1.5, 4]])
    assert judge([best, second]).winner == "a"
    assert judge([best, second, erratic]).winner is None
    assert "lead over c is within the noise" in judge([best, second, erratic]).text


def test_the_words_and_the_table_use_one_figure(tmp_path):
    for strategy, times in {"dask": (1, 1, 8), "adaptive": (1.1, 1.1, 1.1)}.items():
        for seconds in times:
            stored(tmp_path, strategy, seconds)
    (group,) = decided(tmp_path).groups
    assert group.summary["seconds"].tolist() == pytest.approx([2, 1.1])
    assert "adaptive was fastest" in group.outcome.text
    assert "It took 1.10 s: 0.55 of the time of dask" in group.outcome.text
    assert group.outcome.text in said(tmp_path, "compare", "e")
    ballast.open_store(tmp_path).export(tmp_path / "e.md", format="markdown")
    assert group.outcome.text in (tmp_path / "e.md").read_text()


def test_an_interrupted_run_is_no_failure_and_a_resumed_one_is_gone(tmp_path):
    stored(tmp_path, "dask", 1, series="s", number=1)
    stored(tmp_path, "adaptive", None, "interrupted", series="s", number=2)
    assert decided(tmp_path).groups[0].outcome.winner is None
    stored(tmp_path, "adaptive", 9, "failed", series="s", number=2, cut_short=True)
    stored(tmp_path, "adaptive", 2, series="s", number=2)
    assert decided(tmp_path).runs["status"].tolist() == ["ok", "ok"]
    assert ballast.open_store(tmp_path).compare("e:dask", "e:adaptive").unfinished == (0, 0)


def test_only_the_last_series_counts_unless_another_is_named(tmp_path):
    for series, slow in (("old", "adaptive"), ("new", "dask")):
        for noise in NOISE:
            for strategy in ("dask", "adaptive"):
                stored(tmp_path, strategy, noise * (2 if strategy == slow else 1), series=series)
    winners = [decided(tmp_path, series).groups[0].outcome.winner for series in (None, "old", "all")]
    assert winners == ["adaptive", "dask", None]
    with pytest.raises(ballast.BallastError, match="series"):
        decided(tmp_path, "other")


def test_each_piece_of_work_is_ranked_by_itself(tmp_path):
    for noise in NOISE:
        for queries, local in ((100, 0.5), (1000, 2)):
            for layout, factor in (("local", local), ("global", 1)):
                stored(tmp_path, "location", queries * noise * factor, variant={"queries": queries, "layout": layout})
    assert {group["work"]: group["winner"] for group in json.loads(said(tmp_path, "compare", "e", "--json"))} == {
        "queries=100": "location, layout=local",
        "queries=1000": "location, layout=global",
    }


@pytest.mark.parametrize(
    "other", [{"inputs": ["edited"]}, {"settings": {"code": "b"}}, {"settings": {"workload": {"kind": "scan"}}}]
)
def test_no_winner_is_named_across_work_that_was_not_swept(tmp_path, other):
    for noise in NOISE:
        stored(tmp_path, "dask", 2 * noise)
        stored(tmp_path, "adaptive", noise, **other)
    assert [group.outcome.winner for group in decided(tmp_path).groups] == [None, None]
    assert "different work" in ballast.open_store(tmp_path).compare("e:dask", "e:adaptive").conclusion


def test_every_key_of_method_is_a_workloads():
    from dask_ballast.workloads.graph.settings import GraphSettings
    from dask_ballast.workloads.scan.settings import ScanSettings
    from dask_ballast.workloads.text.settings import QuerySettings

    keys = {key for settings in (GraphSettings, ScanSettings, QuerySettings) for key in settings.model_fields}
    assert METHOD_KEYS - keys == {"workers"}


def test_two_single_runs_are_told_apart_by_where_their_time_went(tmp_path):
    calm = [WorkerRow("w0", 0, "h", 1, 10**9, 0), task_row("load-1", "w0", 0, 1), task_row("sum-1", "w0", 1, 2)]
    troubled = [
        *calm[:2],
        task_row("sum-1", "w0", 1, 4)._replace(status="lost"),
        task_row("load-1", "w0", 4, 5),
        task_row("sum-1", "w0", 5, 8)._replace(transfer_seconds=0.25),
        SampleRow(8, "w0", 1, 1, spill_seconds=0.5),
        EventRow(5, "w0", "held", facts='{"seconds": 0.125}'),
    ]
    a, b = stored(tmp_path, "dask", 2, rows=calm), stored(tmp_path, "dask", 8, rows=troubled)
    comparison = ballast.open_store(tmp_path).compare(a, b)
    assert [(part.name, part.b_seconds - part.a_seconds) for part in comparison.where] == [
        ("lost work", 4), ("tasks: sum", 2), ("spilling", 0.5), ("transfers", 0.25), ("waiting: for memory", 0.125),
        ("tasks: load", 0),
    ]  # fmt: skip
    lines = [" ".join(line.split()) for line in said(tmp_path, "compare", a, b).splitlines()]
    assert "time too-few-runs 4 - 2.00 s 8.00 s" in lines
    assert "lost work 0 s 4.00 s +4.00 s" in lines


def test_a_regression_comes_with_what_changed(tmp_path):
    for series, seconds, shape, code in (("a", 1, "2x1GB", "x"), ("b", 1, "2x1GB", "x"), ("c", 2, "1x1GB", "y")):
        settings = {"workers": shape, "workload": {"kind": "python"}}
        facts = {"series": series, "settings": settings, "inputs": [code], "versions": {"dask": code}}
        ids = [stored(tmp_path, "dask", seconds * noise, **facts) for noise in NOISE]
    store = ballast.open_store(tmp_path)
    (alarm,) = list(history(store.runs, infos(store)).values())[-1]
    assert (alarm.text, alarm.runs) == ("dask: seconds rose from 1.00 s to 2.00 s", ids)
    assert alarm.changed == ["dask from x to y", "the code (1 file)", "workers from 2x1GB to 1x1GB"]


def test_short_times_are_written_in_milliseconds():
    assert [duration(each) for each in (0, 0.00042, 0.006, 0.0994, 0.0996)] == [
        "0 s",
        "0.42 ms",
        "6 ms",
        "99 ms",
        "0.10 s",
    ]
