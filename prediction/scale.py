"""Predicts a job at a size that was never run, from an experiment that swept smaller ones."""

from __future__ import annotations

from typing import Any

from dask_ballast.analysis.runs import Run, StoredRuns, evidence, infos, last_of
from dask_ballast.mapping.guard.policy import budget_bytes
from dask_ballast.mapping.memory import Thresholds
from dask_ballast.prediction.models.enlarging import enlarged, first_to_outgrow
from dask_ballast.prediction.models.growth import Growth
from dask_ballast.prediction.models.plan import plan_of
from dask_ballast.prediction.models.replay import Replay
from dask_ballast.prediction.predict import Predictor
from dask_ballast.store.enums import RunStatus
from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import Shape
from dask_ballast.store.units import size

# What ``docs/validation.md`` covers.
_VALIDATED_SCALE = 25


class AtScale(Predictor):
    def __init__(self, store: StoredRuns, name: str, scale: float) -> None:
        runs = _by_size(store, name)
        super().__init__(runs[max(runs)])
        assert isinstance(self._recorded_job, Replay)
        plans = {each: plan_of(run, self.idle_bytes, self._costs) for each, run in runs.items() if run is not self.run}
        self._growth = Growth(self.info["experiment"], plans | {max(runs): self._recorded_job.plan})
        self._forecast, self.size = Replay(enlarged(self._growth, scale)), scale * max(runs)
        self._doubts = {
            f"a size over {_VALIDATED_SCALE} times the largest that was run": scale > _VALIDATED_SCALE,
            "runs at only two sizes, which cannot show whether the growth is steady": len(runs) < 3,
        }

    def outgrowing(self, shape: Shape) -> str:
        limit = max(worker.memory_bytes or 2**60 for worker in shape)
        if not (first := first_to_outgrow(self._growth, budget_bytes(limit, Thresholds()) - self.idle_bytes)):
            return "No kind of task grows so as to outgrow a worker."
        (scale, kind), known = first, evidence(self.run)
        attempts = known.tasks[known.tasks["prefix"] == kind].nlargest(1, "need_bytes").to_dict("records")
        places = "".join(f" {place}" for place in known.places(attempts)[:1])
        reached = float(f"{scale * self._growth.sizes[-1]:.2g}")
        return f"The first kind to outgrow a worker of {size(limit)} is {kind}, at size {reached:,.10g}.{places}"


def _by_size(store: StoredRuns, name: str) -> dict[float, Run]:
    """Of the runs that differ from the last in their size alone, the middle one in time for each size."""
    last = last_of(store, name).info

    def conditions(info: dict[str, Any]) -> object:
        return [info.get(key) for key in ("experiment", "strategy", "inputs")], info["settings"].get("workers")

    found: dict[float, list[tuple[float, str]]] = {}
    for run_id, info in infos(store).items():
        given = info["settings"].get("workload", {})
        calm = info["status"] == RunStatus.OK and not info["figures"]["worker_deaths"]
        if calm and given.get("kind") == "python" and given.get("size") and conditions(info) == conditions(last):
            found.setdefault(given["size"], []).append((info["figures"]["seconds"], run_id))
    if len(found) < 2:
        raise BallastError(
            f"--scale: needs runs of {last.get('experiment') or name} at two sizes or more that finished without a "
            "death; let the job be job(client, size), and sweep size, as in size = [1, 2, 4]"
        )
    return {each: store.run(sorted(runs)[(len(runs) - 1) // 2][1]) for each, runs in found.items()}
