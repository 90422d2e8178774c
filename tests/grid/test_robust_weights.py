import numpy as np
import pytest

from driftgrid.grid.robust_weights import compute_robust_weights, find_extreme_points


@pytest.mark.parametrize("seed", range(3))
def test_weights_bound_the_variance_of_each_group(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(3, size=600)
    deviations = np.array([1e-3, 1, 1e3])[groups, None]
    offsets = random.normal(size=(600, 6))
    offsets[:30] *= 1e9
    weights = compute_robust_weights(1e4 * groups[:, None] + deviations * offsets, groups)
    assert (weights[30:] == 1).all()
    assert (weights * (offsets**2).sum(axis=1)).max() < 200


def test_repeated_points_do_not_make_the_others_extreme():
    points = np.vstack([np.zeros((700, 4)), np.random.default_rng(0).normal(size=(300, 4))])
    points[0] = 9999
    assert np.flatnonzero(find_extreme_points(points)).tolist() == [0]


def test_identical_points_have_full_weight():
    assert compute_robust_weights(np.ones((5, 2))).tolist() == [1] * 5
