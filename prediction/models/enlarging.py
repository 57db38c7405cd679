"""The plan of a job at a larger size: its largest recorded one, with each task copied and grown as its kind is."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np

from dask_ballast.prediction.models.growth import Growth, Law, input_bytes
from dask_ballast.prediction.models.plan import BARRIER, Planned, ReplayPlan, Wave
from dask_ballast.prediction.simulator.scheduler import MAX_TASKS
from dask_ballast.store.errors import BallastError

# About how many results Dask joins in one task of a tree.
_TREE_INPUTS = 8
_SCALES = np.geomspace(1e-3, 1e6, 2100)


def enlarged(growth: Growth, scale: float) -> ReplayPlan:
    plan, numbers = growth.largest, itertools.count()
    tasks = {task.number: task for task in plan.tasks}
    counts = _counts(growth, scale)
    if sum(counts.values()) > MAX_TASKS:
        raise BallastError(f"--scale: this would simulate over {MAX_TASKS:,} tasks; give a smaller scale")
    copies = {number: list(itertools.islice(numbers, count)) for number, count in counts.items()}

    def needs(task: Planned, at: int) -> list[int]:
        """Each copy of an input goes to some copy of the task, and to more where the edges grow faster."""
        found, count = [], counts[task.number]
        for need in filter(tasks.__contains__, task.needs):
            its = copies[need]
            first, last = at * len(its) // count, (at + 1) * len(its) // count
            edges = growth.edges[tasks[need].prefix, task.prefix]
            faster = edges.power > max(growth.kinds[each.prefix].number.power for each in (task, tasks[need])) + 0.4
            width = min(len(its), max(1, last - first, round(edges.factor(scale) / count) * faster))
            found += [its[(first + step) % len(its)] for step in range(width)]
        return found

    waves = []
    for wave in plan.waves:
        made: list[Planned] = []
        for task in wave.tasks:
            kind, count = growth.kinds[task.prefix], counts[task.number]
            notes = task.notes | {"kin": int(task.notes.get("kin", 0) * kind.number.factor(scale))}
            for at, number in enumerate(copies[task.number]):
                # A copy of the whole graph is finished before the next begins, as Dask's order would have it.
                priority = (*task.priority[:-1], at / count, *task.priority[-1:])
                copy = Planned(number, f"{at}{task.key}", task.prefix, needs(task, at), priority, notes, *task[-2:])
                if _is_tree(growth, task, len(copy.needs)):
                    made += _tree(copy, max(_TREE_INPUTS, len(task.needs)), numbers)
                else:
                    made.append(copy._replace(takes=kind.grown(task.takes, scale)))
        wants, lets_go = ([copy for number in each for copy in copies[number]] for each in (wave.wants, wave.lets_go))
        waves.append(Wave(wave.time, made, wants, lets_go))
    return replace(plan, waves=waves, client_factor=growth.client.factor(scale))


def first_to_outgrow(growth: Growth, room_bytes: float) -> tuple[float, str] | None:
    """The least scale at which a task does not fit that room with its inputs, and its kind."""
    tasks = {task.number: task for task in growth.largest.tasks}
    largest: defaultdict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    for task in tasks.values():
        takes = task.takes
        sizes = (input_bytes(task, tasks), max(takes.need_bytes, takes.output_bytes - takes.viewed_bytes))
        largest[task.prefix] = max(largest[task.prefix], sizes, key=sum)
    found = []
    for prefix, (inputs, need) in largest.items():
        kind = growth.kinds[prefix]
        gathers = kind.reduces and not any(growth.kinds[a].output.power for a, b in growth.edges if b == prefix)
        laws = (Law(), Law()) if gathers else (kind.inputs, max(kind.need, kind.output))
        too_large = inputs * laws[0].factor(_SCALES) + need * laws[1].factor(_SCALES) > room_bytes
        found += [(float(scale), prefix) for scale in _SCALES[too_large][:1]]
    return min(found, default=None)


def _counts(growth: Growth, scale: float) -> dict[int, int]:
    """Fractions are carried on within a kind, in Dask's order, so that a chain of kinds gets the same counts."""
    counts, seen = {}, defaultdict[str, int](int)
    for task in sorted(growth.largest.tasks, key=lambda task: task.priority):
        factor, at = max(1.0, growth.kinds[task.prefix].number.factor(scale)), seen[task.prefix]
        counts[task.number] = round((at + 1) * factor) - round(at * factor) or 1
        seen[task.prefix] += 1
    return counts


def _is_tree(growth: Growth, task: Planned, inputs: int) -> bool:
    return inputs > max(_TREE_INPUTS, len(task.needs)) and growth.kinds[task.prefix].reduces and task.prefix != BARRIER


def _tree(root: Planned, width: int, numbers: itertools.count[int]) -> list[Planned]:
    made, level = list[Planned](), root.needs
    while len(level) > width:
        ordered = sorted(level)
        parts = [
            root._replace(number=next(numbers), needs=ordered[at : at + width]) for at in range(0, len(level), width)
        ]
        made, level = made + parts, [part.number for part in parts]
    return [*made, root._replace(needs=level)]
