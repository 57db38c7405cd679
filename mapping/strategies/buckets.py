"""Bucket tables: how each home's work is shared among the workers."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence

from dask_ballast.mapping.strategies.strategy import BUCKETS


def bucket_of(key: Hashable) -> int:
    """The key's bucket. Unlike ``hash``, this is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) % BUCKETS


def normalised(metrics: Mapping[str, float]) -> dict[str, float]:
    """Each metric over the greatest. One of zero or less counts as very small."""
    top = max(metrics.values())
    if top <= 0:
        return dict.fromkeys(metrics, 1.0)
    return {name: max(1e-9, metric / top) for name, metric in metrics.items()}


def criteria_shares(home: str, weights: Mapping[str, float]) -> dict[str, float]:
    """The home keeps its own weight, and gives the rest away in proportion to the others'."""
    kept = weights.get(home, 0.0)
    others = sum(weight for name, weight in weights.items() if name != home)
    return {name: kept if name == home else (1 - kept) * weight / others for name, weight in weights.items()}


def apportion(shares: Mapping[str, float], seats: int = BUCKETS) -> dict[str, int]:
    """Whole numbers in proportion to ``shares``, by largest remainder. Ties go by name."""
    scale = seats / sum(shares.values())
    counts = {name: int(share * scale + 1e-9) for name, share in shares.items()}
    if left := seats - sum(counts.values()):
        for _, name in sorted((counts[name] - share * scale, name) for name, share in shares.items())[:left]:
            counts[name] += 1
    return counts


def assign(counts: Mapping[str, int], previous: Sequence[str] | None = None) -> list[str]:
    """A worker for each bucket, with as few changes to ``previous`` as the counts allow."""
    owed = dict(counts)
    kept: list[str | None] = []
    for name in previous or [""] * sum(counts.values()):
        stays = owed.get(name, 0) > 0
        kept.append(name if stays else None)
        if stays:
            owed[name] -= 1
    takers = (name for name, count in owed.items() for _ in range(count))
    return [next(takers) if name is None else name for name in kept]
