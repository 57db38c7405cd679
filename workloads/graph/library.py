"""``load_graph``: a graph that stays on the workers, and the algorithms that run on it."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from distributed import Client

from dask_ballast.mapping.strategies.strategy import Strategy
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.workloads.graph import answers, engine
from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.algorithms import ALGORITHMS, WITHOUT_SOURCES
from dask_ballast.workloads.graph.algorithms.who_to_follow import WhoToFollow
from dask_ballast.workloads.graph.block import Block
from dask_ballast.workloads.graph.formats import Graphalytics, open_graph
from dask_ballast.workloads.graph.fragment import FragmentSpec
from dask_ballast.workloads.graph.numbering import Numbering
from dask_ballast.workloads.graph.partitions import DaskEdges
from dask_ballast.workloads.graph.precompiling import precompile
from dask_ballast.workloads.graph.settings import GraphSettings
from dask_ballast.workloads.graph.sizing import default_batch
from dask_ballast.workloads.graph.source import Source
from dask_ballast.workloads.graph.starts import choose_sources
from dask_ballast.workloads.graph.traversal import TraversalSpec
from dask_ballast.workloads.inputs.frames import is_dask_frame
from dask_ballast.workloads.resident import Resident
from dask_ballast.workloads.supersteps.compiled import Array
from dask_ballast.workloads.supersteps.submitting import memory_limits
from dask_ballast.workloads.upkeep import trim
from dask_ballast.workloads.user_job import load_reference
from dask_ballast.workloads.validation import validated
from dask_ballast.workloads.workload import StepTimer

_RUN_KEYS = ("sources", "top", "iterations", "damping", "circle", "model", "parent", "batch")


class Graph(Resident):
    """A graph on a cluster, as ``load_graph`` returns it. Close it, or use it in a ``with`` block."""

    def __init__(
        self, client: Client, source: Source, settings: GraphSettings, numbering: Numbering | None = None
    ) -> None:
        """Without a ``numbering``, the one that the workers compute while loading is used."""
        super().__init__(client)
        self._source, self._settings = source, settings
        # An algorithm that follows edges another way, or reads their weights, has fragments of its own.
        self._loaded: dict[object, engine.LoadedGraph] = {}
        self._compiled: set[object] = set()
        self._numbering, self._takes_numbering = numbering, numbering is None

    def __repr__(self) -> str:
        return f"<Graph of {len(self._numbering or ()):,} vertices{'' if self._closers else ', closed'}>"

    def run(
        self, algorithm: str | type[Algorithm] = "tfr", *, strategy: str | Strategy | None = None, **keys: Any
    ) -> pd.DataFrame:
        """Run an algorithm, and return its answer in the graph's own ids.

        Parameters
        ----------
        algorithm
            A built-in one's name, such as ``"pagerank"``, or a subclass of ``Algorithm``.
        strategy
            The strategy that maps its work, unless ``record`` or the cluster has one.
        **keys
            ``sources``, ``top``, ``iterations``, ``damping``, ``circle``, ``model``, ``parent`` and ``batch``, as in
            an experiment.

        Returns
        -------
        A recommender's ``source``, ``rank``, ``vertex`` and ``score``; or each ``vertex`` and its ``value``.
        """
        if unknown_keys := keys.keys() - set(_RUN_KEYS):
            raise BallastError(unknown("key", min(unknown_keys), _RUN_KEYS))
        given = self._settings.model_dump(exclude_unset=True) | keys | {"sources": _listed(keys.get("sources"))}
        given |= {"algorithm": algorithm} if isinstance(algorithm, str) else {}
        settings = validated(GraphSettings, given, Path.cwd(), "")
        instance = algorithm_of(settings, None if isinstance(algorithm, str) else algorithm)
        if instance.weighted and self._source.doubt and not settings.columns:
            warnings.warn(f"{self._source}: {self._source.doubt}; `columns` names the ones to use", stacklevel=2)
        with self._placing(strategy):
            numbering = self._numbering
            assert numbering is not None
            sources = choose_sources(
                settings, instance.sources, str(self._source), numbering, lambda: self._out_degrees(instance)
            )
            batches = self.traverse(instance, settings, sources, len(numbering), self._timer)
        return answers.with_ids(answers.in_numbers(batches, instance, sources, len(numbering)), instance, numbering)

    def prepare(self, algorithm: Algorithm, compiles: bool = True) -> engine.LoadedGraph:
        """Load the fragments and kernels that the algorithm needs, if missing. Needs the placement plugin."""
        client, settings = self._client, self._settings
        if compiles and type(algorithm) not in self._compiled:
            precompile(algorithm)  # first here, so that local workers find the kernels in numba's cache
            client.run(precompile, algorithm)
            self._compiled.add(type(algorithm))
        symmetric = not settings.directed or algorithm.ignores_direction or self._source.symmetric
        if (form := (algorithm.directions, symmetric, algorithm.weighted, algorithm.ignores_loops)) not in self._loaded:
            limits = memory_limits(client)
            weights = tuple(float(limit) if settings.balance == "memory" else 1.0 for limit in limits.values())
            spec = FragmentSpec.of(self._source, algorithm, symmetric, settings.layout, weights)
            loaded, survey = engine.load(client, spec, limits)
            numbering = survey.result()[0] if self._takes_numbering else self._numbering
            if self._numbering is not None and numbering is not self._numbering and numbering != self._numbering:
                raise BallastError(f"{self._source}: has changed since it was loaded; load it again")
            self._loaded[form], self._numbering = loaded, numbering
            survey.release()
            client.run(trim)
        return self._loaded[form]

    def traverse(
        self, algorithm: Algorithm, settings: GraphSettings, sources: Array, vertices: int, timer: StepTimer
    ) -> list[list[Block]]:
        """Run the algorithm, and return the workers' blocks for each batch. Needs the placement plugin."""
        loaded = self.prepare(algorithm)
        names, limits = list(loaded.limits), list(loaded.limits.values())
        if settings.parent not in (None, *names):
            raise BallastError(f"parent: {unknown('worker', str(settings.parent), names)}")
        parent = names.index(settings.parent) if settings.parent else limits.index(max(limits))
        size = settings.batch or default_batch(limits, parent, vertices, settings.model)
        return engine.run(
            loaded.group, TraversalSpec(algorithm, settings.model, parent, settings.top, sources, size), timer
        )

    def _out_degrees(self, algorithm: Algorithm) -> Array:
        like = algorithm if "out" in algorithm.directions else ALGORITHMS["pagerank"]()
        return self.prepare(like, compiles=False).out_degrees()

    def _release(self) -> None:
        self._loaded.clear()


def load_graph(client: Client, edges: Any, **keys: Any) -> Graph:
    """Put a graph on the client's workers, where it stays until it is closed. A lost worker's part is rebuilt.

    Parameters
    ----------
    client
        Any Dask client whose scheduler and workers have Ballast.
    edges
        A file or folder, or a DataFrame of pandas or Dask, with a source, a target and perhaps a weight in each row.
        A Dask DataFrame is divided on the workers, and never gathered.
    **keys
        ``columns``, ``directed``, ``ids``, ``layout``, ``balance`` and those for reading a file, as in an experiment.

    Examples
    --------
    >>> edges = pd.DataFrame({"source": ["ann", "bob"], "target": ["bob", "cy"]})
    >>> with ballast.load_graph(client, edges) as graph:
    ...     graph.run("bfs", sources="ann")["value"].tolist()
    [0, 1, 2]
    """
    if "columns" in keys and keys["columns"] is not None:
        keys["columns"] = [str(name) for name in keys["columns"]]
    if keys.keys() & {"algorithm", *_RUN_KEYS}:
        raise BallastError(f"{min(keys.keys() & {'algorithm', *_RUN_KEYS})}: is a key of run(); give it there")
    settings = validated(GraphSettings, {"kind": "graph", "graph": Path()} | keys, Path.cwd(), "")
    require_layout(settings)
    graph, text_ids = Graph(client, Source(), settings), None if settings.ids is None else settings.ids == "text"
    try:
        with graph._placing():
            if is_dask_frame(edges):
                graph._source = DaskEdges(edges, settings.columns, bool(text_ids))
            else:
                path = graph._file_of(edges, "edges")
                source = open_graph(
                    path, settings.format, settings.columns, settings.header, text_ids, settings.reading()
                )
                graph._source = source
                graph._ship(source.files if isinstance(source, Graphalytics) else [path])
            graph.prepare(ALGORITHMS["pagerank"](), compiles=False)
    except BaseException:
        graph.close()
        raise
    return graph


def require_layout(settings: GraphSettings) -> None:
    if settings.layout == "min-cut" and not importlib.util.find_spec("pymetis"):
        raise BallastError('layout "min-cut" needs pymetis; install dask-ballast[metis]')


def algorithm_of(settings: GraphSettings, own: object = None) -> Algorithm:
    """An instance of the user's class ``own``, or else of the algorithm that the settings name."""
    whole = WITHOUT_SOURCES.get(settings.algorithm) if settings.sources is None else None
    kind = own or whole or ALGORITHMS.get(settings.algorithm) or load_reference(settings.algorithm)[0]
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise BallastError(f"{own or settings.algorithm} must be a subclass of dask_ballast.Algorithm")
    if kind is WhoToFollow:
        return WhoToFollow(settings.iterations, settings.damping, settings.circle)
    return kind(settings.iterations, settings.damping)


def _listed(sources: Any) -> Any:
    """``sources`` as the settings expect them. A string is a vertex id here, but a file name in an experiment."""
    if sources is None or isinstance(sources, dict | Path):
        return sources
    many = isinstance(sources, Iterable) and not isinstance(sources, str)
    return [source.item() if isinstance(source, np.generic) else source for source in (sources if many else [sources])]
