"""Pieces and their merge, against the verifier's one pass of pyarrow's hash aggregation."""

import random
from datetime import date
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dask_ballast.workloads.scan import dense, tasks, verify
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
    whole = pa.Table.from_batches(tasks.numbered(table, schema))
    whole = pa.table({n: dense.encoded(whole[n]) if n in query.coded else whole[n] for n in whole.column_names})
    cuts = [0, 0, *sorted(draw.sample(range(200), 3)), 200]
    pieces = [tasks.unpacked(tasks.packed(whole[start:stop])) for start, stop in pairwise(cuts)]
    answer = query.in_order(query.merged([query.of_piece(piece) for piece in [*pieces[:2], whole[cuts[2] :]]]))
    assert verify.difference(answer, verify.expected_answer(table, schema, query)) is None
