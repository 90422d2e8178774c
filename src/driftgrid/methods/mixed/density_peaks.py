"""The distance of `mixed`, and the density-peak assignment of its sparse cells.

References
----------
Rodriguez and Laio, "Clustering by fast search and find of density peaks", Science 344, 2014.
"""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import append_categories
from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.grid.cells import round_weights
from driftgrid.methods.adjacency import find_dense_cells
from driftgrid.neighbors.components import find_forest_roots
from driftgrid.neighbors.kd_tree import KDTree

# A density covers at most this many cells, so that no step needs all pairs.
_NEIGHBOR_COUNT = 32
_CUTOFF_CANDIDATE_COUNT = 6
_MAX_POTENTIALS = 512
# A Gaussian potential of width σ has a range of 3σ / √2.
_POTENTIAL_RANGE = 3 / math.sqrt(2)


class Points(NamedTuple):
    """Each matrix has a row per cell. Numbers and ranks are scaled to the sample's range."""

    numbers: Floats
    ranks: Floats
    categories: Ints
    mismatch_distances: Floats  # for each categorical column


@kernel
def compute_mixed_distances(
    numbers: Floats, ranks: Floats, categories: Ints, mismatch_distances: Floats, neighbors: Ints
) -> Floats:
    """Return the distances to each point's `neighbors`: Euclidean + ranks + mismatches."""
    distances = np.empty(neighbors.shape)
    for cell in range(len(neighbors)):
        for index, other in enumerate(neighbors[cell]):
            total = 0.0
            for column in range(numbers.shape[1]):
                total += (numbers[cell, column] - numbers[other, column]) ** 2
            total = math.sqrt(total)
            for column in range(ranks.shape[1]):
                total += abs(ranks[cell, column] - ranks[other, column])
            for column in range(categories.shape[1]):
                if categories[cell, column] != categories[other, column]:
                    total += mismatch_distances[column]
            distances[cell, index] = total
    return distances


def compute_potential_entropy(distances: Floats, weights: Floats, width: float) -> float:
    """Return the entropy of the potentials Σ w·exp(−(d/σ)²), from a row of neighbors per cell."""
    potentials = (weights * np.exp(-((distances / width) ** 2))).sum(axis=1)
    fractions = potentials / potentials.sum()
    return float(-(fractions * np.log(fractions)).sum())


def select_cutoff(distances: Floats, weights: Floats) -> float:
    """Return the d_c of minimum entropy, between the typical nearest and farthest neighbors."""
    distances, weights = distances[:_MAX_POTENTIALS], weights[:_MAX_POTENTIALS]
    nearest = float(np.median(np.where(distances > 0, distances, np.inf).min(axis=1)))
    if math.isinf(nearest):
        return 0.0
    farthest = max(float(np.median(distances.max(axis=1))), 1.5 * nearest)
    cutoffs = np.geomspace(1.5 * nearest, farthest, _CUTOFF_CANDIDATE_COUNT).tolist()
    return float(
        min(
            cutoffs,
            key=lambda cutoff: compute_potential_entropy(
                distances, weights, cutoff / _POTENTIAL_RANGE
            ),
        )
    )


def assign_to_peaks(
    points: Points, weights: Floats, labels: Ints, cutoff: float | None, dense_factor: float = 1.0
) -> tuple[Ints, float]:
    """Give each unlabeled cell the label of its nearest denser cell within d_c.

    Return the labels and d_c, which is `cutoff`, or is selected by entropy if that is None.
    """
    coordinates = append_categories(np.hstack([points.numbers, points.ranks]), points.categories)
    caps = np.full(coordinates.shape[1], np.inf)
    caps[coordinates.shape[1] - points.categories.shape[1] :] = points.mismatch_distances**2
    neighbors = KDTree(coordinates, caps).find_neighbors(_NEIGHBOR_COUNT)[0]
    distances = compute_mixed_distances(*points, neighbors)
    cutoff = cutoff or select_cutoff(distances, weights[neighbors])
    is_within_cutoff = distances <= cutoff * (1 + 1e-9)
    densities = round_weights((weights[neighbors] * is_within_cutoff).sum(axis=1))
    # Ties in density are broken by weight, and then by index.
    order = np.lexsort((-weights, -densities))
    ranks = np.argsort(order)
    is_denser = is_within_cutoff & (ranks[neighbors] < ranks[:, None])
    # Cells that differ in a category are never adjacent, so a dense peak joins a cluster within d_c
    # or creates one.
    is_dense_peak = ~is_denser.any(axis=1) & find_dense_cells(densities, dense_factor)
    candidate_distances = np.where(
        is_denser | (is_within_cutoff & is_dense_peak[:, None] & (labels[neighbors] != NOISE)),
        distances,
        np.inf,
    )
    cells, closest = np.arange(len(weights)), candidate_distances.argmin(axis=1)
    has_parent = (labels == NOISE) & np.isfinite(candidate_distances[cells, closest])
    roots = find_forest_roots(np.where(has_parent, neighbors[cells, closest], cells))
    return np.where(is_dense_peak & (labels == NOISE), labels.max() + 1 + cells, labels)[
        roots
    ], cutoff
