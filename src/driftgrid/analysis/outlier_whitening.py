"""Whitening by a trimmed covariance, so that a broken correlation counts as a long distance.

References
----------
Rousseeuw and Van Driessen, "A fast algorithm for the minimum covariance determinant estimator",
Technometrics 41, 1999.
"""

from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Singles, kernel, limit_blas_threads
from driftgrid.config.spec import Roles

# With more scalar axes than this, each is only rescaled.
_MAX_CORRELATED_AXES = 128
# The covariance is first that of this fraction of the points. Each concentration step then takes
# the second fraction, by the distances under the previous estimate.
_INITIAL_FRACTION, _CORE_FRACTION, _STEP_COUNT = 0.99, 0.7, 2
# This variance is added on each axis, whose spread is about 1.
_RIDGE = 0.01
# So is this fraction of the axis's own variance, for each axis per point.
_SHRINKAGE = 0.5
# With fewer points than this for each axis, correlations are mostly noise, and are ignored.
_MIN_POINTS_PER_AXIS = 3


class Whitening(NamedTuple):
    centers: Singles
    matrix: Singles  # for the first axes
    factors: Singles  # for each axis that `matrix` does not cover


def fit_whitening(points: Singles, roles: Roles, axis_weights: Floats) -> Whitening:
    """`points` (axes, points) are complete, and in ascending order of their norms."""
    scalar_count = len(points) - sum(roles.vectors.values())
    size = scalar_count if scalar_count <= _MAX_CORRELATED_AXES else 0
    core = points[:, : int(np.ceil(_INITIAL_FRACTION * points.shape[1]))]
    centers, factors = core.mean(axis=1, dtype=np.float64), np.ones(len(points))
    weights = axis_weights[:scalar_count]
    if not size:
        variances = core[:scalar_count].var(axis=1, dtype=np.float64)
        factors[:scalar_count] = weights / np.sqrt(variances + _RIDGE * weights**2)
    # A vector's axes are scaled for the Manhattan distance.
    lengths = [*roles.vectors.values()]
    factors[scalar_count:] = np.repeat(np.sqrt(lengths), np.array(lengths, np.int64))
    whitening = Whitening(
        centers.astype(np.float32), np.zeros((size, size), np.float32), factors.astype(np.float32)
    )
    correlated = core[:size]
    with limit_blas_threads():
        for step in range(_STEP_COUNT + 1 if size else 0):
            if step:
                norms = whiten_points(points[:size], whitening)[1]
                rank = int(_CORE_FRACTION * len(norms))
                correlated = points[:size, norms <= np.partition(norms, rank)[rank]]
            whitening.centers[:size], whitening.matrix[:] = _invert_covariance(correlated, weights)
    return whitening


@kernel
def whiten_points(points: Singles, whitening: Whitening) -> tuple[Singles, Floats]:
    """Return the whitened `points` and their squared norms.

    The sums have a fixed order, since BLAS would round a row differently in each batch.
    """
    centers, matrix, factors = whitening
    whitened, norms = np.zeros_like(points), np.zeros(points.shape[1])
    for axis in range(len(points)):
        is_correlated = axis < len(matrix)
        for source in range(0 if is_correlated else axis, max(len(matrix), axis + 1)):
            factor = matrix[axis, source] if is_correlated else factors[axis]
            center = centers[source]
            for row in range(len(norms) if factor else 0):
                whitened[axis, row] += factor * (points[source, row] - center)
        for row in range(len(norms)):
            norms[row] += whitened[axis, row] * whitened[axis, row]
    return whitened, norms


def _invert_covariance(points: Singles, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the inverse Cholesky factor, which retains each axis's weight.

    The heaviest axes come first, so that a light one has no effect on them.
    """
    size, count = points.shape
    order, mean = np.argsort(-weights, kind="stable"), points.mean(axis=1, dtype=np.float64)
    offsets = ((points - mean[:, None]) / weights[:, None])[order]
    covariance = offsets @ offsets.T / count
    shrinkage = _SHRINKAGE * size / count + (_MIN_POINTS_PER_AXIS * size / count) ** 3
    covariance += np.diag(_RIDGE + shrinkage * np.diag(covariance))
    matrix = np.empty_like(covariance)
    matrix[np.ix_(order, order)] = np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
    return mean, matrix * np.outer(weights, 1 / weights)
