from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.strategies.omega import Omega, Piece
from dask_ballast.mapping.strategies.strategy import Worker


def scan(sizes, holders, balancing=True, bytes_per_second=1e-9, lost=None):
    """Each piece takes one tick. Returns the ticks, who scanned each piece, and the hand-overs."""
    omega = Omega(lambda fragment: [name for name in holders[fragment] if name != lost], balancing, bytes_per_second)
    for fragment, size in enumerate(sizes):
        for number in range(size):
            omega.add(Piece((fragment, number), fragment, 100), holders[fragment][0])
    workers = {name: Worker(name, 0, free_slots=1) for name, *_ in holders if name != lost}
    if lost:
        omega.lost(lost)
    scanned, ticks = [], 0
    while True:
        for piece, name in omega.deal(list(workers.values())):
            scanned.append((piece.key, name))
            workers[name].assigned, workers[name].free_slots = 1, 0
        if not (busy := [worker for worker in workers.values() if worker.assigned]):
            return ticks, scanned, omega.hand_overs
        ticks += 1
        for worker in busy:
            omega.scanned(worker.name, 1.0)
            worker.assigned, worker.free_slots = 0, 1


def test_a_dry_worker_takes_half_of_the_rest_from_its_own_copy():
    ticks, _, (first, *_) = scan([80, 20], ["ab", "ba"])
    assert ticks == 50
    assert first == ("a", "b", 30, 0, False)
    assert scan([80, 20], ["ab", "ba"], balancing=False)[0] == 80


def test_another_group_helps_only_when_the_transfer_pays():
    assert scan([80, 20], ["a", "b"], bytes_per_second=50)[2] == []
    _, _, (first, *_) = scan([80, 20], ["a", "b"], bytes_per_second=1000)
    assert first.moved_bytes == 100 * first.pieces
    assert 25 < first.pieces < 30


@given(st.lists(st.integers(0, 40), min_size=4, max_size=4), st.booleans(), st.sampled_from([None, *"abcd"]))
def test_every_piece_is_scanned_once_by_a_holder(sizes, balancing, lost):
    holders = ["ab", "ba", "cd", "dc"]
    _, scanned, _ = scan(sizes, holders, balancing, lost=lost)
    assert Counter(key for key, _ in scanned) == {(at, n): 1 for at, size in enumerate(sizes) for n in range(size)}
    assert all(name in holders[fragment] and name != lost for (fragment, _), name in scanned)
