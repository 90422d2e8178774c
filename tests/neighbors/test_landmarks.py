"""The landmark kernel against NumPy."""

import numpy as np
import pytest

from driftgrid.neighbors.landmarks import (
    GROUP_COUNT,
    MAX_LANDMARKS,
    NEAREST_COUNT,
    Landmarks,
    measure_landmark_distances,
)


@pytest.mark.parametrize("axis_count", [0, 1, 4, 11])
@pytest.mark.parametrize("is_euclidean", [False, True])
def test_distances_match_numpy(axis_count, is_euclidean):
    random, counts, power = (
        np.random.default_rng(axis_count),
        (150, MAX_LANDMARKS),
        1 + is_euclidean,
    )
    points, targets = (random.standard_normal((axis_count, n), np.float32) for n in counts)
    codes, target_codes = (random.integers(4, size=(2, n)).astype(np.float32) for n in counts)
    keys, target_keys = (random.integers(40, size=n) for n in counts)
    offsets, costs = random.random(MAX_LANDMARKS, np.float32), np.float32([0.5, 2])
    offsets[-32:] = np.inf

    totals = (np.abs(points[:, :, None] - targets[:, None]) ** power).sum(axis=0) + offsets
    totals += np.tensordot(costs**power, codes[:, :, None] != target_codes[:, None], 1)
    totals[(keys[:, None] == target_keys) & (target_keys != 0)] = np.inf
    minima = np.sort(totals.reshape(len(keys), -1, GROUP_COUNT).min(axis=1)) ** (1 / power)
    expected = minima[:, : 2 if is_euclidean else NEAREST_COUNT].mean(axis=1)

    landmarks = Landmarks(targets, target_codes, offsets, target_keys)
    actual = measure_landmark_distances(points, codes, keys, landmarks, costs, is_euclidean)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
