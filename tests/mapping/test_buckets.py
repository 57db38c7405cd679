from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dask_ballast.mapping.strategies.buckets import apportion, assign, bucket_of
from dask_ballast.mapping.strategies.criteria import AvailableMemory, Criteria, MaxMemory
from dask_ballast.mapping.strategies.strategy import Demand, Worker

GB = 10**9
NO_DEMAND = Demand({}, 0)
shares = st.lists(st.floats(0.001, 1000), min_size=1, max_size=12).map(
    lambda xs: {f"w{i}": x for i, x in enumerate(xs)}
)


def test_the_table_of_the_thesis():
    workers = [Worker(f"n{index}", (8 if index < 3 else 16) * GB) for index in range(8)]
    table = MaxMemory().table([worker.name for worker in workers], workers, NO_DEMAND)
    small = Counter(table["n0"])
    assert small["n0"] == 50
    assert [small[f"n{index}"] for index in (1, 2)] == [4, 4]
    assert sorted(small[f"n{index}"] for index in range(3, 8)) == [8, 8, 8, 9, 9]
    assert table["n5"] == ["n5"] * 100


@given(shares)
def test_apportioning_gives_each_its_quota_to_within_one(weights):
    counts = apportion(weights)
    assert sum(counts.values()) == 100
    assert all(abs(counts[name] - 100 * weight / sum(weights.values())) < 1 for name, weight in weights.items())


@given(shares, shares)
def test_a_new_table_moves_no_more_buckets_than_it_must(before, after):
    old_counts, new_counts = apportion(before), apportion(after)
    old = assign(old_counts)
    new = assign(new_counts, old)
    assert Counter(new) == +Counter(new_counts)
    assert sum(a != b for a, b in zip(old, new, strict=True)) == (Counter(old_counts) - Counter(new_counts)).total()


def test_a_worker_without_memory_left_keeps_nothing():
    workers = [Worker("full", GB, held_bytes=2 * GB), Worker("free", GB)]
    assert AvailableMemory().table(["full"], workers, NO_DEMAND) == {"full": ["free"] * 100}


def test_when_no_metric_is_positive_work_stays_at_home():
    workers = [Worker("a", GB), Worker("b", GB)]
    assert Criteria(lambda worker: -1).table(["b"], workers, NO_DEMAND) == {"b": ["b"] * 100}


def test_keys_spread_over_all_buckets():
    counts = Counter(bucket_of(("x", index)) for index in range(10_000))
    assert len(counts) == 100
    assert max(counts.values()) < 150
