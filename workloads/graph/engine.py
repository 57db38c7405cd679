"""Drives a traversal from the client, which sees counts and never a payload."""

from __future__ import annotations

import itertools
from functools import partial
from operator import attrgetter, getitem
from typing import Any

import numpy as np
from distributed import Client, Future

from dask_ballast.workloads.graph import fragment, tasks
from dask_ballast.workloads.graph.algorithm import Hop
from dask_ballast.workloads.graph.fragment import FragmentSpec
from dask_ballast.workloads.graph.models import HopCounts, Loaded, Model
from dask_ballast.workloads.graph.sizing import demand
from dask_ballast.workloads.graph.tasks import Share, Traversal
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.parts import Held, Mapping, Part, by_pair
from dask_ballast.workloads.supersteps.submitting import Superstep, finish, map_buckets
from dask_ballast.workloads.workload import Step, StepTimer

# For the phases that do not depend on one.
_ANY_HOP = Hop()


def load(client: Client, spec: FragmentSpec, limits: dict[str, int], parent: str, vertex_count: int) -> Loaded:
    names, step = list(limits), Superstep(client)
    surveyed = step.add("graph-survey", max(limits, key=limits.__getitem__), fragment.survey, spec)
    fragments = [
        step.add("graph-load", name, fragment.build_fragment, spec, surveyed, own) for own, name in enumerate(names)
    ]
    degrees = [
        step.add("graph-degrees", name, fragment.degrees_of, f) for name, f in zip(names, fragments, strict=True)
    ]
    # A key per worker: Dask drops replicas of one key within seconds.
    atlases = [step.add("graph-atlas", name, fragment.build_atlas, surveyed, degrees) for name in names]
    futures = step.submit(fragments + atlases)
    finish(futures)
    fragments, atlases = futures[: len(names)], futures[len(names) :]
    return Loaded(names, list(limits.values()), fragments, atlases, names.index(parent), vertex_count)


def add_task(
    step: Superstep, model: Model, traversal: Traversal, part: Part, hop: Hop = _ANY_HOP, number: int = 0, top: int = 0
) -> Held:
    """Each phase's function takes the part's inputs, and then what is listed here."""
    workers, kept = len(model.graph.names), Share(model.keepers, part.worker)
    calls: dict[str, tuple[Any, ...]] = {
        "graph-start": (tasks.start, traversal, kept),
        "graph-census": (tasks.take_census, hop.direction),
        "graph-ids": (tasks.join_censuses,),
        "graph-counts": (attrgetter("counts"),),
        "graph-fork": (tasks.split_frontier, model.table, workers),
        "graph-move": (tasks.split_state, model.keepers, workers),
        "graph-pick": (getitem, part.to),
        "graph-rows": (tasks.cut_rows, hop.direction, Share(model.table, part.to)),
        "graph-expand": (tasks.expand, traversal.algorithm, hop, (model.keepers, workers) if model.splits else None),
        "graph-update": (tasks.update, traversal, number, kept),
        "graph-answer": (tasks.answer, traversal.algorithm, top),
        "graph-best": (tasks.best_of, top),
    }
    function, *arguments = calls[part.phase]
    return step.add(part.phase, part.on(model.graph.names), function, *part.inputs, *arguments)


def traverse(client: Client, model: Model, traversal: Traversal, top: int, timer: StepTimer) -> list[Future[Any]]:
    """Run the supersteps. The answer's parts stay on the workers."""
    algorithm, lanes = traversal.algorithm, max(1, len(traversal.sources))
    counts = None
    for number in itertools.count(-1):
        with timer() as record:
            step = Superstep(client, record.number)
            add = partial(add_task, step, model, traversal, number=number, top=top)
            # Kept until the step ends: a release could overtake the graph that needs them.
            inputs = list(model.held.values())
            done = counts is not None and not counts[0].any()
            if counts is None:
                model.follow(_mapping(client, model, lanes, None))
                model.start(add)
            elif not done and (hop := algorithm.hop(number)):
                model.follow(_mapping(client, model, lanes, counts))
                model.hop(partial(add, hop=hop), by_pair(model.table, counts[0]))
                _count_work(record, model.graph.names, model.table, counts)
                entries, visits, edges = counts.sum(axis=(1, 2)).tolist()
                record.outline = HopCounts(step=record.number, lanes=lanes, entries=entries, visits=visits, edges=edges)
            if done or not (following := algorithm.hop(number + 1)):
                answers = step.submit(model.answers(add, ranked=algorithm.sources == "many"))
                finish(answers)
                return answers
            counts = np.sum(client.gather(_submit(step, model, model.count(partial(add, hop=following)))), axis=0)
            inputs.clear()
    raise AssertionError("the loop ends by returning")


def _submit(step: Superstep, model: Model, wanted: list[Held]) -> list[Future[Any]]:
    """Submit the step, and swap the tasks that the model holds for their futures."""
    futures = step.submit([*model.held.values(), *wanted])
    model.held = dict(zip(model.held, futures, strict=False))
    return futures[len(model.held) :]


def _mapping(client: Client, model: Model, lanes: int, counts: Array | None) -> Mapping:
    graph = model.graph
    cells = lanes * graph.vertex_count
    entries, visits = (0, np.zeros(len(graph.names))) if counts is None else (counts[0].sum(), counts[1].sum(axis=1))
    return map_buckets(client, graph.names, demand(graph.names, cells, entries, visits, model.maps_ahead))


def _count_work(record: Step, names: list[str], table: Array, counts: Array) -> None:
    for counter, values in zip((record.items, record.work), counts[:2], strict=True):
        totals = np.bincount(table.ravel(), values.ravel(), len(names))
        counter.update(dict(zip(names, map(int, totals), strict=True)))
