"""Reassigning the points between adjacent clusters, for data of many dimensions.

There a point's few neighbors are a noisy guide to its cluster. Linear discriminant analysis, with
the neighbors' labels as the prior, also uses the clusters' centers.
"""

import math

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.methods.auto.granularity import renumber_labels
from driftgrid.methods.auto.outliers import estimate_robust_centers
from driftgrid.methods.auto.separation import SHRINKAGE

_SWEEP_COUNT = 3


def refine_boundaries(positions: Floats, counts: Floats, neighbors: Ints, labels: Ints) -> Ints:
    """Return each point's cluster, numbered from 0 like `labels`."""
    if labels.max() == 0:
        return labels
    centers, weights = estimate_robust_centers(positions, counts, labels)
    offsets = positions - centers.take(labels, axis=0)
    covariance = (offsets.T * (weights / weights.sum())) @ offsets
    covariance += (SHRINKAGE * covariance.diagonal().mean() + 1e-6) * np.eye(len(covariance))
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    # Rounded, since BLAS does not add in a fixed order.
    positions, centers = (np.round(points @ whitening, 4) for points in (positions, centers))
    return renumber_labels(_reassign_points(positions, centers, counts, neighbors, labels.copy()))


@kernel
def _reassign_points(
    positions: Floats, centers: Floats, counts: Floats, neighbors: Ints, labels: Ints
) -> Ints:
    votes = np.zeros(len(centers))
    for _ in range(_SWEEP_COUNT):
        previous = labels.copy()
        for point in range(len(labels)):
            is_interior = True
            for other in neighbors[point]:
                is_interior &= previous[other] == previous[point]
            if is_interior:
                continue
            for other in neighbors[point]:
                votes[previous[other]] += counts[other]
            max_score = -math.inf
            for other in neighbors[point]:
                label = previous[other]
                if votes[label] > 0:
                    score, votes[label] = math.log(votes[label]), 0.0
                    for axis in range(positions.shape[1]):
                        score -= (positions[point, axis] - centers[label, axis]) ** 2 / 2
                    if score > max_score:
                        labels[point], max_score = label, score
    return labels
