"""The built-in algorithms, by the names that experiment files use."""

from dask_ballast.workloads.graph.algorithm import Algorithm
from dask_ballast.workloads.graph.algorithms.cdlp import Cdlp
from dask_ballast.workloads.graph.algorithms.hubs import Hits, Salsa, WholeHits, WholeSalsa
from dask_ballast.workloads.graph.algorithms.lcc import Lcc
from dask_ballast.workloads.graph.algorithms.least import Bfs, Sssp, Wcc
from dask_ballast.workloads.graph.algorithms.pagerank import PageRank, PersonalizedPageRank
from dask_ballast.workloads.graph.algorithms.tfr import Tfr
from dask_ballast.workloads.graph.algorithms.walks import Katz, LocalPath
from dask_ballast.workloads.graph.algorithms.who_to_follow import WhoToFollow

ALGORITHMS: dict[str, type[Algorithm]] = {
    "tfr": Tfr,
    "katz": Katz,
    "local-path": LocalPath,
    "personalized-pagerank": PersonalizedPageRank,
    "hits": Hits,
    "salsa": Salsa,
    "who-to-follow": WhoToFollow,
    "bfs": Bfs,
    "sssp": Sssp,
    "wcc": Wcc,
    "pagerank": PageRank,
    "cdlp": Cdlp,
    "lcc": Lcc,
}
# The whole-graph variants, used when the experiment gives no sources.
WITHOUT_SOURCES: dict[str, type[Algorithm]] = {"hits": WholeHits, "salsa": WholeSalsa}
