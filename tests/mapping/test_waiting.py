from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.core.waiting import WaitingTasks


@given(
    st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=40),
    st.sets(st.integers(0, 3)),
    st.randoms(),
)
def test_all_but_the_refused_lanes_leave_in_order_of_priority(entries, refused, random):
    lanes = WaitingTasks()
    items = list(enumerate(entries))
    for item in random.sample(items, len(items)):
        lanes.add(item, lane=item[1][0], priority=item[0])
    for item in items:
        if item[1][1]:
            lanes.discard(item)
    live = [item for item in items if not item[1][1]]
    taken, refusals = [], []

    def take(item):
        if item[1][0] in refused:
            refusals.append(item[1][0])
            return False
        lanes.discard(item)
        taken.append(item)
        return True

    lanes.offer(take, lambda: True, refusals=100)
    assert taken == [item for item in live if item[1][0] not in refused]
    assert len(refusals) == len(set(refusals))
    refused.clear()
    lanes.offer(take, lambda: True, refusals=100)
    assert sorted(taken) == live
