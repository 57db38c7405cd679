"""Replays a user's job: the graphs that its client submitted, with what each task was measured to take."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from dask.utils import key_split, parse_bytes

from dask_ballast.analysis.runs import Run
from dask_ballast.prediction.models.recorded import own_times
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.simulator.job import Script, Shuffle, Work
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.store.errors import BallastError
from dask_ballast.store.reader import read_submissions
from dask_ballast.store.schema import Shape
from dask_ballast.store.units import counted, size
from dask_ballast.workloads.forecast import Forecast, Keys, SimulatedCluster

# A client that is silent for this long, while results that it wants arrive, was waiting for them.
_SILENCE_SECONDS = 0.02
# Less than this is noise.
_LEAST_BROADCAST_BYTES = 10**6
_LEAST_LEFTOVER_BYTES = 32 * 2**20
_MEASURES = ["cpu_seconds", "blocked_seconds", "output_bytes", "need_bytes"]
_Measures = tuple[float, float, int, int]


class _Wave(NamedTuple):
    """One submission, and what the client lets go of as soon as its tasks have used it."""

    time: float
    entries: list[Any]
    wants: list[int]
    lets_go: list[int]


def _waves(run: Run) -> list[_Wave]:
    """The last is the end of the run, and submits nothing."""
    waves: list[_Wave] = []
    entries: list[Any] = []
    for time, graph in read_submissions(run.path):
        entries += graph.get("tasks", ())
        if waves:
            waves[-1].lets_go.extend(graph.get("spent", ()))
        if "wants" in graph:
            waves.append(_Wave(time, entries, graph["wants"], graph.get("dropped", [])))
            entries = []
    return [*waves, _Wave(float(run.info.get("figures", {}).get("seconds") or run.samples["time"].max()), [], [], [])]


def _leftovers(tasks: pd.DataFrame, samples: pd.DataFrame, idle_bytes: int) -> dict[str, int]:
    """By kind, the usual memory at a task's peak that was neither its own, nor results, nor an idle worker's."""
    alone = tasks[~tasks["peak_shared"].fillna(True).astype(bool)].sort_values("start")
    managed = samples[["time", "worker", "managed_bytes"]].sort_values("time")
    # A sample may be too old to show the inputs, or too new to show the results that were there.
    held = [
        pd.merge_asof(
            alone[["start", "worker"]], managed, left_on="start", right_on="time", by="worker", direction=direction
        )["managed_bytes"].to_numpy(float)
        for direction in ("backward", "forward")
    ]
    results = np.fmax.reduce([*held, alone["input_bytes"].to_numpy(float)])
    rest = alone["peak_rss_bytes"] - alone[["need_bytes", "output_bytes"]].max(axis=1) - results - idle_bytes
    usual = rest.groupby(alone["prefix"]).median()
    return {str(prefix): int(size) for prefix, size in usual[usual > _LEAST_LEFTOVER_BYTES].items()}


class Replay(Forecast):
    nominal = False

    def __init__(self, run: Run, idle_bytes: int) -> None:
        self._waves = _waves(run)
        names = sorted(set(run.workers["worker"]), key=lambda name: (len(name), name))
        self._positions = {name: at for at, name in enumerate(names)}
        tasks = own_times(run.tasks)
        if tasks.empty or len(self._waves) < 2:
            raise BallastError(f"run {run.run_id} ran no tasks; record a job, and predict from that")
        good = tasks[tasks["status"] == "ok"]
        self._prefixes = dict(zip(tasks["key"], tasks["prefix"], strict=True))
        self._attempts: defaultdict[str, list[tuple[float, _Measures]]] = defaultdict(list)
        for key, stop, *measures in zip(*(good[name].tolist() for name in ("key", "stop", *_MEASURES)), strict=True):
            self._attempts[key].append((stop, (measures[0], measures[1], int(measures[2]), int(measures[3]))))
        # A task that never finished is like those of its kind that did, or else like those that were lost.
        typical = good.groupby("prefix")[_MEASURES].median().combine_first(tasks.groupby("prefix")[_MEASURES].max())
        self._typical = {row[0]: (row[1], row[2], int(row[3]), int(row[4])) for row in typical.itertuples()}
        self._leftovers = _leftovers(good, run.samples, idle_bytes)
        self._finished = run.status in ("ok", "wrong")
        self._unmeasured = sorted(set(tasks["prefix"]) - set(good["prefix"]))
        entries = [entry for wave in self._waves for entry in wave.entries]
        self._restricted = sum("on" in notes and "held" not in notes for *_, notes in entries)
        self._broadcast_bytes = sum(notes["held"] for *_, notes in entries if self._is_broadcast(notes))

    def _is_broadcast(self, notes: dict[str, Any]) -> bool:
        return "held" in notes and len(notes.get("on", ())) >= max(2, len(self._positions))

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        found = []
        if not self._finished:
            found.append("the run did not finish, so only what it submitted is replayed, partly from estimates")
        if self._unmeasured:
            found.append(f"no task of the kind {self._unmeasured[0]} finished, so it may need more than is simulated")
        if self._restricted and len(shape) != len(self._positions):
            found.append(f"{counted(self._restricted, 'task')} named workers, and go to those in the same positions")
        if self._broadcast_bytes > _LEAST_BROADCAST_BYTES:
            found.append(f"a broadcast of {size(self._broadcast_bytes)}, whose traffic and time are not simulated")
        return found

    def script(self, cluster: SimulatedCluster, keys: Keys) -> Script:
        assert isinstance(cluster, Rehearsal)
        simulation = cluster.simulation
        works: dict[int, Work] = {}
        stops: dict[Work, float] = {}
        # The results that the client wants, by when they were finished in the recorded run.
        pending: list[tuple[float, int]] = []
        last = latest = 0.0
        for wave in self._waves:
            if wave.time - last > _SILENCE_SECONDS or latest < wave.time or wave is self._waves[-1]:
                arrived = []
                while pending and (pending[0][0] <= wave.time or (wave is self._waves[-1] and not self._finished)):
                    stop, number = heapq.heappop(pending)
                    arrived.append(works[number])
                    last = max(last, min(stop, wave.time) + simulation.costs.message_seconds)
                yield arrived
            yield max(0.0, wave.time - last)
            last = wave.time
            fresh = self._made(simulation, wave.entries, works, stops, wave.time)
            simulation.submit(fresh, [works[number] for number in wave.wants])
            simulation.release(works[number] for number in wave.lets_go if number in works)
            for number in wave.wants:
                if not works[number].holders:
                    heapq.heappush(pending, (stop := stops.get(works[number], math.inf), number))
                    latest = max(latest, stop if stop < math.inf else 0.0)

    def _made(
        self, simulation: Simulation, entries: list[Any], works: dict[int, Work], stops: dict[Work, float], time: float
    ) -> list[Work]:
        names, fresh = simulation.hardware.names, []
        for number, key, _, priority, notes in entries:
            prefix = self._prefixes.get(key) or key_split(key)
            on = list(dict.fromkeys(names[self._positions.get(name, 0) % len(names)] for name in notes.get("on", ())))
            if "held" in notes:
                works[number] = Work(prefix, output_bytes=notes["held"])
                for name in names if self._is_broadcast(notes) else (on or names)[:1]:
                    simulation.hold(works[number], name)
                continue
            stop, measures = next((each for each in self._attempts.get(key, ()) if each[0] >= time), (None, None))
            cpu, blocked, output, need = measures or self._typical.get(prefix, (0.0, 0.0, 0, 0))
            work = works[number] = Work(prefix, (), cpu, blocked, output, need, on)
            work.kin, work.key, work.priority = notes["kin"], key, tuple(priority or ())
            work.leftover_bytes, work.function = self._leftovers.get(prefix, 0), notes.get("function")
            work.declared_bytes = parse_bytes(notes.get("memory", 0))
            if stop is not None:
                stops[work] = stop
            fresh.append(work)
        for number, _, needs, *_ in entries:
            works[number].needs = [works[need] for need in needs if need in works]
        _find_shuffles(fresh)
        return fresh


def _find_shuffles(works: list[Work]) -> None:
    outputs: dict[Work, list[Work]] = {work: [] for work in works if work.prefix == "shuffle-barrier"}
    for work in works if outputs else ():
        for need in work.needs:
            if need in outputs:
                outputs[need].append(work)
    for barrier, its in outputs.items():
        if its:
            shuffle = Shuffle(barrier.needs, barrier, sorted(its, key=lambda work: (len(work.key), work.key)))
            for work in (*barrier.needs, *its):
                work.shuffle = shuffle
