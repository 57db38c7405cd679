"""When Dask's nanny may kill a worker whose memory overflows. The worker is this process, far over its limit."""

import os
from types import SimpleNamespace

import pytest

from dask_ballast.monitor.deaths import nanny_probe
from dask_ballast.monitor.memory.overflow import Overflowing

LIMIT = 10**6


class FakeNanny:
    pid = os.getpid()
    memory_manager = SimpleNamespace(memory_limit=LIMIT, memory_terminate_fraction=1.0)


def checks_let_through(monkeypatch, states):
    nanny, reached = FakeNanny(), []
    check = nanny_probe._MemoryCheck(nanny)
    for number, state in enumerate(states):
        monkeypatch.setattr(nanny_probe, "overflowing", lambda pid, state=state: state)
        check(lambda number=number: reached.append(number))
    return reached


@pytest.mark.parametrize("state", [None, Overflowing(2 * LIMIT, has_room=True), Overflowing(LIMIT + 1, has_room=False)])
def test_a_worker_that_overflow_cannot_save_is_left_to_dask_at_once(monkeypatch, state):
    assert checks_let_through(monkeypatch, [state]) == [0]


def test_pages_of_files_do_not_count(monkeypatch):
    assert checks_let_through(monkeypatch, [Overflowing(LIMIT, has_room=False)] * 50) == []


def test_the_pager_gets_twenty_checks_in_a_row_to_move_a_small_excess(monkeypatch):
    over, under = Overflowing(LIMIT + 1, has_room=True), Overflowing(LIMIT, has_room=True)
    assert checks_let_through(monkeypatch, [over] * 20 + [under] + [over] * 21) == [41]
