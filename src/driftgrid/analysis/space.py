"""The metric space of cells and rows, in which positions and categories form one point."""

import math
from functools import cached_property

import numpy as np

from driftgrid.analysis.snapshot import Clustering, Snapshot
from driftgrid.arrays import Bools, Floats, Ints, kernel
from driftgrid.grid.keys import group_keys
from driftgrid.grid.sampling import sample_systematically
from driftgrid.grid.summary import GridSummary
from driftgrid.neighbors.kd_tree import MAX_LEAVES_ACCURATE, MAX_LEAVES_FAST, KDTree

# Keys of `Clustering.per_cell` and `Clustering.constants`, which are part of the stored format.
RADII_KEY, BASIS_KEY, CATEGORY_WEIGHTS_KEY = "reach", "basis", "category_weights"

# A category mismatch counts as this many standard deviations of a typical axis. It is scaled up if
# there are more axes than categorical columns, so that both kinds have equal influence.
_MISMATCH_DEVIATIONS = 2.5
# A mismatch counts as at least this many cells, which separates clusters.
_MIN_MISMATCH_CELLS = 6.0
# With no numeric axes and at least this many categorical columns, one mismatch must not separate
# clusters, and counts as `_NEAR_MISMATCH_CELLS`.
_MIN_COLUMNS_FOR_NEAR_MISMATCH = 3
_NEAR_MISMATCH_CELLS = 1.5
# A cell's assignment radius is this factor times the distance to its neighbor of this rank.
_RADIUS_FACTOR, _RADIUS_NEIGHBOR_RANK = 2.0, 4
# A row is stale when its weight is under this fraction of a typical row's.
_STALE_WEIGHT_FRACTION = 0.5
# An odd multiplier that turns small integers into hashes.
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15


@kernel
def sum_by_group(groups: Ints, weights: Floats, values: Floats) -> Floats:
    """Return the weighted sum of each group's rows of `values`."""
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    for row in range(len(groups)):
        for column in range(values.shape[1]):
            sums[groups[row], column] += weights[row] * values[row, column]
    return sums


def group_integers(values: Ints) -> tuple[Ints, Ints]:
    """Return `group_keys` for `values` that are not hashes."""
    return group_keys(values * _HASH_MULTIPLIER)


def match_cells_by_key(reference: GridSummary, other: GridSummary) -> Ints:
    """Return the index in `reference` of each cell of `other`, or -1 if it is absent."""
    if not reference.size or reference.level != other.level:
        return np.full(other.size, -1)
    return _match_sorted_keys(reference.keys, other.keys)


@kernel
def _match_sorted_keys(reference_keys: Ints, keys: Ints) -> Ints:
    """Merge-join two arrays of keys, both in increasing order."""
    cells, index = np.empty_like(keys), 0
    for cell, key in enumerate(keys):
        while index < len(reference_keys) - 1 and reference_keys[index] < key:
            index += 1
        cells[cell] = index if reference_keys[index] == key else -1
    return cells


def find_stale_cells(summary: GridSummary) -> Bools:
    """Return the mask of cells whose rows are much older than average, judged by their weights."""
    weights, squared_weights = summary.weights, summary.squared_weights
    return np.asarray(
        squared_weights / weights < _STALE_WEIGHT_FRACTION * squared_weights.sum() / weights.sum()
    )


class CellSpace:
    """Distances between the cells of a summary, in cells of level 0.

    Parameters
    ----------
    summary : GridSummary
        It must have at least one cell before any distance is computed.
    clustering : Clustering, optional
        It may hold the method's own assignment radii, subspace and weights of categorical columns.
    """

    def __init__(self, summary: GridSummary, clustering: Clustering | None = None) -> None:
        self.summary = summary
        self.cell_width = 2.0**summary.level
        per_cell, constants = (
            (clustering.per_cell, clustering.constants) if clustering else ({}, {})
        )
        self._assignment_radii = per_cell.get(RADII_KEY)
        self.basis = constants.get(BASIS_KEY)
        self._category_weights = constants.get(CATEGORY_WEIGHTS_KEY)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> "CellSpace":
        return cls(snapshot.summary, snapshot.clustering)

    @cached_property
    def typical_deviation(self) -> float:
        return self.measure_deviation(self.summary.weights)

    def measure_deviation(self, weights: Floats) -> float:
        """Return the standard deviation of a typical axis, winsorized, for these cell weights."""
        sample = np.sort(self.summary.centroids[sample_systematically(weights, 256)], axis=0)
        variances = np.clip(sample, sample[3], sample[-4]).var(axis=0)
        nonzero_variances = variances[variances > 1e-6]
        return max(
            math.sqrt(nonzero_variances.mean()) if len(nonzero_variances) else 0.0, self.cell_width
        )

    @cached_property
    def caps(self) -> Floats:
        """The maximum that each coordinate of a point adds to a squared distance."""
        axis_count = self.summary.centroids.shape[1]
        categorical_count = self.summary.categories.shape[1]
        caps = np.full(axis_count + categorical_count, np.inf)
        if categorical_count:
            mismatch_distance = (
                _MISMATCH_DEVIATIONS
                * self.typical_deviation
                * math.sqrt(max(axis_count / categorical_count, 1))
            )
            mismatch_separates = axis_count or categorical_count < _MIN_COLUMNS_FOR_NEAR_MISMATCH
            width = self.cell_width
            caps[axis_count:] = (
                max(mismatch_distance, _MIN_MISMATCH_CELLS * width)
                if mismatch_separates
                else _NEAR_MISMATCH_CELLS * width
            ) ** 2
        return caps

    @cached_property
    def points(self) -> Floats:
        return append_categories(self.summary.centroids, self.summary.categories)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, self.caps)

    @cached_property
    def assignment_radii(self) -> Floats:
        """The maximum distance from each cell's centroid at which a row takes the cell's label."""
        return self.compute_radii(np.arange(self.summary.size))

    def compute_radii(self, cells: Ints) -> Floats:
        """Return the assignment radii of `cells`. If they are not stored, each needs a search."""
        if self._assignment_radii is not None:
            return self._assignment_radii[cells]
        cells, inverse = np.unique(cells, return_inverse=True)
        # Categories prune the tree poorly, and an approximate search only lengthens some radii.
        max_leaves = MAX_LEAVES_ACCURATE if self._category_weights is None else MAX_LEAVES_FAST
        queries = self._project_points(self.points[cells])
        nearest = self._assignment_tree.find_nearest(
            queries, _RADIUS_NEIGHBOR_RANK + 1, max_leaves
        )[0]
        spacings = _compute_pair_distances(
            self.points, self.points, self._assignment_caps, cells, nearest[:, -1].copy()
        )
        return _convert_spacings(self, spacings, self.summary.weights[cells])[inverse]

    def assign_points(self, points: Floats) -> tuple[Ints, Floats]:
        """Return the cell whose label each of `points` can take, and its distance.

        That is the nearest cell by the columns and in the subspace that define the clusters.
        """
        projected = self._project_points(points)
        cells = self._assignment_tree.find_nearest(projected, 1, MAX_LEAVES_FAST)[0][:, 0]
        return cells, _compute_pair_distances(
            points, self.points, self._assignment_caps, np.arange(len(points)), cells
        )

    def compute_distances(self, cells: Ints, others: Ints) -> Floats:
        """Return the distance between each pair `cells[i]`, `others[i]`."""
        return _compute_pair_distances(self.points, self.points, self.caps, cells, others)

    @cached_property
    def _assignment_caps(self) -> Floats:
        caps = self.caps.copy()
        if self._category_weights is not None:
            caps[self.summary.centroids.shape[1] :] *= self._category_weights**2
        return caps

    @cached_property
    def _assignment_tree(self) -> KDTree:
        if self.basis is None and self._category_weights is None:
            return self.tree
        points, caps = self._project_points(self.points), self._assignment_caps
        category_caps = caps[self.summary.centroids.shape[1] :]
        axis_count = points.shape[1] - len(category_caps)
        return KDTree(points, np.append(np.full(axis_count, np.inf), category_caps))

    def _project_points(self, points: Floats) -> Floats:
        if self.basis is None:
            return points
        axis_count = len(self.basis)
        # Rounded, since BLAS does not add in a fixed order. `np.round` is slow for a single row.
        projected = np.rint(points[:, :axis_count] @ self.basis * 1e4) / 1e4
        return np.concatenate([projected, points[:, axis_count:]], axis=1)


def compute_assignment_radii(
    space: CellSpace, points: Floats, neighbors: Ints, row_counts: Floats
) -> Floats:
    """Return the assignment radii of `points`, which stand for the cells of `space`.

    `neighbors` holds indices into `points`, nearest first, and `row_counts` the rows of each point.
    """
    nth_neighbors = neighbors[:, min(_RADIUS_NEIGHBOR_RANK, neighbors.shape[1] - 1)].copy()
    caps = np.full(points.shape[1], np.inf)
    spacings = _compute_pair_distances(points, points, caps, np.arange(len(points)), nth_neighbors)
    return _convert_spacings(space, spacings, row_counts)


def _convert_spacings(space: CellSpace, spacings: Floats, row_counts: Floats) -> Floats:
    is_sparse = row_counts < _RADIUS_NEIGHBOR_RANK
    dimension_count = space.summary.coords.shape[1]
    min_spacing = space.cell_width * math.sqrt(max(dimension_count, 1))
    if dimension_count < space.summary.centroids.shape[1] and is_sparse.any():
        # Rows also scatter along the axes that the projection omits. The spacing of the sparse
        # cells measures by how much.
        min_spacing = max(min_spacing, float(np.quantile(spacings[is_sparse], 0.1)))
    # The spacing around a cell that holds several rows does not indicate its density.
    return np.asarray(_RADIUS_FACTOR * np.maximum(spacings * is_sparse, min_spacing))


@kernel
def _compute_pair_distances(
    points: Floats, other_points: Floats, caps: Floats, cells: Ints, others: Ints
) -> Floats:
    squared_distances = np.zeros(len(cells))
    for pair in range(len(cells)):
        for axis in range(len(caps)):
            offset = points[cells[pair], axis] - other_points[others[pair], axis]
            squared_distances[pair] += min(offset * offset, caps[axis])
    return np.sqrt(squared_distances)


def append_categories(positions: Floats, categories: Ints) -> Floats:
    """Append categories as coordinates, scaled so that two hashes differ by more than any cap."""
    if not categories.shape[1]:
        return positions
    return np.concatenate([positions, categories * 2.0**64], axis=1)
