from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.core.waiting import WaitingTasks


@given(
    st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=40),
    st.sets(st.integers(0, 3)),
    st.randoms(),
)
def test_all_but_the_refused_waiting_leave_in_order_of_priority(entries, refused, random):
    waiting = WaitingTasks()
    items = list(enumerate(entries))
    for item in random.sample(items, len(items)):
        waiting.add(item, group=item[1][0], priority=item[0])
    for item in items:
        if item[1][1]:
            waiting.discard(item)
    live = [item for item in items if not item[1][1]]
    taken, look_past = [], []

    def take(item):
        if item[1][0] in refused:
            look_past.append(item[1][0])
            return False
        waiting.discard(item)
        taken.append(item)
        return True

    waiting.offer(take, lambda: True, look_past=100)
    assert taken == [item for item in live if item[1][0] not in refused]
    assert len(look_past) == len(set(look_past))
    refused.clear()
    waiting.offer(take, lambda: True, look_past=100)
    assert sorted(taken) == live
