"""The rule by which no minority of rows moves a stream's time.

A *break* is a time after which the rows become much rarer, or stop, for longer than a tolerance.
The rows beyond it are *ahead*. They are a real gap only if the rows that follow them agree.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, kernel

# The margin by which rows must outnumber others to confirm a gap, or to reject rows that are ahead.
MIN_VOTE_MARGIN = 16
# This margin confirms any gap.
MAX_VOTE_MARGIN = 10_000
# In between, the margin is this fraction of the weight that the gap would decay away.
_CONFIRMING_WEIGHT_FRACTION = 0.05
# After a break, the rate of rows is below that before it by this factor.
_RATE_DROP_FACTOR = 4
# The interval between rows is measured over this many. No break is shorter than twice as many.
_ROW_LAG = 32
_MAX_STEP_COUNT = 256


class TimeBreak(NamedTuple):
    time: float  # of the last row before it
    limit: float  # a later row is ahead
    length: float  # up to the first row that is ahead


def find_breaks(
    times: Floats, start_time: float, tolerance: float, sorted_times: Floats | None = None
) -> Iterator[TimeBreak]:
    """Yield the breaks from `start_time` on. The last follows all rows, and has infinite length.

    `times` are in the order of the input. Rows out of order widen `tolerance`.
    """
    tolerance = max(tolerance, 2 * _get_typical_step(times[times <= start_time], np.abs))
    sorted_times = np.sort(times) if sorted_times is None else sorted_times
    index = max(int(sorted_times.searchsorted(start_time, "right")) - 1, 0)
    while index < len(times):
        time, limit = _find_next_break(sorted_times, index, tolerance)
        index = int(sorted_times.searchsorted(limit, "right"))
        next_time = float(sorted_times[index]) if index < len(times) else math.inf
        yield TimeBreak(time, limit, next_time - time)


def find_unconfirmed_break(
    context: Floats,
    times: Floats,
    stream_time: float,
    tolerance: float,
    get_min_support: Callable[[TimeBreak], float],
) -> TimeBreak:
    """The first break after `stream_time` whose gap `times` do not confirm.

    `context` has the times of the accepted rows that preceded them.
    """
    all_times = np.concatenate([context, [stream_time], times])
    return next(
        time_break
        for time_break in find_breaks(all_times, stream_time, tolerance)
        if count_support(times > time_break.limit) < get_min_support(time_break)
    )


def compute_weight(times: Floats, time: float, half_life: float) -> float:
    """The decayed count at `time` of the rows up to then, to within a millionth of a row each."""
    ages = time - times[(times <= time) & (times >= time - 20 * half_life)]
    return float(np.exp2(-ages / half_life).sum())


def compute_min_support(weight: float, gap_length: float, half_life: float) -> float:
    """The support that confirms a gap in a stream whose decayed row count is `weight`."""
    lost_weight = weight * (1 - 2.0 ** (-gap_length / half_life))
    return min(max(_CONFIRMING_WEIGHT_FRACTION * lost_weight, MIN_VOTE_MARGIN), MAX_VOTE_MARGIN)


def get_finite_half_life(half_life: float, max_ahead: float) -> float:
    """Without decay, the half-life whose default interval gives that `max_ahead`."""
    return half_life if math.isfinite(half_life) else 2 * max_ahead


def get_confirmed_time(times: Floats, min_support: int) -> float:
    """A time that has `min_support` among the last of `times`, or -inf if they are too few."""
    if len(times) < 2 * min_support:
        return -math.inf
    return float(np.partition(times[-2 * min_support :], min_support // 2)[min_support // 2])


def count_support(is_ahead: Bools) -> int:
    """The largest margin by which the rows that are ahead outnumber the others in any suffix."""
    return int(np.cumsum(np.where(is_ahead[::-1], 1, -1)).max(initial=0))


def find_outvoted_rows(is_ahead: Bools) -> Bools:
    """The rows that are ahead, and that later rows outnumber, with the rest of their run."""
    margins = np.cumsum(np.where(is_ahead, 1, -1))
    earlier_minima = np.minimum(np.minimum.accumulate(margins), 0)
    later_minima = np.minimum.accumulate(margins[::-1])[::-1]
    return np.asarray(is_ahead & (earlier_minima - later_minima >= MIN_VOTE_MARGIN))


def has_same_rate(times: Floats, time_break: TimeBreak) -> bool:
    """Whether the rows that are ahead come at about the rate of those before the break."""
    earlier, later = np.sort(times[times <= time_break.time]), times[times > time_break.limit]
    row_count = min(len(later) // 2, len(earlier) - 1)
    if 2 * row_count < MIN_VOTE_MARGIN:
        return False
    spans = earlier[-1] - earlier[-1 - row_count], np.ptp(np.sort(later)[: row_count + 1])
    return bool(max(spans) <= _RATE_DROP_FACTOR * min(spans))


def is_followed_in_order(times: Floats, is_ahead: Bools) -> bool:
    """Whether the other rows advance, from the first row that is ahead on."""
    first_index = int(is_ahead.argmax())
    return is_ascending(times[first_index:][~is_ahead[first_index:]])


def is_descending(times: Floats) -> bool:
    """Whether the rows come newest first, so that the rows that follow one are before it."""
    return _get_typical_step(times, np.sign) < 0 and is_ascending(-times)


def is_ascending(times: Floats) -> bool:
    """Whether time advances from each eighth of the rows to the next."""
    if len(times) < _ROW_LAG:
        return False
    medians = np.median(times[: len(times) // 8 * 8].reshape(8, -1), axis=1)
    return bool((np.diff(medians) >= 0).all())


def get_median(values: Floats) -> float:
    """The lower median, which is one of `values`. On few values `np.median` is ten times slower."""
    index = (len(values) - 1) // 2
    return float(np.partition(values, index)[index])


def _get_typical_step(times: Floats, transform: np.ufunc) -> float:
    """The median of `transform` of the differences between times `_ROW_LAG` rows apart."""
    if len(times) < 2 * _ROW_LAG:
        return 0.0
    stride = len(times) // _MAX_STEP_COUNT + 1
    return get_median(transform(times[_ROW_LAG::stride] - times[:-_ROW_LAG:stride]))


@kernel
def _find_next_break(times: Floats, index: int, tolerance: float) -> tuple[float, float]:
    """Return the `time` and `limit` of the first break from `index` on in the sorted `times`."""
    while True:
        time, lag = times[index], min(_ROW_LAG, index // 2)
        # One of the two spans may hold an earlier gap.
        span = min(time - times[index - lag], times[index - lag] - times[index - 2 * lag])
        window = max(tolerance, 2 * span * _ROW_LAG / max(lag, 1))
        row_count = index + 1 - np.searchsorted(times, time - window)
        next_index = index + max(row_count // _RATE_DROP_FACTOR, 1)
        if next_index >= len(times) or times[next_index] > time + window:
            last_index = np.searchsorted(times, time + window / _RATE_DROP_FACTOR, "right") - 1
            return times[last_index], times[last_index] + window
        index = (index + next_index + 1) // 2
