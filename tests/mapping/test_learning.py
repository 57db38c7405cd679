from dask_ballast.mapping.core.learning import Knowledge, Observation
from dask_ballast.monitor.bounded import MOST_KINDS

MB = 2**20


def seen(need, inputs=0, output=0, shared=False, prefix="f"):
    return Observation(prefix, inputs * MB, need * MB, output * MB, shared)


def peak(knowledge, inputs=0):
    return knowledge.estimate("f", inputs * MB).peak_bytes / MB


def test_the_output_is_not_counted_twice():
    assert Knowledge([seen(100, output=30)]).estimate("f", 0) == (70 * MB, 30 * MB)


def test_need_grows_with_the_input():
    assert peak(Knowledge([seen(30, inputs=10)]), inputs=40) == 120


def test_small_inputs_stay_light_beside_large_ones():
    knowledge = Knowledge([seen(30, inputs=10), seen(600, inputs=200)])
    assert (peak(knowledge, 10), peak(knowledge, 20), peak(knowledge, 200)) == (30, 60, 600)


def test_small_inputs_say_nothing_of_large_ones():
    assert Knowledge([seen(1), seen(30, inputs=10)]).estimate("f", 500 * MB) is None


def test_one_outlier_is_forgotten_and_a_second_is_not():
    knowledge = Knowledge([seen(600), *[seen(10)] * 12])
    assert peak(knowledge) == 10
    for observation in [seen(600), *[seen(10)] * 100]:
        knowledge.learn(observation)
    assert peak(knowledge) == 600


def test_a_peak_measured_alone_outranks_those_measured_in_company():
    assert peak(Knowledge([seen(900, shared=True), seen(200), seen(800, shared=True)])) == 200


def test_a_function_is_trusted_only_when_it_was_light_under_several_names():
    knowledge = Knowledge()
    knowledge.learn(seen(1, prefix="a"), "step")
    assert knowledge.estimate_by_function("step", 0) is None
    knowledge.learn(seen(2, prefix="b"), "step")
    assert knowledge.estimate_by_function("step", 0).peak_bytes == 2 * MB
    knowledge.learn(seen(500, prefix="c"), "step")
    assert knowledge.estimate_by_function("step", 0) is None


def test_peaks_that_sampling_may_have_missed_do_not_wear_down_a_deaths_lesson():
    knowledge = Knowledge([Observation("kind", 0, 500 * 10**6, 0, False)])
    for _ in range(50):
        knowledge.learn(Observation("kind", 0, 10**6, 0, False, sampled=True))
    assert knowledge.estimate("kind", 0).peak_bytes == 500 * 10**6


def test_functions_of_one_name_start_from_the_profile_and_then_go_their_own_ways():
    knowledge = Knowledge([seen(100)])
    knowledge.learn(seen(900)._replace(code="hungry"))
    assert [knowledge.estimate("f", 0, code).peak_bytes for code in ("hungry", "other")] == [900 * MB, 100 * MB]


def test_the_kinds_longest_unused_are_forgotten():
    knowledge = Knowledge()
    for number in range(3 * MOST_KINDS):
        knowledge.learn(seen(1, prefix=f"once{number}"), function=number)
        knowledge.learn(seen(100))
    assert knowledge.estimate("once0", 0) is None
    assert knowledge.estimate("f", 0).peak_bytes == 100 * MB
    assert sum(knowledge.estimate(f"once{number}", 0) is not None for number in range(3 * MOST_KINDS)) <= MOST_KINDS
