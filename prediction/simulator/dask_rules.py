"""Dask's own choices in outline: where a task goes, and what idle workers steal."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence

from dask_ballast.prediction.simulator.job import SimulatedTask
from dask_ballast.prediction.simulator.node import Node

# What Dask assumes of a kind of task that it has not timed, and of the network, before any transfer.
_UNKNOWN_SECONDS, BYTES_PER_SECOND = 0.5, 100e6
# It counts this much for any steal's transfer, and never steals a task that computes under a hundredth of that.
_STEAL_SECONDS = 0.1
_STUCK_SECONDS = 1e6


class DaskRules:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.seconds: dict[str, float] = {}
        # Oldest entry first: all live workers, those with a free thread, and those with a slot for a root task.
        self.nodes: OrderedDict[Node, None] = OrderedDict()
        self.idle: OrderedDict[Node, None] = OrderedDict()
        self.open: OrderedDict[Node, None] = OrderedDict()

    def recount(self, node: Node) -> None:
        worker = node.worker
        for members, belongs in (
            (self.nodes, True),
            (self.idle, worker.assigned < worker.threads and not node.is_stuck),
            (self.open, worker.free_slots > 0 and not node.is_stuck),
        ):
            if belongs and node.alive:
                members[node] = None
            else:
                members.pop(node, None)

    def timed(self, prefix: str, seconds: float) -> None:
        self.seconds[prefix] = (self.seconds.get(prefix, seconds) + seconds) / 2

    def expected_seconds(self, prefix: str) -> float:
        return self.seconds.get(prefix, _UNKNOWN_SECONDS)

    def is_root(self, work: SimulatedTask) -> bool:
        return work.kin > 2 * self._threads and not work.on

    def choose(self, work: SimulatedTask, allowed: Sequence[Node] = ()) -> Node | None:
        if self.is_root(work):
            return next(iter(self.idle or self.open), None)
        holders = dict.fromkeys(node for need in work.needs for node in need.holders if not node.is_stuck)
        candidates = ([node for node in allowed if node in holders] or allowed) if allowed else list(holders)
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            local = dict.fromkeys(candidates, 0)
            for need in work.needs:
                for node in need.holders:
                    local[node] = local.get(node, 0) + need.output_bytes
            return min(candidates, key=lambda n: (self._wait(n) - local[n] / BYTES_PER_SECOND, n.worker.held_bytes))
        if self.idle or not self.nodes:
            return next(iter(self.idle), None)
        if len(self.nodes) < 20:
            return min(self.nodes, key=self._wait)
        self.nodes.move_to_end(node := next(iter(self.nodes)))
        return node

    def steals(self, may_steal: Callable[[SimulatedTask, Node], bool]) -> Iterator[tuple[SimulatedTask, Node]]:
        """The caller moves each task before it asks for the next."""
        victims = [node for node in self.nodes if node.worker.assigned > node.worker.threads * (not node.is_stuck)]
        if not victims:
            return
        waits = {node: self._wait(node) for node in self.nodes}
        half = sum(waits.values()) / len(waits) / 2

        def is_idle(node: Node) -> bool:
            return not node.is_stuck and (node in self.idle or waits[node] < half)

        thieves = [node for node in self.nodes if is_idle(node)]
        for victim in sorted(victims, key=waits.__getitem__, reverse=True)[:10]:
            for work in reversed(list(victim.assigned) if thieves else []):
                if not thieves or is_idle(victim):
                    break
                seconds = self.expected_seconds(work.prefix)
                if work.started or work.on or not all(need.holders for need in work.needs):
                    continue
                if work.needs and work.input_bytes / BYTES_PER_SECOND + _STEAL_SECONDS > 100 * seconds:
                    continue
                able = [node for node in thieves[:20] if may_steal(work, node)]
                starts = {node: waits[node] + self._fetching(work, node) for node in able}
                thief = min(starts, key=starts.__getitem__, default=None)
                if thief and starts[thief] + seconds <= waits[victim] - (self._fetching(work, victim) + seconds) / 2:
                    yield work, thief
                    waits[victim], waits[thief] = self._wait(victim), self._wait(thief)
                    if not is_idle(thief):
                        thieves.remove(thief)

    def _wait(self, node: Node) -> float:
        if node.is_stuck:
            return _STUCK_SECONDS
        seconds = sum([count * self.seconds.get(kind, _UNKNOWN_SECONDS) for kind, count in node.kinds.items()])
        if node.coming:
            seconds += sum([need.output_bytes for need in node.coming]) / BYTES_PER_SECOND
        return seconds / node.worker.threads

    def _fetching(self, work: SimulatedTask, node: Node) -> float:
        return sum(need.output_bytes for need in work.needs if need not in node.memory) / BYTES_PER_SECOND
