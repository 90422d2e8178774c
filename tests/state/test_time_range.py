import numpy as np
import pytest

from driftgrid.state.time_range import find_time_range
from tests.wrong_clocks import DAY

_ROW_COUNT = 20_000


def generate_times(random):
    return np.cumsum(random.exponential(1, _ROW_COUNT))


def find_ahead_rows(times, half_life=200.0):
    return times > find_time_range(times, half_life / 2, half_life).limit


REAL_TIMES = {
    "steady": generate_times,
    "dates": lambda random: DAY * np.sort(random.integers(0, 30, _ROW_COUNT)).astype(float),
    "nights": lambda random: np.sort(
        DAY * random.integers(0, 20, _ROW_COUNT) + 3600 * random.uniform(9, 17, _ROW_COUNT)
    ),
    "bursts": lambda random: np.sort(
        600 * random.integers(0, 200, _ROW_COUNT) + random.uniform(0, 5, _ROW_COUNT)
    ),
    "gap": lambda random: generate_times(random) + 30 * DAY * (np.arange(_ROW_COUNT) > 16_000),
    "late_gap": lambda random: generate_times(random) + 30 * DAY * (np.arange(_ROW_COUNT) > 19_800),
}
ORDERS = {
    "sorted": lambda random: np.arange(_ROW_COUNT),
    "newest_first": lambda random: np.arange(_ROW_COUNT)[::-1],
    "shuffled": lambda random: random.permutation(_ROW_COUNT),
    "by_device": lambda random: np.argsort(random.integers(0, 10, _ROW_COUNT), kind="stable"),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", REAL_TIMES)
def test_real_times_are_all_in_range(kind, order):
    for seed in range(3):
        random = np.random.default_rng(seed)
        times = REAL_TIMES[kind](random)[ORDERS[order](random)]
        assert find_time_range(times, 100.0, 200.0).contains(times).all()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("wrong_count", [1, 3, 1000])
def test_scattered_rows_are_ahead_in_any_order(order, wrong_count):
    random = np.random.default_rng(0)
    is_wrong = np.isin(np.arange(_ROW_COUNT), random.choice(_ROW_COUNT, wrong_count, False))
    times, indices = generate_times(random) + 30 * DAY * is_wrong, ORDERS[order](random)
    assert (find_ahead_rows(times[indices]) == is_wrong[indices]).all()


def test_one_device_of_four_is_ahead_among_ordered_rows():
    is_wrong = np.arange(_ROW_COUNT) % 4 == 0
    times = generate_times(np.random.default_rng(0)) + 30 * DAY * is_wrong
    assert (find_ahead_rows(times) == is_wrong).all()


def test_fast_device_ends_with_the_others_when_its_error_is_within_the_input():
    times = generate_times(np.random.default_rng(0))
    time_range = find_time_range(times + 3600 * (np.arange(_ROW_COUNT) % 20 == 0), 100.0, 200.0)
    # The break is located to a quarter of the tolerance.
    assert times[-2] <= time_range.end <= times[-1] + 125


def test_placeholder_date_sorted_last_is_ahead():
    times = np.append(generate_times(np.random.default_rng(0))[:-100], np.full(100, 2.5e11))
    assert np.count_nonzero(find_ahead_rows(times, half_life=2000.0)) == 100


def test_range_starts_after_a_minority_in_the_past():
    times = 1e9 + generate_times(np.random.default_rng(0))
    start = times[0]
    times[5000:5500] = 0.0
    assert find_time_range(times, 100.0, 200.0).start == start
