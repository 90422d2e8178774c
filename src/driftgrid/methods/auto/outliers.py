"""Finding the points that are far from their cluster, in data of many dimensions.

References
----------
Hampel, "The breakdown points of the mean combined with some rejection rules", Technometrics 27,
1985.
"""

import math

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import sum_by_group
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.grid.robust_weights import compute_robust_weights, measure_squared_distances
from driftgrid.methods.auto.quantiles import compute_group_quantiles, compute_quantile

# An outlier's log distance exceeds the median by this many standard deviations.
_OUTLIER_Z = 4.0
_MIN_LOG_DEVIATION = 0.04
# A cluster's deviation is shrunk toward that of the others, which counts as this many rows.
_PRIOR_ROWS = 12.0
# A background's radius exceeds the median cluster's by this factor.
_MIN_BACKGROUND_RATIO, _MIN_CERTAIN_BACKGROUND_RATIO = 1.05, 2.5


def estimate_robust_centers(
    positions: Floats, counts: Floats, labels: Ints
) -> tuple[Floats, Floats]:
    """Return each cluster's center, and `counts` reduced for the points far from theirs."""
    weights = counts * compute_robust_weights(positions, labels) ** 2
    return sum_by_group(labels, weights / np.bincount(labels, weights)[labels], positions), weights


def remove_outliers(
    positions: Floats, counts: Floats, row_counts: Floats, labels: Ints, resolution: float
) -> tuple[Ints, Floats]:
    """Mark points that are far from their cluster's center as noise, for data of many dimensions.

    Return the labels, and how far from each point another row of its cluster can be.
    """
    totals = np.bincount(labels, counts).astype(np.float64)
    centers, inliers = estimate_robust_centers(positions, counts, labels)
    squared_distances = measure_squared_distances(positions, centers, labels) + resolution**2
    logs = np.log(squared_distances) / 2
    # The centroid of several rows is nearer to the center than they are.
    weights = inliers / row_counts**2
    medians = compute_group_quantiles(logs, weights, labels, 0.5)
    # Only the upper half is used, since distances near 0 have very negative logarithms.
    deviations = compute_group_quantiles(logs, weights, labels, 0.84) - medians
    pooled = compute_quantile(deviations, totals, 0.5)
    deviations = (totals * deviations + _PRIOR_ROWS * pooled) / (totals + _PRIOR_ROWS)
    limits = np.exp(medians + _OUTLIER_Z * np.maximum(deviations, _MIN_LOG_DEVIATION))
    limits = np.maximum(limits, 3 * resolution)
    is_noise = (squared_distances > limits[labels] ** 2) | _find_diffuse_clusters(
        centers, totals, medians
    )[labels]
    return np.where(is_noise, NOISE, labels), np.sqrt(limits[labels] ** 2 + squared_distances)


def _find_diffuse_clusters(centers: Floats, totals: Floats, log_radii: Floats) -> Bools:
    """Return the mask of clusters that are a background: as wide as the data, and concentric."""
    fractions, squared_radii = totals / totals.sum(), np.exp(2 * log_radii)
    squared_offsets = ((centers - fractions @ centers) ** 2).sum(axis=1)
    total_variance = fractions @ (squared_radii + squared_offsets)
    is_background: Bools = (squared_radii > 0.95 * total_variance) & (
        squared_offsets < squared_radii / 4
    )
    # Beside only one or two clusters, a background must be much wider than they are.
    is_ambiguous = np.count_nonzero(~is_background) <= 2
    min_ratio = _MIN_CERTAIN_BACKGROUND_RATIO if is_ambiguous else _MIN_BACKGROUND_RATIO
    return is_background & (
        log_radii > compute_quantile(log_radii, totals, 0.5) + math.log(min_ratio)
    )
