"""An experiment of the thesis on one cluster, loaded once: scenario.py comparison|1|2 [ROUNDS] [MODEL|STRATEGY ...]

Words choose some of the file's models or strategies. A run ends at its first death.
"""

import logging
import sys
import tempfile
from functools import partial
from pathlib import Path

import dask
import numpy as np
from distributed import Client
from harness import interleave, row, spread

import dask_ballast as ballast
from dask_ballast.workloads.supersteps.post import RoundBroken
from dask_ballast.workloads.upkeep import trim

EXAMPLES = Path(__file__).parents[1] / "examples"


def chosen(variants, words):
    variants = [variant for variant in variants if variant.swept["model"] in words] or variants
    return [variant for variant in variants if variant.strategy in words] or variants


def once(client, store, held, variant):
    """Seconds, and each worker's peak and gain in MB. None for a run that failed."""
    workload = variant.workload
    if not held:  # after a death, the fragments would stay on the workers that were left
        client.wait_for_workers(len(variant.shape))
        with ballast.record(client, "location", store=store):
            held.append(workload.load(client))
    client.run(trim)
    try:
        with (
            dask.config.set({"distributed.scheduler.allowed-failures": 0}),
            ballast.record(client, variant.strategy, store=store) as run,
        ):
            answer = workload.run(client, held[0], None)
    except (RoundBroken, MemoryError) as error:
        print(f"{variant.label}: {error}", file=sys.stderr)
        held.clear()
        return None
    assert workload.verify(workload.collect(client, answer)) is None
    figures, tasks = run.info["figures"], run.tasks.query("prefix == 'graph-traverse'")
    assert not figures["worker_deaths"]
    memory = tasks.groupby("worker")[["peak_rss_bytes", "peak_bytes"]].max() / 1e6
    print(f"{variant.label}: {figures['seconds']:.1f} s, {memory.round().to_dict('list')}", file=sys.stderr)
    return figures["seconds"], figures["network_bytes"] / 1e6, memory


if __name__ == "__main__":
    # Not at the top: workers import this file, and the small ones have no room for the runner's libraries.
    from dask_ballast.experiments.definition.files import read_experiment

    name, rounds, *words = sys.argv[1], int((sys.argv[2:] or [1])[0]), *sys.argv[3:]
    file = EXAMPLES / ("thesis-comparison.toml" if name == "comparison" else f"thesis-scenario-{name}.toml")
    variants = chosen(read_experiment(file).variants, words)
    limits, parent = [worker.memory_bytes for worker in variants[0].shape], variants[0].settings["workload"]["parent"]
    small = [f"w{at}" for at, limit in enumerate(limits) if limit == min(limits)]
    with (
        ballast.local_cluster(limits, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster) as client,
        tempfile.TemporaryDirectory() as store,
    ):
        held = []
        runs = {each.label: partial(once, client, store, held, each) for each in reversed(variants)}
        results = interleave(runs, rounds) if rounds > 1 else {label: [run()] for label, run in runs.items()}
    row("variant", "finished", "seconds", "MB sent", "parent gains (MB)", "small gain", "large gain", "small peak")
    for label, runs in results.items():
        if not (done := [run for run in runs if run]):
            row(label, f"0 of {rounds}")
            continue
        seconds, sent, memories = zip(*done, strict=True)
        gains = sum(memory["peak_bytes"] for memory in memories) / len(done)
        peak = max(memory["peak_rss_bytes"][small].max() for memory in memories)
        sizes = (np.median(sent), gains[parent], gains[small].max(), gains.drop([parent, *small]).max(), peak)
        row(label, f"{len(done)} of {rounds}", spread(seconds), *(f"{size:.0f}" for size in sizes))
