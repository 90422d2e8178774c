"""A two-dimensional linear projection of the cells that separates their clusters."""

from collections.abc import Sequence

import numpy as np

from driftgrid.arrays import Floats, Ints

# The value of a one-hot feature, where a scaled numeric feature has a range of about 1.
_ONE_HOT_VALUE = 0.6
_MAX_SAMPLE_SIZE = 4_000
_MAX_FEATURE_COUNT = 400


def project_cells(
    positions: Floats,
    category_ranks: list[Ints],
    cluster_ids: Ints,
    weights: Floats,
    vector_axes: Sequence[slice],
) -> Floats:
    """Project onto two principal components, weighted toward the between-cluster scatter.

    `positions` has one row per grid axis and one column per cell. `category_ranks` has one array
    per categorical column. The axes in each of `vector_axes` share one scale. The result has shape
    (2, cell count).
    """
    sampled = slice(None, None, -(-len(cluster_ids) // _MAX_SAMPLE_SIZE))
    # Scale every axis to about the same range, so that no long tail dominates the projection.
    low, high = np.quantile(positions[:, sampled], [0.002, 0.998], axis=1, keepdims=True)
    ranges = np.maximum(high - low, 1.0)
    scaled = np.clip((positions - low) / ranges, -0.25, 1.25)
    for axes in vector_axes:
        scaled[axes] *= ranges[axes] / np.linalg.norm(ranges[axes])
    if len(scaled) + len(category_ranks) == 1:
        scaled = np.vstack([scaled, np.zeros_like(scaled)])
    one_hot_features = [
        (ranks, rank) for ranks in category_ranks for rank in range(ranks.max() + 1)
    ]

    def get_feature(index: int, cells: slice = slice(None)) -> Floats:
        if index < len(scaled):
            return np.asarray(scaled[index, cells])
        ranks, rank = one_hot_features[index - len(scaled)]
        return np.where(ranks[cells] == rank, _ONE_HOT_VALUE, 0.0)

    feature_count = len(scaled) + len(one_hot_features)
    sample = np.array([get_feature(index, sampled) for index in range(feature_count)])
    feature_indices = np.argsort(-sample.var(axis=1), kind="stable")[:_MAX_FEATURE_COUNT]
    means = sample[feature_indices].mean(axis=1, keepdims=True)
    components = _fit_components(
        sample[feature_indices] - means, cluster_ids[sampled], weights[sampled]
    )
    projected = np.zeros((2, len(cluster_ids)))
    for index, loadings, mean in zip(feature_indices, components.T, means, strict=True):
        projected += loadings[:, None] * (get_feature(index) - mean)
    return projected


def _fit_components(features: Floats, cluster_ids: Ints, weights: Floats) -> Floats:
    """Return the two leading eigenvectors of the scatter of `features`, which have mean zero."""
    _, inverse, cell_counts = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    centroids = np.array([np.bincount(inverse, feature) for feature in features]) / cell_counts
    cluster_weights = np.bincount(inverse, weights) ** 0.5
    centroids -= np.average(centroids, axis=1, weights=cluster_weights, keepdims=True)
    between_scatter = (centroids * cluster_weights) @ centroids.T / cluster_weights.sum()
    scatter = between_scatter + 0.1 * features @ features.T / len(inverse)
    components: Floats = np.linalg.eigh(scatter)[1].T[::-1][:2]
    # An eigenvector's sign is arbitrary, so make its largest loading positive.
    components *= np.sign(components[[0, 1], np.abs(components).argmax(axis=1)])[:, None]
    return components
