"""Reading text files, beside the release ac1bd28, and the memory that it takes: loading.py [speed] [memory]"""

import io
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from harness import interleave, ratios, row, spread

RELEASE, ROUNDS = "ac1bd28", 3
ROWS = {"table.csv": 1_000_000, "edges.txt": 3_000_000, "weighted.csv": 1_000_000, "corpus.csv": 100_000}


def write(path, times):
    """The same rows, ``times`` over."""
    random, count = np.random.default_rng(0), ROWS[path.name]
    words = np.array([f"word{at}" for at in range(5000)])
    columns = {"source": random.integers(0, 10**6, count), "target": random.integers(0, 10**6, count)}
    if path.name == "corpus.csv":
        columns = {"id": np.arange(count), "text": list(map(" ".join, random.choice(words, (count, 40)).tolist()))}
    elif path.name != "edges.txt":
        columns["weight"] = random.integers(0, 10**6, count) / 100
    if path.name == "table.csv":
        columns |= {"kind": random.choice(words, count), "day": random.integers(0, 20_000, count).astype("M8[D]")}
    separator = " " if path.suffix == ".txt" else ","
    options = pa.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    with path.open("wb") as file:
        file.write(f"{separator.join(columns)}\n".encode())
        for _ in range(times):
            pa.csv.write_csv(pa.table(columns), file, options)


def peak_mebibytes():
    """getrusage would start from the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def serve():
    """Reads each file that is named on its input, and answers with the seconds and its peak memory so far."""
    from dask_ballast.workloads.graph.formats import open_graph
    from dask_ballast.workloads.scan.planning import open_table
    from dask_ballast.workloads.text.corpus import open_corpus

    for path in (Path(line.strip()) for line in sys.stdin):
        began = time.process_time()
        if path.name == "table.csv":
            table = open_table(path, 0)
            parts = table.batches(table.schema(table.names))
        elif path.name == "corpus.csv":
            parts = open_corpus(path)(lambda position: True)
        else:
            parts = open_graph(path).batches(path.name == "weighted.csv")
        assert sum(1 for _ in parts)
        print(time.process_time() - began, peak_mebibytes(), flush=True)


def reader(stack, package=None):
    folders = [str(folder) for folder in (package, Path(__file__).parent) if folder]
    code = f"import sys; sys.path[:0] = {folders}; import loading; loading.serve()"
    process = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    stack.enter_context(process)

    def read(path):
        print(path, file=process.stdin, flush=True)
        return [float(figure) for figure in process.stdout.readline().split()]

    return read


def speed(folder):
    package = folder / "dask_ballast"
    archive = subprocess.check_output(["git", "archive", RELEASE, "store", "workloads"], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(package, filter="data")
    (package / "__init__.py").touch()
    row("file", "MB", "CPU seconds", f"time to {RELEASE}'s")
    with ExitStack() as stack:
        readers = {"now": reader(stack), "then": reader(stack, folder)}
        for path in (folder / name for name in ROWS):
            write(path, 1)
            found = interleave({name: lambda r=r, path=path: r(path)[0] for name, r in readers.items()}, ROUNDS)
            row(path.name, path.stat().st_size // 10**6, spread(found["now"]), spread(ratios(*found.values())))


def memory(folder):
    row("file", "MB", "peak MiB", "at ten times the size")
    for path in (folder / name for name in ROWS):
        with ExitStack() as stack:
            read = reader(stack)
            write(path, 1)
            size, peak = path.stat().st_size // 10**6, read(path)[1]
            write(path, 10)
            row(path.name, size, round(peak), round(read(path)[1]))
        path.unlink()


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "memory"]:
        with tempfile.TemporaryDirectory() as scratch:
            {"speed": speed, "memory": memory}[name](Path(scratch))
