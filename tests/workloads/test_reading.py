"""A file gives what its clean twin gives, or a message with the key that settles it."""

import csv
import io
import random
import re
from datetime import date, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import cluster_client, run_sweep
from test_graph_files import read as edges_of

from dask_ballast.analysis.usage.machines import read_machines
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.inputs import textfiles, values
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.scan.planning import open_table
from dask_ballast.workloads.text.queries import read_queries

CLEAN = "shop,town,day,price,units\nA,Gent,2023-02-06,2100.75,4500\nB,Umeå,2023-07-19,3.5,8\n"
CLEAN += "C,Pau,2023-10-01,61000,12000\n"
SUMS = {"aggregate": [["units", "sum"], ["*", "count"]], "where": [["day", ">=", "2023-03-01"]]}


def written(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def rows_of(path, **keys):
    table = open_table(path, 0, ReadOptions(**keys))
    return [list(row.values()) for batch in table.batches(table.schema(table.names)) for row in batch.to_pylist()]


def planned(folder, **keys):
    document = {"cluster": {"workers": "1GB"}, "workload": {"kind": "scan", "table": "t.csv"} | keys}
    return build_experiment(document, folder, "test").variants[0]


def respelt(*changes, text=CLEAN):
    for old, new in changes:
        text = re.sub(old, new, text)
    return text


DAY_FIRST = (r"(\d{4})-(\d\d)-(\d\d)", r"\3/\2/\1")
POINTS = respelt((",", ";"), (r"\.", ","), (r"(\d)(\d{3})(?=[,;\n])", r"\1.\2"))
TOTALLED = CLEAN + "Total,,,63104.25,16508\n"


@pytest.mark.parametrize(
    "text",
    [
        POINTS,
        respelt((r"(\d+)(\d{3}(\.\d+)?)(?=[,\n])", r'"\1,\2"')),
        respelt(DAY_FIRST),
        TOTALLED,
        respelt((",units\n", ",units\n,,,EUR,pcs\n")),
        respelt(("^", "Where,,,,How much\n")),
        respelt(("C,", "shop,town,day,price,units\nC,")),
        respelt(("Umeå", " Umea\u030a ")),
        "```csv\n" + respelt((r"(\d{4}-\d\d-\d\d),", r"\1,$")) + "```\n",
    ],
    ids=range(9),
)
def test_a_table_with_one_reading_is_its_clean_twin(tmp_path, text):
    assert rows_of(written(tmp_path, text)) == rows_of(written(tmp_path, CLEAN, "clean.csv"))
    planned(tmp_path, **SUMS)


@pytest.mark.parametrize(
    ("text", "message", "keys", "rows"),
    [
        ("a;n\nx;7\ny;1.200\n", "line 3: '1.200' .* 1.2 or 1200; set decimal", {"decimal": ","}, [7, 1200]),
        ('a,n\nx,"1,200"\n', "line 2: .* 1200 or 1.2; set decimal", {"decimal": "."}, [1200]),
        ("a,n\nx,7\ny,1.200\n", "1.2 or 1200", {"decimal": "."}, [7, 1.2]),
        (
            "a,d\nx,05/03/2024\n",
            "5 March 2024 or 3 May 2024.*date_format",
            {"date_format": "%m/%d/%Y"},
            [date(2024, 5, 3)],
        ),
        ("a,d\nx,25/03/68\n", "century.*date_format", {"date_format": ""}, ["25/03/68"]),
        ("a,n\nx,1\ny,2\nTotal,9\n", "line 4: .*summary or a row.*skip_footer", {"skip_footer": 0}, [1, 2, 9]),
        ("a,b,n\nx,p,1\ny,q,2\nYhteisumma,,3\n", "line 4: .*total or a row", {"skip_footer": 1}, [1, 2]),
        ("a,n\nx,1\ny,2\nSource: a survey,\n", "line 4: .*note or a row", {"skip_footer": 1}, [1, 2]),
        ("a,b,n\nx,p,1\nSubtotal,,1\ny,q,2\nz,q,4\n", r"line 3: .*skip_rows.*\[3\]", {"skip_rows": (3,)}, [1, 2, 4]),
        ("a,n\n,furlongs\nx,1\ny,2\n", r"line 2: .*units or of data.*skip_rows = \[2\]", {"skip_rows": (2,)}, [1, 2]),
        ("a,n\nTotal,3\nx,1\ny,2\n", r"line 2: .*sums of the rows below", {"skip_rows": (2,)}, [1, 2]),
        ("a,n\nx,1\ny,2\nTotal,3\nSource: a survey,\n", "line 5: .*note", {"skip_footer": 1}, [1, 2]),
        ("x,1.5,7\ny,2.5,8\n", "line 1: is a header or a row.*skip_rows", {"skip_rows": 0}, [8]),
        (b"n,a\n1,x\n2,Ume\xe5\n", "line 3: is not UTF-8.*encoding", {"encoding": "cp1252"}, ["x", "Umeå"]),
        (b"n,a\n1,Ume\xe5\n", 'undecodable = "replace"', {"undecodable": "replace"}, ["Ume\ufffd"]),
        ("n,a\n1,x\n".encode("utf-16"), "line 1: .*encoding", {"encoding": "utf-16"}, ["x"]),
    ],
    ids=range(16),
)
def test_two_readings_are_refused_until_the_named_key_settles_it(tmp_path, text, message, keys, rows):
    with pytest.raises(BallastError, match=f"t.csv.*{message}"):
        rows_of(written(tmp_path, text))
    assert [row[-1] for row in rows_of(tmp_path / "t.csv", **keys)] == rows


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.250", "3.125"], [1.25, 3.125]),
        (["555 123 456", "555 987 654"], None),
        (["$5", "€5"], None),
        (["007", "12"], None),
        (["1.2.10", "1.3.11"], None),
        (["31/02/2024", "25/03/2024"], None),
        (["5 May 2024", "NA"], [date(2024, 5, 5), None]),
    ],
)
def test_what_only_looks_like_a_number_or_a_date_keeps_its_text(tmp_path, cells, expected):
    path = written(tmp_path, "a,b\n" + "".join(f"x,{cell}\n" for cell in cells))
    assert [row[1] for row in rows_of(path)] == (expected or cells)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        (("2023-07-19", "19/07/2023"), {"where": [["day", "==", "2023-07-19"]]}, "line 3: '19/07/2023' makes column"),
        (("2023-07-19", "soon"), SUMS, "line 3: 'soon' makes column 'day' text"),
        ((",8", ",about 8"), {"aggregate": [["units", "max"]]}, "line 3: 'about 8' makes column 'units' text"),
        ((",8", ",#DIV/0!"), {"where": [["units", ">", "5"]]}, "line 3: '#DIV/0!'"),
        (("^", ""), {"encoding": "klingon"}, "encoding.*klingon"),
        (("^", ""), {"date_format": "DD/MM/YYYY"}, "date_format.*%d/%m/%Y"),
    ],
)
def test_numbers_and_dates_are_never_ordered_as_text(tmp_path, change, keys, message):
    written(tmp_path, respelt(change))
    with pytest.raises(BallastError, match=message):
        planned(tmp_path, **keys)


def test_a_date_format_without_marks_leaves_other_numbers_alone(tmp_path):
    path = written(tmp_path, "day,n\n20230206,202311\n")
    assert rows_of(path, date_format="%Y%m%d") == [[date(2023, 2, 6), 202311]]


def test_dates_that_parquet_holds_as_text_are_not_ordered_either(tmp_path):
    pq.write_table(pa.table({"day": ["19/07/2023"], "units": [1]}), tmp_path / "t.parquet")
    with pytest.raises(BallastError, match="no order of dates"):
        planned(tmp_path, table="t.parquet", **SUMS)


def test_the_verifier_notices_a_reader_that_takes_numbers_wrongly(tmp_path, monkeypatch):
    monkeypatch.setattr(values, "_numbers", lambda text, _, kind: pa.array([1] * len(text), kind))
    written(tmp_path, POINTS)
    with pytest.raises(BallastError, match="the verifier reads it otherwise"):
        planned(tmp_path, decimal=",", aggregate=[["units", "sum"]])


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_in_random_dialects_are_read_back(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(textfiles, "_BLOCK_CHARACTERS", draw.choice([200, 10**6]))
    decimal, separator, encoding = draw.choice(".,"), draw.choice(",;\t|"), draw.choice(["utf-8", "utf-16", "cp1252"])
    marks = {ord("."): decimal, ord(","): draw.choice(["", "\xa0", "'", ".,".replace(decimal, "")])}
    form = draw.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
    words = ["Åsa", "a, b", "x;y", 'say "hi"', "two\nlines", "NA", "p|q", "#1"]
    rows = [
        [
            draw.choice(words),
            draw.randrange(-99, 10**7),
            draw.randrange(10**7) / 4,
            date(2020, 1, 25) + timedelta(at * 9),
        ]
        for at in range(draw.randrange(2, 30))
    ]

    def spelt(word, count, amount, day):
        return [word, f"{count:,}".translate(marks), f"{amount:,.2f}".translate(marks), day and day.strftime(form)]

    lines = [["word", "count", "amount", "day"], *(spelt(*row) for row in rows)]
    if draw.random() < 0.3:
        lines.append(spelt("Total", *(sum(row[at] for row in rows) for at in (1, 2)), ""))
    lines.insert(draw.randrange(len(lines)), draw.choice([[], [""] * 4]))
    title = draw.choice([[], [["Stock"]], [["Stock", "", "", ""], []]])
    quoting, end = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), draw.choice(["\n", "\r\n"])
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=end).writerows(title + lines)
    assert rows_of(written(tmp_path, text.getvalue().encode(encoding)), encoding=encoding) == rows


def test_edge_lists_follow_the_same_rule(tmp_path):
    path = written(tmp_path, "from;to;weight\n-;-;km\n3.000;2;1.250,5\n2;1.200;7\nTotal;;1.257,5\n")
    assert edges_of(path, weighted=True) == [(3000, 2, 1250.5), (2, 1200, 7)]
    with pytest.raises(BallastError, match=r"line 1: '1,200' .* 1200 or 1\.2; set decimal"):
        edges_of(written(tmp_path, "1;2;1,200\n"), weighted=True)
    assert edges_of(path, weighted=True, reading=ReadOptions(decimal=",")) == [(1, 2, 1.2)]
    with pytest.raises(BallastError, match="line 1: 'pupil tutor' is a header or an edge; set header"):
        edges_of(written(tmp_path, "pupil,tutor\nann,bob\nbob,cy\ncy,ann\n"))
    assert len(edges_of(path, header=True)) == 3


def test_queries_and_machines_follow_the_same_rule(tmp_path):
    path = written(tmp_path, "My topics\t\n\t\nq1\tred\nq2\tblue\n", "q.tsv")
    assert [query.id for query in read_queries(path)] == ["q1", "q2"]
    with pytest.raises(BallastError, match=r"line 1: 'topic' is a header or an id; set queries_skip_rows = 1"):
        read_queries(written(tmp_path, "topic\twords\nq1\tred\nq2\tblue\n", "q.tsv"), ReadOptions(prefix="queries_"))
    assert len(read_queries(path, ReadOptions(skip_rows=1))) == 2
    path = written(tmp_path, "name;memory;cores;price\n;;-;$\nbig;1TB;96;1.200,50\nTotal;;96;1.200,50\n")
    assert [machine.price for machine in read_machines(path)] == [1200.5]
    with pytest.raises(BallastError, match=r"1\.2 or 1200; write it so"):
        read_machines(written(tmp_path, "name;memory;cores;price\nbig;1TB;96;1.200\n"))


@pytest.mark.long
def test_workers_read_by_the_keys_and_a_run_says_how(tmp_path):
    written(tmp_path, "day;units\n04/02/2023;1.200\n")
    written(tmp_path, TOTALLED, "totalled.csv")
    written(tmp_path, "id,text\nd1,une fenêtre\nd2,la forêt\n".encode("cp1252"), "c.csv")
    written(tmp_path, "q1\tforêt\n", "q.tsv")
    written(tmp_path, "1;2;1,200\n", "g.csv")
    with cluster_client("1x1GB") as client:

        def runs(sweep, **keys):
            return list(run_sweep(client, tmp_path, tmp_path, sweep, **keys).values())

        found = runs({"decimal": [".", ","]}, kind="scan", table="t.csv", date_format="%m/%d/%Y", **SUMS)
        assert sorted(run.result["units_sum"][0] for run in found) == [1.2, 1200]
        (run,) = runs({}, kind="scan", table="totalled.csv", aggregate=[["units", "sum"]])
        assert run.result["units_sum"][0] == 16508
        assert run.info["read"] == [
            "totalled.csv: 3 rows of units (int64); commas; UTF-8; left out: the total on line 5"
        ]
        (run,) = runs({}, kind="queries", corpus="c.csv", queries="q.tsv", encoding="windows-1252")
        assert list(run.result["document"]) == ["d2"]
        assert [line.split(" from")[0] for line in run.info["read"]] == ["c.csv: 2 documents", "q.tsv: 1 query"]
        found = runs({"decimal": [".", ","]}, kind="graph", graph="g.csv", algorithm="sssp", sources=[1])
        assert sorted(run.result["value"].max() for run in found) == [1.2, 1200]


def test_keys_that_are_not_given_leave_the_stored_settings_as_they_were(tmp_path):
    written(tmp_path, CLEAN)
    plain, keyed = planned(tmp_path), planned(tmp_path, skip_footer=1)
    assert keyed.settings["workload"].keys() - plain.settings["workload"].keys() == {"skip_footer"}
    assert plain.fingerprint != keyed.fingerprint
