"""Which results go to disk, in Dask's own spill buffer."""

import threading

import numpy as np
import pytest
from distributed.spill import SpillBuffer

from dask_ballast.mapping.guard.eviction import Eviction
from dask_ballast.monitor.patches import Patches


@pytest.fixture
def buffer(tmp_path):
    """It has room for three results."""
    return SpillBuffer(str(tmp_path), target=3500)


def guarded(buffer, in_use):
    (eviction := Eviction(buffer, lambda: in_use)).wrap(Patches())
    return eviction


def test_a_tasks_inputs_are_not_written_again_as_they_are_read(buffer):
    guarded(buffer, in_use := set())
    buffer.update({key: np.zeros(1000, np.uint8) for key in "abcdefgh"})
    in_use.update("abcde")
    assert [len(buffer[key]) for key in "abcde"] == [1000] * 5
    assert set(buffer.fast) == set("abcde")
    assert buffer.cumulative_metrics["disk-write", "count"] == 8
    assert buffer.evict() == -1


def test_what_is_kept_or_cannot_be_pickled_is_passed_over(buffer):
    eviction = guarded(buffer, ())
    buffer.update(kept=np.zeros(1000, np.uint8), lock=threading.Lock(), other=np.zeros(1000, np.uint8))
    with eviction.keeping({"kept"}):
        assert [buffer.evict(), buffer.evict()] == [1000, -1]
    assert set(buffer.slow) == {"other"}
