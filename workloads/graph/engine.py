"""Drives a traversal from the client, which sees counts and never a payload."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from distributed import Client, Future

from dask_ballast.workloads.graph import fragment
from dask_ballast.workloads.graph.fragment import Recipe
from dask_ballast.workloads.graph.models import Loaded, Model
from dask_ballast.workloads.graph.sizing import demand
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.submitting import Held, Mapping, Superstep, finish, map_buckets
from dask_ballast.workloads.workload import Step, StepTimer


def load(client: Client, recipe: Recipe, limits: dict[str, int], parent: str, vertex_count: int) -> Loaded:
    names, step = list(limits), Superstep(client)
    surveyed = step.add("graph-survey", max(limits, key=limits.__getitem__), fragment.survey, recipe)
    fragments = [
        step.add("graph-load", name, fragment.build_fragment, recipe, surveyed, own) for own, name in enumerate(names)
    ]
    degrees = [
        step.add("graph-degrees", name, fragment.degrees_of, f) for name, f in zip(names, fragments, strict=True)
    ]
    # A key per worker: Dask drops replicas of one key within seconds.
    atlases = [step.add("graph-atlas", name, fragment.build_atlas, surveyed, degrees) for name in names]
    futures = step.submit(fragments + atlases)
    finish(futures)
    return Loaded(
        names,
        list(limits.values()),
        futures[: len(names)],
        futures[len(names) :],
        names.index(parent),
        vertex_count,
    )


def traverse(client: Client, model: Model, top: int, timer: StepTimer) -> list[Future[Any]]:
    """Run the supersteps. The answer's parts stay on the workers."""
    algorithm = model.traversal.algorithm
    counts = None
    for number in itertools.count(-1):
        with timer() as record:
            step = Superstep(client, record.number)
            # Kept until the step ends: a release could overtake the graph that needs them.
            inputs = list(model.held.values())
            done = counts is not None and not counts[0].any()
            if counts is None:
                model.start(step, _mapping(client, model, None))
            elif not done and (hop := algorithm.hop(number)):
                table = model.hop(step, number, hop, _mapping(client, model, counts), counts[0])
                _count_work(record, model.graph.names, table, counts)
                record.outline = dict(
                    zip(("entries", "visits", "edges"), counts.sum(axis=(1, 2)).tolist(), strict=True)
                )
                record.outline["lanes"] = max(1, len(model.traversal.sources))
            if done or not (following := algorithm.hop(number + 1)):
                answers = step.submit(model.answers(step, top))
                finish(answers)
                return answers
            counts = np.sum(client.gather(_submit(step, model, model.count(step, following))), axis=0)
            inputs.clear()
    raise AssertionError("the loop ends by returning")


def _submit(step: Superstep, model: Model, wanted: list[Held]) -> list[Future[Any]]:
    """Submit the step, and swap the tasks that the model holds for their futures."""
    futures = step.submit([*model.held.values(), *wanted])
    model.held = dict(zip(model.held, futures, strict=False))
    return futures[len(model.held) :]


def _mapping(client: Client, model: Model, counts: Array | None) -> Mapping:
    graph = model.graph
    cells = max(1, len(model.traversal.sources)) * graph.vertex_count
    entries, visits = (0, np.zeros(len(graph.names))) if counts is None else (counts[0].sum(), counts[1].sum(axis=1))
    return map_buckets(client, graph.names, demand(graph.names, cells, entries, visits, model.maps_ahead))


def _count_work(record: Step, names: list[str], table: Array, counts: Array) -> None:
    for counter, values in zip((record.items, record.work), counts[:2], strict=True):
        totals = np.bincount(table.ravel(), values.ravel(), len(names))
        counter.update(dict(zip(names, map(int, totals), strict=True)))
