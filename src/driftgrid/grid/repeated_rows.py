"""Correcting a sample in which many copies of a row share one time, and so one chance.

Such a row is either absent or far too heavy. The cells have its exact weight.
"""

import math

import numpy as np

from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec
from driftgrid.features.categories import OTHER
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import compute_cell_keys
from driftgrid.grid.keys import build_key_table, find_keys
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.transform import Grid

# With more distinct times than this for each sampled row, no time has enough copies to matter.
_MAX_DISTINCT_TIME_FRACTION = 0.9
# A cell and the sample disagree from this many standard deviations of the sampling error.
_MIN_DEVIATIONS = 5.5
# With fewer of the sampled rows in cells, those are not the boxes of the grid.
_MIN_LOCATED_FRACTION = 0.8


def has_coarse_times(rows: Rows) -> bool:
    """Whether the sampled `rows` show that many rows of the stream share each time."""
    return len(np.unique(rows.times)) < _MAX_DISTINCT_TIME_FRACTION * rows.size


def reconcile_weights(
    spec: ModelSpec, summary: GridSummary, rows: Rows, weights: Floats, min_weights: Floats
) -> tuple[Floats, Rows]:
    """Return new `weights`, and a row for each cell whose weight they fall far short of.

    A very heavy row falls to its entry of `min_weights`, which is that of its own copies.
    """
    grid = Grid(spec.grid, spec.roles)
    keys = compute_cell_keys(grid, grid.transform(rows.numbers), rows.categories, summary.level)
    cells = find_keys(build_key_table(summary.keys), summary.keys, keys)
    if np.mean(cells >= 0) < _MIN_LOCATED_FRACTION:
        return weights, rows.take(slice(0))
    mean_weight = summary.weights.sum() / rows.size
    is_heavy = weights > _MIN_DEVIATIONS**2 * mean_weight
    weights = np.where(is_heavy, min_weights, weights)
    deficits = summary.weights - np.bincount(cells + 1, weights, summary.size + 1)[1:]
    is_lacking = deficits > _MIN_DEVIATIONS * np.sqrt(mean_weight * summary.weights)
    lacking = np.flatnonzero(is_lacking & (summary.categories != OTHER).all(axis=1))
    numbers = grid.inverse_transform(summary.centroids[lacking].T)
    categories = np.ascontiguousarray(summary.categories[lacking].T)
    times = np.maximum(_estimate_start_times(spec, summary, lacking), rows.times.min())
    added = Rows(numbers, categories, times, summary.names, None, deficits[lacking])
    return weights, added


def _estimate_start_times(spec: ModelSpec, summary: GridSummary, cells: Ints) -> Floats:
    """Return since when `cells` have had rows at a steady rate, from their mean row's weight.

    That is half as much in a cell that has always had rows as in a new one.
    """
    if math.isinf(spec.half_life):
        return np.full(len(cells), summary.time)
    overall_mean = summary.squared_weights.sum() / summary.weights.sum()
    ratios = summary.squared_weights[cells] / summary.weights[cells] / overall_mean
    return np.asarray(summary.time + spec.half_life * np.log2(np.clip(ratios - 1, 2**-4, 1)))
