"""Measuring whether rows still have the scale for which a grid was planned.

A feature's *spacing* is the typical gap between its quantiles, in cells. Unlike a standard
deviation, it ignores tails and the distances between clusters. Spacings have shape (2, features): a
lower and an upper estimate, which are far apart where the measure is unstable.
"""

from collections.abc import Sequence

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.config.spec import Feature
from driftgrid.features.rows import Rows
from driftgrid.grid.transform import Grid

# The number of rows by which a window of the stream is measured.
PROBE_SIZE = 256
# The directions of a change. The last is that of a feature that was constant or empty.
SHRUNK, GROWN, VARYING = -1, 1, 2
_MAX_MEASURED_ROWS = 2048
# A row's offset in its stratum is random, since even steps could be in phase with the input.
_STRATUM_POSITIONS = np.arange(_MAX_MEASURED_ROWS) + np.random.default_rng(0).random(
    _MAX_MEASURED_ROWS
)
_MAX_AXES_PER_FEATURE = 8
_QUANTILE_COUNTS = (20, 28, 40)
_MIN_VALUE_COUNT = 64
# The fraction of a feature's values that must differ from the most frequent one. Under the first, a
# reference is constant. Under the second, rows are not compared. No stationary stream crosses both.
_MIN_REFERENCE_VARIATION, _MIN_COMPARED_VARIATION = 0.1, 0.25
# Widening cells loses resolution for good, and new clusters also widen the spacing, so growth needs
# the greater factor.
_SHRINK_FACTOR, _GROWTH_FACTOR = 3.0, 5.0


def select_probe_indices(row_count: int) -> Ints:
    """Return `PROBE_SIZE` sorted indices that cover at least that many rows."""
    return _select_indices(row_count, PROBE_SIZE)


def measure_reference(grid: Grid, rows: Rows) -> Floats:
    """Return the spacings with which later rows are compared; 0 for a constant or empty feature."""
    return np.nan_to_num(_measure_features(grid, rows, _MIN_REFERENCE_VARIATION))


def measure_spacings(grid: Grid, rows: Rows) -> Floats:
    """Return the spacings of `rows`; NaN for a feature that is mostly constant or missing."""
    return _measure_features(grid, rows, _MIN_COMPARED_VARIATION)


@kernel
def compare_spacings(spacings: Floats, reference: Floats) -> Ints:
    """Return for each feature `SHRUNK`, `GROWN` or `VARYING`, or 0 if it has not changed."""
    directions = np.zeros(spacings.shape[1], dtype=np.int64)
    for feature in range(len(directions)):
        if spacings[1, feature] * _SHRINK_FACTOR < reference[0, feature]:
            directions[feature] = SHRUNK
        elif spacings[0, feature] > reference[1, feature] * _GROWTH_FACTOR:
            directions[feature] = GROWN if reference[1, feature] else VARYING
    return directions


def _select_indices(row_count: int, size: int) -> Ints:
    return (_STRATUM_POSITIONS[:size] * (row_count / size)).astype(np.int64)


def _measure_features(grid: Grid, rows: Rows, min_variation: float) -> Floats:
    features, numbers = grid.roles.features, rows.numbers
    if rows.size > _MAX_MEASURED_ROWS:
        numbers = numbers.take(_select_indices(rows.size, _MAX_MEASURED_ROWS), axis=1)
    positions = grid.transform(numbers)
    if len(positions) == len(features):
        positions.sort(axis=1)
        return _measure_axes(positions, min_variation)
    axes, starts = _select_axes(features)
    spacings = _measure_axes(np.sort(positions[axes], axis=1), min_variation)
    return np.ascontiguousarray(np.fmax.reduceat(spacings, starts, axis=1))


def _select_axes(features: Sequence[Feature]) -> tuple[list[int], list[int]]:
    """Return a few axes of each feature, and the index among them of each feature's first."""
    axes: list[int] = []
    starts = []
    for feature in features:
        starts.append(len(axes))
        feature_axes = range(feature.axes.start, feature.axes.stop)
        axes += feature_axes[:: -(-len(feature_axes) // _MAX_AXES_PER_FEATURE)]
    return axes, starts


@kernel
def _measure_axes(sorted_positions: Floats, min_variation: float) -> Floats:
    """Each estimate is the lower median of the nonzero gaps, times their number."""
    spacings = np.full((2, len(sorted_positions)), np.nan)
    gaps = np.empty(max(_QUANTILE_COUNTS))
    for axis, values in enumerate(sorted_positions):
        size = run_start = max_run_length = 0
        while size < len(values) and not np.isnan(values[size]):
            if values[size] != values[run_start]:
                run_start = size
            size += 1
            max_run_length = max(max_run_length, size - run_start)
        if size < _MIN_VALUE_COUNT or size - max_run_length < min_variation * size:
            continue
        low, high = np.inf, 0.0
        for quantile_count in _QUANTILE_COUNTS:
            gap_count, step = 0, size / quantile_count
            for rank in range(1, quantile_count):
                gap = values[int((rank + 0.5) * step)] - values[int((rank - 0.5) * step)]
                if gap > 0:
                    index = gap_count  # an insertion sort
                    while index and gaps[index - 1] > gap:
                        gaps[index] = gaps[index - 1]
                        index -= 1
                    gaps[index] = gap
                    gap_count += 1
            estimate = gaps[(gap_count - 1) // 2] * gap_count if gap_count else 0.0
            low, high = min(low, estimate), max(high, estimate)
        spacings[0, axis], spacings[1, axis] = low, high
    return spacings
