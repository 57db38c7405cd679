"""The graph workload, from its settings to its checked result."""

from __future__ import annotations

import warnings
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.graph import answers, library
from dask_ballast.workloads.graph.algorithms import ALGORITHMS
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.formats import Graphalytics, open_graph
from dask_ballast.workloads.graph.generator import PowerLaw
from dask_ballast.workloads.graph.library import algorithm_of, require_layout
from dask_ballast.workloads.graph.models import GraphOutline
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.settings import GeneratedGraph, GraphSettings
from dask_ballast.workloads.graph.source import Source
from dask_ballast.workloads.graph.spool import Edges
from dask_ballast.workloads.graph.starts import choose_sources
from dask_ballast.workloads.graph.verify import ranking_is_right, wrong_value
from dask_ballast.workloads.inputs.locating import stamp
from dask_ballast.workloads.inputs.reading import ReadOptions
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.user_job import file_of
from dask_ballast.workloads.workload import Measured, StepTimer, Workload

# Sources are checked until the verifier has visited this many edges, within these bounds on their number.
_CHECKED_EDGES, _CHECKED_SOURCES = 10_000_000, (3, 50)
# A file's format, its columns, whether it has a header, whether its ids are text, and its keys for reading.
_Form = tuple[str | None, tuple[str, ...] | None, bool | None, bool | None, ReadOptions]


@lru_cache(maxsize=8)
def _read(
    graph: Path | GeneratedGraph, changed: int, form: _Form, symmetric: bool, weighted: bool
) -> tuple[Source, Numbering, Edges]:
    """Read the graph once for all variants of a sweep. ``changed`` only invalidates the cache."""
    source: Source
    if isinstance(graph, GeneratedGraph):
        source = PowerLaw(graph.vertices, graph.edges, graph.seed or 0)
    else:
        source, (_, columns, *_) = open_graph(graph, *form), form
        if weighted and source.doubt and not columns:
            warnings.warn(f"{graph}: {source.doubt}; `columns` names the ones to use", stacklevel=1)
    numbering = Numbering(source)
    batches = numbering.edges(source, weighted, symmetric or source.symmetric)
    return source, numbering, Edges(len(numbering), batches, parts=1 + min(63, len(numbering) // 100_000))


class GraphWorkload(Workload):
    settings_type = GraphSettings

    def __init__(self, settings: GraphSettings, seed: int) -> None:
        self._settings = settings
        self._algorithm = algorithm = algorithm_of(settings)
        require_layout(settings)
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
        self._sources = choose_sources(
            settings, algorithm.sources, str(self._source), self._numbering, self._edges.out_degrees
        )

    def inputs(self) -> list[Path]:
        settings = self._settings
        listed = [settings.sources] if isinstance(settings.sources, Path) else []
        own = [] if settings.algorithm in ALGORITHMS else file_of(settings.algorithm)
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

    def load(self, client: Client) -> library.Graph:
        graph = library.Graph(client, self._source, self._settings, self._numbering)
        graph.prepare(self._algorithm)
        return graph

    def run(self, client: Client, loaded: library.Graph, step: StepTimer) -> list[list[Block]]:
        return loaded.traverse(self._algorithm, self._settings, self._sources, len(self._numbering), step)

    def collect(self, client: Client, batches: list[list[Block]]) -> pd.DataFrame:
        return answers.in_numbers(batches, self._algorithm, self._sources, len(self._numbering))

    def result(self, answer: pd.DataFrame) -> pd.DataFrame:
        return answers.with_ids(answer, self._algorithm, self._numbering)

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
