"""The sample of a snapshot, with the weight of the stream that each of its rows represents."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec
from driftgrid.features.rows import CategoryNames, Rows, concat_rows
from driftgrid.grid.cells import Cells
from driftgrid.grid.kept_values import hash_kept_values
from driftgrid.grid.repeated_rows import has_coarse_times, reconcile_weights
from driftgrid.grid.row_hashes import hash_raw_rows, hash_weights
from driftgrid.grid.row_sample import (
    PSEUDO_ROW,
    RowOrigins,
    RowSample,
    build_sample,
    merge_samples,
)
from driftgrid.grid.row_sampler import get_max_threshold, get_sample_capacity
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.transform import Grid


class WeightedSample(NamedTuple):
    """Distinct rows in ascending order of priority. A sum of `weights` is unbiased."""

    rows: Rows
    counts: Ints  # of the identical rows that each stands for
    weights: Floats  # of the stream, at the snapshot's time, that each represents with its copies
    decayed_weights: Floats  # of the copies alone
    hashes: Ints  # from `hash_raw_rows`
    added_count: int = 0  # of the first rows, which are centroids that replace repeated rows

    @property
    def size(self) -> int:
        return self.rows.size


def get_sample(
    spec: ModelSpec, summary: GridSummary, capacity: int | None = None
) -> WeightedSample:
    """Return up to `capacity` distinct rows of `summary`, by default as many as a run retains.

    A summary without raw rows, such as one of format 1, gives a pseudo-row for each cell.
    """
    capacity = capacity or get_sample_capacity(spec.roles)
    sample = get_sample_entries(spec, summary, capacity)
    if sample is None:
        sample = merge_samples(
            [create_pseudo_rows(spec, summary.to_cells(), summary.names, summary.time)], capacity
        )
        sample = _sort_entries(sample)
    starts = _find_key_starts(sample)
    rows = sample.rows if len(starts) == sample.size else sample.rows.take(starts)
    counts = np.add.reduceat(sample.counts, starts)
    weights = counts * _estimate_weights(spec, rows, sample.threshold, summary.time)
    decayed_weights = counts * _estimate_weights(spec, rows, math.inf, summary.time)
    weighted = WeightedSample(rows, counts, weights, decayed_weights, hash_raw_rows(rows))
    if rows.size < capacity or math.isinf(sample.threshold) or not has_coarse_times(rows):
        return weighted
    return _restore_repeated_rows(spec, summary, weighted)


def get_sample_entries(spec: ModelSpec, summary: GridSummary, capacity: int) -> RowSample | None:
    """Return the entries of `summary` in ascending order of priority, or None if it has none."""
    if not summary.samples or not summary.size:
        return None
    threshold = min(summary.samples[-1].threshold, get_max_threshold(spec, summary.time))
    samples = [*summary.samples[:-1], summary.samples[-1]._replace(threshold=threshold)]
    sample = merge_samples(samples, capacity)
    # A request can precede rows of its own period, if a partition's clock is ahead.
    sample = _sort_entries(sample, summary.time)
    return sample if sample.size else None


def compute_entry_weights(spec: ModelSpec, sample: RowSample, time: float) -> Floats:
    """Return the weight that each entry of `get_sample_entries` represents at `time`."""
    starts = _find_key_starts(sample)
    ratios = np.add.reduceat(sample.counts, starts) / np.add.reduceat(sample.variant_counts, starts)
    counts = sample.variant_counts * np.repeat(ratios, np.diff(starts, append=sample.size))
    return np.asarray(counts * _estimate_weights(spec, sample.rows, sample.threshold, time))


def create_pseudo_rows(
    spec: ModelSpec, cells: Cells, names: CategoryNames, time: float
) -> RowSample:
    """Return a pseudo-row at the centroid of each of `cells`, whose weights are as of `time`."""
    numbers = Grid(spec.grid, spec.roles).inverse_transform(cells.compute_centroids().T)
    times, indices = np.full(cells.size, time), np.arange(cells.size)
    rows = Rows(numbers, cells.categorical_keys.T[1:], times, names, None, cells.weights)
    keys = hash_weights(hash_raw_rows(rows), cells.weights)
    origins = RowOrigins(np.full(cells.size, PSEUDO_ROW))
    return build_sample(rows, origins, indices, keys, spec.half_life)


def _restore_repeated_rows(
    spec: ModelSpec, summary: GridSummary, sample: WeightedSample
) -> WeightedSample:
    weights, added = reconcile_weights(
        spec, summary, sample.rows, sample.weights, sample.decayed_weights
    )
    if not added.size:
        return sample._replace(weights=weights)
    added_weights, added = added.get_weights(), added._replace(weights=None)
    return WeightedSample(
        concat_rows([added, sample.rows]),
        np.append(np.ceil(added_weights).astype(np.int64), sample.counts),
        np.append(added_weights, weights),
        np.append(added_weights, sample.decayed_weights),
        np.append(hash_raw_rows(added), sample.hashes),
        added.size,
    )


def _sort_entries(sample: RowSample, max_time: float = math.inf) -> RowSample:
    order = np.argsort(sample.priorities)
    if (np.diff(sample.priorities[order]) == 0).any():
        variants = (
            sample.keys if sample.kept is None else hash_kept_values(sample.kept, sample.keys)
        )
        order = np.lexsort((variants, sample.keys, sample.priorities))
    return sample.take(order[sample.rows.times[order] <= max_time])


def _find_key_starts(sample: RowSample) -> Ints:
    return np.flatnonzero(np.diff(sample.keys, prepend=~sample.keys[:1]))


def _estimate_weights(spec: ModelSpec, rows: Rows, threshold: float, time: float) -> Floats:
    """Return each row's weight at `time`, over its probability of being under `threshold`."""
    weights = rows.get_weights() * np.exp2((rows.times - time) / spec.half_life)
    return np.asarray(np.maximum(weights, np.exp2(-threshold - time / spec.half_life)))
