"""Tables as people save them, and columns of unusual types."""

import gzip
import lzma
import uuid
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.store.errors import BallastError
from dask_ballast.workloads.scan.planning import open_table


def read(path):
    table = open_table(path, 0)
    return [row for batch in table.batches(table.schema(table.names)) for row in batch.to_pylist()]


def written(folder, text, name="t.csv"):
    (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return folder / name


def planned(folder, columns, **keys):
    pq.write_table(pa.table(columns), folder / "t.parquet")
    document = {"cluster": {"workers": "1GB"}, "workload": {"kind": "scan", "table": "t.parquet"} | keys}
    return build_experiment(document, folder, "test").variants[0].workload


@pytest.mark.parametrize(
    "text",
    [
        "id,v\n1,a\n2,b\n3,c\n",
        "\ufeffid;v\r\n1;a\r\n;\r\n\r\n2;b\r\n3;c",
        "id, v\n1, a\n2, b\n3, c\n",
        "id,v\n1,a,\n2,b,\n3,c,\n",
        "id,v,\n1,a\n2,b\n3,c\n",
        "id,v,,\n1,a,,\n2,b,checked,bob\n3,c,,\n",
        "Report\nExported 2026\nid,v\n1,a\n2,b\n3,c\n",
        "Report,\n,\nid,v\n1,a\n2,b\n3,c\n",
        "Report,2024,\n,,\n,id,v\n0,1,a\n1,2,b\n2,3,c\n",
        ",,id,v\nx,y,1,a\nx,z,2,b\ny,z,3,c\n",
    ],
)
def test_files_as_people_save_them_give_the_same_rows(tmp_path, text):
    assert read(written(tmp_path, text)) == [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}, {"id": 3, "v": "c"}]


@pytest.mark.parametrize(
    ("name", "text", "rows"),
    [
        ("t.csv", ",v\n0,5\n1,6\n", [{"v": 5}, {"v": 6}]),
        ("t.csv", "v\n5\n6\n", [{"v": 5}, {"v": 6}]),
        ("t.csv", 'v,w\n"a\nb",+4912345\n', [{"v": "a\nb", "w": "+4912345"}]),
        ("t.tsv", "a, b, c\tn\nx, y, z\t1\n", [{"a, b, c": "x, y, z", "n": 1}]),
        ("t.CSV.GZ", gzip.compress(b"v,w\n1,2\n", mtime=0), [{"v": 1, "w": 2}]),
        ("t.csv.xz", lzma.compress(b"v,w\n1,2\n"), [{"v": 1, "w": 2}]),
    ],
    ids=range(6),
)
def test_narrow_quoted_and_compressed_files(tmp_path, name, text, rows):
    assert read(written(tmp_path, text, name)) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('id,t\n1,a\n2,"b\n3,c\n4,d\n', "line 3: a quote is not closed"),
        ("a,b\nx,1,2\ny,3,4\n", "line 2: has 3 fields, and the header has 2"),
        ("a,b,c\n1,2\n3,4\n", "line 2: has 2 fields, and the header has 3"),
        ("id,,\n1,x,y\n2,x,z\n", "line 1: is a title or a header"),
    ],
)
def test_a_file_that_could_lose_rows_is_refused_with_its_place(tmp_path, text, message):
    with pytest.raises(BallastError, match=message):
        read(written(tmp_path, text))


def test_the_keys_of_folders_keep_their_zeros_and_the_files_own_types(tmp_path):
    for code in ("01234", "1234"):
        (folder := tmp_path / f"zip={code}" / "year=2026" / "day=3").mkdir(parents=True)
        pq.write_table(pa.table({"year": [2026]}), folder / "part.parquet")
    assert read(tmp_path) == [{"year": 2026, "zip": code, "day": 3} for code in ("01234", "1234")]


def test_half_floats_json_and_maps_are_read_as_plain_types(tmp_path):
    columns = {
        "half": pa.array([1.5]).cast(pa.float16()),
        "json": pa.array(["{}"], pa.json_()),
        "map": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
    }
    planned(tmp_path, columns, where=[["half", ">", 1]], fragment_by="json")
    assert read(tmp_path / "t.parquet") == [{"half": 1.5, "json": "{}", "map": [{"key": "a", "value": 1}]}]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"aggregate": [["big", "sum"]]}, "sum of column 'big' exceeds 64 bits"),
        ({"aggregate": [["span", "max"]], "group_by": ["big"]}, "pyarrow cannot do this with .*'span'"),
        ({"group_by": ["uuid"]}, "pyarrow cannot do this with 'uuid'"),
        ({"select": ["big"], "fragment_by": "uuid"}, "pyarrow cannot do this with .*'uuid'"),
        ({"shared_folder": "nowhere"}, "nowhere: no such folder"),
    ],
)
def test_what_arrow_would_get_wrong_or_cannot_do_is_refused_at_once(tmp_path, keys, message):
    columns = {
        "big": [2**62] * 2,
        "span": [timedelta(1)] * 2,
        "uuid": pa.array([uuid.UUID(int=1).bytes] * 2, pa.uuid()),
    }
    with pytest.raises(BallastError, match=message):
        planned(tmp_path, columns, **keys)
