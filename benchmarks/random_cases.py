"""Many seeded cases of the random test of memory: random_cases.py [CASES] [--first SEED] [--processes N]"""

import argparse
import logging
import multiprocessing
import sys
import tempfile
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dask_ballast as ballast

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from random_jobs import Shape, ends_rightly

CASES_PER_CLUSTER = 25


def on_one_cluster(store, seed):
    shape, counts = Shape(seed), Counter()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", "Ballast: ")
    with (
        shape.client() as client,
        ballast.record(client, "adaptive", store=store) as run,
    ):
        for case in range(100 * seed, 100 * seed + CASES_PER_CLUSTER):
            if fault := ends_rightly(client, case, shape):
                print(f"case {case} on {vars(shape)}: {fault}", flush=True)
            counts["wrong or hung" if fault else "right"] += 1
        client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.validate_state())
    if deaths := run.info["figures"]["worker_deaths"]:
        print(f"cluster {seed}: {run.explain()}", flush=True)
    kinds = run.events["kind"]
    return (
        counts + Counter(kinds[kinds.isin(["overflowed", "too-large", "forced", "renewed"])]) + Counter(deaths=deaths)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", type=int, nargs="?", default=1000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--processes", type=int, default=3)
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.cases // CASES_PER_CLUSTER)
    with (
        tempfile.TemporaryDirectory() as store,
        ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn")) as pool,
    ):
        total = sum(pool.map(partial(on_one_cluster, store), seeds), Counter())
    print({"wrong or hung": 0, "deaths": 0, **total})
    sys.exit(bool(total["wrong or hung"] or total["deaths"]))
