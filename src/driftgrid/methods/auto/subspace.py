"""The subspace in which clusters are sought: without noise columns, and of bounded dimension."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from driftgrid.arrays import Bools, Floats, kernel
from driftgrid.grid.principal_components import find_principal_components
from driftgrid.grid.robust_weights import compute_robust_weights, find_extreme_points
from driftgrid.methods.auto.points import MIN_COUNT

# With more axes than this, only principal components are kept.
MAX_DIMENSIONS = 48
# Their number is this multiple of the significant ones, within these bounds.
_COMPONENT_FACTOR, _MIN_COMPONENTS, _MAX_COMPONENTS = 3, 10, 96
# With up to this many axes, noise columns hide little.
_MAX_UNTESTED_AXES = 3
_MAX_TESTED_POINTS, _MAX_COMPONENT_POINTS = 2_000, 3_000
# A table of two columns has about this many points in each entry, and a bounded number of bins.
_POINTS_PER_ENTRY, _MIN_BINS, _MAX_BINS = 25, 3, 8
# The probability that any two independent columns are taken to be dependent.
_FALSE_DEPENDENCE_RATE = 0.01
# A unimodal column has no greater separation between two parts, and no value that is further out.
_MAX_SEPARATION, _MAX_DEVIATIONS = 1.9, 5.0


def select_subspace(positions: Floats, counts: Floats, has_scalar_axes: bool) -> Floats | None:
    """Return an orthonormal basis of shape (axes, dimensions), or None for the full space.

    Only if `has_scalar_axes` is each axis a column, which can be left out alone.
    """
    axis_count = positions.shape[1]
    if axis_count <= _MAX_UNTESTED_AXES:
        return None
    # The points are in the order of their hashes, so the first ones are a random sample.
    candidates = np.flatnonzero(counts >= min(MIN_COUNT, counts.max()))
    if axis_count > MAX_DIMENSIONS:
        sample = candidates[:_MAX_COMPONENT_POINTS]
        components, significant_count = find_principal_components(
            positions[sample], counts[sample], _MAX_COMPONENTS
        )
        count = max(_COMPONENT_FACTOR * significant_count, _MIN_COMPONENTS)
        return np.ascontiguousarray(components[:count].T)
    if not has_scalar_axes:
        return None
    is_informative = find_informative_axes(positions.take(candidates, axis=0))
    if is_informative.all() or not is_informative.any():
        return None
    return np.ascontiguousarray(np.eye(axis_count)[:, is_informative])


def embed_for_angles(scores: Floats, counts: Floats) -> Floats:
    """Convert principal component `scores` to vectors whose angles measure similarity.

    In many dimensions the points nearest the center are everyone's nearest neighbors, which angles
    avoid. The components are half whitened, so that the first few do not decide alone.
    """
    counts = counts * compute_robust_weights(scores)
    fractions = counts / counts.sum()
    offsets = scores - fractions @ scores
    deviations = np.sqrt(fractions @ offsets**2) + 1e-9
    # If one component dominates, clusters can differ only in their distance from the center. A
    # constant coordinate turns that into an angle.
    lift = math.sqrt(deviations.sum()) * deviations.max() ** 2 / (deviations**2).sum()
    return np.column_stack([offsets / np.sqrt(deviations), np.full(len(scores), lift)])


def find_informative_axes(positions: Floats) -> Bools:
    """Reject, for each axis, that it is unimodal and independent of the others.

    `positions` has shape (points, axes), in random order.
    """
    sample = positions[:_MAX_TESTED_POINTS]
    sample = np.ascontiguousarray(sample[~find_extreme_points(sample)].T)
    axis_count, point_count = sample.shape
    ordered = np.sort(sample, axis=1)
    bin_count = min(max(math.isqrt(point_count // _POINTS_PER_ENTRY), _MIN_BINS), _MAX_BINS)
    bins = np.zeros(sample.shape, dtype=np.uint8)
    for index in range(1, bin_count):
        bins += sample > ordered[:, index * point_count // bin_count, None]
    pair_count = axis_count * (axis_count - 1) / 2
    critical_value = _compute_critical_chi_square(
        (bin_count - 1) ** 2, _FALSE_DEPENDENCE_RATE / pair_count
    )
    means, deviations = sample.mean(axis=1), sample.std(axis=1)
    separations = _find_max_separations(ordered - means[:, None])
    is_multimodal = separations > _MAX_SEPARATION + 4 / point_count**0.5
    is_informative = _add_dependent_axes(bins, bin_count, is_multimodal, critical_value)
    if is_informative.all() or not is_informative.any():
        return is_informative
    # A small cluster may be absent from the sample, and differ only along one of the other axes.
    others = positions[~find_extreme_points(positions[:, is_informative])]
    extents = np.maximum(others.max(axis=0) - means, means - others.min(axis=0))
    return np.asarray(is_informative | (extents > _MAX_DEVIATIONS * deviations))


def _compute_critical_chi_square(degrees: int, probability: float) -> float:
    """Use Wilson and Hilferty's approximation, since `scipy.special` is slow to import."""
    variance = 2 / (9 * degrees)
    return degrees * (1 - variance - NormalDist().inv_cdf(probability) * math.sqrt(variance)) ** 3


@kernel
def _find_max_separations(ordered: Floats) -> Floats:
    """Return each row's greatest separation, as in `separation`, between its head and its tail."""
    separations, size = np.zeros(len(ordered)), ordered.shape[1]
    for axis, values in enumerate(ordered):
        sums, squares = np.cumsum(values), np.cumsum(values * values)
        for head in range(max(size // 20, 5), size - max(size // 20, 5), max(size // 100, 1)):
            low, high = sums[head - 1] / head, (sums[-1] - sums[head - 1]) / (size - head)
            low_variance = squares[head - 1] / head - low**2
            high_variance = (squares[-1] - squares[head - 1]) / (size - head) - high**2
            deviations = math.sqrt(max(low_variance, 0.0)) + math.sqrt(max(high_variance, 0.0))
            separations[axis] = max(separations[axis], (high - low) / (deviations + 1e-9))
    return separations


@kernel
def _add_dependent_axes(
    bins: NDArray[np.uint8], bin_count: int, is_informative: Bools, critical_value: float
) -> Bools:
    """Mark both axes of each pair that fails Pearson's test of independence."""
    axis_count, point_count = bins.shape
    table = np.empty((bin_count, bin_count))
    for axis in range(axis_count):
        for other in range(axis):
            if is_informative[axis] and is_informative[other]:
                continue
            table[:] = 0.0
            for point in range(point_count):
                table[np.uint64(bins[axis, point]), np.uint64(bins[other, point])] += 1
            expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / point_count + 1e-9
            if ((table - expected) ** 2 / expected).sum() > critical_value:
                is_informative[axis] = is_informative[other] = True
    return is_informative
