"""The table of cells, and the merging and coarsening of such tables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints, kernel
from driftgrid.features.categories import OTHER
from driftgrid.features.rows import CategoryNames
from driftgrid.grid.keys import coarsen_coords, group_keys, hash_cells

_MAX_UNFILTERED_NAMES = 512


class Cells(NamedTuple):
    """A table of cells: each array has a row per cell. The field order is a stored format."""

    keys: Ints
    coords: Ints  # (cells, grid dimensions)
    # (cells, 1 + categorical columns): the hash of the missing mask, then that of each category
    categorical_keys: Ints
    weights: Floats
    squared_weights: Floats  # the sum of the rows' squared weights, which gives the counting noise
    linear_sums: Floats  # (cells, axes): weighted positions; NaN on a missing axis
    method_state: Floats  # (cells, columns that the method defines); merged by maximum

    @property
    def size(self) -> int:
        return len(self.keys)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def take(self, selection: Ints | Bools | slice) -> "Cells":
        if isinstance(selection, slice):
            return Cells._make([array[selection] for array in self])
        # `take` is several times as fast as indexing for matrices with few columns.
        indices = np.flatnonzero(selection) if selection.dtype == np.bool_ else selection
        return Cells._make([array.take(indices, axis=0) for array in self])

    def compute_centroids(self) -> Floats:
        """Return the mean positions, rounded to be independent of the order of the rows."""
        return np.asarray(np.rint(self.linear_sums / self.weights[:, None] * 2.0**20) * 2.0**-20)


def round_weights(weights: Floats) -> Floats:
    """Round to 32 mantissa bits, so that sums taken in different orders compare equal."""
    return ((weights.view(np.int64) + (1 << 19)) & -(1 << 20)).view(np.float64)


def merge_cells(
    tables: Sequence[Cells], factors: Sequence[float], min_weight: float = 0.0
) -> Cells:
    """Sum the `tables`, each times its decay factor. Drop cells of `min_weight` or less."""
    groups, first_indices = group_keys(np.concatenate([table.keys for table in tables]))
    row_factors = np.repeat(np.array(factors, dtype=np.float64), [table.size for table in tables])
    return merge_groups(tables, row_factors, groups, first_indices, min_weight)[0]


def merge_groups(
    tables: Sequence[Cells], factors: Floats, groups: Ints, first_indices: Ints, min_weight: float
) -> tuple[Cells, Bools]:
    """Like `merge_cells`, with a decay factor for each row of the concatenated `tables`.

    `groups` and `first_indices` are the result of `group_keys` for those rows. Return the merged
    table, and the mask of the groups that it retains.
    """
    keys = np.concatenate([table.keys for table in tables])
    decayed_weights = np.concatenate([table.weights for table in tables]) * factors
    weights = np.bincount(groups, decayed_weights, len(first_indices)).astype(np.float64)
    is_retained = round_weights(weights) > min_weight
    output_indices = _compute_output_indices(groups, is_retained)
    size, template = int(np.count_nonzero(is_retained)), tables[0]
    merged = Cells(
        keys[first_indices[is_retained]],
        np.empty((size, template.coords.shape[1]), dtype=np.int64),
        np.empty((size, template.categorical_keys.shape[1]), dtype=np.int64),
        weights[is_retained],
        np.empty(size),
        np.empty((size, template.linear_sums.shape[1])),
        np.empty((size, template.method_state.shape[1])),
    )
    start = filled_count = 0
    for table in tables:
        filled_count = _accumulate_table(
            output_indices[start : start + table.size],
            factors[start : start + table.size],
            filled_count,
            (
                table.coords,
                table.categorical_keys,
                table.squared_weights,
                table.linear_sums,
                table.method_state,
            ),
            (
                merged.coords,
                merged.categorical_keys,
                merged.squared_weights,
                merged.linear_sums,
                merged.method_state,
            ),
        )
        start += table.size
    return merged, is_retained


def replace_coords(cells: Cells, coords: Ints) -> Cells:
    """Return the cells with new `coords` and keys. Keys may repeat until `merge_cells`."""
    return cells._replace(keys=hash_cells(coords, cells.categorical_keys), coords=coords)


def coarsen_cells(cells: Cells, level: int, target_level: int) -> Cells:
    """Convert cells from `level` to `target_level`. Keys may repeat until `merge_cells`."""
    return (
        cells
        if target_level == level
        else replace_coords(cells, coarsen_coords(cells.coords, level, target_level))
    )


def filter_category_names(names: CategoryNames, cells: Cells) -> CategoryNames:
    """Drop the names that no cell uses, unless `names` is too small to be worth filtering."""
    if len(names) <= _MAX_UNFILTERED_NAMES:
        return names
    keys = np.unique(cells.categorical_keys[:, 1:]).tolist()
    return {key: names[key] for key in keys if key != OTHER}


@kernel
def _compute_output_indices(groups: Ints, is_retained: Bools) -> Ints:
    """Return each input row's index in the merged table, or -1 if its group is dropped."""
    index_by_group = np.where(is_retained, np.cumsum(is_retained) - 1, -1)
    return index_by_group[groups]


_Columns = tuple[Ints, Ints, Floats, Floats, Floats]


@kernel
def _accumulate_table(
    output_indices: Ints, factors: Floats, filled_count: int, source: _Columns, merged: _Columns
) -> int:
    """Add the rows of `source` to `merged` at `output_indices`, and return the new `filled_count`.

    Output indices first occur in increasing order, so one that equals `filled_count` is a new cell.
    """
    coords, categorical_keys, squared_weights, linear_sums, method_state = source
    (
        merged_coords,
        merged_categorical_keys,
        merged_squared_weights,
        merged_linear_sums,
        merged_state,
    ) = merged
    for cell, index in enumerate(output_indices):
        if index < 0:
            continue
        factor = factors[cell]
        if index == filled_count:
            filled_count += 1
            for column in range(coords.shape[1]):
                merged_coords[index, column] = coords[cell, column]
            for column in range(categorical_keys.shape[1]):
                merged_categorical_keys[index, column] = categorical_keys[cell, column]
            for column in range(linear_sums.shape[1]):
                merged_linear_sums[index, column] = 0.0
            for column in range(method_state.shape[1]):
                merged_state[index, column] = -np.inf
            merged_squared_weights[index] = 0.0
        merged_squared_weights[index] += squared_weights[cell] * factor * factor
        for column in range(linear_sums.shape[1]):
            merged_linear_sums[index, column] += linear_sums[cell, column] * factor
        for column in range(method_state.shape[1]):
            merged_state[index, column] = max(
                merged_state[index, column], method_state[cell, column]
            )
    return filled_count
