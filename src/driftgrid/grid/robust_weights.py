"""Weights that keep extreme points, such as placeholder values, out of means and covariances.

References
----------
Maronna, "Robust M-estimators of multivariate location and scatter", Annals of Statistics 4, 1976.
"""

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints, kernel

# A point has full weight within this many median distances of its group's center.
MAX_RELATIVE_DISTANCE = 4.0
# A point is extreme beyond this many.
_EXTREME_DISTANCE = 30.0
# The medians are taken over about this many points of each group.
_SAMPLE_SIZE = 24


def compute_robust_weights(points: Floats, groups: Ints | None = None) -> Floats:
    """Return weights of at most 1 that bound each point's contribution to its group's variance.

    With their squares, the contribution of a very distant point tends to 0.
    `points` has shape (points, axes). `groups` are numbered from 0; by default there is one.
    """
    if groups is None:
        groups = np.zeros(len(points), dtype=np.int64)
    return _compute_weights(np.ascontiguousarray(points), groups)


def find_extreme_points(points: Floats) -> Bools:
    """Return the mask of the points that are far outside the range of most others."""
    return compute_robust_weights(points) < (MAX_RELATIVE_DISTANCE / _EXTREME_DISTANCE) ** 2


@kernel
def _compute_weights(points: Floats, groups: Ints) -> Floats:
    sizes = np.bincount(groups)
    strides, ranks = sizes // (_SAMPLE_SIZE + 1) + 1, np.zeros_like(sizes)
    samples = np.empty((len(sizes), _SAMPLE_SIZE + 1), dtype=np.int64)
    for point, group in enumerate(groups):
        samples[group, ranks[group] // strides[group]] = point
        ranks[group] += 1
    centers = np.zeros((len(sizes), points.shape[1]))
    for group in np.flatnonzero(sizes):
        sample = points[samples[group, : -(-sizes[group] // strides[group])]]
        for axis in range(points.shape[1]):
            centers[group, axis] = np.median(sample[:, axis])
    squared_distances = measure_squared_distances(points, centers, groups)
    bounds = np.full(len(sizes), np.inf)
    for group in np.flatnonzero(sizes):
        members = samples[group, : -(-sizes[group] // strides[group])]
        distances = squared_distances[members]
        # Repeated points can all be at the center, and say nothing about the scale.
        distances = distances[distances > 0]
        if len(distances):
            bounds[group] = MAX_RELATIVE_DISTANCE**2 * np.median(distances)
    return np.asarray(np.minimum(bounds[groups] / squared_distances, 1.0))


@kernel
def measure_squared_distances(positions: Floats, centers: Floats, labels: Ints) -> Floats:
    """Return each point's squared distance from the center of its label."""
    squared_distances = np.empty(len(positions))
    for point, label in enumerate(labels):
        total = 0.0
        for axis in range(positions.shape[1]):
            total += (positions[point, axis] - centers[label, axis]) ** 2
        squared_distances[point] = total
    return squared_distances
