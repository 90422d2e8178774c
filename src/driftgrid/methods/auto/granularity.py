"""Making clusters coarser or finer than the tests found them, as the user asks."""

from typing import NamedTuple

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import CellSpace, sum_by_group
from driftgrid.arrays import Floats, Ints
from driftgrid.neighbors.components import find_component_roots
from driftgrid.neighbors.kd_tree import KDTree

# This many cells represent each cluster.
_REPRESENTATIVE_COUNT = 24


class _Gaps(NamedTuple):
    """Squared distances between the representatives of different clusters."""

    sources: Ints
    targets: Ints
    squared_distances: Floats
    squared_radii: Floats  # per cluster


def renumber_labels(labels: Ints) -> Ints:
    """Number the clusters from 0 without gaps, in the same order."""
    is_used = np.bincount(labels - NOISE, minlength=1) > 0
    is_used[0] = True
    return (np.cumsum(is_used, dtype=np.int64) - 2).take(labels - NOISE)


def merge_near_clusters(space: CellSpace, labels: Ints, max_gap: float) -> Ints:
    """Merge clusters that are nearer to each other than `max_gap` radii of the narrower one."""
    if labels.max() < 1:
        return labels
    sources, targets, squared_distances, squared_radii = _measure_gaps(space, labels)
    bounds = max_gap**2 * np.minimum(squared_radii[sources], squared_radii[targets])
    is_near = squared_distances <= bounds
    return _merge_pairs(labels, sources[is_near], targets[is_near])


def merge_to_count(space: CellSpace, labels: Ints, count: int) -> Ints:
    """Merge clusters until `count` remain, in order of squared gap times the lighter's weight."""
    # Importing these takes a tenth of a second, which most commands need not pay.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import minimum_spanning_tree

    cluster_count = int(labels.max()) + 1
    if cluster_count <= count:
        return labels
    sources, targets, squared_distances, _ = _measure_gaps(space, labels)
    weights = np.bincount(labels - NOISE, space.summary.weights)[1:]
    costs = (squared_distances + 1) * np.minimum(weights[sources], weights[targets])
    order = np.argsort(costs, kind="stable")
    cheapest = order[np.unique((sources * cluster_count + targets)[order], return_index=True)[1]]
    shape = cluster_count, cluster_count
    tree = minimum_spanning_tree(
        coo_array((costs[cheapest], (sources[cheapest], targets[cheapest])), shape=shape)
    ).tocoo()
    edges = np.argsort(tree.data, kind="stable")[: cluster_count - count]
    return _merge_pairs(labels, tree.row[edges].astype(np.int64), tree.col[edges].astype(np.int64))


def divide_to_count(space: CellSpace, labels: Ints, count: int) -> Ints:
    """Bisect the cluster with the greatest scatter across its longest axis, until `count` exist."""
    centroids, weights, labels = space.summary.centroids, space.summary.weights, labels.copy()
    while 0 <= labels.max() < count - 1:
        groups = labels - NOISE
        centers = sum_by_group(groups, weights / np.bincount(groups, weights)[groups], centroids)
        offsets = centroids - centers[groups]
        scatters = np.bincount(groups, weights * np.einsum("ij,ij->i", offsets, offsets))[1:]
        if scatters.max() < 1e-9:
            break
        cells = np.flatnonzero(labels == scatters.argmax())
        offsets, cell_weights = offsets[cells], weights[cells]
        direction = offsets[np.einsum("ij,ij->i", offsets, offsets).argmax()]
        for _ in range(10):
            direction = (cell_weights * (offsets @ direction)) @ offsets
            direction /= np.linalg.norm(direction)
        labels[cells[np.round(offsets @ direction, 9) > 0]] = labels.max() + 1
    return labels


def _measure_gaps(space: CellSpace, labels: Ints) -> _Gaps:
    """Pair each representative with its nearest ones, and with one of cluster 0."""
    cells = np.flatnonzero(labels != NOISE)
    cells = cells[np.argsort(labels[cells], kind="stable")]
    weights = space.summary.weights[cells]
    totals = np.bincount(labels[cells], weights)
    steps = (np.arange(_REPRESENTATIVE_COUNT) + 0.5) / _REPRESENTATIVE_COUNT
    targets = np.cumsum(totals)[:, None] - np.outer(totals, steps)
    representatives = cells[np.searchsorted(np.cumsum(weights), targets)]
    opposites = np.roll(representatives, _REPRESENTATIVE_COUNT // 2, axis=1)
    diameters = space.compute_distances(representatives.ravel(), opposites.ravel())
    squared_radii = (diameters**2).reshape(representatives.shape).mean(axis=1) / 2 + 1

    cells = representatives.ravel()
    nearest, squared_distances = KDTree(space.points[cells], space.caps).find_neighbors(
        3 * _REPRESENTATIVE_COUNT
    )
    nearest = np.column_stack([nearest, np.zeros_like(cells)])
    to_first = space.compute_distances(cells, np.full_like(cells, cells[0])) ** 2
    squared_distances = np.column_stack([squared_distances, to_first])
    sources = np.broadcast_to(labels[cells, None], nearest.shape)
    neighbors = labels[cells[nearest]]
    is_gap = sources != neighbors
    return _Gaps(sources[is_gap], neighbors[is_gap], squared_distances[is_gap], squared_radii)


def _merge_pairs(labels: Ints, sources: Ints, targets: Ints) -> Ints:
    roots = find_component_roots(int(labels.max()) + 1, sources, targets)
    return renumber_labels(np.append(roots, NOISE)[labels])
