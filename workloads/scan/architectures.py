"""The five parallel database architectures, as presets for workers' threads, groups and copies of fragments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from dask_ballast.store.errors import BallastError
from dask_ballast.store.schema import Shape, WorkerShape

Architecture = Literal["shared-everything", "shared-disk", "shared-nothing", "clustered-everything", "clustered-disk"]


def groups_of(labels: Sequence[str | None]) -> list[list[int]]:
    """The workers' positions by group. Workers without a group are paired, and an odd one joins the last pair."""
    named: dict[str | None, list[int]] = {}
    for position, label in enumerate(labels):
        named.setdefault(label, []).append(position)
    loose = named.pop(None, [])
    pairs = [loose[at : at + 2] for at in range(0, len(loose), 2)]
    if len(pairs) > 1 and len(pairs[-1]) == 1:
        pairs[-2:] = [pairs[-2] + pairs[-1]]
    return sorted([*named.values(), *pairs])


def reshaped(architecture: str, shape: Shape) -> Shape:
    """The shape to run on. Workers that share everything are merged into one with all their threads and memory."""
    if not architecture.endswith("everything"):
        return shape
    groups = groups_of(["all" if architecture == "shared-everything" else worker.group for worker in shape])
    merged = []
    for number, group in enumerate(groups):
        limits = [shape[at].memory_bytes for at in group]
        merged.append(WorkerShape(sum(limits) * all(limits), sum(shape[at].threads for at in group), str(number)))
    return tuple(merged)


def holders_of(architecture: str, groups: list[list[int]], copies: int | None) -> list[list[int]]:
    """For each fragment, the workers that hold it, its home first."""
    largest = max(map(len, groups))
    if copies and copies > largest and not architecture.endswith("everything"):
        raise BallastError(f"copies: {copies} need a group of as many workers, and the largest has {largest}; lower it")
    wanted = 1 if architecture == "shared-disk" else copies or (largest if architecture == "clustered-disk" else 1)
    return [(group[at:] + group[:at])[:wanted] for group in groups for at in range(len(group))]
