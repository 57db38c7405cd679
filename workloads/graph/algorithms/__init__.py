"""The built-in algorithms, by the names that experiment files use."""

from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.algorithms.least import Bfs, Sssp, Wcc
from dask_ballast.workloads.graph.algorithms.pagerank import PageRank, PersonalizedPageRank
from dask_ballast.workloads.graph.algorithms.tfr import Tfr
from dask_ballast.workloads.graph.algorithms.walks import Katz, LocalPath

ALGORITHMS: dict[str, type[Algorithm]] = {
    "tfr": Tfr,
    "katz": Katz,
    "local-path": LocalPath,
    "personalized-pagerank": PersonalizedPageRank,
    "bfs": Bfs,
    "sssp": Sssp,
    "wcc": Wcc,
    "pagerank": PageRank,
}
