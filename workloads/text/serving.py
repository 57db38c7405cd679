"""Feeds queries to the pipeline as they arrive, and times their answers."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from distributed import Client

from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.submitting import Superstep, map_buckets
from dask_ballast.workloads.text.broker import Broker
from dask_ballast.workloads.text.pipeline import Pipeline
from dask_ballast.workloads.text.server import Report
from dask_ballast.workloads.text.steps import batch_end, step_demand
from dask_ballast.workloads.workload import StepTimer


@dataclass(frozen=True)
class Served:
    names: list[str]
    # Each worker's report, by the number of the superstep.
    reports: dict[int, list[Report]]
    # Seconds from the start, for each query.
    answered: Array
    # For each query, its known terms and the postings in their lists; and the broker's time for each batch.
    terms: Array
    postings: Array
    planning_seconds: list[float]


def serve_all(
    client: Client,
    pipeline: Pipeline,
    broker: Broker,
    texts: Sequence[str],
    arrivals: Array,
    batch_size: int,
    timer: StepTimer,
) -> Served:
    names, top = pipeline.names, pipeline.rules.top
    began = time.perf_counter()
    served = Served(names, {}, np.zeros(len(texts)), np.zeros(len(texts), int), np.zeros(len(texts), int), [])
    spans: dict[int, slice] = {}
    numbers, taken = itertools.count(), 0
    demand = step_demand(names, min(batch_size, len(texts)), top)

    def admit_arrived() -> None:
        nonlocal taken
        arrived = batch_end(arrivals, taken, batch_size, time.perf_counter() - began)
        if arrived > taken and not pipeline.has_newcomer:
            number = next(numbers)
            spans[number] = slice(taken, arrived)
            before = time.thread_time()
            plan = broker.plan(number, taken, texts[taken:arrived])
            served.terms[plan.queries], served.postings[plan.queries] = np.diff(plan.indptr), broker.postings(plan)
            pipeline.admit(number, plan)
            served.planning_seconds.append(time.thread_time() - before)
            taken = arrived

    while taken < len(texts) or pipeline.batches:
        if not pipeline.batches:
            time.sleep(max(0.0, arrivals[taken] - (time.perf_counter() - began)))
        admit_arrived()
        with timer() as record:
            step = Superstep(client, record.number)
            # Kept until the step ends: a release could overtake the graph that needs them.
            inputs = list(pipeline.mail)
            wanted, due = pipeline.advance(step, map_buckets(client, names, demand))
            futures = step.submit([*wanted, *itertools.chain(*pipeline.mail)])
            pipeline.mail = [futures[at : at + len(names)] for at in range(len(wanted), len(futures), len(names))]
            # A full batch can be planned while the workers work; one that is not may yet grow.
            if batch_end(arrivals, taken, batch_size, time.perf_counter() - began) == taken + batch_size:
                admit_arrived()
            reports = served.reports[record.number] = client.gather(futures[: len(wanted)])
            inputs.clear()
            record.items.update({name: report.queries for name, report in zip(names, reports, strict=True)})
            record.work.update({name: report.postings for name, report in zip(names, reports, strict=True)})
        for number in due:
            served.answered[spans.pop(number)] = time.perf_counter() - began
            broker.answered(number)
    return served
