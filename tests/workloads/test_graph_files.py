import gzip

import numpy as np
import pandas as pd
import pytest

from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.graph.formats import open_graph
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.inputs import textfiles

EDGES = [(1, 2), (2, 30), (30, 1)]


def read(path, weighted=False, **options):
    source = open_graph(path, **options)
    numbering = Numbering(source)
    return [
        edge
        for tails, heads, weights in numbering.edges(source, weighted, source.symmetric)
        for edge in zip(numbering.ids_of(tails), numbering.ids_of(heads), *([weights] if weighted else []), strict=True)
    ]


def written(tmp_path, text, name="graph.txt"):
    path = tmp_path / name
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 30\n30 1",
        "# SNAP\r\n# From\tTo\r\n1\t2\r\n2\t30\r\n30\t1\r\n",
        "% asym unweighted\n% 3 3 3\n1  2 \n 2\t30\n30 1\n",
        "\ufeffSource,Target\n1,2\n2,30\n30,1\n",
        '"source","target"\n"1","2"\n"2","30"\n"30","1"\n',
        "Who follows whom;\nExported 2026;\n;\na;b\n1;2\n;\n2;30\n30;1\n\n",
        "target|source\n2|1\n30|2\n1|30\n",
        ",src,dst\n0,1,2\n1,2,30\n2,30,1\n",
        "1, 2,\r2, 30,\r30, 1,\r",
        "1.0,2.0\n2.0,30.0\n30.0,1.0\n",
    ],
)
def test_files_as_people_save_them_give_the_same_edges(tmp_path, text):
    assert read(written(tmp_path, text)) == EDGES


def test_gzip_and_parquet(tmp_path):
    assert read(written(tmp_path, gzip.compress(b"1 2\n2 30\n30 1\n"), "graph.txt.GZ")) == EDGES
    pd.DataFrame(EDGES, columns=["a", "b"]).to_parquet(tmp_path / "graph.parquet")
    assert read(tmp_path / "graph.parquet") == EDGES
    assert read(tmp_path / "graph.parquet", columns=["B", "a"]) == [edge[::-1] for edge in EDGES]


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        ("ann bob\nbob cy\n", [("ann", "bob"), ("bob", "cy")]),
        ('from,to\n"Doe, Jo",Zoë\n#dask,"say ""hi"""\n', [("Doe, Jo", "Zoë"), ("#dask", 'say "hi"')]),
        ("New York\tSão Paulo\nRome\tNew York\n", [("New York", "São Paulo"), ("Rome", "New York")]),
        ("follower,following\nann,bob\n", [("ann", "bob")]),
        ("user,follows\nann,bob\n", [("ann", "bob")]),
        ("node1,node2\nann,bob\n", [("ann", "bob")]),
        ("node1,node2\nnode2,node3\n", [("node1", "node2"), ("node2", "node3")]),
        ("id,sender,receiver\n1,ann,bob\n", [("ann", "bob")]),
        ("007 7\n7 8\n", [("007", "7"), ("7", "8")]),
        (f"-5 {2**63 - 1}\n", [(-5, 2**63 - 1)]),
        (f"9 {2**64 - 1}\n", [(9, 2**64 - 1)]),
    ],
)
def test_ids_are_the_files_own(tmp_path, text, edges):
    assert read(written(tmp_path, text)) == edges


def test_weights_with_a_decimal_comma(tmp_path):
    assert read(written(tmp_path, "from;to;Weight\n1;2;0,5\n"), weighted=True) == [(1, 2, 0.5)]
    assert read(written(tmp_path, "1;2;\n"), weighted=True) == [(1, 2, 1.0)]


def test_a_guess_at_the_weights_is_owned(tmp_path):
    path = written(tmp_path, "from,to,km\n1,2,10\n")
    assert read(path, weighted=True) == [(1, 2, 10)]
    assert "'km'" in open_graph(path).doubt
    assert "weighs 1" in open_graph(written(tmp_path, "from,to,km,year\n1,2,10,1999\n")).doubt
    assert open_graph(written(tmp_path, "from,to,year,distance_km\n1,2,1999,10\n")).doubt is None


def test_a_folder_of_parquet_files_is_one_graph(tmp_path):
    for at, part in enumerate((EDGES[:1], EDGES[1:])):
        pd.DataFrame(part, columns=["a", "b"]).to_parquet(tmp_path / f"part.{at}.parquet")
    written(tmp_path, "", "_SUCCESS")
    (tmp_path / "_temporary").mkdir()
    pd.DataFrame([(7, 8)], columns=["a", "b"]).to_parquet(tmp_path / "_temporary" / "part.2.parquet")
    assert read(tmp_path) == EDGES


@pytest.mark.parametrize("weight", [-1, np.inf])
def test_parquet_refuses_the_weights_that_text_refuses(tmp_path, weight):
    pd.DataFrame({"source": [1, 2], "target": 3, "weight": [1, weight]}).to_parquet(tmp_path / "g.parquet")
    with pytest.raises(BallastError, match=r"row 2.*not a weight"):
        read(tmp_path / "g.parquet", weighted=True)


def test_a_symmetric_matrix_has_both_directions_and_its_lone_vertices(tmp_path):
    path = written(tmp_path, "%%MatrixMarket matrix coordinate pattern symmetric\n%\n5 5 1\n2 1\n", "g.mtx")
    assert read(path) == [(2, 1), (1, 2)]
    assert len(Numbering(open_graph(path))) == 5


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.txt", "# c\n1 2\n\n3\n4 5\n", "line 4.*too few fields"),
        ("g.txt", "1 2\n2 3\n3 x\n", 'line 3.*not an integer.*ids = "text"'),
        ("g.txt", "1E+00 2\n2E+00 3\n", "line 1.*not an integer"),
        ("g.txt", "1 x\n2 3\n3 4\n", "line 1.*not an integer"),
        ("g.txt", "1 2\n2 3 4 5\n3 4\n", "line 2.*adjacency"),
        ("g.csv", "a,b\nb,\nc,d\n", "line 2.*lacks an id"),
        ("g.csv", "a,b\nb,c,d\nc,d\n", "line 2.*more than 2 fields"),
        ("g.csv", b"a,b\nb,Jos\xe9\n", "line 2.*not UTF-8"),
        ("g.txt", "1 2\n".encode("utf-16"), "not UTF-8"),
        ("g.txt", "cat dog\ndog bone\nparent child\nchild toy\n", "line 1.*a title or an edge"),
        ("g.txt", "parent child\nchild toy\n", "line 1.*a header or an edge"),
        ("g.csv", "mentor,student\nann,bob\ncy,di\n", "line 1.*a header or an edge"),
        ("g.csv", "root,1\nroot,2\n1,4\n1,5\n2,6\n", 'line 1.*not an integer.*ids = "text"'),
        ("g.csv", "#dask,#python\n1,2\n2,3\n", "line 1.*a comment or an edge"),
        ("g.csv", "1,2\n2,3\n#dask,#python\n3,4\n", "line 3.*a comment or an edge"),
        pytest.param("g.txt", "1 2\n" * 2500 + "007 2\n", "line 2501.*leading zero", id="late zero"),
        ("g.txt", "# nothing\n", "no edges"),
        ("g.txt.gz", gzip.compress(b"1 2\n" * 99, mtime=0)[:-9], "cannot be read"),
        ("g.parquet", "1 2\n", "Parquet"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 2 2\n1 2\n", "line 2.*announces 2"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 3\n", "line 3.*outside"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, text, message):
    with pytest.raises(BallastError, match=f"{name}.*{message}"):
        read(written(tmp_path, text, name))


def test_lines_are_numbered_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(textfiles, "_BLOCK_CHARACTERS", 10)
    with pytest.raises(BallastError, match="line 501"):
        read(written(tmp_path, "100 200\n" * 500 + "oops\n"))


@pytest.mark.parametrize(
    ("file", "vertices", "edges"),
    [
        ("wiki-vote/wiki-Vote.txt", 7115, 103_689),
        ("congress-twitter-csv/congress-twitter-network-edges.csv", 514, 61_766),
        ("polblogs-mtx/polblogs.mtx", 1490, 19_025),
        ("konect/foodweb-baydry.konect", 128, 2137),
    ],
)
def test_real_files_have_their_published_sizes(data, file, vertices, edges):
    assert len(Numbering(open_graph(data / file))) == vertices
    assert len(np.unique(read(data / file), axis=0)) == edges


@pytest.mark.parametrize("twin", ["Ann", "ann.", "\uff41nn"])
def test_ids_that_look_alike_stay_apart_and_are_named(tmp_path, twin):
    path = written(tmp_path, f"source,target\nann,bob\nbob,{twin}\n", "graph.csv")
    with pytest.warns(UserWarning, match=f"'ann' and '{twin}' are two vertices"):
        assert read(path) == [("ann", "bob"), ("bob", twin)]
