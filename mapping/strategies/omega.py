"""Omega's balancing of a scan: a worker that runs out of pieces takes half of the busiest worker's remaining ones."""

from __future__ import annotations

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dask_ballast.mapping.strategies.strategy import Worker

_MOST_RETRIES = 8


@dataclass(frozen=True, slots=True)
class Piece:
    key: Hashable
    fragment: Hashable
    bytes: int


class HandOver(NamedTuple):
    giver: str
    taker: str
    pieces: int
    # What the taker will fetch, having no copy.
    moved_bytes: int
    giver_lost: bool


class Omega:
    """One scan's unprocessed pieces, by owner. ``holders`` names the workers that can read a fragment in place."""

    def __init__(self, holders: Callable[[Hashable], Sequence[str]], balancing: bool, bytes_per_second: float) -> None:
        self.balancing = balancing
        self.hand_overs: list[HandOver] = []
        self._holders = holders
        self._bytes_per_second = bytes_per_second
        self._shares: defaultdict[str, deque[Piece]] = defaultdict(deque)
        self._orphans: defaultdict[tuple[str, Hashable], list[Piece]] = defaultdict(list)
        self._piece_seconds: dict[str, float] = {}
        self._refused: dict[str, int] = {}
        self._turns = itertools.count()

    def add(self, piece: Piece, owner: str) -> None:
        self._shares[owner].append(piece)

    def orphan(self, piece: Piece, owner: str) -> None:
        """Reassign a piece that its owner did not finish to a holder of its fragment, even when balancing is off."""
        self._orphans[owner, piece.fragment].append(piece)

    def lost(self, worker: str) -> None:
        for piece in self._shares.pop(worker, ()):
            self.orphan(piece, worker)

    def scanned(self, worker: str, seconds: float) -> None:
        self._piece_seconds[worker] = (self._piece_seconds.get(worker, seconds) + seconds) / 2
        self._refused.pop(worker, None)

    def deal(self, running: Sequence[Worker]) -> Iterator[tuple[Piece, str]]:
        """A piece for each free slot. The caller updates ``assigned`` and ``free_slots`` after each."""
        by_name = {worker.name: worker for worker in running}
        self._assign_orphans(by_name)
        free = [worker for worker in running if worker.free_slots > 0]
        # Workers that found nothing to steal retry in turn, a few per call, which bounds the cost on a large cluster.
        refused = sorted((w for w in free if w.name in self._refused), key=lambda worker: self._refused[worker.name])
        skipped = {worker for worker in refused[_MOST_RETRIES:] if not self._shares[worker.name]}
        for worker in (worker for worker in free if worker not in skipped):
            while worker.free_slots > 0 and (share := self._shares[worker.name] or self._steal(worker, by_name)):
                if self._holders((piece := share.popleft()).fragment):
                    yield piece, worker.name
                else:
                    self.orphan(piece, worker.name)

    def _assign_orphans(self, running: dict[str, Worker]) -> None:
        for owner, fragment in list(self._orphans):
            if holders := [name for name in self._holders(fragment) if name in running]:
                pieces = self._orphans.pop((owner, fragment))
                taker = min(holders, key=lambda name: len(self._shares[name]))
                # At the front: what was lost has waited longest.
                self._shares[taker].extendleft(reversed(pieces))
                if taker != owner:
                    self.hand_overs.append(HandOver(owner, taker, len(pieces), 0, True))

    def _steal(self, taker: Worker, running: dict[str, Worker]) -> deque[Piece] | None:
        if not self.balancing:
            return None
        self._refused.pop(taker.name, None)
        givers, slowest = (
            [name for name, share in self._shares.items() if share],
            max(self._piece_seconds.values(), default=1.0),
        )
        givers.sort(key=lambda name: -len(self._shares[name]) * self._seconds(name, running, slowest))
        for fetching in (False, True):
            for name in givers:
                share = self._shares[name]
                readable = {
                    fragment: taker.name in self._holders(fragment) for fragment in {piece.fragment for piece in share}
                }
                offered = [piece for piece in share if readable[piece.fragment] != fetching]
                count = min(
                    len(offered), self._steal_count(name, taker, running, offered[0] if fetching and offered else None)
                )
                if count > 0:
                    taken = offered[-count:]
                    stolen = set(taken)
                    self._shares[name] = deque(piece for piece in share if piece not in stolen)
                    self._shares[taker.name].extend(taken)
                    moved = sum(piece.bytes for piece in taken) * fetching
                    self.hand_overs.append(HandOver(name, taker.name, count, moved, False))
                    return self._shares[taker.name]
        self._refused[taker.name] = next(self._turns)
        return None

    def _steal_count(self, name: str, taker: Worker, running: dict[str, Worker], fetched: Piece | None) -> int:
        """How many pieces the taker gets: half, or with a transfer as many as let both end together."""
        remaining = len(self._shares[name])
        if name not in running:
            return (remaining + 1) // 2
        giver = running[name]
        if fetched is None:
            threads = giver.threads + taker.threads
            return ((remaining + giver.assigned) * taker.threads - taker.assigned * giver.threads) // threads
        giver_seconds = self._piece_seconds.get(name, 0.0)
        # Sending takes the giver about as long as the taker waits, so it must be quicker than scanning.
        if fetched.bytes >= giver_seconds * self._bytes_per_second:
            return 0
        taker_seconds = self._piece_seconds.get(taker.name, giver_seconds) + fetched.bytes / self._bytes_per_second
        giver_seconds, taker_seconds = giver_seconds / giver.threads, taker_seconds / taker.threads
        return int((remaining * giver_seconds - taker.assigned * taker_seconds) / (giver_seconds + taker_seconds))

    def _seconds(self, name: str, running: dict[str, Worker], untimed: float) -> float:
        """The seconds per remaining piece on that worker. ``untimed`` stands in until it has finished one."""
        if name not in running:
            return float("inf")
        return self._piece_seconds.get(name, untimed) / running[name].threads
