"""Predicts a recorded run on other hardware, by simulating both and carrying over what the simulation missed."""

from __future__ import annotations

import pkgutil
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from dask_ballast.analysis.runs import Run
from dask_ballast.mapping.strategies.registry import resolve
from dask_ballast.prediction.models.plan import plan_of
from dask_ballast.prediction.models.recorded import Scales, recorded, scales_of
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.models.replay import Replay
from dask_ballast.prediction.results import Prediction
from dask_ballast.prediction.simulator.costs import Costs, costs_of, read_calibration
from dask_ballast.prediction.simulator.hardware import Hardware
from dask_ballast.prediction.simulator.scheduler import Simulation, SimulationResult
from dask_ballast.store.errors import BallastError, unknown
from dask_ballast.store.schema import Shape, WorkerShape
from dask_ballast.store.units import counted, describe_shape, duration, size
from dask_ballast.workloads.forecast import Forecast, Keys
from dask_ballast.workloads.registry import WORKLOADS

DEFAULT_LINK_BYTES_PER_SECOND = 10e9 / 8
# Up to this many seeds are simulated, until they have run this many tasks in all.
_SEEDS, _SEEDED_TASKS = 5, 40_000
# The most workers that ``docs/validation.md`` covers, and the relative error that its times stay within.
_VALIDATED_WORKERS, _ERROR = 8, 0.6
# A shape with more threads per core than this, or more than this multiple of the host's memory, needs more hosts.
_THREADS_PER_CORE, _OVERCOMMIT = 8, 2
# A run with this share of its time in Dask's overhead is used to fit that overhead.
_MOSTLY_OVERHEAD = 0.35
# ``Costs.crowding`` for users' jobs, which mostly stream through memory.
_CROWDING = 0.12
# The simulator's typical relative error: in a job's time with ample memory, and in the time that memory pressure adds.
_AMPLE_ERROR, _PRESSURE_ERROR, _AMPLE_BYTES = 0.07, 0.6, 2**44
_CORRECTED = ("seconds", "peak_memory_bytes", "network_bytes")


@dataclass(frozen=True)
class _Fit:
    """Corrections found by simulating the recorded run and comparing it with its measurements."""

    costs: Costs
    scales: Scales = field(default_factory=dict)
    # For a job of the user's: the share of its need that a task holds while another is at its peak.
    overlap: float = 1.0
    # How the simulation of the recorded run contradicts that run.
    contradiction: str | None = None
    # Measured over simulated.
    corrections: Mapping[str, float] = field(default_factory=lambda: dict.fromkeys(_CORRECTED, 1.0))
    # The measured cost of memory pressure over the simulated one, minus 1.
    pressure_excess: float = 0.0
    # Time that the run lost to overflow, and its simulation did not.
    overflow_excess_seconds: float = 0.0
    # What the simulation spilled and the run did not.
    false_spill_bytes: int = 0


class Predictor:
    def __init__(self, run: Run) -> None:
        self.run, self.info = run, run.info
        if self.info["status"] == "running" or self.info.get("loading") or not len(samples := run.samples):
            raise BallastError(f"run {run.run_id} has no finished recording of its job; predict from another")
        calibration = read_calibration(run.path.parent)
        self._calibrated, self._costs = "costs" in calibration, costs_of(calibration)
        self.idle_bytes = _base_bytes(samples, run.tasks)
        self._keys: Keys = self.info["settings"].get("workload", {})
        name = (registered := WORKLOADS.get(self._keys.get("kind", ""))) and registered.forecast
        self._recorded = recorded(run, calibration) if name else None
        self._costs = replace(self._costs, crowding=0.0 if name else _CROWDING)
        self._recorded_job: Forecast = (
            pkgutil.resolve_name(name)(self._recorded) if name else Replay(plan_of(run, self.idle_bytes, self._costs))
        )
        self._measures = self._recorded_job.plan.measures if isinstance(self._recorded_job, Replay) else None
        # ``AtScale`` replaces these: the job to predict, its size, and further caveats.
        self._forecast, self.size, self._doubts = self._recorded_job, 0.0, dict[str, bool]()
        self._ample_seconds: dict[object, float] = {}
        self.plain_strategy = "location" if name else "dask"
        self.strategy: str = self.info["strategy"]
        try:
            resolve(self.strategy)
        except BallastError:  # an object of the user's, which the store does not keep
            self.strategy = self.plain_strategy
        workers = run.workers.drop_duplicates("worker")
        self._one_host = workers["host"].nunique() == 1
        actual = tuple(
            WorkerShape(int(np.nan_to_num(limit)), int(threads))
            for _, limit, threads in sorted(
                zip(workers["worker"], workers["memory_limit_bytes"].astype(float), workers["threads"], strict=True),
                key=lambda worker: (len(worker[0]), worker[0]),
            )
        )
        # As the experiment gave it, with its groups, before a scan's architecture merged any.
        given = self.info["settings"].get("given_workers")
        self.shape: Shape = tuple(WorkerShape(**worker) for worker in given) if given else actual

    def hardware(self, shape: Shape, link: float | None = None, cores: int | None = None) -> Hardware:
        """The recorded host if the shape fits on it, else a host for each worker."""
        machine = self.info["machine"]
        fits = sum(worker.threads for worker in shape) <= _THREADS_PER_CORE * machine["cores"] and (
            sum(worker.memory_bytes for worker in shape) <= _OVERCOMMIT * machine["memory_bytes"]
        )
        if link is None and (cores or (self._one_host and (fits or shape == self.shape))):
            return Hardware(shape, None, cores or machine["cores"])
        return Hardware(shape, link or DEFAULT_LINK_BYTES_PER_SECOND, cores)

    def keys(self, given: Mapping[str, str]) -> Keys:
        """The workload's keys, with the values that ``--set`` gives."""
        keys, settable = dict(self._keys), self._forecast.settable
        for key, text in given.items():
            if not self._recorded:
                raise BallastError("--set: is for built-in workloads; a job of your own is replayed as it was")
            if key not in settable:
                raise BallastError(f"--set: {unknown('key', key, settable)}")
            allowed = settable[key]
            if not callable(allowed) and text.lower() not in allowed:
                raise BallastError(f"--set {key}: {unknown('value', text, allowed)}")
            try:
                keys[key] = allowed(text) if callable(allowed) else text.lower()
            except ValueError:
                raise BallastError(f"--set {key}: cannot read {text!r}; give {allowed.__doc__}") from None
        return keys

    def predict(
        self, hardware: Hardware, strategy: str, changed: Mapping[str, str] | None = None, seeds: int = _SEEDS
    ) -> Prediction:
        keys, changed = self.keys(changed or {}), dict(changed or {})
        resolve(strategy)
        fit, corrections, given = self._fit, self._fit.corrections, hardware.shape
        hardware = replace(hardware, shape=self._forecast.reshape(given, keys))
        outcomes, last = self._simulate(self._forecast, fit, hardware, strategy, keys, seeds)
        figures = {name: _median(outcomes, name) * corrections[name] for name in _CORRECTED}
        # The median outcome, from best to worst.
        typical = sorted(outcomes, key=lambda o: (bool(o.failure), o.deaths.total(), o.spilled_bytes))[
            len(outcomes) // 2
        ]
        caveats = self._caveats(hardware, typical) + self._forecast.caveats(hardware.shape, keys)
        error = _ERROR * (2 if caveats else 1)
        percents = (50, 95) if last.latencies and not typical.failure else ()
        given_seconds = self._link_seconds(hardware, strategy, keys, outcomes) + self._client_seconds(outcomes)
        figures["seconds"] += (1 - corrections["seconds"]) * min(given_seconds, _median(outcomes, "seconds"))
        if fit.pressure_excess:
            added = self._pressure_seconds(self._forecast, fit, hardware, strategy, outcomes)
            figures["seconds"] += max(fit.pressure_excess, -corrections["seconds"]) * added
        if resolve(strategy).guards and 0 < _bytes_per_thread(given) <= _bytes_per_thread(self.shape):
            figures["seconds"] += fit.overflow_excess_seconds
        times = [figures["seconds"] * o.seconds / (_median(outcomes, "seconds") or 1) for o in outcomes]
        return Prediction(
            run_id=self.run.run_id,
            workers=describe_shape(given),
            strategy=strategy,
            hardware=_described(hardware),
            changed=changed | ({"size": f"{self.size:.10g}"} if self.size else {}),
            seconds=figures["seconds"],
            seconds_low=min(*times, figures["seconds"] / (1 + error)),
            seconds_high=max(*times, figures["seconds"] * (1 + error)),
            peak_memory_bytes=int(figures["peak_memory_bytes"]),
            network_bytes=int(figures["network_bytes"]),
            spilled_bytes=max(0, typical.spilled_bytes - fit.false_spill_bytes),
            overflow_bytes=typical.overflow_bytes,
            worker_deaths=typical.deaths.total(),
            failure=typical.failure,
            worker_peak_bytes={name: typical.worker_peaks.get(name, 0) for name in hardware.names},
            worker_limit_bytes={n: w.memory_bytes for n, w in zip(hardware.names, hardware.shape, strict=True)},
            dying_workers=sorted(typical.deaths, key=lambda name: (len(name), name)),
            caveats=caveats,
            latency_seconds={f"p{percent}": float(np.percentile(last.latencies, percent)) for percent in percents},
            one_time_seconds=self._once_seconds,
            reproduced=not fit.contradiction,
            outgrowing=self.outgrowing(given),
        )

    def outgrowing(self, shape: Shape) -> str | None:
        """Which kind of task will be the first not to fit, where it is known how they grow."""
        return None

    @property
    def _once_seconds(self) -> float:
        return float(self._measures.once_seconds) if self._measures else 0.0

    def _client_seconds(self, outcomes: list[SimulationResult]) -> float:
        """The time spent waiting for the client, which was measured and so is not corrected. 0 for a workload."""
        return _median(outcomes, "client_seconds") if self._measures else 0.0

    def _link_seconds(self, hardware: Hardware, strategy: str, keys: Keys, outcomes: list[SimulationResult]) -> float:
        """The time that a slow link adds. It takes no correction, since a link's speed is given."""
        link, seconds = hardware.link_bytes_per_second, _median(outcomes, "seconds")
        if not link or _median(outcomes, "network_bytes") / link < 0.1 * seconds:
            return 0.0
        unhindered, _ = self._simulate(
            self._forecast, self._fit, replace(hardware, link_bytes_per_second=np.inf), strategy, keys, 1
        )
        return max(0.0, seconds - unhindered[0].seconds)

    def _pressure_seconds(
        self, job: Forecast, fit: _Fit, hardware: Hardware, strategy: str, outcomes: list[SimulationResult]
    ) -> float:
        """The time that memory pressure adds: the simulated time, less that with unlimited memory."""
        if not all(limits := [worker.memory_bytes for worker in hardware.shape]):
            return 0.0
        shape = tuple(
            WorkerShape(each.memory_bytes * _AMPLE_BYTES // max(limits), each.threads) for each in hardware.shape
        )
        key = (job, fit.costs, fit.overlap, ample := replace(hardware, shape=shape), strategy, len(outcomes))
        if key not in self._ample_seconds:
            found, _ = self._simulate(job, fit, ample, strategy, self._keys, len(outcomes))
            self._ample_seconds[key] = _median(found, "seconds")
        return max(0.0, _median(outcomes, "seconds") - self._ample_seconds[key])

    def _simulate(
        self, job: Forecast, fit: _Fit, hardware: Hardware, strategy: str, keys: Keys, seeds: int
    ) -> tuple[list[SimulationResult], Rehearsal]:
        """Each seed's outcome, and the last one's cluster."""
        outcomes: list[SimulationResult] = []
        for seed in range(seeds):
            simulation = Simulation(hardware, resolve(strategy, seed), fit.costs, self.idle_bytes, seed, fit.overlap)
            cluster = Rehearsal(simulation, fit.scales)
            outcomes.append(simulation.run(job.script(cluster, keys)))
            if sum(outcome.tasks for outcome in outcomes) >= _SEEDED_TASKS:
                break
        return outcomes, cluster

    def _simulate_recorded(self, fit: _Fit, seeds: int) -> tuple[list[SimulationResult], Rehearsal]:
        hardware = replace(self.hardware(self.shape), shape=self._forecast.reshape(self.shape, self._keys))
        return self._simulate(self._recorded_job, fit, hardware, self.strategy, self._keys, seeds)

    @cached_property
    def _fit(self) -> _Fit:
        measured = dict(self.info.get("figures", {}))
        fit = _Fit(self._costs, overlap=self._measures.overlap if self._measures else 1.0)
        if self._recorded and self._recorded_job.nominal:
            _, cluster = self._simulate_recorded(fit, 1)
            fit = replace(fit, scales=scales_of(cluster.nominal, self._recorded.tasks, self._recorded_job.by_step))
        if self._faulted or self.strategy != self.info["strategy"] or self.info["status"] not in ("ok", "failed"):
            return fit
        outcomes, _ = self._simulate_recorded(fit, _SEEDS)
        # Deaths make a run and its simulation too erratic to compare further.
        if measured.get("worker_deaths"):
            return fit if _harm(outcomes) else replace(fit, contradiction="workers died in it, and none does here")
        if self.info["status"] != "ok":
            return fit
        if harm := _harm(outcomes):
            return replace(fit, contradiction=f"it finished with no death, and here {harm}")
        measured["seconds"] -= self._once_seconds
        if outcomes[0].tasks < _SEEDED_TASKS:
            fit, excess = self._with_own_pressure(fit, outcomes, measured["seconds"])
            measured["seconds"] -= excess
            fit = self._with_own_overflow(fit, measured["seconds"] - _median(outcomes, "seconds"))
            measured["seconds"] -= fit.overflow_excess_seconds
            fit = self._with_own_overhead(fit, _median(outcomes, "seconds"), measured["seconds"])
            outcomes, _ = self._simulate_recorded(fit, _SEEDS)
        corrections, contradiction = dict(fit.corrections), None
        for name in _CORRECTED:
            given = self._client_seconds(outcomes) * (name == "seconds")
            # A ratio of byte counts under 100 kB is noise.
            if (measured.get(name) or 0) > (name != "seconds") * 1e5 and (found := _median(outcomes, name)) > given:
                corrections[name] = min(2.0, max(0.5, ratio := float(measured[name] - given) / (found - given)))
                if name == "seconds" and ratio != corrections[name]:
                    contradiction = f"it took {duration(measured[name])}, and here {duration(found)}"
        false_spill = max(0, int(_median(outcomes, "spilled_bytes") - (measured.get("spilled_bytes") or 0)))
        return replace(fit, corrections=corrections, contradiction=contradiction, false_spill_bytes=false_spill)

    def _with_own_pressure(self, fit: _Fit, outcomes: list[SimulationResult], measured: float) -> tuple[_Fit, float]:
        """Attribute part of the simulation's error to memory pressure, which other shapes may not have."""
        simulated, hardware = _median(outcomes, "seconds"), self.hardware(self.shape)
        added = (
            self._pressure_seconds(self._recorded_job, fit, hardware, self.strategy, outcomes) if self._measures else 0
        )
        if added <= _AMPLE_ERROR * simulated:
            return fit, 0.0
        doubt, other = (_PRESSURE_ERROR * added) ** 2, (_AMPLE_ERROR * (simulated - added)) ** 2
        excess = min(2.0, max(-1.0, (measured - simulated) * doubt / (doubt + other) / added))
        return replace(fit, pressure_excess=excess), excess * added

    def _with_own_overflow(self, fit: _Fit, missed_seconds: float) -> _Fit:
        """Attribute the missed time to overflow, up to what was measured for it on the worker that had most."""
        by_worker = self.run.tasks.groupby("worker")["overflow_seconds"].sum()
        return replace(fit, overflow_excess_seconds=max(0.0, min(missed_seconds, float(by_worker.max()))))

    def _with_own_overhead(self, fit: _Fit, simulated: float, measured: float) -> _Fit:
        """Fit the overheads to a run that they dominate, since it measured them better than an older calibration."""
        halved, _ = self._simulate_recorded(replace(fit, costs=fit.costs.with_overhead(0.5)), 3)
        if (overhead := 2 * (simulated - _median(halved, "seconds"))) <= _MOSTLY_OVERHEAD * simulated:
            return fit
        return replace(fit, costs=fit.costs.with_overhead(min(3, max(0.3, 1 + (measured - simulated) / overhead))))

    @cached_property
    def _faulted(self) -> bool:
        return bool((self.run.events["kind"] == "fault").any())

    def _caveats(self, hardware: Hardware, outcome: SimulationResult) -> list[str]:
        recorded = self.info["strategy"]
        reasons = {
            f"more than {_VALIDATED_WORKERS} workers": len(hardware.shape) > _VALIDATED_WORKERS,
            "hardware other than the recorded host": hardware.link_bytes_per_second is not None
            or hardware.cores != self.info["machine"]["cores"],
            "default costs, since 'ballast calibrate' has not been run on this store": not self._calibrated,
            f"a run under {recorded}, which cannot be simulated": self.strategy != recorded,
            "a run with planned faults, which are not simulated": self._faulted,
            "deaths, whose number and cost vary greatly from run to run": bool(outcome.deaths),
            f"the simulator cannot reproduce the recorded run: {self._fit.contradiction}": self._fit.contradiction,
        } | self._doubts
        return [reason for reason, holds in reasons.items() if holds]


def _base_bytes(samples: pd.DataFrame, tasks: pd.DataFrame) -> int:
    """What a worker held besides results and tasks, once the job's libraries were loaded."""
    imports = tasks[tasks["imported"].astype("boolean").fillna(False) | ~tasks.duplicated("worker")]
    loaded = imports.groupby("worker")["stop"].max()
    # A worker that ran no task has loaded nothing.
    later, after = (
        samples[samples["time"] >= samples["worker"].map(loaded).astype(float)],
        tasks["start"] >= tasks["worker"].map(loaded),
    )
    later = later if len(later) else samples
    unmanaged = (later["rss_bytes"] - later["managed_bytes"]).groupby(later["worker"]).quantile(0.1).median()
    # Where peaks fill nearly all the time, no sample shows a worker at rest, but the moment before a task does.
    return max(0, int(np.fmin(unmanaged, (tasks["peak_rss_bytes"] - tasks["peak_bytes"])[after].median())))


def _bytes_per_thread(shape: Shape) -> float:
    return sum(worker.memory_bytes for worker in shape) / sum(worker.threads for worker in shape)


def _harm(outcomes: list[SimulationResult]) -> str | None:
    """The worst failure or deaths among the seeds, in words."""
    worst = max(outcomes, key=lambda outcome: (bool(outcome.failure), outcome.deaths.total()))
    return worst.failure or (f"{counted(worst.deaths.total(), 'worker')} would die" if worst.deaths else None)


def _median(outcomes: list[SimulationResult], name: str) -> float:
    return float(statistics.median(getattr(outcome, name) for outcome in outcomes))


def _described(hardware: Hardware) -> str:
    if hardware.link_bytes_per_second is None:
        return f"one host of {counted(hardware.cores or 0, 'core')}"
    hosts = f"hosts of {counted(hardware.cores, 'core')}" if hardware.cores else "a host each"
    return f"{hosts} at {size(8 * hardware.link_bytes_per_second).removesuffix('B')}bit/s"
