"""The graph workload, from its settings to its checked result."""

from __future__ import annotations

import importlib.util
import warnings
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.graph import engine
from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.algorithms import ALGORITHMS, WITHOUT_SOURCES
from dask_ballast.workloads.graph.algorithms.who_to_follow import WhoToFollow
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.engine import Loaded
from dask_ballast.workloads.graph.formats import Graphalytics, open_graph
from dask_ballast.workloads.graph.fragment import FragmentSpec
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.models import GraphOutline
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.precompiling import precompile
from dask_ballast.workloads.graph.settings import Generated, GraphSettings
from dask_ballast.workloads.graph.sizing import default_batch
from dask_ballast.workloads.graph.source import Source
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.graph.starts import choose_sources
from dask_ballast.workloads.graph.traversal import Task
from dask_ballast.workloads.graph.verify import ranking_is_right, wrong_value
from dask_ballast.workloads.inputs.locating import stamp
from dask_ballast.workloads.inputs.reading import Reading
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.submitting import memory_limits
from dask_ballast.workloads.upkeep import trim
from dask_ballast.workloads.user_job import load_reference
from dask_ballast.workloads.workload import Measured, StepTimer, Workload

# Sources are checked until the verifier has passed over this many edges, but never fewer than the minimum.
_CHECKED_EDGES, _CHECKED_SOURCES = 10_000_000, (3, 50)
# A file's format, its columns, whether it has a header, whether its ids are text, and its keys for reading.
_Form = tuple[str | None, tuple[str, ...] | None, bool | None, bool | None, Reading]


@lru_cache(maxsize=8)
def _read(
    graph: Path | Generated, changed: int, form: _Form, symmetric: bool, weighted: bool
) -> tuple[Source, Numbering, Edges]:
    """Shared by the variants of a sweep that read the same."""
    source: Source
    if isinstance(graph, Generated):
        source = PowerLaw(graph.vertices, graph.edges, graph.seed or 0)
    else:
        source, (_, columns, *_) = open_graph(graph, *form), form
        if weighted and source.doubt and not columns:
            warnings.warn(f"{graph}: {source.doubt}; `columns` names the ones to use", stacklevel=1)
    numbering = Numbering(source)
    batches = numbering.edges(source, weighted, symmetric or source.symmetric)
    return source, numbering, Edges(len(numbering), batches, parts=1 + min(63, len(numbering) // 100_000))


class Graph(Workload):
    settings_type = GraphSettings

    def __init__(self, settings: GraphSettings, seed: int) -> None:
        self._settings = settings
        self._algorithm = algorithm = _algorithm(settings)
        if settings.layout == "min-cut" and not importlib.util.find_spec("pymetis"):
            raise BallastError('layout "min-cut" needs pymetis; install dask-ballast[metis]')
        graph, changed = settings.graph, 0
        if isinstance(graph, Path):
            changed = stamp(graph)
        elif graph.seed is None:
            graph = graph.model_copy(update={"seed": seed})
        symmetric = not settings.directed or algorithm.ignores_direction
        columns = tuple(settings.columns) if settings.columns else None
        text_ids = None if settings.ids is None else settings.ids == "text"
        form = (settings.format, columns, settings.header, text_ids, settings.reading())
        self._source, self._numbering, self._edges = _read(graph, changed, form, symmetric, algorithm.weighted)
        self._symmetric = symmetric or self._source.symmetric
        self._sources = choose_sources(settings, algorithm.sources, str(self._source), self._numbering, self._edges)

    def inputs(self) -> list[Path]:
        settings = self._settings
        listed = [settings.sources] if isinstance(settings.sources, Path) else []
        own = [] if settings.algorithm in ALGORITHMS else [Path(settings.algorithm.rpartition(":")[0])]
        return [*self.worker_inputs(), *listed, *own]

    def worker_inputs(self) -> list[Path]:
        graph = self._settings.graph
        return (
            self._source.files if isinstance(self._source, Graphalytics) else [graph] if isinstance(graph, Path) else []
        )

    def accounts(self) -> list[str]:
        return [self._source.account] if self._source.account else []

    def check_workers(self, names: list[str]) -> None:
        if self._settings.parent not in (None, *names):
            raise BallastError(f"parent: {unknown('worker', str(self._settings.parent), names)}")

    def load(self, client: Client) -> Loaded:
        settings, algorithm = self._settings, self._algorithm
        limits = memory_limits(client)
        weights = tuple(float(limit) if settings.balance == "memory" else 1.0 for limit in limits.values())
        spec = FragmentSpec.of(self._source, algorithm, self._symmetric, settings.layout, weights)
        precompile(algorithm)  # first here, so that local workers find the kernels in numba's cache
        client.run(precompile, algorithm)
        parent = settings.parent or max(limits, key=limits.__getitem__)
        loaded = engine.load(client, spec, limits, parent)
        client.run(trim)
        return loaded

    def run(self, client: Client, loaded: Loaded, step: StepTimer) -> list[list[Block]]:
        settings = self._settings
        size = settings.batch or default_batch(loaded.limits, loaded.parent, len(self._numbering), settings.model)
        task = Task(self._algorithm, settings.model, loaded.parent, settings.top, self._sources, size)
        return engine.run(loaded.crew, task, step)

    def collect(self, client: Client, batches: list[list[Block]]) -> pd.DataFrame:
        """The answer in vertex numbers."""
        if self._algorithm.sources != "many":
            values = np.full(len(self._numbering), self._algorithm.unreached, self._algorithm.dtype)
            for block in batches[0]:
                values[block.vertices] = block.values
            return pd.DataFrame({"value": values})
        lengths = np.concatenate([np.diff(block.indptr) for (block,) in batches])
        lanes = np.repeat(np.arange(len(lengths)), lengths)
        vertices = np.concatenate([block.vertices for (block,) in batches])
        scores = np.concatenate([block.values for (block,) in batches])
        order = np.lexsort((vertices, -scores, lanes))
        ranks = np.arange(1, len(lanes) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        return pd.DataFrame(
            {"source": self._sources[lanes], "rank": ranks, "vertex": vertices[order], "score": scores[order]}
        )

    def result(self, answer: pd.DataFrame) -> pd.DataFrame:
        ids_of = self._numbering.ids_of
        if self._algorithm.sources == "many":
            return answer.assign(source=ids_of(answer["source"].to_numpy()), vertex=ids_of(answer["vertex"].to_numpy()))
        values = answer["value"].to_numpy()
        labels = ids_of(values) if self._algorithm.values_are_vertices else values
        return pd.DataFrame({"vertex": ids_of(np.arange(len(values))), "value": labels})

    def verify(self, answer: pd.DataFrame) -> str | None:
        for source, expected in self._expected.items():
            if self._algorithm.sources == "many":
                rows = answer[answer["source"] == source]
                if not ranking_is_right(
                    rows["vertex"].to_numpy(), rows["score"].to_numpy(), expected, self._settings.top
                ):
                    return f"the recommendations for {self._id(source)} differ from the verifier's"
            elif (vertex := wrong_value(answer["value"].to_numpy(), expected)) is not None:
                found = answer["value"][vertex]
                return f"vertex {self._id(vertex)} has {found}, and the verifier gives {expected[vertex]}"
        return None

    def measure(self, answer: pd.DataFrame, steps: pd.DataFrame) -> Measured:
        algorithm = self._algorithm
        whole_numbers = np.dtype(algorithm.dtype).kind == "i" and not algorithm.weighted
        outline = GraphOutline(vertices=len(self._numbering), whole_numbers=whole_numbers, weighted=algorithm.weighted)
        return Measured(
            outline=outline | {"ranked": algorithm.sources == "many", "lane_each": algorithm.sources == "each"}
        )

    @cached_property
    def _expected(self) -> dict[int | None, Array]:
        sources: list[int | None] = [None]
        if len(self._sources):
            count = np.clip(_CHECKED_EDGES // max(1, self._edges.out_degrees().sum()), *_CHECKED_SOURCES)
            sources = self._sources[np.unique(np.linspace(0, len(self._sources) - 1, count).astype(int))].tolist()
        references = {source: self._algorithm.reference(self._edges, source) for source in sources}
        return {source: values for source, values in references.items() if values is not None}

    def _id(self, vertex: int | None) -> Any:
        return self._numbering.ids_of(np.array([vertex]))[0]


def _algorithm(settings: GraphSettings) -> Algorithm:
    whole = WITHOUT_SOURCES.get(settings.algorithm) if settings.sources is None else None
    kind = whole or ALGORITHMS.get(settings.algorithm) or load_reference(settings.algorithm)[0]
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise BallastError(f"{settings.algorithm} must be a subclass of dask_ballast.Algorithm")
    if kind is WhoToFollow:
        return WhoToFollow(settings.iterations, settings.damping, settings.circle)
    return kind(settings.iterations, settings.damping)
