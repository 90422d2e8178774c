"""Pre-aggregation of rows by shard, tick and cell."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.features.rows import CategoryNames, Rows
from driftgrid.grid.cells import Cells, filter_category_names, merge_groups
from driftgrid.grid.keys import (
    coarsen_coords,
    combine_keys_with_ticks,
    group_keys,
    hash_missing_masks,
    hash_rows,
)
from driftgrid.grid.row_sample import RowSample
from driftgrid.grid.transform import Grid


class PartialAggregate(NamedTuple):
    """A batch's contribution to one shard, sorted by tick. Weights are as of each tick's end.

    It holds either cells or a `sample`, and `ticks` has an entry for each of those.
    """

    ticks: Ints
    cells: Cells
    names: CategoryNames
    plan: str = ""  # the plan whose grid the cells are on; empty for the first
    sample: RowSample | None = None
    is_unsampled: bool = False  # whether format 1 stored it, so that no sample covers its cells

    @property
    def nbytes(self) -> int:
        return (self.cells if self.sample is None else self.sample).nbytes

    def slice_entries(self, start: int, stop: int) -> "PartialAggregate":
        """The result shares all category names with this aggregate."""
        ticks, cells, names, plan, sample, is_unsampled = self
        if sample is None:
            cells = cells.take(slice(start, stop))
        else:
            sample = sample.take(slice(start, stop))
        return PartialAggregate(ticks[start:stop], cells, names, plan, sample, is_unsampled)

    def slice_with_names(self, start: int, stop: int) -> "PartialAggregate":
        """Like `slice_entries`, without most of the category names that the result does not use."""
        part = self.slice_entries(start, stop)
        if part.sample is not None:
            return part._replace(sample=part.sample.drop_unused_names())
        names = filter_category_names(self.names, part.cells)
        return part if names is part.names else part._replace(names=names)


def compute_cell_keys(grid: Grid, positions: Floats, categories: Ints, level: int = 0) -> Ints:
    """Return the key of each row's cell at `level`, for `positions` from `Grid.transform`."""
    return hash_rows(grid.project(positions), hash_missing_masks(positions), categories, level)


def compute_cell_coords(grid: Grid, centroids: Floats, level: int) -> Ints:
    """Return the coordinates at `level` of the cell that contains each row of `centroids`."""
    projected = grid.project(np.ascontiguousarray(centroids.T))
    return coarsen_coords(np.floor(np.nan_to_num(projected.T)).astype(np.int64, "C"), 0, level)


def aggregate_rows(
    grid: Grid,
    rows: Rows,
    ticks: Ints,
    decay_factors: Floats,
    shard_count: int,
    *,
    with_time_range: bool = False,
) -> dict[int, PartialAggregate]:
    """Sum the rows by tick and cell, and partition the cells among `shard_count` shards.

    A row of weight w adds the same as w copies of it, each decayed by its `decay_factors` entry.
    With `with_time_range`, `method_state` has two columns: the negated time of the first row, and
    the time of the last. Merging by maximum then preserves both.
    """
    weights = decay_factors
    if rows.weights is not None:
        weights = rows.weights * decay_factors
        if not rows.weights.all():
            has_weight = rows.weights > 0
            rows, ticks = rows.take(has_weight), ticks[has_weight]
            weights, decay_factors = weights[has_weight], decay_factors[has_weight]
    positions = grid.transform(rows.numbers)
    projected, missing_hashes = grid.project(positions), hash_missing_masks(positions)
    keys = hash_rows(projected, missing_hashes, rows.categories, 0)
    groups, first_indices = group_keys(combine_keys_with_ticks(keys, ticks))
    output_indices, bounds = _sort_by_shard(
        keys[first_indices], np.argsort(ticks[first_indices], kind="stable"), shard_count
    )

    size = len(first_indices)
    coords = np.empty((size, len(projected)), dtype=np.int64)
    categorical_keys = np.empty((size, 1 + len(rows.categories)), dtype=np.int64)
    cell_weights = np.zeros(size)
    squared_weights = np.zeros(size)
    linear_sums = np.zeros((size, len(positions)))
    _fill_cell_identities(
        first_indices,
        output_indices,
        projected,
        missing_hashes,
        rows.categories,
        coords,
        categorical_keys,
    )
    _accumulate_rows(
        groups,
        output_indices,
        positions,
        weights,
        decay_factors,
        cell_weights,
        squared_weights,
        linear_sums,
    )

    first_rows = np.empty_like(first_indices)
    first_rows[output_indices] = first_indices
    method_state = (
        _compute_time_ranges(groups, output_indices, rows.times)
        if with_time_range
        else np.empty((size, 0))
    )
    cells = Cells(
        keys[first_rows],
        coords,
        categorical_keys,
        cell_weights,
        squared_weights,
        linear_sums,
        method_state,
    )
    return split_by_shard(PartialAggregate(ticks[first_rows], cells, rows.names), bounds)


def split_by_shard(aggregate: PartialAggregate, bounds: Ints) -> dict[int, PartialAggregate]:
    """Split an `aggregate` that is sorted by shard at the indices `bounds`. Omit empty shards."""
    edges = bounds.tolist()
    return {
        shard: aggregate.slice_with_names(edges[shard], edges[shard + 1])
        for shard in range(len(edges) - 1)
        if edges[shard] < edges[shard + 1]
    }


def combine_aggregates(aggregates: Sequence[PartialAggregate]) -> PartialAggregate:
    """Sum the partial aggregates of several batches for one shard."""
    if len(aggregates) == 1:
        return aggregates[0]
    ticks = np.concatenate([aggregate.ticks for aggregate in aggregates])
    groups, first_indices = group_keys(
        combine_keys_with_ticks(
            np.concatenate([aggregate.cells.keys for aggregate in aggregates]), ticks
        )
    )
    tables = [aggregate.cells for aggregate in aggregates]
    cells = merge_groups(tables, np.ones(len(ticks)), groups, first_indices, -math.inf)[0]
    order = np.argsort(ticks[first_indices], kind="stable")
    names = {key: name for aggregate in aggregates for key, name in aggregate.names.items()}
    return PartialAggregate(
        ticks[first_indices[order]], cells.take(order), names, aggregates[0].plan
    )


@kernel
def _sort_by_shard(keys: Ints, order: Ints, shard_count: int) -> tuple[Ints, Ints]:
    """Counting-sort cells by shard, preserving `order` within each shard.

    Return each cell's output index, and the shards' boundaries.
    """
    shards = ((keys & 0xFFFF) * shard_count) >> 16
    bounds = np.zeros(shard_count + 1, dtype=np.int64)
    for shard in shards:
        bounds[shard + 1] += 1
    bounds = np.cumsum(bounds)
    next_indices = bounds.copy()
    output_indices = np.empty(len(keys), dtype=np.int64)
    for cell in order:
        output_indices[cell] = next_indices[shards[cell]]
        next_indices[shards[cell]] += 1
    return output_indices, bounds


@kernel
def _fill_cell_identities(
    first_indices: Ints,
    output_indices: Ints,
    projected: Floats,
    missing_hashes: Ints,
    categories: Ints,
    coords: Ints,
    categorical_keys: Ints,
) -> None:
    """Fill `coords` and `categorical_keys` from the first row of each cell."""
    for cell in range(len(first_indices)):
        row, index = first_indices[cell], output_indices[cell]
        for dimension in range(len(projected)):
            value = projected[dimension, row]
            coords[index, dimension] = 0 if math.isnan(value) else math.floor(value)
        categorical_keys[index, 0] = missing_hashes[row]
        for column in range(len(categories)):
            categorical_keys[index, 1 + column] = categories[column, row]


@kernel
def _accumulate_rows(
    groups: Ints,
    output_indices: Ints,
    positions: Floats,
    weights: Floats,
    decay_factors: Floats,
    cell_weights: Floats,
    squared_weights: Floats,
    linear_sums: Floats,
) -> None:
    """Add each row to its cell's sums.

    Axes are processed four at a time: reading one row across all axes defeats the prefetcher.
    """
    targets = np.empty(len(groups), dtype=np.uint64)
    for row in range(len(groups)):
        targets[row] = index = np.uint64(output_indices[np.uint64(groups[row])])
        cell_weights[index] += weights[row]
        squared_weights[index] += weights[row] * decay_factors[row]
    unrolled_count = len(positions) // 4 * 4
    for axis in range(0, unrolled_count, 4):
        w, x, y, z = positions[axis], positions[axis + 1], positions[axis + 2], positions[axis + 3]
        for row in range(len(targets)):
            cell, weight = linear_sums[targets[row], axis:], weights[row]
            a, b, c, d = weight * w[row], weight * x[row], weight * y[row], weight * z[row]
            cell[0], cell[1], cell[2], cell[3] = cell[0] + a, cell[1] + b, cell[2] + c, cell[3] + d
    for axis in range(unrolled_count, len(positions)):
        axis_positions = positions[axis]
        for row in range(len(targets)):
            linear_sums[targets[row], axis] += weights[row] * axis_positions[row]


@kernel
def _compute_time_ranges(groups: Ints, output_indices: Ints, times: Floats) -> Floats:
    """Return each cell's negated minimum time and its maximum time."""
    time_ranges = np.full((len(output_indices), 2), -np.inf)
    for row in range(len(groups)):
        index = np.uint64(output_indices[np.uint64(groups[row])])
        time_ranges[index, 0] = max(time_ranges[index, 0], -times[row])
        time_ranges[index, 1] = max(time_ranges[index, 1], times[row])
    return time_ranges
