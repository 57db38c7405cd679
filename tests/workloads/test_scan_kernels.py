"""Pieces and their merge, against the verifier's one pass of pyarrow's hash aggregation."""

import random
from datetime import date
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dask_ballast.workloads.scan import coding, dense, tasks, verify
from dask_ballast.workloads.scan.planning import open_table, plan
from dask_ballast.workloads.scan.settings import ScanSettings

VALUES = {
    "word": (pa.string(), ["a", "b", "", "é"]),
    "tiny": (pa.int8(), [-128, 0, 127]),
    "far": (pa.int64(), [2**40 + 32_760, 2**40 + 32_775]),
    "wide": (pa.int64(), [-(2**50), 7, 2**50]),
    "many": (pa.uint16(), [0, 40, 2000]),
    "flag": (pa.bool_(), [True, False]),
    "day": (pa.date32(), [date(1969, 12, 31), date(1970, 1, 9)]),
    "real": (pa.float32(), [-1.5, 0.25, 8.0]),
    "odd": (pa.float64(), [1.0] * 30 + [float("nan"), float("inf")]),
}


@pytest.mark.parametrize("seed", range(60))
def test_any_cut_into_pieces_gives_the_answer_of_one_pass(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(dense, "_CHUNK_ROWS", draw.choice([13, 1000]))
    monkeypatch.setattr(dense, "_FEW_SLOTS", draw.choice([4, 4096]))
    columns = {
        name: pa.array(draw.choices(values + [None] * draw.choice([0, 1, 50]), k=200), kind)
        for name, (kind, values) in VALUES.items()
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet", row_group_size=70)
    functions = {name: ["count", "min", "max"] + ["sum", "mean"] * (name not in ("word", "day")) for name in VALUES}
    settings = ScanSettings(
        kind="scan",
        table=tmp_path / "t.parquet",
        group_by=draw.sample(list(VALUES)[:7], draw.randrange(3)),
        aggregate=[["*", "count"], *([name, draw.choice(functions[name])] for name in draw.sample(list(VALUES), 2))],
        where=draw.choice([[], [["real", ">", 0]], [["odd", "<", 2]], [["tiny", "==", 5]]]),
    )
    table = open_table(settings.table, 0)
    query, schema, _ = plan(settings, table, seed)
    monkeypatch.setattr(coding, "_MOST_WORDS", draw.choice([3, 100]))
    whole = coding.coded_table(tasks.numbered(table, schema), query.coded)
    cuts = [0, 0, *sorted(draw.sample(range(200), 3)), 200]
    pieces = [tasks.unpacked(tasks.packed(whole[start:stop])) for start, stop in pairwise(cuts)]
    answer = query.in_order(query.merged([query.of_piece(piece) for piece in [*pieces[:2], whole[cuts[2] :]]]))
    assert verify.difference(answer, verify.expected_answer(table, schema, query)) is None


@pytest.mark.parametrize(("most", "is_coded"), [(3, False), (4, True)])
def test_text_keeps_its_values_whether_or_not_later_batches_fit_the_dictionary(monkeypatch, most, is_coded):
    monkeypatch.setattr(coding, "_MOST_WORDS", most)
    parts = [[], ["b", None, "a"], [None], ["c", "a"], ["", "b"], ["c"]]
    column = coding.coded_table((pa.record_batch({"w": pa.array(part, pa.string())}) for part in parts), ["w"])["w"]
    assert column.to_pylist() == [word for part in parts for word in part]
    assert pa.types.is_dictionary(column.type) == is_coded


def test_loading_never_holds_the_text_of_more_than_a_few_batches():
    held, before = [], pa.total_allocated_bytes()

    def batches():
        for _ in range(50):
            yield pa.record_batch({"w": pa.repeat("a" * 1000, 1000)})
            held.append(pa.total_allocated_bytes() - before)

    assert len(coding.coded_table(batches(), ["w"])) == 50_000
    assert max(held) < 3e6
