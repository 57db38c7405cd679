"""What a scan does on the workers."""

from __future__ import annotations

import pickle
import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from distributed import Reschedule, Worker, get_worker
from distributed.utils import sync
from numpy.typing import NDArray

from dask_ballast.workloads.scan.coding import coded_table
from dask_ballast.workloads.scan.fragmenting import Fragmenting
from dask_ballast.workloads.scan.query import ROW, Query
from dask_ballast.workloads.scan.tables import Table

# Where a fragment is: the Dask keys of its copies, or a file on shared storage.
Place = Sequence[Any] | Path
Packed = NDArray[np.uint8]


@dataclass(frozen=True)
class FragmentedTable:
    table: Table
    schema: pa.Schema
    key: str | None
    fragmenting: Fragmenting

    def placed(self) -> Iterator[tuple[pa.RecordBatch, NDArray[Any]]]:
        """The table's batches, each with the fragments of its rows."""
        for batch in numbered(self.table, self.schema):
            yield batch, self.fragmenting.fragments(batch[self.key] if self.key else None, batch[ROW].to_numpy())


def numbered(table: Table, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The table's batches with a column of row numbers. The first is empty, so that an empty table has a schema."""
    start = 0
    yield pa.RecordBatch.from_pylist([], schema.append(pa.field(ROW, pa.uint32())))
    for batch in table.batches(schema):
        yield batch.append_column(ROW, pa.array(np.arange(start, start + len(batch), dtype=np.uint32)))
        start += len(batch)


def load(source: FragmentedTable, fragment: int, coded: tuple[str, ...]) -> pa.Table:
    return coded_table((batch.filter(fragments == fragment) for batch, fragments in source.placed()), coded)


def stage(source: FragmentedTable, fragment: int, coded: tuple[str, ...], folder: Path | None, name: str) -> Path:
    path = (folder or Path(get_worker().local_directory).parent) / name
    table = load(source, fragment, coded)
    with pa.ipc.new_file(str(path), table.schema) as file:
        file.write_table(table)
    return path


def unstage(paths: list[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)


def can_see(paths: list[Path]) -> bool:
    return all(path.exists() for path in paths)


def scan(query: Query, place: Place, start: int, rows: int) -> tuple[str, Packed, float]:
    """Run the query on one piece, and return the worker's name, the result, and for how long it held the GIL.

    The fragment is not a Dask dependency: Dask would fetch all of it, and cannot choose among copies with different
    keys.
    """
    worker = get_worker()
    if isinstance(place, Path):
        piece = pa.ipc.open_file(pa.memory_map(str(place))).read_all().slice(start, rows)
    else:
        piece = _own_piece(place, start, rows, worker)
        piece = _fetched_piece(place, start, rows, worker) if piece is None else piece
    gil_seconds: list[float] = []
    result = query.of_piece(piece, gil_seconds.append)
    return str(worker.name), packed(result), sum(gil_seconds)


def bytes_per_second(place: Sequence[Any], rows: int) -> float:
    """Measure the bandwidth of fetching a piece, once the connection is open."""
    _fetched_piece(place, 0, 1, get_worker())
    began = time.perf_counter()
    return float(_fetched_piece(place, 0, rows, get_worker()).nbytes / (time.perf_counter() - began))


def load_kernels(query: Query, empty: pa.Table) -> None:
    unpacked(packed(query.of_piece(empty)))


def packed(table: pa.Table) -> Packed:
    """Serialise in Arrow's IPC format. Pickling a slice would include the whole of its buffers."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as stream:
        stream.write_table(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpacked(data: Packed) -> pa.Table:
    # A frame may start at any offset in Dask's message, and Arrow's kernels need aligned buffers.
    return pa.ipc.open_stream(pa.py_buffer(data.copy() if data.ctypes.data % 8 else data)).read_all()


def _own_piece(keys: Sequence[Any], start: int, rows: int, worker: Worker) -> pa.Table | None:
    async def unspill() -> Any:
        # Only the event loop may read spilled results back.
        return next((worker.data[key] for key in keys if key in worker.data), None)

    in_memory = getattr(getattr(worker.data, "fast", None), "d", worker.data)
    fragment: Any = next((found for key in keys if (found := in_memory.get(key)) is not None), None)
    fragment = sync(worker.loop, unspill) if fragment is None else fragment
    return None if fragment is None else fragment.slice(start, rows)


def _cut(key: Any, start: int, rows: int, dask_worker: Worker) -> Packed | None:
    fragment: Any = dask_worker.data.get(key)
    return None if fragment is None else packed(fragment.slice(start, rows))


def _fetched_piece(keys: Sequence[Any], start: int, rows: int, worker: Worker) -> pa.Table:
    async def fetch() -> Any:
        copies = list((await worker.scheduler.who_has(keys=keys)).items())
        # Serving a piece slows the holder's own scan, so the copies are tried in random order.
        for key, addresses in random.Random(start).sample(copies, len(copies)):
            for address in addresses:
                call = {"function": pickle.dumps(_cut), "args": pickle.dumps((key, start, rows))}
                if (result := (await worker.rpc(address).run(**call)).get("result")) is not None:
                    return result
        return None

    try:
        found = sync(worker.loop, fetch)
    except OSError:
        found = None
    if found is None:
        # The holder has died. The placement plugin holds the task back until there is a copy again.
        raise Reschedule
    return unpacked(found)
