"""The client's side of the graph engine: submits the tasks that load a graph, and starts its traversals."""

from __future__ import annotations

from dataclasses import dataclass, replace

from distributed import Client, Future

from dask_ballast.workloads.graph import fragment
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.fragment import FragmentSpec, Survey, VertexInfo
from dask_ballast.workloads.graph.partitions import DaskEdges
from dask_ballast.workloads.graph.traversal import TraversalSpec, traverse
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.exchange import WorkerGroup
from dask_ballast.workloads.supersteps.submitting import Superstep
from dask_ballast.workloads.workload import StepTimer


@dataclass(frozen=True)
class LoadedGraph:
    """The graph on the cluster. Workers are numbered as ``limits`` lists them."""

    group: WorkerGroup
    limits: dict[str, int]
    _vertex_info: Future[VertexInfo]

    def out_degrees(self) -> Array:
        return self._vertex_info.result().degrees["out"]


def load(client: Client, spec: FragmentSpec, limits: dict[str, int]) -> tuple[LoadedGraph, Future[Survey]]:
    names, step, largest = list(limits), Superstep(client), max(limits, key=limits.__getitem__)
    if isinstance(spec.source, DaskEdges):
        surveyed, fragments = spec.source.add_tasks(client, step, spec, names, largest)
    else:
        surveyed = step.add("graph-survey", largest, fragment.survey, spec)
        fragments = [
            step.add("graph-load", name, fragment.build_fragment, spec, surveyed, own) for own, name in enumerate(names)
        ]
    degrees = [
        step.add("graph-degrees", name, fragment.degrees_of, f) for name, f in zip(names, fragments, strict=True)
    ]
    # Each worker has its own key, since Dask's active memory manager drops idle replicas within seconds.
    vertex_infos = [step.add("graph-atlas", name, fragment.build_vertex_info, surveyed, degrees) for name in names]
    *futures, survey = step.submit([*fragments, *vertex_infos, surveyed])
    inputs = list(zip(futures[: len(names)], futures[len(names) :], strict=True))
    return LoadedGraph(WorkerGroup(client, names, inputs), limits, futures[-1]), survey


def run(group: WorkerGroup, task: TraversalSpec, timer: StepTimer | None) -> list[list[Block]]:
    """Traverse from all sources, and return the workers' blocks for each batch of sources.

    The batch size is halved whenever a worker's memory overflows to disk.
    """
    answers: list[list[Block]] = []
    while len(task.sources) or not answers:
        parts, overflowed = zip(*group.run("graph-traverse", traverse, task, timer=timer), strict=True)
        answers += [[block for block in batch if block is not None] for batch in zip(*parts, strict=True)]
        batch = (task.batch + 1) // 2 if any(overflowed) else task.batch
        task = replace(task, sources=task.sources[len(parts[0]) * task.batch :], batch=batch)
    return answers
