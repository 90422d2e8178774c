"""Imputation, against a brute-force search."""

import numpy as np
import pytest

from driftgrid import Clusterer
from driftgrid.features.imputation import impute_missing


def impute_point(point, donors, neighbor_count):
    is_missing = np.isnan(point)
    if not is_missing.any():
        return point
    distances = np.nansum((point - donors) ** 2, axis=1)
    max_count = np.clip(256 // is_missing.sum(), 1, min(neighbor_count, 63))
    order = np.argsort(distances, kind="stable")[:max_count]
    limit = np.sort(distances)[:2].max() * 31.5 ** (2 / max((~is_missing).sum(), 1))
    neighbors = donors[order[distances[order] <= limit]]
    return np.where(is_missing, np.quantile(neighbors, 0.5, axis=0, method="lower"), point)


@pytest.mark.parametrize(
    ("axis_count", "donor_count"), [(1, 200), (2, 1), (3, 20), (3, 512), (12, 200), (400, 50)]
)
@pytest.mark.parametrize("neighbor_count", [1, 10, 100])
def test_missing_value_is_the_median_of_near_donors(axis_count, donor_count, neighbor_count):
    random = np.random.default_rng(0)
    # Integers give exact distances, and ties.
    points, donors = (random.integers(20, size=(n, axis_count)) * 1.0 for n in (200, donor_count))
    points[random.random(points.shape) < random.random((len(points), 1))] = np.nan
    expected = [impute_point(point, donors, neighbor_count) for point in points]
    impute_missing(points, donors, neighbor_count)
    np.testing.assert_array_equal(points, expected)


def test_column_that_loses_its_values_creates_no_clusters():
    random = np.random.default_rng(1)
    centers = np.array([[0, 0, 0], [12, 0, 10], [0, 12, -10], [12, 12, 20]])
    rows = centers[random.integers(4, size=21_000)] + random.normal(size=(21_000, 3))
    rows[15_000:, 2] = np.nan
    model = Clusterer(half_life=2000).partial_fit(rows[:15_000])
    counts = [model.partial_fit(batch).n_clusters for batch in np.split(rows[15_000:], 3)]
    assert counts == [4, 4, 4]
