"""What commit ac1bd28 released keeps working. ``snapshots.py`` says how its descriptions were made."""

import json

import pytest
import snapshots
from click.testing import CliRunner
from snapshots import RELEASED

from dask_ballast.cli.main import ballast as commands
from dask_ballast.experiments.definition.files import read_experiment
from dask_ballast.experiments.definition.keys import FileKeys


def released(name):
    return json.loads((RELEASED / f"{name}.json").read_text())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return snapshots.restored(tmp_path_factory.mktemp("released") / "store")


def answer(store, *arguments):
    result = CliRunner().invoke(
        commands, [*map(str, arguments), "--json", "--store", store.path], catch_exceptions=False
    )
    return json.loads(result.stdout)


def test_every_table_of_a_released_store_is_equal(store):
    filled = {}
    for name, expected in released("tables").items():
        run_id, _, attribute = name.rpartition(" ")
        table = getattr(store.run(run_id) if run_id else store, attribute)
        assert snapshots.digest(table, expected["columns"].split()) == expected, name
        filled[attribute] = filled.get(attribute) or len(table)
    assert all(filled.values())


def test_a_released_death_is_explained(store):
    (death,) = store.run(store.select("death")["run_id"].iloc[0]).explain().deaths
    assert (death.cause, death.memory_limit_bytes) == ("memory-kill", 400_000_000)
    assert death.task.startswith("once-")


@pytest.mark.parametrize("experiment", ["graph", "queries", "scan", "death"])
def test_each_released_workload_is_predicted_with_the_released_calibration(store, experiment):
    predicted = answer(store, "predict", experiment, "--workers", "2x2GB")
    assert predicted["seconds"] > 0
    assert not any("calibrat" in caveat for caveat in predicted["caveats"])


def test_a_released_schedule_keeps_its_last_outcome(store):
    (row,) = answer(store, "schedule", "--list", RELEASED / "death.toml")
    assert row["outcome"] == "ok"


def test_released_names_take_the_same_arguments():
    def positional(listed):
        return [each for each in listed if "KEYWORD_ONLY" not in each and "VAR_KEYWORD" not in each]

    now = snapshots.python_names()
    for name, before in released("names").items():
        assert set(before) <= set(now[name]), name
        assert positional(now[name])[: len(positional(before))] == positional(before), name
        assert not [new for new in set(now[name]) - set(before) if new.endswith("required") and "VAR_" not in new], name


def test_released_flags_keys_and_routes_remain():
    now = snapshots.words(FileKeys, read_experiment)
    for kind, before in released("words").items():
        assert set(before) <= set(now[kind]), kind
