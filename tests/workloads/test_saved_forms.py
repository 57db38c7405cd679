"""Random edge lists and tables, saved as people save them, give the right answer or a refusal."""

import random
import warnings
from collections import Counter

import pytest
from test_graph_files import read

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs import layout
from dask_ballast.workloads.inputs.textfiles import TextFile
from dask_ballast.workloads.scan.delimited import TextTable

AWKWARD = ["root", "parent", "child", "#dask", "%x", "007", "total", "from", "to", "ann", "bob", "7", "1", "2", "30"]
HEADERS = [None, None, ("source", "target"), ("mentor", "student"), ("From", "To")]


def saved(chance, rows, header, separators):
    separator, end = chance.choice(separators), chance.choice(["\n", "\r\n"])
    lines = [separator.join(row) for row in ([header] if header else []) + rows]
    if chance.random() < 0.3:
        lines.insert(chance.randrange(len(lines) + 1), "")
    title = chance.choice([[], [], ["Exported by the office in May"], ["# made by a script"]])
    return chance.choice(["", "\ufeff"]) + end.join(title + lines) + end


def test_a_random_edge_list_is_read_rightly_or_refused(tmp_path):
    chance, ends = random.Random(0), Counter()
    for case in range(600):
        numbers = [str(number) for number in range(1, 9)]
        ids = chance.choice([numbers, numbers + chance.sample(AWKWARD, 2), AWKWARD])
        edges = [(chance.choice(ids), chance.choice(ids)) for _ in range(chance.randint(3, 12))]
        header = chance.choice(HEADERS)
        # Above integers alone two words are a header, and so is a first row of the usual names: no file says otherwise.
        words = not any(one.isdecimal() for one in edges[0])
        if not header and words and all(one.isdecimal() for edge in edges[1:] for one in edge):
            continue
        (path := tmp_path / f"{case}.txt").write_text(text := saved(chance, edges, header, " \t,;"), newline="")
        try:
            with warnings.catch_warnings(action="ignore"):
                found = [(str(tail), str(head)) for tail, head in read(path)]
        except BallastError as error:
            assert "line" in str(error), text
            ends["refused"] += 1
        else:
            assert found == edges, text
            ends["read"] += 1
    assert ends["read"] > ends["refused"] > 20


def total_of(path):
    table = TextTable(layout.open_table(TextFile(path)))
    return sum(sum(batch["amount"].to_pylist()) for batch in table.batches(table.schema(["amount"])))


def test_a_random_table_with_totals_is_summed_rightly_or_refused(tmp_path):
    chance, ends = random.Random(0), Counter()
    for case in range(200):
        rows, amounts = [], []
        for group in range(chance.randint(1, 3)):
            part = [chance.randrange(1, 500) for _ in range(chance.randint(2, 5))]
            rows += [(chance.choice(AWKWARD[:4] + AWKWARD[7:11]), f"shop {group}", str(amount)) for amount in part]
            amounts += part
            if chance.random() < 0.25:
                rows.append((chance.choice(["Subtotal", "Total", "Summe"]), chance.choice(["", "all"]), str(sum(part))))
        if chance.random() < 0.3:
            rows.append(("Total", "", str(sum(amounts))))
        text = saved(chance, rows, ("product", "shop", "amount"), "\t,;|")
        (path := tmp_path / f"{case}.csv").write_text(text, newline="")
        try:
            assert total_of(path) == sum(amounts), text
            ends["read"] += 1
        except BallastError as error:
            assert "skip_" in str(error), text
            ends["refused"] += 1
    assert ends["read"] > ends["refused"] > 20


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: "amount" + "".join(f",c{at}" for at in range(20_000)) + "\n" + "1," * 20_000 + "1\n",
            "line 1.*10,000 col",
        ),
        (lambda: "name,amount\na,1\n" + "x" * 11_000_000 + ",2\n", "line 3.*10,000,000 characters"),
        (lambda: 'name,amount\n"a,1\n' + "b,2\n" * 900_000, "line 2.*quote is not closed"),
    ],
)
def test_a_file_past_a_limit_is_refused_with_its_line(tmp_path, make, message):
    (path := tmp_path / "t.csv").write_text(make())
    with pytest.raises(BallastError, match=message):
        total_of(path)
