"""Pooling rare categories at the cell limit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid.features.categories import OTHER
from driftgrid.features.rows import Rows
from driftgrid.grid.cell_limit import coarsen_to_fit
from tests.grid.generators import SEEDS, aggregate_to_table
from tests.support import generate_blobs, run_job


def generate_diverse_cells(seed, column_count=2, missing_fraction=0.0):
    """The first categorical column has 3 values. The second has 1 frequent one and 1,000 others."""
    random = np.random.default_rng(seed)
    numbers = random.uniform(0, 3, (column_count, 2000))
    numbers[random.random(numbers.shape) < missing_fraction] = np.nan
    diverse = np.where(random.random(2000) < 0.3, 1, random.integers(2, 1002, 2000))
    categories = np.array([random.integers(1, 4, 2000), diverse])
    return aggregate_to_table(Rows(numbers, categories, np.ones(2000), {}))[1]


@given(SEEDS, st.integers(2, 1000), st.sampled_from([0.0, 0.3]))
def test_limit_is_met_with_all_weight_in_any_order(seed, limit, missing_fraction):
    cells = generate_diverse_cells(seed, 8, missing_fraction)
    actual, level = coarsen_to_fit(cells, 0, limit)
    assert actual.size <= limit
    assert actual.weights.sum() == actual.squared_weights.sum() == 2000
    reordered, reordered_level = coarsen_to_fit(cells.take(np.arange(cells.size)[::-1]), 0, limit)
    assert (sorted(reordered.keys), reordered_level) == (sorted(actual.keys), level)


def test_rare_values_of_the_diverse_column_are_pooled_before_cells_widen():
    cells, level = coarsen_to_fit(generate_diverse_cells(0), 0, 600)
    _, few_values, many_values = map(set, cells.categorical_keys.T)
    assert (level, few_values) == (0, {1, 2, 3})
    assert {1, OTHER} <= many_values


def test_few_categories_are_not_pooled():
    cells = generate_diverse_cells(0, 8)
    cells = cells._replace(categorical_keys=cells.categorical_keys[:, :2].copy())
    actual, level = coarsen_to_fit(cells, 0, 100)
    assert (level > 0, {*actual.categorical_keys[:, 1]}) == (True, {1, 2, 3})


def test_pooled_rows_are_labeled_and_subtracted(tmp_path):
    points, groups = generate_blobs(24_000, [[0, 0], [30, 0]])
    frame = pd.DataFrame(points, columns=["x", "y"])
    for seed, name in enumerate(["origin", "destination"]):
        frame[name] = np.random.default_rng(seed).integers(0, 600, len(frame))
    frame.to_parquet(tmp_path / "rows.parquet")
    options = {"categorical": "origin,destination", "max_cells": 4000, "cell_size": 1}
    options |= {"method": "tdca", "memory": "inf", "every": 6000, "labels": True}
    for method, changes in (("tdca", {}), ("auto", {"memory": None})):
        run = run_job(
            tmp_path / "rows.parquet", tmp_path / method, **options | changes | {"method": method}
        )
        assert run.latest.summary.weights.sum() == pytest.approx(24_000)
        window = run.last(6000)
        assert window.snapshot.summary.weights.sum() == pytest.approx(window.rows, rel=0.01)
        assert "(other)" in str(run.cells["categories"])
        labels = run.predict(frame)
        assert (labels >= 0).mean() > 0.8
        assert {*labels[groups == 0]} & {*labels[groups == 1]} <= {-1}
