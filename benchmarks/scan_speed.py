"""Scans beside DuckDB, under skew and after a kill: scan_speed.py [peers] [shapes] [skew] [eight] [kill] [ROWS]"""

import logging
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from distributed import Client
from harness import interleave, ratios, row, spread, timed

import dask_ballast as ballast
from dask_ballast.clusters.steps import StepLog
from dask_ballast.experiments.definition.files import build_experiment
from dask_ballast.experiments.runner import Runner
from dask_ballast.workloads.scan.tables import SyntheticTable

ROWS, ROUNDS = next((int(word) for word in sys.argv[1:] if word.isdigit()), 50_000_000), 9
QUERY = {
    "kind": "scan",
    "fragment_by": "key",
    "where": [["day", ">=", "2021-01-01"]],
    "group_by": ["kind"],
    "aggregate": [["*", "count"], ["amount", "mean"]],
}


def experiment(workers, skew, faults=(), **keys):
    workload = QUERY | {"table": {"rows": ROWS, "skew": skew}} | keys
    document = {"strategy": "location", "cluster": {"workers": workers}, "faults": list(faults), "workload": workload}
    return build_experiment(document, Path.cwd(), "benchmark")


def connect(stack, workers, threads=1):
    cluster = stack.enter_context(ballast.local_cluster(workers, threads=threads, silence_logs=logging.ERROR))
    return stack.enter_context(Client(cluster, set_as_default=False))


def scanner(stack, client, skew, like=None, **keys):
    """A contender that is loaded once, or that scans what ``like`` loaded. Idle clusters would take CPU."""
    (variant,) = experiment(f"{len(client.nthreads())}x8GB", skew, **keys).variants
    store, workload = stack.enter_context(tempfile.TemporaryDirectory()), variant.workload

    def once():
        with ballast.record(client, "location", store=store) as once.run:
            answer = workload.run(client, once.loaded, StepLog(time.time).step)
        assert workload.verify(workload.collect(client, answer)) is None
        layout = once.loaded.layout
        once.moved.append(once.run.info["figures"]["network_bytes"] / sum(layout.rows) / layout.row_bytes)
        return once.run.info["figures"]["seconds"]

    with ballast.record(client, "location", store=store):
        once.loaded = like.loaded if like else workload.load(client)
    once.moved = []
    once()
    return once


def skew():
    row("80% in one of two fragments", "seconds", "time to clustered-disk's", "% of the table moved")
    with ExitStack() as stack:
        pair, single = connect(stack, "2x8GB"), connect(stack, "8GB", threads=2)
        apart = scanner(stack, pair, 0.6, architecture="shared-nothing")
        contenders = {
            "clustered-disk": scanner(stack, pair, 0.6),
            "shared-everything": scanner(stack, single, 0.6, architecture="shared-everything"),
            "shared-nothing": apart,
            "shared-nothing, no balancing": scanner(
                stack, pair, 0.6, apart, architecture="shared-nothing", balance=False
            ),
        }
        seconds = interleave(contenders, ROUNDS)
        for name, values in seconds.items():
            moved = [100 * share for share in contenders[name].moved]
            row(name, spread(values), spread(ratios(values, seconds["clustered-disk"])), spread(moved))


def eight():
    with ExitStack() as stack:
        scan, worst = scanner(stack, connect(stack, "8x3GB"), 0.77), []
        for _ in range(ROUNDS):
            scan()
            # Pieces are of equal size.
            pieces = scan.run.tasks["worker"].value_counts().reindex([f"w{at}" for at in range(8)], fill_value=0)
            pairs = pieces.to_numpy().reshape(4, 2)
            worst.append(pairs.max() / pairs[pairs.max(axis=1).argmax()].mean())
        row("8 workers: the busiest's pieces over its group's mean", spread(worst))


def in_duckdb(columns):
    source = SyntheticTable(ROWS, 0.0, 0)
    table = pa.Table.from_batches(source.batches(source.schema(columns)))
    database = duckdb.connect(config={"threads": 2})
    database.register("arrow", table)
    database.execute("CREATE TABLE loaded AS FROM arrow")
    return table, database


def peers():
    table, database = in_duckdb(["amount", "kind", "day"])
    database.execute("CREATE TYPE kinds AS ENUM (SELECT DISTINCT kind FROM loaded)")
    database.execute("CREATE TABLE coded AS SELECT * REPLACE (kind::kinds AS kind) FROM loaded")
    pa.set_cpu_count(2)

    def by_pyarrow():
        chosen = table.filter(pc.field("day") >= date(2021, 1, 1))
        return chosen.group_by("kind").aggregate([([], "count_all"), ("amount", "mean")])

    sql = "SELECT kind, count(*), avg(amount) FROM {} WHERE day >= '2021-01-01' GROUP BY kind"
    row("contender", "seconds", "Ballast's time on even data to it", "its time to Ballast's")
    with ExitStack() as stack:
        balanced = scanner(stack, client := connect(stack, "2x8GB"), 0.0)
        contenders = {
            "Ballast": balanced,
            "Ballast, 80% in one fragment": scanner(stack, client, 0.6),
            "pyarrow": timed(by_pyarrow),
            "DuckDB": timed(lambda: database.execute(sql.format("loaded")).fetchall()),
            "DuckDB, the key as an ENUM": timed(lambda: database.execute(sql.format("coded")).fetchall()),
        }
        seconds = interleave(contenders, ROUNDS)
        for name, values in seconds.items():
            ours = seconds["Ballast"]
            row(name, spread(values), spread(ratios(ours, values)), spread(ratios(values, ours)))


def shapes():
    _, database = in_duckdb(["key", "amount", "day"])
    plain = {"where": [], "group_by": [], "aggregate": []}
    queries = {
        "sum(amount) FROM loaded WHERE day >= '2021-01-01'": {
            "where": QUERY["where"],
            "aggregate": [["amount", "sum"]],
        },
        "key, day FROM loaded WHERE amount < 10": {"where": [["amount", "<", 10]], "select": ["key", "day"]},
        "key, sum(amount) FROM loaded GROUP BY key": {"group_by": ["key"], "aggregate": [["amount", "sum"]]},
    }
    row("SELECT", "seconds", "time to DuckDB's")
    with ExitStack() as stack:
        client, first = connect(stack, "2x8GB"), None
        for sql, keys in queries.items():
            ours = scanner(stack, client, 0.0, first, **plain | keys)
            first = first or ours  # it loads all three columns
            theirs = timed(lambda sql=sql: database.sql(f"SELECT {sql}").to_arrow_table())
            seconds = interleave({"Ballast": ours, "DuckDB": theirs}, 5)
            row(sql, spread(seconds["Ballast"]), spread(ratios(*seconds.values())))


def kill():
    def killed(architecture):
        fault = {"kind": "kill", "worker": "w1", "at": 0.1}
        planned = experiment("2x4GB", 0.0, [fault], architecture=architecture)
        with tempfile.TemporaryDirectory() as store:
            runner = Runner(planned, Path(store))
            run = runner.run(planned.variants[0], 0)
            runner.close()
            assert run.status == "ok" and run.info["figures"]["worker_deaths"] == 1
            return run.info["figures"] | {"loads": int((run.tasks["prefix"] == "scan-load").sum())}

    results = interleave({name: lambda name=name: killed(name) for name in ("clustered-disk", "shared-nothing")}, 3)
    row("w1 killed", "seconds", "recovery seconds", "recovery MB", "fragments read again")
    for name, runs in results.items():
        columns = (("seconds", 1), ("recovery_seconds", 1), ("recovery_bytes", 1e6), ("loads", 1))
        row(name, *(spread([run[column] / unit for run in runs]) for column, unit in columns))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, shapes, skew, eight, kill)}
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or parts:
        parts[name]()
