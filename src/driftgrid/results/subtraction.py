"""Subtracting one summary from a later one, which gives the cells of the rows in between.

References
----------
Aggarwal, Han, Wang and Yu, "A framework for clustering evolving data streams", VLDB, 2003 (the
subtractive property of cluster features).
"""

import math
from collections.abc import Iterator

import numpy as np

from driftgrid.analysis.rebinning import Rebinner
from driftgrid.arrays import Floats, Ints
from driftgrid.grid.category_pooling import find_pooled_columns, pool_light_values
from driftgrid.grid.cells import Cells, coarsen_cells, round_weights
from driftgrid.grid.keys import group_keys
from driftgrid.grid.summary import GridSummary, ShardSummary, merge_shard_summaries
from driftgrid.methods.base import Method, TimestampedCells

# A difference under this fraction of a cell's weight is rounding error.
_ROUNDING_TOLERANCE = 2.0**-28
# Under this fraction, rounding would move the difference's centroid by over 1% of a cell.
_MIN_FRACTION_FOR_CENTROID = 2.0**-13
# Both summaries are coarsened until at most this fraction of the weight has no matching cell.
_MAX_UNMATCHED_FRACTION = 0.01
_MAX_EXTRA_LEVELS = 8
# In turn, the categories with under each of these fractions of the weight are pooled.
_POOLING_FRACTIONS = (0.001, 0.01, 0.1)


def subtract_summaries(
    method: Method, older: GridSummary | None, newer: GridSummary
) -> GridSummary:
    """Return the cells of the rows after `older` and up to `newer`, weighted as of `newer.time`."""
    if older is None or not older.size or not newer.size:
        return newer
    for before, after in _generate_alignments(method, older, newer):
        indices = after.keys.searchsorted(before.keys).clip(max=after.size - 1)
        is_matched = after.keys[indices] == before.keys
        decay_factors = method.compute_decay_factors(
            TimestampedCells(before.to_cells(), before.time), after.time
        )
        matched_weights = np.where(is_matched, after.weights[indices], 0.0)
        unmatched_weight = np.maximum(
            before.weights * decay_factors - matched_weights - method.spec.min_weight, 0.0
        ).sum()
        if (
            method.drops_heavy_cells
            or unmatched_weight <= _MAX_UNMATCHED_FRACTION * after.weights.sum()
        ):
            break
    is_matched &= method.get_creation_times(after)[indices] <= before.time
    return _subtract_cells(
        method,
        after,
        indices[is_matched],
        before.to_cells().take(is_matched),
        decay_factors[is_matched],
    )


def subtract_across_plans(
    old_method: Method, method: Method, older: GridSummary, newer: GridSummary
) -> GridSummary:
    """Like `subtract_summaries`, where `older` has the plan of `old_method`.

    The weights are compared in the cells of whichever grid accounts best for the older weight. Each
    newer cell then keeps the fraction of its weight that is not older there.
    """
    if not older.size or not newer.size:
        return newer
    old_cells = older.to_cells()
    factors = old_method.compute_decay_factors(TimestampedCells(old_cells, older.time), newer.time)
    min_unmatched_weight, old_fractions = math.inf, np.zeros(newer.size)
    for keys in _generate_common_keys(old_method, method, older, newer):
        groups, first_indices = group_keys(keys)
        old_groups, new_groups = groups[: older.size], groups[older.size :]
        old_weights = np.bincount(old_groups, older.weights * factors, len(first_indices))
        new_weights = np.bincount(new_groups, newer.weights, len(first_indices))
        unmatched_weight = np.maximum(old_weights - new_weights - method.spec.min_weight, 0.0).sum()
        if unmatched_weight < min_unmatched_weight:
            min_unmatched_weight = unmatched_weight
            old_fractions = np.minimum(old_weights[new_groups] / new_weights[new_groups], 1.0)
        if unmatched_weight <= _MAX_UNMATCHED_FRACTION * newer.weights.sum():
            break
    cells = newer.to_cells()
    # `_subtract_cells` multiplies these by the squares of the fractions.
    squared_weights = cells.squared_weights / np.where(old_fractions > 0, old_fractions, 1.0)
    cells = cells._replace(squared_weights=squared_weights)
    return _subtract_cells(method, newer, np.arange(newer.size), cells, old_fractions)


def _generate_common_keys(
    old_method: Method, method: Method, older: GridSummary, newer: GridSummary
) -> Iterator[Ints]:
    """Yield the keys of the cells of `older` and then `newer`, in wider and wider common cells."""
    specs = [old_method.spec, method.spec]
    # The older cells have no values in a new column, so only their own grid can match them.
    common_specs = specs if specs[0].columns == specs[1].columns else specs[:1]
    conversions = [
        [
            Rebinner(spec, common_spec).rebin_cells(summary.to_cells(), summary.level, 0)[0]
            for spec, summary in zip(specs, (older, newer), strict=True)
        ]
        for common_spec in common_specs
    ]
    min_level = max(older.level, newer.level)
    for level in range(min_level, min_level + _MAX_EXTRA_LEVELS):
        for tables in conversions:
            yield np.concatenate([coarsen_cells(cells, 0, level).keys for cells in tables])


def _generate_alignments(
    method: Method, older: GridSummary, newer: GridSummary
) -> Iterator[tuple[GridSummary, GridSummary]]:
    """Yield both summaries with fewer and fewer categories, and then with wider and wider cells."""
    min_level = max(older.level, newer.level)
    older, newer = _coarsen_summary(older, min_level), _coarsen_summary(newer, min_level)
    if find_pooled_columns(newer).any():
        # Values that were pooled in between match only when they are pooled in both.
        for fraction in () if method.drops_heavy_cells else _POOLING_FRACTIONS:
            yield _pool_summary(older, newer, fraction), _pool_summary(newer, newer, fraction)
        older, newer = _pool_summary(older, newer, math.inf), _pool_summary(newer, newer, math.inf)
    # Cells that were coarsened and refined in between have moved, and match only when coarse.
    for level in range(min_level, min_level + _MAX_EXTRA_LEVELS):
        yield _coarsen_summary(older, level), _coarsen_summary(newer, level)


def _pool_summary(summary: GridSummary, reference: GridSummary, fraction: float) -> GridSummary:
    cells = pool_light_values(summary.to_cells(), reference, fraction)
    return merge_shard_summaries([ShardSummary(cells, summary.level, summary.names)], summary.time)


def _subtract_cells(
    method: Method, summary: GridSummary, indices: Ints, old_cells: Cells, decay_factors: Floats
) -> GridSummary:
    """Subtract `old_cells`, times `decay_factors`, from the cells of `summary` at `indices`."""
    cells = summary.to_cells()
    weights = summary.weights.copy()
    squared_weights = summary.squared_weights.copy()
    linear_sums = cells.linear_sums
    weights[indices] -= old_cells.weights * decay_factors
    squared_weights[indices] -= old_cells.squared_weights * decay_factors**2
    linear_sums[indices] -= old_cells.linear_sums * decay_factors[:, None]
    is_imprecise = (weights < _MIN_FRACTION_FOR_CENTROID * summary.weights) | (
        summary.categorical_keys[:, 0] != 0
    )
    linear_sums[is_imprecise] = summary.centroids[is_imprecise] * weights[is_imprecise, None]
    # No row's weight exceeds 1, and n rows of equal weight have the minimum sum of squares.
    squared_weights = np.clip(
        squared_weights, _ROUNDING_TOLERANCE * weights**2, np.minimum(weights, weights**2)
    )
    is_retained = weights > np.maximum(
        _ROUNDING_TOLERANCE * summary.weights, method.spec.min_weight
    )
    cells = cells._replace(
        weights=round_weights(weights), squared_weights=round_weights(squared_weights)
    ).take(is_retained)
    return summary._replace(
        keys=cells.keys,
        coords=cells.coords,
        categorical_keys=cells.categorical_keys,
        weights=cells.weights,
        squared_weights=cells.squared_weights,
        centroids=cells.compute_centroids(),
        method_state=cells.method_state,
    )


def _coarsen_summary(summary: GridSummary, level: int) -> GridSummary:
    if summary.level == level:
        return summary
    cells = coarsen_cells(summary.to_cells(), summary.level, level)
    return merge_shard_summaries([ShardSummary(cells, level, summary.names)], summary.time)
