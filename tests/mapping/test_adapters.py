"""The scheduler's adapter and the simulator's drive one core, so the same events give the same decisions."""

import copy
import dataclasses
import time

import dask
import numpy as np
from support import hold

import dask_ballast as ballast
from dask_ballast.mapping.core import held_up
from dask_ballast.mapping.core.placer import Placer
from dask_ballast.mapping.core.promises import Account
from dask_ballast.mapping.scheduler.adapter import SchedulerAdapter
from dask_ballast.mapping.strategies.adaptive import Adaptive
from dask_ballast.prediction.simulator.adapter import SimulatorAdapter
from dask_ballast.prediction.simulator.clock import Clock
from dask_ballast.prediction.simulator.dask_rules import DaskRules
from dask_ballast.prediction.simulator.job import SimulatedTask

# What a worker reports of itself. All else in its record is the core's own account, which the replay must rebuild.
READINGS = ("assigned", "free_slots", "held_bytes", "spilled_bytes", "unmanaged_bytes", "busy_seconds", "cpu_percent")
READINGS += ("passing_bytes", "thresholds")


class Journal:
    """Each event that a real scheduler gives the core, with the facts of that moment, and each placement."""

    def __init__(self, monkeypatch):
        self.events, self.placements, self._depth = [], [], 0
        for name in ("ready", "measured", "ended", "retry", "tick"):
            monkeypatch.setattr(Placer, name, self._noting(name, getattr(Placer, name)))
        placed = Placer.placed

        def noted(core, state, worker, *rest):
            self.placements.append((state.key, worker))
            placed(core, state, worker, *rest)

        monkeypatch.setattr(Placer, "placed", noted)
        monkeypatch.setattr(SchedulerAdapter, "now", lambda _: self.events[-1]["now"] if self.events else 0.0)

    def _noting(self, name, method):
        def noting(core, *args, **options):
            if not self._depth:
                adapter = core._cluster
                states = [*core.waiting._serials, *args[: name == "ready"]]
                event = {"name": name, "args": args, "now": time.monotonic(), "rate": adapter._scheduler.bandwidth}
                event["workers"] = [copy.copy(worker) for worker in adapter.current()]
                event["seconds"] = {n: p.duration_average for n, p in adapter._scheduler.task_prefixes.items()}
                event["holders"] = {
                    need.key: (need.get_nbytes(), [holder.name for holder in need.who_has])
                    for state in states
                    for need in state.dependencies
                }
                if name == "ready":
                    event["task"] = adapter.describe(args[0]), [need.key for need in args[0].dependencies]
                self.events.append(event)
            self._depth += 1
            try:
                return method(core, *args, **options)
            finally:
                self._depth -= 1

        return noting


class Stand:
    """Stands where a simulated worker would, and holds what the real one held."""

    is_stuck = False

    def __init__(self, worker):
        self.name, self.worker, self.alive = worker.name, dataclasses.replace(worker), True
        self.account, self.memory, self.coming = Account(self.worker), set(), set()


def replay(events):
    nodes = {worker.name: Stand(worker) for worker in events[0]["workers"]}
    rules, clock, works, placements = DaskRules(len(nodes)), Clock(), {}, []

    def assign(work, node):
        placements.append((work.key, node.name))
        node.worker.assigned += 1
        node.worker.free_slots -= 1
        node.coming.update(work.needs)
        adapter.busy += 1
        rules.recount(node)

    adapter = SimulatorAdapter(Adaptive(), nodes, rules, clock, assign)
    for event in events:
        clock.now, rules.bytes_per_second, args = event["now"], event["rate"], event["args"]
        rules.seconds = {prefix: seconds for prefix, seconds in event["seconds"].items() if seconds >= 0}
        adapter.busy = sum(worker.assigned for worker in event["workers"])
        for worker in event["workers"]:
            for field in READINGS:
                setattr(nodes[worker.name].worker, field, getattr(worker, field))
            rules.recount(nodes[worker.name])
        for key, (size, names) in event["holders"].items():
            works[key].output_bytes, works[key].holders = size, [nodes[name] for name in names]
            for node in works[key].holders:
                node.memory.add(works[key])
        if event["name"] == "ready":
            task, needs = event["task"]
            facts = {"key": task.key, "priority": task.priority, "function": task.function, "kin": 100 * task.root}
            works.setdefault(task.key, SimulatedTask(task.prefix, [works[key] for key in needs], **facts))
            adapter.arrive(works[task.key])
        elif event["name"] == "ended":
            adapter.core.ended(works[args[0].key])
        else:
            getattr(adapter.core, event["name"])(*args)
    return placements


def test_the_events_of_a_real_run_give_the_same_decisions_through_the_simulator(unequal, monkeypatch, tmp_path):
    def load(index):
        return np.full(20_000_000, index, np.uint8)

    def heavy(block):
        return hold(200, 0.05) * int(block[0])

    def pair(left, right):
        return int(left[0] + right[0])

    blocks = [dask.delayed(load)(index) for index in range(24)]
    jobs = [*map(dask.delayed(heavy), blocks[::3]), *map(dask.delayed(pair), blocks[::2], blocks[1::2])]
    # Stealing is Dask's decision, and no event of the core.
    monkeypatch.setattr(Adaptive, "may_steal", lambda *_: False)
    monkeypatch.setattr(held_up, "BLOCKED_SECONDS", 60)
    journal = Journal(monkeypatch)
    with ballast.record(unequal, "adaptive", store=tmp_path) as run:
        assert sum(unequal.gather(unequal.compute(jobs))) == sum(range(24)) + sum(range(0, 24, 3))
    monkeypatch.undo()
    monkeypatch.setattr(Adaptive, "may_steal", lambda *_: False)
    assert replay(journal.events) == journal.placements
    assert {(str(key), worker) for key, worker in journal.placements} == set(
        map(tuple, run.tasks[["key", "worker"]].values)
    )
    assert len({worker for _, worker in journal.placements}) > 2
