"""Pre-aggregation of rows, against a reference implementation."""

import math
from collections import defaultdict

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from driftgrid.config.spec import GridSpec, Roles
from driftgrid.grid.aggregation import aggregate_rows, combine_aggregates
from driftgrid.grid.keys import hash_cells
from driftgrid.grid.transform import Grid
from tests.grid.generators import SEEDS, UNIT_AXIS, aggregate_to_table, generate_rows


@given(SEEDS, st.integers(1, 9))
def test_rows_are_aggregated_by_tick_and_cell(seed, shards):
    random = np.random.default_rng(seed)
    rows, weights = generate_rows(random), random.random(300)
    ticks, expected = np.ceil(rows.times).astype(np.int64), defaultdict(float)
    for point, (category,), tick, weight in zip(
        rows.numbers.T, rows.categories.T, ticks, weights, strict=True
    ):
        cell = tuple(None if math.isnan(value) else math.floor(value) for value in point)
        expected[tick, cell, category] += np.array([weight, weight**2, *(weight * point)])

    actual, shard_by_key = {}, {}
    grid = Grid(GridSpec(axes=[UNIT_AXIS] * 3), Roles())
    for shard, (shard_ticks, cells, *_) in aggregate_rows(
        grid, rows, ticks, weights, shards
    ).items():
        assert (np.diff(shard_ticks) >= 0).all()
        assert (hash_cells(cells.coords, cells.categorical_keys) == cells.keys).all()
        for index, tick in enumerate(shard_ticks):
            assert shard_by_key.setdefault(cells.keys[index], shard) == shard < shards
            sums = cells.linear_sums[index]
            cell = tuple(np.where(np.isnan(sums), None, cells.coords[index]))
            actual[tick, cell, cells.categorical_keys[index, 1]] = [
                cells.weights[index],
                cells.squared_weights[index],
                *sums,
            ]
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose([actual[key] for key in expected], [*expected.values()], atol=1e-12)


@given(SEEDS)
def test_combined_aggregates_equal_aggregate_of_all_rows(seed):
    rows = generate_rows(np.random.default_rng(seed), 600, 2)
    grid = aggregate_to_table(rows)[0]

    def aggregate_batch(part):
        return aggregate_rows(grid, part, np.ceil(part.times).astype(np.int64), part.times, 1)[0]

    def sort_by_cell(sums):
        order = np.lexsort((sums.cells.keys, sums.ticks))
        return [sums.ticks[order], *(array[order] for array in sums.cells)]

    actual = combine_aggregates(
        [aggregate_batch(rows.take(slice(start, start + 200))) for start in (0, 200, 400)]
    )
    assert (np.diff(actual.ticks) >= 0).all()
    for actual_array, expected_array in zip(
        sort_by_cell(actual), sort_by_cell(aggregate_batch(rows)), strict=True
    ):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-12)
