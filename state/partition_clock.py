"""The time of one sequence of rows, and which rows of its next batch are ahead of that time."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, kernel
from driftgrid.state.time_breaks import (
    MAX_VOTE_MARGIN,
    MIN_VOTE_MARGIN,
    count_support,
    find_breaks,
    find_outvoted_rows,
    find_unconfirmed_break,
    get_confirmed_time,
    get_median,
    has_same_rate,
    is_ascending,
    is_descending,
    is_followed_in_order,
)

# The accepted rows with which the next ones are compared.
_CONTEXT_SIZE = 4096
# The rows from which the time is derived, and by which a batch is searched in detail.
_WINDOW_SIZE = 512


class PartitionClock(NamedTuple):
    time: float  # that the partition has reached
    context: Floats  # the times of its latest accepted rows


class Verdicts(NamedTuple):
    """The rows of a batch that are ahead: those that later rows outvoted, and the undecided."""

    is_outvoted: Bools
    is_held: Bools
    support: int  # of the held rows


def create_clock(time: float = -math.inf) -> PartitionClock:
    return PartitionClock(time, np.empty(0))


def judge_rows(
    clock: PartitionClock, times: Floats, stream_time: float, tolerance: float
) -> Verdicts | None:
    """`stream_time` is one that any partition has reached. Return None if no row is ahead."""
    if not _has_jump(times, clock.time, tolerance):
        return None
    order = slice(None, None, -1 if is_descending(times) else 1)
    times = times[order]
    stream_time = max(clock.time, stream_time, get_confirmed_time(times, MAX_VOTE_MARGIN))
    time_break = find_unconfirmed_break(
        clock.context, times, stream_time, tolerance, lambda _: MAX_VOTE_MARGIN
    )
    if not (is_ahead := times > time_break.limit).any():
        return None
    support, is_outvoted = count_support(is_ahead), np.zeros(len(times), np.bool_)
    # In an unordered batch with a real gap, the rows that follow one say nothing about it.
    if support < MIN_VOTE_MARGIN and (
        is_followed_in_order(times, is_ahead) or not has_same_rate(times, time_break)
    ):
        is_outvoted = find_outvoted_rows(is_ahead)
        is_outvoted[~is_ahead] = _find_overtaken_rows(times[~is_ahead], clock.time, tolerance)
    return Verdicts(is_outvoted[order], (is_ahead & ~is_outvoted)[order], support)


def advance_clock(clock: PartitionClock, times: Floats) -> PartitionClock:
    """Advance to the latest of the accepted `times`, except those that later rows contradict."""
    if not len(times):
        return clock
    context = np.concatenate([clock.context, times[-_CONTEXT_SIZE:]])[-_CONTEXT_SIZE:]
    window, max_time = context[-_WINDOW_SIZE:], float(times.max())
    if max_time <= clock.time or (max_time == window[-1] and (window[1:] >= window[:-1]).all()):
        return PartitionClock(max(clock.time, max_time), context)
    start_time = max(clock.time, get_median(window[-2 * MIN_VOTE_MARGIN - 1 :]))
    earlier = np.concatenate([clock.context, times])[:-_WINDOW_SIZE]
    window = np.concatenate([earlier[earlier > start_time], window])
    window = window[::-1] if is_descending(window) else window
    for time_break in find_breaks(window, start_time, 0.0):
        is_ahead = window > time_break.limit
        if count_support(is_ahead) < min(int(is_ahead.sum()), MIN_VOTE_MARGIN):
            return PartitionClock(max(clock.time, time_break.time), context)
    return PartitionClock(max(clock.time, float(window.max())), context)


def _find_overtaken_rows(times: Floats, start_time: float, tolerance: float) -> Bools:
    """The rows that were ahead where they are in an ordered batch, though not by its end."""
    is_outvoted = np.zeros(len(times), np.bool_)
    for start in range(0, len(times), _WINDOW_SIZE) if is_ascending(times) else ():
        window = times[start : start + 2 * _WINDOW_SIZE]
        start_time = max(start_time, get_median(window))
        is_ahead = window > next(find_breaks(window, start_time, tolerance)).limit
        # Rows that only precede a run of late ones are not ahead.
        if not is_ahead[:MIN_VOTE_MARGIN].all() and count_support(is_ahead) < MIN_VOTE_MARGIN:
            is_outvoted[start : start + len(window)] |= find_outvoted_rows(is_ahead)
    return is_outvoted


@kernel
def _has_jump(times: Floats, max_time: float, tolerance: float) -> bool:
    """Whether a time exceeds `max_time` and all earlier times by more than `tolerance`."""
    for time in times:
        if time > max_time + tolerance:
            return True
        max_time = max(max_time, time)
    return False
