"""The weighted points that stand for a summary's cells, and the noise of their counts."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.space import CellSpace, sum_by_group
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.grid.keys import group_keys, hash_cells
from driftgrid.grid.robust_weights import find_extreme_points
from driftgrid.grid.summary import GridSummary

# A point with under this fraction of a row is not clustered, and takes its nearest point's label.
MIN_COUNT = 0.15
# Up to this many points are never subsampled.
_MAX_UNSAMPLED_POINTS = 3_000
# However often rows repeat, they count as at least this many.
_MIN_INDEPENDENT_ROWS = 100
_MAX_DISPERSION_POINTS = 2_000
# Each column with a repeated value adds this to the resolution floor, in standard deviations.
_RESOLUTION_PER_COLUMN = 0.5


class Points(NamedTuple):
    """The cells without their categories, in the order of their hashes."""

    keys: Ints
    positions: Floats
    weights: Floats
    squared_weights: Floats
    cell_points: Ints  # each cell's point


def compute_rows_per_weight(summary: GridSummary) -> float:
    """Return the factor that converts a weight to the number of rows with its counting noise."""
    return float(summary.weights.sum() / summary.squared_weights.sum())


def merge_categories(summary: GridSummary) -> Points:
    """Sum the cells that differ only in their categories."""
    cells = np.arange(summary.size)
    points = Points(
        summary.keys, summary.centroids, summary.weights, summary.squared_weights, cells
    )
    if not summary.categories.shape[1]:
        return points
    return _merge_points(points, hash_cells(summary.coords, summary.categorical_keys[:, :1].copy()))


def merge_omitted_axes(points: Points, basis: Floats, cell_width: float) -> Points:
    """Sum the points that are in one cell of the subspace with that `basis`."""
    coords = np.floor(points.positions @ basis / cell_width).astype(np.int64)
    return _merge_points(points, hash_cells(coords, np.zeros((len(coords), 1), dtype=np.int64)))


def _merge_points(points: Points, keys: Ints) -> Points:
    groups, first_indices = group_keys(keys)
    order = np.argsort(keys[first_indices])
    groups = np.argsort(order)[groups]
    totals = np.bincount(groups, points.weights).astype(np.float64)
    return Points(
        keys[first_indices[order]],
        sum_by_group(groups, points.weights / totals[groups], points.positions),
        totals,
        np.bincount(groups, points.squared_weights).astype(np.float64),
        groups[points.cell_points],
    )


def sample_points(keys: Ints, counts: Floats, max_rows: float) -> tuple[Bools, Floats, float]:
    """Return the mask of the points to cluster, their counts, and the fraction of rows sampled.

    A point's chance depends on its key, so consecutive snapshots sample the same ones.
    """
    fraction = max_rows / counts.sum()
    if fraction >= 1 or len(keys) <= _MAX_UNSAMPLED_POINTS:
        is_sampled = counts >= min(MIN_COUNT, counts.max())
        return is_sampled, counts[is_sampled], 1.0
    is_sampled = fraction * counts > ((keys >> 16) & 0xFFFFFF) / 0x1000000
    return is_sampled, np.maximum(fraction * counts[is_sampled], 1.0), float(fraction)


def estimate_resolution(space: CellSpace) -> float:
    """Return the minimum distance that is significant.

    Counts, rates and flags repeat one value in many rows. Each such column creates a small gap in
    the data, and many of them would split it into all their combinations.
    """
    centroids, weights = space.summary.centroids, space.summary.weights
    sample = np.sort(centroids[:256], axis=0)
    lag = len(sample) // 3
    is_variable = sample[0] < sample[-1]
    has_repeats = (sample[lag:] == sample[: len(sample) - lag]).any(axis=0) & is_variable
    gap_count = int(np.count_nonzero(has_repeats)) - 2
    if gap_count <= 0 or lag <= 8:
        return space.cell_width
    deviation = space.measure_deviation(weights * ~find_extreme_points(centroids))
    return max(space.cell_width, _RESOLUTION_PER_COLUMN * deviation * math.sqrt(gap_count))


def estimate_dispersion(
    row_counts: Floats,
    neighbors: Ints,
    squared_distances: Floats,
    cell_width: float,
    dimension_count: int,
) -> float:
    """Return the ratio of variance to mean of the cells' row counts, which is 1 without repeats.

    Rows that share a cell by chance are as likely to be in adjacent cells,
    and repeated rows are not. Only the sparsest points are used, since a dense cluster can be
    narrower than a cell.
    """
    spacings = squared_distances[:, min(4, neighbors.shape[1] - 1)]
    stride = len(spacings) // _MAX_DISPERSION_POINTS + 1
    points = np.argsort(spacings[::stride], kind="stable")
    points = stride * points[3 * len(points) // 4 :]
    counts = np.sort(row_counts[points])
    if counts[9 * len(counts) // 10] < 1 + 1e-6:
        return 1.0
    is_adjacent = squared_distances[points, 1:] < (1.2 * cell_width) ** 2
    adjacent_counts = (row_counts[neighbors[points, 1:]] * is_adjacent).sum(axis=1)
    # A placeholder value is one heavy cell, which says nothing about the others.
    counts = np.minimum(row_counts[points], counts[9 * len(counts) // 10])
    dispersion = counts @ (counts - adjacent_counts / (2 * dimension_count)) / counts.sum()
    return limit_dispersion(float(dispersion), row_counts)


def limit_dispersion(dispersion: float, row_counts: Floats) -> float:
    """With few distinct values, repeats are the clusters and not noise."""
    return max(min(dispersion, float(row_counts.sum()) / _MIN_INDEPENDENT_ROWS), 1.0)
