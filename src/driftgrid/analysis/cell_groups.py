"""Weighted statistics of groups of cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.space import sum_by_group
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec
from driftgrid.features.categories import get_category_name
from driftgrid.features.embedding import wrap_values
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.transform import Grid

# The quantiles that bound a group's extent.
EXTENT_FRACTIONS = (0.025, 0.975)


class CategoryModes(NamedTuple):
    """The most frequent value of one categorical column in each group."""

    values: list[str | None]
    inside_fractions: Floats  # the value's fraction of the group's weight
    outside_fractions: Floats  # and of the weight outside the group


class CellGroups:
    """Weighted statistics of groups of cells. Matrices have shape (columns, groups).

    `cells` holds indices into `summary`, and `groups` the group of each, numbered consecutively
    from 0.
    """

    def __init__(self, spec: ModelSpec, summary: GridSummary, cells: Ints, groups: Ints) -> None:
        self._roles, self._grid = spec.roles, Grid(spec.grid, spec.roles)
        self._summary, self._cells, self._groups = summary, cells, groups
        self._weights = summary.weights[cells]
        self.weights = self.compute_sums(np.ones(len(cells)))
        self.size = len(self.weights)
        self.positions = self.compute_means(summary.centroids[cells].T)
        self.centers = self._grid.inverse_transform(self.positions)
        for feature in self._roles.features:
            if feature.kind == "vector" and self._roles.vector_metric == "cosine":
                norms = np.linalg.norm(self.centers[feature.numbers], axis=0)
                self.centers[feature.numbers] /= np.where(norms > 0, norms, 1.0)

    def compute_sums(self, values: Floats) -> Floats:
        """Return each group's weighted sum of `values`, which has an entry per cell."""
        return np.bincount(self._groups, self._weights * values).astype(np.float64)

    def compute_means(self, columns: Floats) -> Floats:
        """Return each group's weighted mean of `columns`, which has shape (columns, cells)."""
        if not self.size:
            return np.empty((len(columns), 0))
        totals = sum_by_group(self._groups, self._weights, np.ascontiguousarray(columns.T))
        return np.ascontiguousarray(totals.T) / self.weights

    def compute_variances(self) -> Floats:
        """Return each group's variance on each axis, in cells, with that of a cell's own width."""
        offsets = self._summary.centroids[self._cells] - self.positions.T[self._groups]
        return self.compute_means(np.square(offsets, out=offsets).T) + 1 / 12

    def compute_extents(self) -> tuple[Floats, Floats]:
        """Return the low and high bounds of `Roles.scalars`.

        Across longitude 180 or the end of a period, the low bound is the greater.
        """
        roles, centers = self._roles, self.centers[: len(self._roles.scalars)]
        # The period and the start of each column that wraps around.
        ranges = {1: (360.0, -180.0)} if roles.geo else {}
        for column, period in enumerate(roles.cyclic.values(), len(centers) - len(roles.cyclic)):
            ranges[column] = period, 0.0
        if not len(centers):
            return centers, centers
        columns = self._grid.inverse_transform(self._summary.centroids[self._cells].T)
        columns = columns[: len(centers)]
        for column, (period, _) in ranges.items():
            origins = centers[column, self._groups]
            columns[column] = origins + wrap_values(columns[column] - origins, period, -period / 2)
        bounds = np.empty((2, len(columns), self.size))
        for column, values in enumerate(columns):
            bounds[:, column] = compute_group_quantiles(
                values, self._weights, self._groups, self.weights, EXTENT_FRACTIONS
            )
        low, high = np.minimum(bounds[0], centers), np.maximum(bounds[1], centers)
        for column, (period, start) in ranges.items():
            low[column] = wrap_values(low[column], period, start)
            high[column] = wrap_values(high[column], period, start)
        return low, high

    def find_modes(self, column: int) -> CategoryModes:
        """Return each group's most frequent value of the categorical `column`."""
        summary = self._summary
        hashes, codes = np.unique(summary.categories[:, column], return_inverse=True)
        pairs, inverse_indices = np.unique(
            self._groups * len(hashes) + codes[self._cells], return_inverse=True
        )
        weights = np.bincount(inverse_indices, self._weights)
        pair_groups = pairs // max(len(hashes), 1)
        best = np.lexsort((-weights, pair_groups))[
            np.searchsorted(pair_groups, np.arange(self.size))
        ]
        mode_codes = pairs[best] % max(len(hashes), 1)
        outside_weights = np.bincount(codes, summary.weights)[mode_codes] - weights[best]
        remaining_weights = np.maximum(summary.weights.sum() - self.weights, 1e-9)
        values = [get_category_name(summary.names, key) for key in hashes[mode_codes].tolist()]
        return CategoryModes(
            values, weights[best] / self.weights, outside_weights / remaining_weights
        )


def sort_by_group(values: Floats, groups: Ints) -> Ints:
    """Return the order by group and then by value. Equal values are in no particular order."""
    order = np.argsort(values)
    # A stable sort of narrow integers is a radix sort.
    sort_keys = groups.astype(np.min_scalar_type(groups.max(initial=0)))
    return order[np.argsort(sort_keys[order], kind="stable")]


def compute_group_quantiles(
    values: Floats, weights: Floats, groups: Ints, totals: Floats, fractions: Sequence[float]
) -> Floats:
    """Return a matrix of shape (fractions, groups). `totals` has the weight of each group."""
    targets = np.cumsum(totals) - np.outer(np.subtract(1, fractions), totals)
    order = sort_by_group(values, groups)
    indices = np.searchsorted(np.cumsum(weights[order]), targets)
    return np.asarray(values[order[np.minimum(indices, len(order) - 1)]])
