"""Secrets in code, arguments, errors and keys are in no byte of a store, a report or an export."""

import ast
import os
import random
import sqlite3
import string
import subprocess
import sys
import zipfile
from contextlib import closing

import pytest
from distributed import wait
from hypothesis import given
from hypothesis import strategies as st
from support import cli, cluster_client, task_row

import dask_ballast as ballast
from dask_ballast.clusters.sources import Sources
from dask_ballast.dashboards.report import write_report
from dask_ballast.store.masking import Mask, masked_code
from dask_ballast.store.tables import EventRow, SubmissionRow, WorkerRow
from dask_ballast.store.writer import RunWriter

WORKER = WorkerRow("w0", 0, "host", 1, 10**9, 0.0)
# Each puts a secret into a script.
FORMS = [
    'PASSWORD = os.environ.get("DB_PASSWORD", {0!r})',
    "API_KEY = (\n    {0!r}\n)",
    'PEM = """-----BEGIN-----\n{0}\n-----END-----"""',
    'user, word = "ann", {0!r}',
    "connect('db', {0!r})",
    'DSN = "host=db user=ann password={0}"',
    "options = {{'a': [1, {0!r}]}}",
    "def f(x=b{0!r}): pass",
    "url = f'https://ann:{0}@host/{{path}}'",
]
# Each repeats it in an error.
ECHOES = ["{0}", "bad login ({0})", "cannot reach x://u:{0}@h/a", "got {0!r}.", "a{0}b", "['run', '--with', {0!r}]"]
ALPHABETS = [
    string.ascii_letters + string.digits,
    string.ascii_lowercase,
    "0123456789abcdef",
    string.ascii_letters + "-_!$%",
]


def secret(chance):
    return "".join(chance.choices(chance.choice(ALPHABETS), k=chance.randint(16, 40)))


def every_byte(folder):
    found = b""
    for file in (path for path in folder.rglob("*") if path.is_file()):
        found += file.read_bytes()
        if file.suffix == ".xlsx":
            with zipfile.ZipFile(file) as book:
                found += b"".join(map(book.read, book.namelist()))
    return found


def shared_from(store, folder):
    opened = ballast.open_store(store)
    for form in ("csv", "json", "xlsx", "markdown", "trace"):
        opened.export(folder / f"out.{form}", format=form)
    write_report(opened, opened.runs, folder / "report.html")
    return every_byte(folder)


def test_random_secrets_in_random_places_reach_no_store_report_or_export(tmp_path, monkeypatch):
    chance, planted = random.Random(0), []
    for number in range(3):
        arguments, ours, rows = [], [], [WORKER]
        for at in range(15):
            in_code, argument, variable = [secret(chance) for _ in range(4)], secret(chance), secret(chance)
            script = tmp_path / f"job{number}_{at}.py"
            script.write_text("".join(f"{chance.choice(FORMS).format(each)}  # {each}\n" for each in in_code))
            rows.append(task_row(f"sum-{at}", "w0", 0, 1, 10**8)._replace(made_at=f"{script}:1", made_guessed=False))
            monkeypatch.setenv(f"SETTING_{at}", variable)
            arguments += chance.choice([["--with", argument], [f"--with={argument}"], [f"a={argument}"], [argument]])
            ours += [*in_code, argument, variable]
        for each in ours:
            detail = repr(ValueError(chance.choice(ECHOES).format(each)))
            rows.append(EventRow(0.5, None, "task-error", "sum-0", detail, '{"at": null, "made_at": null}'))
        (mask := Mask()).learn_arguments(arguments)
        info = {"experiment": "e", "strategy": "dask", "settings": {"arguments": mask.arguments(arguments)}}
        with closing(RunWriter(tmp_path / "store", info, mask)) as writer:
            writer.append(rows + Sources(mask).rows(rows, None))
            writer.update({"status": "failed", "error": " and ".join(ours)})
        planted += ours
    (tmp_path / "shared").mkdir()
    everything = every_byte(tmp_path / "store") + shared_from(tmp_path / "store", tmp_path / "shared")
    assert [each for each in planted if each[:12].encode() in everything or each[-12:].encode() in everything] == []


@given(st.lists(st.text(), min_size=1, max_size=4), st.text(st.characters(categories=["L", "Z"]), max_size=9))
def test_masked_code_keeps_its_lines_and_structure_and_no_text(texts, comment):
    code = "".join(
        f"x = f({text!r}, '''a\n{ascii(text)[1:-1].replace(chr(39), '')} ''')  #{comment}\n" for text in texts
    )
    lines = masked_code(code)
    assert len(lines) == code.count("\n") + 1
    strings = {node.value for node in ast.walk(ast.parse("\n".join(lines))) if isinstance(node, ast.Constant)}
    assert strings <= {"", "***", "***\n"}
    assert lines[1] == "''')  # ***"


def test_code_that_cannot_be_read_is_masked_from_there_on():
    assert masked_code('a = 1\nb = """open\nsecret')[0] == "a = 1"
    assert "secret" not in "".join(masked_code('a = 1\nb = """open\nsecret') + masked_code("b = 'secret\nc = 2"))


def test_an_error_stays_useful():
    mask = Mask()
    mask.learn_code(
        'frame["amount"].groupby("country")\nraise ValueError("no rows for this month")\nread("sales_2024.csv")'
    )
    for error in (
        "ValueError('no rows for this month')",
        "KeyError('amount', 'country')",
        "FileNotFoundError(2, 'No such file or directory: sales_2024.csv')",
        "MemoryError('Unable to allocate 7.45 GiB for an array with shape (1000000000,) and data type float64')",
        "ValueError('axis=1 is out of bounds for task (sum-0123456789abcdef0123456789abcdef, 3)')",
    ):
        assert mask.message(error) == error


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--year 2020 --token 1234 --fast --by country", "--year 2020 --token *** --fast --by ***"),
        ("--key=abc DB=abc -pabc in.csv /", "--key=*** DB=*** -p*** in.csv /"),
        ("postgres://me:abc@host/db https://host/a?sig=abc&n=1", "postgres://***@host/db https://host/a?***"),
    ],
)
def test_arguments_keep_their_names_and_numbers(given, kept):
    assert Mask().arguments(given.split()) == kept.split()


def test_keys_that_differ_only_in_a_secret_stay_apart_in_every_table(tmp_path):
    keys = [f"load-s3://ann:{word}@bucket/a" for word in ("one", "two")]
    with closing(RunWriter(tmp_path, {"experiment": "e", "strategy": "dask", "settings": {}})) as writer:
        graph = f'{{"tasks": [[0, "{keys[0]}", [], 0, {{}}], [1, "{keys[1]}", [0], 0, {{}}]]}}'
        writer.append([*(task_row(key, "w0", 0, 1) for key in keys), SubmissionRow(0.0, graph)])
    run = ballast.open_store(tmp_path).run(writer.run_id)
    assert run.dependencies.to_numpy().tolist() == [run.tasks["key"].tolist()[::-1]]
    assert run.tasks["key"].nunique() == 2
    assert b"ann:" not in every_byte(tmp_path)


def test_an_older_run_is_masked_as_it_leaves_the_store_and_stays_as_it_is(tmp_path):
    with closing(RunWriter(tmp_path / "store", {"experiment": "e", "strategy": "dask", "settings": {}})) as writer:
        writer.append([WORKER, task_row("sum-0", "w0", 0, 1, 10**8)._replace(made_at="job.py:1", made_guessed=False)])
        writer.update({"status": "failed"})
    with closing(sqlite3.connect(writer.path)) as db, db:
        db.execute("DELETE FROM meta WHERE key = 'source'")
        db.execute("INSERT INTO sources VALUES ('job.py', 1, 'word = connect(\"Xq7zzTop99\")')")
        db.execute("REPLACE INTO meta VALUES ('error', '\"OSError: Xq7zzTop99 was refused\"')")
    before = writer.path.read_bytes()
    (tmp_path / "shared").mkdir()
    shared = shared_from(tmp_path / "store", tmp_path / "shared")
    assert b"Xq7zzTop99" not in shared
    assert b"OSError: *** was refused" in shared
    assert writer.path.read_bytes() == before


def test_a_scripts_secrets_are_masked_and_its_unlike_runs_stay_apart(tmp_path):
    (tmp_path / "settings.py").write_text('WORD = "Zk3vvPlo88"')
    (tmp_path / "job.py").write_text(
        "import sys, settings\nfrom distributed import Client\n"
        "def log_in(*words): raise OSError(f'refused {words}')\n"
        "if __name__ == '__main__':\n"
        "    Client().submit(log_in, settings.WORD, sys.argv[2], key=f'in-{settings.WORD}').result()\n"
    )
    for word in ("Yy4country", "Yy4customer"):
        done = cli("exec", "job.py", "--workers", "400MB", "--", "--group-key", word, cwd=tmp_path)
        assert "starting from the profile" not in done.stderr
    stored = every_byte(tmp_path / "ballast-runs")
    assert (b"Zk3vvPlo88" in stored, b"Yy4c" in stored, b"OSError: refused" in stored) == (False, False, True)
    store = ballast.open_store(tmp_path / "ballast-runs")
    assert len({store.run(each).info["settings"]["arguments_digest"] for each in store.runs["run_id"]}) == 2


def test_another_clients_code_and_errors_are_not_kept(tmp_path):
    (theirs := tmp_path / "theirs.py").write_text(
        "import sys\nfrom distributed import Client\n"
        "def their_work(): raise ValueError('patient ' + str(17))\n"
        "Client(sys.argv[1]).submit(their_work).exception()\n"
    )
    with cluster_client(["400MB"]) as client, ballast.record(client, store=tmp_path / "store") as run:
        subprocess.run([sys.executable, theirs, client.scheduler.address], check=True, env=os.environ)
        wait(client.submit(int, "mine"))
    assert set(run.sources["file"]) == {__file__}
    first, second = run.events.query("kind == 'task-error'")["detail"]
    assert (first, "mine" in second) == ("ValueError(of another client)", True)


def test_an_old_sqlite_with_few_variables_keeps_every_row(tmp_path):
    with closing(RunWriter(tmp_path, {"experiment": "e", "strategy": "dask", "settings": {}})) as writer:
        writer._db.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        writer.append([task_row(f"sum-{at}", "w0", 0, 1) for at in range(500)])
    assert len(ballast.open_store(tmp_path).run(writer.run_id).tasks) == 500
