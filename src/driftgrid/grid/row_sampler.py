"""Selecting the rows of a batch that the sample of some snapshot may need."""

import math
from collections.abc import Sequence

import numpy as np

from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec, Roles
from driftgrid.features.rows import Rows
from driftgrid.grid.row_hashes import (
    MAX_BOUND_ERROR,
    bound_priorities,
    compute_priorities,
    hash_raw_rows,
    hash_weights,
)
from driftgrid.grid.row_sample import (
    RowOrigins,
    RowSample,
    build_sample,
    get_threshold,
    merge_duplicates,
    select_lowest,
)
from driftgrid.grid.timeline import Timeline

_MIN_CAPACITY, _MAX_CAPACITY = 1024, 4096
_MAX_SAMPLE_VALUES = 1 << 20
# No entry represents less than this fraction of `min_weight`, so a sample outlasts its cells by
# only a few half-lives.
_MIN_WEIGHT_FRACTION = 1 / 64
_NO_WEIGHTS = np.empty(0)


def get_sample_capacity(roles: Roles) -> int:
    """The number of distinct rows in the sample of a run."""
    width = max(roles.number_count + len(roles.categorical), 1)
    return min(max(_MAX_SAMPLE_VALUES // width, _MIN_CAPACITY), _MAX_CAPACITY)


def get_max_threshold(spec: ModelSpec, time: float) -> float:
    """Return a priority that no row of a sample at `time` or later reaches."""
    if not spec.min_weight or math.isinf(spec.half_life):
        return math.inf
    return -math.log2(_MIN_WEIGHT_FRACTION * spec.min_weight) - time / spec.half_life


def sample_batches(
    spec: ModelSpec,
    batches: Sequence[tuple[Rows, RowOrigins]],
    earlier: Sequence[RowSample],
    capacity: int,
) -> tuple[list[RowSample], float]:
    """Return the rows of each batch that may join `earlier` in a sample, and their threshold."""
    threshold = get_max_threshold(spec, float(batches[-1][0].times[-1]))
    threshold = min([threshold, *(sample.threshold for sample in earlier)])
    rivals, candidates = [sample.priorities for sample in earlier], []
    # The latest rows have the lowest priorities, so they exclude most of the others.
    for rows, _ in reversed(batches):
        keys, bounds = _bound_rows(spec, rows)
        indices = np.flatnonzero(bounds < threshold)
        if len(indices) > 2 * capacity:
            limit = get_threshold(select_lowest(bounds, capacity + 1), capacity) + MAX_BOUND_ERROR
            indices = np.flatnonzero(bounds < min(threshold, limit))
        weights = None if rows.weights is None else rows.weights[indices]
        priorities = compute_priorities(keys[indices], rows.times[indices], weights, spec.half_life)
        candidates.append((indices, keys[indices], priorities))
        rivals.append(priorities)
        if sum(map(len, rivals)) > 2 * capacity or len(indices) > capacity:
            rivals = [select_lowest(np.concatenate(rivals), capacity + 1)]
            threshold = min(threshold, get_threshold(rivals[0], capacity))
    samples = []
    for batch, (indices, keys, priorities) in zip(batches, candidates[::-1], strict=True):
        if len(selected := np.flatnonzero(priorities < threshold)):
            samples.append(_sample_rows(spec, *batch, indices[selected], keys[selected]))
    return samples, threshold


def sample_periods(
    spec: ModelSpec, rows: Rows, ticks: Ints, origins: RowOrigins
) -> tuple[RowSample, Ints]:
    """Return the rows that a snapshot may need, and their ticks as `select_needed_entries` does."""
    keys, bounds = _bound_rows(spec, rows)
    indices, due_ticks = select_needed_entries(spec, bounds, ticks)
    sample = _sample_rows(spec, rows, origins, indices, keys[indices])
    return sample, match_due_ticks(spec, sample, due_ticks)


def match_due_ticks(spec: ModelSpec, sample: RowSample, due_ticks: Ints) -> Ints:
    """Return the ticks of `sample`, given those that it had before `merge_duplicates`."""
    if sample.size == len(due_ticks):
        return due_ticks
    # An entry's own tick is at or after the one at which its period is due, and before the next.
    ticks = Timeline(spec).to_ticks(sample.rows.times)
    return due_ticks[due_ticks.searchsorted(ticks, "right") - 1]


def select_needed_entries(spec: ModelSpec, priorities: Floats, ticks: Ints) -> tuple[Ints, Ints]:
    """Return the indices of the entries to retain, by period, and the tick at which each is due.

    An entry is dropped if enough others, up to the end of its period, have lower priorities. Those
    may be from `bound_priorities`. All entries of a period are due at one tick, so that a shard
    merges them in one step.
    """
    count = get_sample_capacity(spec.roles) + 1
    order, edges, due_ticks = _group_by_period(ticks, Timeline(spec).period or 0)
    if len(order):
        priorities = priorities[order]
    limits, lowest, start = np.full(len(due_ticks), math.inf), priorities[:0], 0
    # Short periods share a limit, which bounds the number of steps.
    for index in np.flatnonzero(np.diff(edges // (count // 2))).tolist():
        stop = edges[index + 1]
        lowest = np.append(lowest, select_lowest(priorities[start:stop], count))
        lowest, start = select_lowest(lowest, count), stop
        limits[index] = get_threshold(lowest, count - 1) + MAX_BOUND_ERROR
    selected = np.flatnonzero(priorities < np.repeat(np.minimum.accumulate(limits), np.diff(edges)))
    due_ticks = np.repeat(due_ticks, np.diff(selected.searchsorted(edges)))
    return order[selected] if len(order) else selected, due_ticks


def _group_by_period(ticks: Ints, period: int) -> tuple[Ints, Ints, Ints]:
    """Return the order by period, each period's edges in it, and each one's first tick.

    The order is empty if `ticks` already have it. A `period` of 0 covers all ticks.
    """
    order, starts = ticks[:0], np.zeros(1, np.int64)
    if period:
        starts = np.append(starts, np.flatnonzero(ticks[1:] != ticks[:-1]) + 1)
        periods = (ticks[starts] - 1) // period
        if (periods[1:] < periods[:-1]).any():
            periods = np.repeat(periods - periods.min(), np.diff(starts, append=len(ticks)))
            # A stable sort of narrow integers is a radix sort.
            order = np.argsort(periods.astype(np.min_scalar_type(periods.max())), kind="stable")
            periods, ticks, starts = periods[order], ticks[order], np.arange(len(ticks))
        starts = starts[np.append(True, periods[1:] != periods[:-1])]
    return order, np.append(starts, len(ticks)), np.minimum.reduceat(ticks, starts)


def _bound_rows(spec: ModelSpec, rows: Rows) -> tuple[Ints, Floats]:
    """Return each row's key, and a lower bound on its priority."""
    weights = _NO_WEIGHTS if rows.weights is None else rows.weights
    if spec.time_kind == "row":  # so the time alone identifies a row
        keys = hash_raw_rows(Rows(rows.numbers[:0], rows.categories[:0], rows.times, {}))
    else:
        keys = hash_raw_rows(rows)
        if len(weights):
            keys = hash_weights(keys, weights * spec.weight_unit)
    return keys, bound_priorities(keys, rows.times, weights, spec.half_life)


def _sample_rows(
    spec: ModelSpec, rows: Rows, origins: RowOrigins, indices: Ints, keys: Ints
) -> RowSample:
    """Return the rows at `indices`, which have `keys`, with their duplicates merged."""
    sample = build_sample(rows, origins, indices, keys, spec.half_life)
    if spec.time_kind != "row":
        return merge_duplicates(sample)
    return sample._replace(row_numbers=sample.rows.times.astype(np.int64) - 1)
