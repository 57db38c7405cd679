import json
import sys
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from support import cli, write_experiment

from dask_ballast.experiments.schedule import Schedule

BERLIN = ZoneInfo("Europe/Berlin")


class Stop(Exception):
    pass


class World:
    """A clock that only sleeping and firing advance."""

    def __init__(self, folder, start, takes=0.0):
        self.folder, self.now, self.takes = folder, moment(start), takes
        self.fired, self.complaints, self.during = [], [], lambda: None

    def file(self, name, cron):
        return write_experiment(self.folder, "", f'schedule = "{cron}"\ntimezone = "Europe/Berlin"', name=name)

    def schedule(self, files):
        return Schedule(files, self.folder / "runs", self.fire, self.complain, lambda: self.now, self.sleep)

    def fire(self, entry):
        self.fired.append(f"{entry.name} {datetime.fromtimestamp(self.now, BERLIN):%d %H:%M%z}")
        self.during()
        self.now += self.takes
        return "ok"

    def complain(self, file, message, news):
        self.complaints += [message] * news

    def sleep(self, seconds):
        self.now += max(seconds, 600 - self.now % 600)
        if self.now > self.end:
            raise Stop

    def run_until(self, files, end):
        self.end = moment(end)
        with pytest.raises(Stop):
            self.schedule(files).run_forever()


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=BERLIN).timestamp()


@pytest.mark.parametrize(
    ("start", "end", "fired"),
    [
        ("2027-03-27 12:00", "2027-03-29 12:00", ["a 28 03:00+0200", "a 29 02:30+0200"]),
        ("2027-10-30 12:00", "2027-11-01 12:00", ["a 31 02:30+0200", "a 01 02:30+0100"]),
    ],
)
def test_a_time_that_the_clocks_skip_or_repeat_fires_once(tmp_path, start, end, fired):
    world = World(tmp_path, start)
    world.run_until([world.file("a", "30 2 * * *")], end)
    assert world.fired == fired


def test_downtime_is_caught_up_once(tmp_path):
    world = World(tmp_path, "2027-01-01 02:00")
    files = [world.file("a", "0 3 * * *")]
    world.run_until(files, "2027-01-01 04:00")
    world.now = moment("2027-01-09 12:00")
    world.run_until(files, "2027-01-10 04:00")
    assert world.fired == ["a 01 03:00+0100", "a 09 12:00+0100", "a 10 03:00+0100"]


def test_an_overrun_skips_its_own_times_and_delays_the_others(tmp_path):
    world = World(tmp_path, "2027-01-01 00:30", takes=9000)
    world.run_until([world.file("a", "0 * * * *"), world.file("b", "0 2 * * *")], "2027-01-01 06:05")
    assert world.fired == ["a 01 01:00+0100", "b 01 03:40+0100"]


def test_a_second_scheduler_never_fires_the_same_time(tmp_path):
    world = World(tmp_path, "2027-01-01 03:01")
    files, others = [world.file("a", "0 3 * * *")], []
    world.during = lambda: others.append(world.schedule(files).run_due())
    assert world.schedule(files).run_due() == ["ok"]
    assert [*others, world.schedule(files).run_due()] == [[], []]


def test_a_broken_file_affects_only_itself_and_is_told_once(tmp_path):
    world = World(tmp_path, "2027-01-01 02:00")
    files = [world.file("a", "0 25 * * *"), world.file("b", "0 3 * * *")]
    world.run_until(files, "2027-01-01 04:00")
    world.file("a", "0 5 * * *")
    world.run_until(files, "2027-01-01 06:00")
    assert world.fired == ["b 01 03:00+0100", "a 01 05:00+0100"]
    assert len(world.complaints) == 1
    assert "a.toml" in world.complaints[0]


@pytest.mark.long
def test_real_firings_flag_a_planted_slowdown_and_not_an_unchanged_job(tmp_path):
    job = "import time\ndef job(client):\n    client.submit(time.sleep, {}).result()\n"
    head = 'schedule = "* * * * * *"\nexports = ["json"]'
    file = write_experiment(tmp_path, job.format(0.5), head)
    notify = f"{sys.executable} -c \"import sys; open('told.json', 'w').write(sys.stdin.read())\""

    def fire():
        done = cli("schedule", file, "--once", "--json", "--notify", notify, cwd=tmp_path)
        return done.returncode, json.loads(done.stdout)[0]

    assert [fire()[0], fire()[0]] == [0, 0]
    assert not (tmp_path / "told.json").exists()
    write_experiment(tmp_path, job.format(3), head)
    status, found = fire()
    assert (status, found["outcome"], found["findings"][0]["figure"]) == (1, "regression", "seconds")
    assert json.loads((tmp_path / "told.json").read_text()) == found
    assert len(list(tmp_path.glob("ballast-runs/firings/*/runs.json"))) == 3
    assert json.loads(cli("schedule", file, "--list", "--json", cwd=tmp_path).stdout)[0]["outcome"] == "regression"

    assert "Would remove 2 runs" in cli("prune", "--keep", 1, cwd=tmp_path).stdout
    assert "Removed 2 runs" in cli("prune", "--keep", 1, "--yes", cwd=tmp_path).stdout
    assert [path.stem for path in tmp_path.glob("ballast-runs/*.sqlite")] == found["runs"]
    assert len(list(tmp_path.glob("ballast-runs/firings/*"))) == 1
