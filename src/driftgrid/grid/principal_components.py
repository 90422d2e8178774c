"""Leading principal components, in time and memory that are linear in the number of axes.

References
----------
Halko, Martinsson and Tropp, "Finding structure with randomness", SIAM Review 53, 2011.

Marchenko and Pastur, "Distribution of eigenvalues for some sets of random matrices",
Matematicheskii Sbornik 72, 1967.
"""

import math

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.grid.robust_weights import compute_robust_weights

_OVERSAMPLING, _POWER_ITERATIONS = 10, 2


def find_principal_components(points: Floats, weights: Floats, count: int) -> tuple[Floats, int]:
    """Return up to `count` components as rows, and how many exceed those of independent axes.

    `points` has shape (points, axes).
    """
    weights = weights * compute_robust_weights(points)
    fractions = weights / weights.sum()
    offsets = ((points - fractions @ points) * np.sqrt(fractions)[:, None]).astype(np.float32)
    point_count, axis_count = offsets.shape
    size = min(count + _OVERSAMPLING, point_count, axis_count)
    sketch = np.random.default_rng(0).standard_normal((point_count, size), dtype=np.float32)
    basis = _orthonormalize(offsets.T @ sketch)
    for _ in range(_POWER_ITERATIONS):
        basis = _orthonormalize(offsets.T @ (offsets @ basis.astype(np.float32)))
    projected = (offsets @ basis.astype(np.float32)).astype(np.float64)
    variances, rotation = np.linalg.eigh(projected.T @ projected)
    components = (basis @ rotation[:, ::-1][:, :count]).T

    axis_variances = np.einsum("ij,ij->j", offsets, offsets).astype(np.float64) + 1e-30
    effective_axis_count = axis_variances.sum() ** 2 / (axis_variances**2).sum()
    noise_variance = axis_variances.sum() / effective_axis_count
    bound = noise_variance * (1 + math.sqrt(effective_axis_count / point_count)) ** 2
    # Rounded, since BLAS does not add in a fixed order.
    return np.round(components, 5), min(int(np.count_nonzero(variances > bound)), count)


def _orthonormalize(vectors: Floats) -> Floats:
    return np.asarray(np.linalg.qr(vectors.astype(np.float64))[0])
