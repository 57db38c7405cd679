"""The simulated cluster on which a built-in workload's forecast runs: it turns supersteps into simulated tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from dask_ballast.mapping.strategies.omega import Omega, Piece
from dask_ballast.mapping.strategies.strategy import Demand
from dask_ballast.prediction.models.recorded import Scales
from dask_ballast.prediction.simulator.job import Compute, Script, SimulatedTask, Unfinished
from dask_ballast.prediction.simulator.memory import KILL
from dask_ballast.prediction.simulator.scheduler import Simulation
from dask_ballast.workloads.forecast import Cost, Movable, Stage
from dask_ballast.workloads.supersteps.parts import Mapping, Part

# Any task takes about this long, however little it does.
_CALL_SECONDS = 6e-5
# A fetched piece is also packed into a growing buffer, pickled and unpickled.
_FETCH_COPIES = 5
# The headers of each message of a round.
_ENVELOPE_BYTES = 250
# The relative deviation of equal work's times. A barrier waits for the greatest of them.
_JITTER = 0.1
# How much longer work takes for each doubling of the processes that share a host's caches and memory.
_CROWDING = 0.08


class Rehearsal:
    """The ``SimulatedCluster`` of one simulation."""

    def __init__(self, simulation: Simulation, scales: Scales) -> None:
        self.simulation, self._scales = simulation, scales
        self.names, self.shape = list(simulation.hardware.names), simulation.hardware.shape
        self.limits = [simulation.nodes[name].worker.memory_limit_bytes for name in self.names]
        self.latencies: list[float] = []
        # The seconds and the need of all parts before scaling, by phase.
        self.nominal: defaultdict[str, NDArray[np.float64]] = defaultdict(lambda: np.zeros(2))
        self._made: list[SimulatedTask] = []
        self._hosts = np.array([host.number for host in simulation.network.hosts])
        self._cores = np.array([host.cores for host in simulation.network.hosts])
        self._held = np.zeros(len(self.names), np.int64)

    def now(self) -> float:
        return self.simulation.clock.now

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.simulation.chance.getrandbits(32))

    def hold(self, phase: str, worker: int, size: float) -> SimulatedTask:
        """A result that is there before the timer starts."""
        return self.simulation.hold(SimulatedTask(phase, output_bytes=int(size)), self.names[worker])

    def map_buckets(self, homes: Sequence[str], demand: Demand) -> Mapping:
        placing = self.simulation.placing
        return Mapping.of(placing.strategy.table(homes, placing.expected, demand), homes)

    def make_room(self, tasks: int) -> None:
        self.simulation.make_room(tasks)

    def add(self, part: Part, cost: Cost) -> SimulatedTask:
        """Add a task to the superstep that is being built."""
        seconds = cost.seconds + _CALL_SECONDS
        self.nominal[part.phase] += (seconds, cost.need_bytes)
        time_scale, need_scale = self._scales.get(part.phase) or self._scales.get(None, (1.0, 1.0))
        needs = [need for each in part.inputs if each for need in (each if isinstance(each, list) else (each,))]
        sizes, on = (int(cost.output_bytes), int(cost.need_bytes * need_scale)), part.on(self.names)
        work = SimulatedTask(part.phase, needs, seconds * time_scale, 0.0, *sizes, (on,) if on else ())
        self._made.append(work)
        return work

    def submit(self, wanted: Sequence[SimulatedTask]) -> Script:
        made, self._made = self._made, []
        yield from self._entering(len(made))
        self.simulation.submit(made, wanted)

    def balance(self, pieces: Sequence[Movable], readers: Sequence[Sequence[int]], moving: bool) -> Script:
        """A whole superstep, dealt by Omega's own policy. ``readers`` need not fetch each fragment."""
        simulation, costs = self.simulation, self.simulation.costs
        named: dict[Hashable, list[str]] = {at: [self.names[w] for w in its] for at, its in enumerate(readers)}
        link = simulation.hardware.link_bytes_per_second or np.inf
        omega = Omega(named.__getitem__, moving, 1 / (1 / link + _FETCH_COPIES * costs.byte_seconds or 1e-15))
        works = []
        for part, cost, fragment, size, gil_share in pieces:
            works.append(SimulatedTask(part.phase, (), cost.seconds, 0.0, int(cost.output_bytes), int(cost.need_bytes)))
            works[-1].wanted, works[-1].gil_share = True, gil_share
            omega.add(Piece(works[-1], fragment, size), self.names[part.worker])

        def deal(ended: SimulatedTask | None = None, seconds: float = 0.0) -> None:
            if ended and not ended.exchanges:
                omega.scanned(ended.on[0], seconds)
            for piece, name in omega.deal(simulation.placing.running):
                work, its = piece.key, named[piece.fragment]
                assert isinstance(work, SimulatedTask)
                work.on = (name,)
                if name not in its:
                    work.exchanges = [(its[0], name, piece.bytes)]
                    work.cpu_seconds += piece.bytes * costs.byte_seconds * (_FETCH_COPIES - 1)
                simulation.submit([work], [work])

        yield from self._entering(len(works))
        simulation.watcher = deal
        deal()
        yield works
        yield sum(work.output_bytes for work in works) / link  # the client gathers the results

    def round(self) -> Script:
        """The scheduler's whole part in a round: a task for each worker."""
        costs = self.simulation.costs
        yield from self._entering(len(self.names))
        yield Compute(len(self.names) * costs.scheduler_seconds)
        yield costs.message_seconds + costs.worker_seconds

    def stage(self, stage: Stage) -> Script:
        """A stage ends at a barrier, so it takes as long as the busiest host or link, and needs no events."""
        simulation, hosts = self.simulation, self._hosts
        costs, hardware = simulation.costs, simulation.hardware
        seconds, on_links = np.zeros(len(hosts)) + stage.seconds, 0.0
        if stage.sent_bytes is not None:
            letters = (stage.sent_bytes > 0) * ~np.eye(len(hosts), dtype=bool) * stage.slices
            sent = np.where(letters, stage.sent_bytes, 0) + letters * _ENVELOPE_BYTES
            simulation.network.sent_bytes += int(sent.sum())
            spent = letters * costs.letter_seconds / 2 + sent * costs.byte_seconds
            seconds += spent.sum(axis=0) + spent.sum(axis=1)
            if speed := hardware.link_bytes_per_second:
                sent = sent * (hosts[:, None] != hosts)
                on_links = max(np.bincount(hosts, sent.sum(axis=axis)).max() for axis in (0, 1)) / speed
        if stage.held_bytes is not None:
            self._take(stage.held_bytes.astype(np.int64))
        longest, on_host = seconds.max() or 1e-12, np.bincount(hosts, seconds)[hosts]
        waits = longest * _JITTER * np.sqrt(2 * np.log(max(1, seconds.sum() / longest)))
        crowding = 1 + _CROWDING * np.log2(max(1, on_host.max() / longest))
        on_cores = crowding * max(longest, (on_host / self._cores).max()) + waits
        yield float(max(on_cores, on_links) + min(on_cores, on_links) / stage.slices)

    def _take(self, held: NDArray[np.int64]) -> None:
        """A part's memory cannot be spilled, and a round that has killed a worker would do so at every attempt."""
        changes, self._held = held - self._held, held
        for worker in np.flatnonzero(changes):
            node = self.simulation.nodes[self.names[worker]]
            node.memory.grow(change := int(changes[worker]))
            node.worker.unmanaged_bytes += change
            if node.memory.rss_bytes > KILL * self.limits[worker]:
                self.simulation.kill(node)
                raise Unfinished(f"a superstep needs more memory than {node.name} has")

    def compute(self, seconds: float) -> Script:
        yield Compute(seconds)

    def _entering(self, tasks: int) -> Script:
        """The client's part of a superstep: its graph, and what the barrier takes beyond one task."""
        costs = self.simulation.costs
        one_task = costs.message_seconds + costs.graph_seconds + costs.scheduler_seconds + costs.worker_seconds
        yield max(0.0, costs.barrier_seconds - one_task)
        yield Compute(tasks * costs.graph_seconds)
