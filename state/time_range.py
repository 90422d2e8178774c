"""The times that an input covers, without a minority of rows whose clocks are wrong."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats
from driftgrid.state.time_breaks import (
    MIN_VOTE_MARGIN,
    TimeBreak,
    compute_min_support,
    compute_weight,
    count_support,
    find_breaks,
    get_confirmed_time,
    has_same_rate,
    is_descending,
    is_followed_in_order,
)

# A larger fraction beyond a break is a real gap, unless it is scattered among ordered rows.
_MAX_MINORITY_FRACTION = 0.1
_MIN_SCATTERED_RUN_COUNT = 3
# One run of wrong times may be this much of the sample of a stream that continues.
_MAX_RUN_FRACTION = 0.3
# A gap of which the input has this many, such as a night, is no break.
_RECURRING_GAP_COUNT = 3


class TimeRange(NamedTuple):
    start: float  # an earlier row counts in the first snapshot
    end: float
    limit: float  # a later row is ahead

    def contains(self, times: Floats) -> Bools:
        return np.asarray((times >= self.start) & (times <= self.limit))


def drop_distant_times(times: Floats, *, is_complete: bool) -> Floats:
    """Drop a minority that is so far from the others that it would distort their duration.

    Only the sample of a complete input can confirm a gap, since later rows may refute it.
    """
    low, high = np.quantile(times, [_MAX_RUN_FRACTION, 1 - _MAX_RUN_FRACTION]).tolist()
    tolerance = high - low
    if not 0 < tolerance < max(low - times.min(), times.max() - high):
        return times
    time_range = find_time_range(times, tolerance, tolerance if is_complete else None)
    return times[time_range.contains(times)]


def find_time_range(times: Floats, tolerance: float, half_life: float | None) -> TimeRange:
    """`times` are a sample, in the order of the input, that includes its first and last rows.

    Without a `half_life`, no gap is confirmed.
    """
    times = times[::-1] if is_descending(times) else times
    sorted_times = np.sort(times)
    limit = _find_limit(times, sorted_times, tolerance, half_life)
    start = -_find_limit(-times[::-1], -sorted_times[::-1], tolerance, half_life)
    if sorted_times[0] < start:
        start = float(times[times >= start].min())
    return TimeRange(start, float(times[times <= limit].max()), limit)


def _find_limit(
    times: Floats, sorted_times: Floats, tolerance: float, half_life: float | None
) -> float:
    start_time = float(sorted_times[(len(times) - 1) // 2])
    max_fraction = _MAX_RUN_FRACTION if half_life is None else _MAX_MINORITY_FRACTION
    if half_life is not None:
        # This is more than any gap needs.
        support = max(len(times) // 16, MIN_VOTE_MARGIN)
        start_time = max(start_time, get_confirmed_time(times, support))

    def find_first_limit(tolerance: float, is_minority: Callable[[Bools], bool]) -> float:
        return next(
            time_break.limit
            for time_break in find_breaks(times, start_time, tolerance, sorted_times)
            if math.isinf(time_break.length)
            or (
                is_minority(times > time_break.limit)
                and not (half_life and _is_confirmed(times, time_break, half_life))
            )
        )

    limit = find_first_limit(
        max(tolerance, 2 * _get_recurring_gap(sorted_times, max_fraction)),
        lambda is_ahead: is_ahead.mean() <= max_fraction,
    )
    scattered_limit = find_first_limit(tolerance, lambda is_ahead: _is_scattered(times, is_ahead))
    return min(limit, scattered_limit) if sorted_times[-1] > scattered_limit else limit


def _is_confirmed(times: Floats, time_break: TimeBreak, half_life: float) -> bool:
    """No more rows will vote, so a stream that resumes at its rate needs only no contradiction."""
    is_ahead, weight = times > time_break.limit, compute_weight(times, time_break.time, half_life)
    support = count_support(is_ahead)
    if support >= compute_min_support(weight, time_break.length, half_life):
        return True
    is_contradicted = support < MIN_VOTE_MARGIN and is_followed_in_order(times, is_ahead)
    return not is_contradicted and has_same_rate(times, time_break)


def _is_scattered(times: Floats, is_ahead: Bools) -> bool:
    """Whether the rows that are ahead recur among rows that are in order."""
    run_count = np.count_nonzero(is_ahead[:-1] & ~is_ahead[1:])
    return int(run_count) >= _MIN_SCATTERED_RUN_COUNT and is_followed_in_order(times, is_ahead)


def _get_recurring_gap(sorted_times: Floats, max_fraction: float) -> float:
    """Between the outer `max_fraction`s. It also covers what a sample of ranges omits."""
    margin, rank = int(len(sorted_times) * max_fraction), -_RECURRING_GAP_COUNT
    gaps = np.diff(sorted_times[margin : len(sorted_times) - margin])
    return float(np.partition(gaps, rank)[rank]) if len(gaps) >= -rank else 0.0
