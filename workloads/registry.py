"""The workloads, by the ``kind`` that an experiment gives."""

from __future__ import annotations

from typing import NamedTuple


class Registered(NamedTuple):
    """Classes as ``module:name``. Each is imported when it is needed, since each brings heavy libraries."""

    workload: str
    # Without a forecast, a run is predicted by replaying its tasks.
    forecast: str | None = None


_HERE = "dask_ballast.workloads"
WORKLOADS = {
    "graph": Registered(f"{_HERE}.graph.workload:GraphWorkload", f"{_HERE}.graph.forecast:GraphForecast"),
    "queries": Registered(f"{_HERE}.text.workload:Queries", f"{_HERE}.text.forecast:QueryForecast"),
    "scan": Registered(f"{_HERE}.scan.workload:Scan", f"{_HERE}.scan.forecast:ScanForecast"),
    "python": Registered(f"{_HERE}.user_job:UserJob"),
}
