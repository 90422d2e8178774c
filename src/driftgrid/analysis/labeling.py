"""Assigning each row a cluster from a snapshot."""

import math
from functools import cached_property, partial

import numpy as np

from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.analysis.space import CellSpace, append_categories
from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.config.spec import ModelSpec
from driftgrid.features.imputation import impute_missing
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import compute_cell_keys
from driftgrid.grid.category_pooling import PooledCategories
from driftgrid.grid.keys import build_key_table, find_keys, hash_rows
from driftgrid.grid.transform import Grid

# The result of `hash_missing_masks` for one complete row.
_COMPLETE_ROW_HASH = np.zeros(1, dtype=np.int64)


class Labeler:
    """Labels rows against one snapshot.

    A row takes the label of its own cell. A row in no cell takes that of the nearest cell, if it
    lies within that cell's assignment radius, and is otherwise `NOISE`.
    """

    def __init__(self, spec: ModelSpec, snapshot: Snapshot) -> None:
        self._grid = Grid(spec.grid, spec.roles)
        self._summary = snapshot.summary
        # The last entry is for index -1.
        self._labels: Ints = np.append(snapshot.clustering.labels, NOISE)
        self._space = CellSpace.from_snapshot(snapshot)
        self._key_table = build_key_table(self._summary.keys)
        self._pooled = PooledCategories(self._summary)

    def predict_clusters(self, rows: Rows) -> Ints:
        """Return each row's cluster, or `NOISE`."""
        if not self._summary.size:
            return np.full(rows.size, NOISE)
        return self._labels[self.find_cells(rows)]

    def find_cells(self, rows: Rows) -> Ints:
        """Return the index of the cell that labels each row, or -1. The snapshot has a cell."""
        summary = self._summary
        positions = self._grid.transform(rows.numbers)
        compute_keys = partial(compute_cell_keys, self._grid, positions, level=summary.level)
        categories = self._pooled.substitute_values(rows.categories, compute_keys)
        cells = find_keys(self._key_table, summary.keys, compute_keys(categories))
        outside_rows = _find_outside_rows(
            cells, positions, summary.centroids, self._max_squared_offsets
        )
        if len(outside_rows):
            points = self._build_points(positions, categories, outside_rows)
            nearest, distances = self._space.assign_points(points)
            is_far = distances > self._space.assignment_radii[nearest]
            cells[outside_rows] = np.where(is_far, -1, nearest)
        return cells

    def predict_one(self, row: Rows) -> int:
        """Return the cluster of one row without missing values, faster if it lies in a cell."""
        grid, summary = self._grid, self._summary
        positions = grid.transform(row.numbers)
        keys = hash_rows(grid.project(positions), _COMPLETE_ROW_HASH, row.categories, summary.level)
        cells = find_keys(self._key_table, summary.keys, keys)
        cell = cells.item()
        if cell >= 0 and (
            grid.projection is None
            or _is_inside_cell(cells, positions, summary.centroids, self._max_squared_offsets)
        ):
            return self._labels.item(cell)
        # A category may have been pooled, and then the row has another key.
        if len(row.categories) or not summary.size:
            return self.predict_clusters(row).item()
        cells, distances = self._space.assign_points(positions.reshape(1, -1))
        cell = cells.item()
        is_near = distances.item() <= self._space.assignment_radii.item(cell)
        return self._labels.item(cell) if is_near else NOISE

    @cached_property
    def _donors(self) -> Floats:
        return self._summary.select_donors()

    @cached_property
    def _max_squared_offsets(self) -> Floats:
        """The squared distance from each cell's centroid beyond which a row is outside the cell.

        A projected cell is unbounded along the omitted axes, so it is limited to twice the squared
        distance between typical rows. If clusters lie in a subspace, its assignment radius is less.
        """
        if self._grid.projection is None:
            return np.full(self._summary.size, math.inf)
        limit = 4.0 * len(self._grid.centers) * self._space.typical_deviation**2
        if self._space.basis is None:
            return np.full(self._summary.size, limit)
        return np.minimum(self._space.assignment_radii**2, limit)

    def _build_points(self, positions: Floats, categories: Ints, indices: Ints) -> Floats:
        points = np.ascontiguousarray(positions[:, indices].T)
        if math.isnan(points.sum()):
            impute_missing(points, self._donors)
        return append_categories(points, categories.T[indices])


@kernel
def _find_outside_rows(
    cells: Ints, positions: Floats, centroids: Floats, max_squared_offsets: Floats
) -> Ints:
    """Return the rows whose entry of `cells` is -1, or that exceed their cell's maximum."""
    outside_rows, outside_count = np.empty(len(cells), dtype=np.int64), 0
    for row in range(len(cells)):
        cell, total = cells[row], 0.0
        if cell >= 0:
            for axis in range(len(positions)):
                offset = positions[axis, row] - centroids[cell, axis]
                total += 0.0 if math.isnan(offset) else offset * offset
        if cell < 0 or total > max_squared_offsets[cell]:
            outside_rows[outside_count] = row
            outside_count += 1
    return outside_rows[:outside_count]


@kernel
def _is_inside_cell(
    cells: Ints, positions: Floats, centroids: Floats, max_squared_offsets: Floats
) -> bool:
    """Test one row. Returning a scalar avoids the cost of boxing two arrays."""
    return len(_find_outside_rows(cells, positions, centroids, max_squared_offsets)) == 0
