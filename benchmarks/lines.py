"""Whether a script's hungry line is named first, and what that costs: lines.py [accuracy] [cost] [NAME ...]

Each script has five lines or more that make or run tasks. The hungry one ends in ``# hungry``. Where that is inside
a function, the line that made its tasks ends in ``# makes``, and may be named after it.
"""

import gc
import logging
import multiprocessing
import re
import sys
import tempfile
import time
import tomllib
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

import dask
from distributed import Client, KilledWorker
from harness import interleave, interval, ratios, row, spread

import dask_ballast as ballast
from dask_ballast.monitor.lines.origins import noting
from dask_ballast.workloads.upkeep import import_all

SCRIPTS = tomllib.loads(Path(__file__).with_name("hungry_scripts.toml").read_text())
HEAD = SCRIPTS.pop("head")
# Under Dask the task dies on either worker. Under adaptive it fits on the larger one.
SHAPES = {"dask": "2x600MB", "adaptive": "600MB,2GB"}
LIBRARIES = ["dask.array", "dask.dataframe", "xarray"]


def judged(client, strategy, name, folder):
    """Whether the hungry line came first, whether it was stated as certain, the wrong certainties, and the deaths."""
    source = (HEAD + SCRIPTS[name]).splitlines()
    marked = {word: {at for at, text in enumerate(source, 1) if f"# {word}" in text} for word in ("hungry", "makes")}
    (script := folder / f"{name}.py").write_text("\n".join(source))
    client.wait_for_workers(2)
    client.run(import_all, LIBRARIES if name.startswith(("frame", "xarray")) else LIBRARIES[:1])
    ends = (KilledWorker, MemoryError, multiprocessing.TimeoutError)
    with suppress(*ends), ballast.record(client, strategy, store=folder) as run:
        # Not runpy: a worker that restarts meanwhile would take the script for its main module.
        exec(compile(script.read_text(), script, "exec"), {"__name__": "__main__", "__file__": str(script)})
    explanation = run.explain()
    hungry = [finding.places for finding in explanation.findings if finding.kind == "hungry"]
    claims = [death.places for death in explanation.deaths]
    claims += [finding.places for finding in explanation.findings if finding.kind == "overflowed"]
    # The hungriest kinds are followed by other kinds, whose lines are rightly others.
    claims += [places[:1] for places in hungry]
    told = next(iter(claims), [])[:1]
    first = [place.line for place in told] + run.lines["line"].head(1).tolist()
    right = len(first) == 2 and set(first) <= marked["hungry"]
    wrong = {it.line for places in claims for it in places if not it.guessed} - marked["hungry"] - marked["makes"]
    if "verbose" in sys.argv or wrong or not right:
        print(explanation, run.lines.drop(columns="file").to_string(), sep="\n", file=sys.stderr)
    return right, right and not told[0].guessed, len(wrong), run.info["figures"]["worker_deaths"]


def accuracy():
    names = [name for name in SCRIPTS if any(re.match(word, name) for word in sys.argv[1:])] or list(SCRIPTS)
    row("strategy", "script", "named first", "as certain", "wrong and certain", "deaths")
    for strategy in [name for name in SHAPES if name in sys.argv] or SHAPES:
        with (
            dask.config.set({"distributed.scheduler.allowed-failures": 0 if strategy == "dask" else 3}),
            ballast.local_cluster(SHAPES[strategy], silence_logs=logging.CRITICAL) as cluster,
            Client(cluster) as client,
            tempfile.TemporaryDirectory() as folder,
        ):
            results = []
            for name in names:
                results.append(judged(client, strategy, name, Path(folder)))
                row(strategy, name, *results[-1])
            row(strategy, f"all {len(names)}", *map(sum, zip(*results, strict=True)))


def cost():
    """Many short pairs in CPU time, without the collector: the machine's speed drifts by more than is measured."""
    import dask.array as da
    import dask.datasets

    def delayed():
        return [dask.delayed(abs)(number) for number in range(200)]

    def array():
        x = da.ones(10_000, chunks=10)
        for step in range(20):
            x = x + step
        return x

    def frame():
        table = dask.datasets.timeseries(end="2002-09-27", seed=0)
        for step in range(4):
            table = table.assign(x=table.x + step)[table.y > -step]
        return table.optimize()

    def seconds(build, noted):
        gc.collect()
        with noting() if noted else nullcontext():
            build()  # replacing Dask's methods empties Python's caches, once in a recording
            began = time.process_time()
            build()
            return time.process_time() - began

    gc.disable()
    row("graph", "Dask (ms)", "with lines, and the 95% interval of that median")
    # 500 rounds of delayed calls make 100,000 tasks.
    for build, rounds in ((delayed, 500), (array, 200), (frame, 200)):
        build()
        gc.freeze()
        found = interleave({noted: partial(seconds, build, noted) for noted in (False, True)}, rounds)
        row(
            build.__name__,
            spread([1e3 * each for each in found[False]], 0),
            interval(ratios(found[True], found[False])),
        )


if __name__ == "__main__":
    for part in [part for part in (accuracy, cost) if part.__name__ in sys.argv] or (accuracy, cost):
        part()
