"""The nearest-neighbor graph of a bounded sample of the points."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints
from driftgrid.methods.auto.density import NEIGHBOR_COUNT
from driftgrid.methods.auto.points import MIN_COUNT, Points, sample_points
from driftgrid.methods.auto.subspace import MAX_DIMENSIONS, embed_for_angles
from driftgrid.neighbors.cosine import find_cosine_neighbors
from driftgrid.neighbors.kd_tree import MAX_LEAVES_FAST, KDTree

# Up to this many dimensions, clusters are density peaks. With more, they are communities.
MAX_DENSITY_DIMENSIONS = 3
# The rows are subsampled to this many: for density peaks, for communities, and for very wide data.
_MAX_DENSITY_ROWS, _MAX_COMMUNITY_ROWS, _MAX_WIDE_ROWS = 60_000, 20_000, 8_000
# Communities need only most of the nearest neighbors, so their search visits fewer leaves.
_MAX_LEAVES = 24
# A point that has faded searches only this many for its representative.
_FADED_LEAVES = 2
# Communities use the square root of the number of points, times this, as the number of neighbors.
_NEIGHBOR_FACTOR, _MIN_NEIGHBORS, _MAX_NEIGHBORS = 0.5, 5, 24


class NeighborGraph(NamedTuple):
    """The sample of the points that is clustered. Each array has a row for each of them."""

    indices: Ints  # into `Points`
    positions: Floats  # in the subspace
    counts: Floats
    neighbors: Ints
    squared_distances: Floats
    tree: KDTree
    sampled_fraction: float


def build_neighbor_graph(
    points: Points, projected: Floats, rows_per_weight: float, is_wide: bool
) -> NeighborGraph:
    """`projected` holds the positions in the subspace. If `is_wide`, angles measure nearness."""
    uses_density = projected.shape[1] <= MAX_DENSITY_DIMENSIONS
    max_rows = _MAX_WIDE_ROWS if is_wide else _MAX_COMMUNITY_ROWS
    is_sampled, counts, fraction = sample_points(
        points.keys,
        points.weights * rows_per_weight,
        _MAX_DENSITY_ROWS if uses_density else max_rows,
    )
    indices = np.flatnonzero(is_sampled)
    scores = projected.take(indices, axis=0)
    positions = np.ascontiguousarray(scores[:, :MAX_DIMENSIONS])
    tree = KDTree(positions)
    if uses_density:
        order = tree.sort_points()
        indices, positions, counts = indices[order], positions.take(order, axis=0), counts[order]
        return NeighborGraph(
            indices, positions, counts, *tree.find_neighbors(NEIGHBOR_COUNT), tree, fraction
        )
    count = round(_NEIGHBOR_FACTOR * math.sqrt(len(counts)))
    count = 1 + min(max(count, _MIN_NEIGHBORS), _MAX_NEIGHBORS)
    if is_wide:
        neighbors = find_cosine_neighbors(embed_for_angles(scores, counts), count)
        # In so many dimensions, no two points are in adjacent cells.
        squared_distances = np.full(neighbors.shape, np.inf)
    else:
        neighbors, squared_distances = tree.find_neighbors(count, _MAX_LEAVES)
    return NeighborGraph(indices, positions, counts, neighbors, squared_distances, tree, fraction)


def find_representatives(
    graph: NeighborGraph, projected: Floats, counts: Floats
) -> tuple[Ints, Ints]:
    """Return each point's nearest in `graph`, and the indices of the points that it omits."""
    nearest = np.full(len(projected), -1)
    nearest[graph.indices] = np.arange(len(graph.indices))
    omitted = np.flatnonzero(nearest < 0)
    is_faded = counts[omitted] < MIN_COUNT
    for mask, max_leaves in ((is_faded, _FADED_LEAVES), (~is_faded, MAX_LEAVES_FAST)):
        queries = omitted[mask]
        nearest[queries] = graph.tree.find_nearest(projected[queries], 1, max_leaves)[0][:, 0]
    return nearest, omitted
