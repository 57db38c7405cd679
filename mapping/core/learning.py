"""What each kind of task needs, learned from its attempts in relation to their input."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from copy import deepcopy
from typing import NamedTuple

from dask_ballast.monitor.bounded import keep_newest
from dask_ballast.monitor.messages import Attempt

# Inputs below this size are within measurement noise, so they do not predict a task's memory.
_SMALL_INPUT_BYTES = 2**20
# A measurement is scaled up by at most this many doublings of the input: its error grows as much.
_FURTHEST_CLASSES = 2
_NOISE_BYTES = 8 * 2**20
# A function that needed at most this much under this many kinds passes its estimate on to a new kind.
_LIGHT_BYTES = 32 * 2**20
_NAMES_TO_TRUST = 2


class Observation(NamedTuple):
    prefix: str
    input_bytes: int
    need_bytes: int
    output_bytes: int
    # The need is this task's share of memory that was measured for several tasks together.
    estimated: bool
    # The peak was sampled and may be too low, so it must not lower an estimate, such as one from a death.
    sampled: bool = False
    # A digest of the user's functions in the task. The prefix and this digest identify the kind.
    code: Hashable = None

    @classmethod
    def of(cls, prefix: str, code: Hashable, attempt: Attempt) -> Observation:
        output_bytes = 0 if attempt.on_device else attempt.output_bytes or 0
        return cls(
            prefix,
            attempt.input_bytes,
            attempt.need_bytes or 0,
            output_bytes,
            attempt.need_estimated,
            attempt.sampled,
            code,
        )


class Estimate(NamedTuple):
    peak_bytes: int
    output_bytes: int


class RecentMax:
    """The greatest value seen, until enough much smaller ones show that it was an outlier."""

    __slots__ = ("_dropped_max", "_patience", "_small_count", "_small_max", "value")

    def __init__(self, patience: int) -> None:
        self.value = 0
        self._patience = patience
        self._small_count = self._small_max = self._dropped_max = 0

    def add(self, value: int) -> None:
        if 2 * value >= self.value:
            if self._dropped_max and 2 * value >= self._dropped_max > 2 * self.value + _NOISE_BYTES:
                # The dropped maximum has recurred, so it was not an outlier.
                self._patience *= 16
                self._dropped_max = 0
            self.value = max(self.value, value)
            self._small_count = self._small_max = 0
            return
        self._small_count += 1
        self._small_max = max(self._small_max, value)
        if self._small_count >= self._patience:
            self._dropped_max, self.value = self.value, self._small_max
            self._small_count = self._small_max = 0


class _SizeClass:
    """The attempts of one kind whose inputs are within a factor of two."""

    __slots__ = ("estimated", "exact", "input_bytes", "output")

    def __init__(self) -> None:
        self.input_bytes = 0
        self.exact: RecentMax | None = None
        self.estimated = RecentMax(patience=12)
        self.output = RecentMax(patience=12)

    def add(self, observation: Observation) -> None:
        self.input_bytes = max(self.input_bytes, observation.input_bytes)
        self.output.add(observation.output_bytes)
        peak = max(0, observation.need_bytes - observation.output_bytes)
        if observation.sampled:
            peak = max(peak, (self.exact or self.estimated).value)
        if not observation.estimated:
            self.exact = self.exact or RecentMax(patience=12)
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


def _add(classes: dict[int, _SizeClass], observation: Observation) -> None:
    if (index := size_class(observation.input_bytes)) not in classes:
        classes[index] = _SizeClass()
    classes[index].add(observation)


class Knowledge:
    def __init__(self, earlier: Iterable[Observation] = ()) -> None:
        # A profile identifies kinds by prefix alone. A new kind starts from the profile's entry for its prefix.
        self._earlier: dict[str, dict[int, _SizeClass]] = {}
        self._kinds: dict[tuple[str, Hashable], dict[int, _SizeClass]] = {}
        self._kinds_by_function: dict[Hashable, set[tuple[str, Hashable]]] = {}
        for observation in earlier:
            _add(self._earlier.setdefault(observation.prefix, {}), observation)

    def learn(self, observation: Observation, function: Hashable = None) -> None:
        kind = (observation.prefix, observation.code)
        # Put last, so that the kinds longest unused are forgotten first.
        self._kinds[kind] = classes = self._kinds.pop(kind, None) or deepcopy(self._earlier.get(observation.prefix, {}))
        _add(classes, observation)
        keep_newest(self._kinds)
        if function is not None and len(names := self._kinds_by_function.setdefault(function, set())) < 16:
            names.add(kind)
            keep_newest(self._kinds_by_function)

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
        """The estimate for a new kind whose function needed little memory in every earlier kind."""
        kinds = self._kinds_by_function.get(function, ())
        found = [estimate for prefix, code in kinds if (estimate := self.estimate(prefix, input_bytes, code))]
        if len(found) < _NAMES_TO_TRUST:
            return None
        worst = max(found, key=sum)
        return worst if sum(worst) <= _LIGHT_BYTES else None
