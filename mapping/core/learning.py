"""What each kind of task needs, learned from its attempts in relation to their input."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import deepcopy
from typing import NamedTuple

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.messages import Attempt

# Below this, input says nothing about a task's memory: the noise of measuring is as large.
_SMALL_INPUT_BYTES = 2**20
# A measurement is scaled up by at most this many doublings of the input: its error grows as much.
_FURTHEST_CLASSES = 2
_NOISE_BYTES = 8 * 2**20
# A function that has run this light under this many names is trusted under the next.
_LIGHT_BYTES = 32 * 2**20
_NAMES_TO_TRUST = 2


class Observation(NamedTuple):
    prefix: str
    input_bytes: int
    need_bytes: int
    output_bytes: int
    # The need is a share of what several tasks took.
    estimated: bool
    # Samples may have missed its peak, so it must not wear down what a death has taught.
    sampled: bool = False
    # Stands for the user's functions in the task. With the prefix, it makes the kind.
    code: Hashable = None

    @classmethod
    def of(cls, prefix: str, code: Hashable, it: Attempt) -> Observation:
        output_bytes = 0 if it.on_device else it.output_bytes or 0
        return cls(prefix, it.input_bytes, it.need_bytes or 0, output_bytes, it.need_estimated, it.sampled, code)


class Estimate(NamedTuple):
    peak_bytes: int
    output_bytes: int


class Ceiling:
    """The greatest value seen, until enough much smaller ones show that it was an outlier."""

    __slots__ = ("_forgotten", "_patience", "_quiet", "_quiet_high", "value")

    def __init__(self, patience: int) -> None:
        self.value = 0
        self._patience = patience
        self._quiet = self._quiet_high = self._forgotten = 0

    def add(self, value: int) -> None:
        if 2 * value >= self.value:
            if self._forgotten and 2 * value >= self._forgotten > 2 * self.value + _NOISE_BYTES:
                # It came back, so it was no outlier.
                self._patience *= 16
                self._forgotten = 0
            self.value = max(self.value, value)
            self._quiet = self._quiet_high = 0
            return
        self._quiet += 1
        self._quiet_high = max(self._quiet_high, value)
        if self._quiet >= self._patience:
            self._forgotten, self.value = self.value, self._quiet_high
            self._quiet = self._quiet_high = 0


class _SizeClass:
    """The attempts of one kind whose inputs are within a factor of two."""

    __slots__ = ("estimated", "exact", "input_bytes", "output")

    def __init__(self) -> None:
        self.input_bytes = 0
        self.exact: Ceiling | None = None
        self.estimated = Ceiling(patience=12)
        self.output = Ceiling(patience=12)

    def add(self, seen: Observation) -> None:
        self.input_bytes = max(self.input_bytes, seen.input_bytes)
        self.output.add(seen.output_bytes)
        peak = max(0, seen.need_bytes - seen.output_bytes)
        if seen.sampled:
            peak = max(peak, (self.exact or self.estimated).value)
        if not seen.estimated:
            self.exact = self.exact or Ceiling(patience=12)
            self.exact.add(peak)
        elif self.exact is None:
            self.estimated.add(peak)
        elif 2 * peak < self.exact.value:
            self.exact.add(peak)

    def estimate(self, input_bytes: int) -> Estimate:
        scale = max(1.0, input_bytes / max(self.input_bytes, _SMALL_INPUT_BYTES))
        return Estimate(int((self.exact or self.estimated).value * scale), int(self.output.value * scale))


def size_class(input_bytes: int) -> int:
    return (input_bytes // _SMALL_INPUT_BYTES).bit_length()


def _add(classes: dict[int, _SizeClass], seen: Observation) -> None:
    if (index := size_class(seen.input_bytes)) not in classes:
        classes[index] = _SizeClass()
    classes[index].add(seen)


class Knowledge:
    def __init__(self, earlier: Iterable[Observation] = ()) -> None:
        # A stored run knows only prefixes. Each kind starts from what it has for that prefix.
        self._earlier: dict[str, dict[int, _SizeClass]] = {}
        self._kinds: dict[tuple[str, Hashable], dict[int, _SizeClass]] = {}
        self._names: dict[Hashable, set[tuple[str, Hashable]]] = {}
        for seen in earlier:
            _add(self._earlier.setdefault(seen.prefix, {}), seen)

    def learn(self, seen: Observation, function: Hashable = None) -> None:
        kind = (seen.prefix, seen.code)
        # Put last, so that the kinds longest unused are forgotten first.
        self._kinds[kind] = classes = self._kinds.pop(kind, None) or deepcopy(self._earlier.get(seen.prefix, {}))
        _add(classes, seen)
        keep_newest(self._kinds)
        if function is not None and len(names := self._names.setdefault(function, set())) < 16:
            names.add(kind)
            keep_newest(self._names)

    def estimate(self, prefix: str, input_bytes: int, code: Hashable = None) -> Estimate | None:
        """None where nothing comparable has been measured."""
        if not (classes := self._kinds.get((prefix, code)) or self._earlier.get(prefix)):
            return None
        index = size_class(input_bytes)
        if index in classes:
            return classes[index].estimate(input_bytes)
        below = max((known for known in classes if index - _FURTHEST_CLASSES <= known < index), default=0)
        above = min((known for known in classes if known > index), default=0)
        found = [classes[known].estimate(input_bytes) for known in (below, above) if known]
        return min(found, key=sum, default=None)

    def estimate_by_function(self, function: Hashable, input_bytes: int) -> Estimate | None:
        """For a new name on a function that has been light under every earlier name."""
        kinds = self._names.get(function, ())
        found = [estimate for prefix, code in kinds if (estimate := self.estimate(prefix, input_bytes, code))]
        if len(found) < _NAMES_TO_TRUST:
            return None
        worst = max(found, key=sum)
        return worst if sum(worst) <= _LIGHT_BYTES else None
