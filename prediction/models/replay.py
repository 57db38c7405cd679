"""Replays a user's job: gives the simulator the tasks of its plan, and waits where its client did."""

from __future__ import annotations

import heapq
import math
from typing import Any

from dask.utils import parse_bytes

from dask_ballast.prediction.models.plan import BARRIER, Planned, ReplayPlan
from dask_ballast.prediction.models.rehearsal import Rehearsal
from dask_ballast.prediction.simulator.job import Script, Shuffle, SimulatedTask
from dask_ballast.store.schema import Shape
from dask_ballast.store.units import counted, size
from dask_ballast.workloads.forecast import Forecast, Keys, SimulatedCluster

# A client that is silent for this long, while results that it wants arrive, was waiting for them.
_SILENCE_SECONDS = 0.02
# Dask sets a worker's clock by heartbeats, so a task may seem to end this long after the client had its result.
_SKEW_SECONDS = 0.1
# A smaller broadcast is not worth a caveat.
_LEAST_BROADCAST_BYTES = 10**6


class Replay(Forecast):
    nominal = False

    def __init__(self, plan: ReplayPlan) -> None:
        self.plan, self._positions = plan, {name: at for at, name in enumerate(plan.workers)}
        attempts, notes = plan.measures.tasks, [task.notes for task in plan.tasks]
        self._unmeasured = sorted(set(attempts["prefix"]) - set(attempts.loc[attempts["status"] == "ok", "prefix"]))
        self._restricted = sum("on" in each and "held" not in each for each in notes)
        self._broadcast_bytes = sum(each["held"] for each in notes if self._is_broadcast(each))
        self._stops = {task.number: task.stop for task in plan.tasks}

    def _is_broadcast(self, notes: dict[str, Any]) -> bool:
        return "held" in notes and len(notes.get("on", ())) >= max(2, len(self._positions))

    def caveats(self, shape: Shape, keys: Keys) -> list[str]:
        found = []
        if not self.plan.finished:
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
        simulation, plan, end = cluster.simulation, self.plan, self.plan.waves[-1]
        works: dict[int, SimulatedTask] = {}
        # The results that the client wants, by when they were finished in the recorded run.
        pending: list[tuple[float, int]] = []
        last = latest = 0.0
        for wave in plan.waves:
            if wave.time - last > _SILENCE_SECONDS or latest < wave.time or wave is end:
                arrived, until = [], wave.time + _SKEW_SECONDS * (wave.time - last > _SILENCE_SECONDS)
                if wave is end:
                    until = latest if plan.finished else math.inf
                while pending and pending[0][0] <= until:
                    stop, number = heapq.heappop(pending)
                    arrived.append(works[number])
                    last = max(last, min(stop, wave.time) + simulation.costs.message_seconds)
                yield arrived
            yield max(0.0, wave.time - last) * plan.client_factor
            last = wave.time
            fresh = self._made(cluster, wave.tasks, works)
            simulation.submit(fresh, [works[number] for number in wave.wants])
            simulation.release(works[number] for number in wave.lets_go if number in works)
            for number in wave.wants:
                if not works[number].holders:
                    heapq.heappush(pending, (stop := self._stops[number], number))
                    latest = max(latest, stop if stop < math.inf else 0.0)

    def _made(self, cluster: Rehearsal, tasks: list[Planned], works: dict[int, SimulatedTask]) -> list[SimulatedTask]:
        names, fresh = cluster.names, []
        for number, key, prefix, _, priority, notes, takes, _ in tasks:
            on = list(dict.fromkeys(names[self._positions.get(name, 0) % len(names)] for name in notes.get("on", ())))
            took: dict[str, Any] = {name: int(it) if "bytes" in name else it for name, it in takes._asdict().items()}
            work = works[number] = SimulatedTask(prefix, **took)
            if "held" in notes:
                for name in names if self._is_broadcast(notes) else (on or names)[:1]:
                    cluster.simulation.hold(work, name)
                continue
            work.on, work.kin, work.key, work.priority = on, notes["kin"], key, priority
            work.function, work.declared_bytes = notes.get("function"), parse_bytes(notes.get("memory", 0))
            fresh.append(work)
        for task in tasks:
            works[task.number].needs = [works[need] for need in task.needs if need in works]
        _find_shuffles(fresh)
        return fresh


def _find_shuffles(works: list[SimulatedTask]) -> None:
    outputs: dict[SimulatedTask, list[SimulatedTask]] = {work: [] for work in works if work.prefix == BARRIER}
    for work in works if outputs else ():
        for need in work.needs:
            if need in outputs:
                outputs[need].append(work)
    for barrier, its in outputs.items():
        if its:
            shuffle = Shuffle(barrier.needs, barrier, sorted(its, key=lambda work: (len(work.key), work.key)))
            for work in (*barrier.needs, *its):
                work.shuffle = shuffle
