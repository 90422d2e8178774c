"""`min_cluster_size` and `target_clusters`, for every method."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer
from driftgrid.errors import ConfigurationError
from driftgrid.methods.registry import METHODS
from tests.support import generate_blobs

TARGET_METHODS = [name for name in METHODS if name != "fractal"]
# Groups 0 and 1 are the nearest pair, and group 3 has a sixteenth of the rows.
POINTS, GROUPS = generate_blobs(3200, [[0, 0]] * 5 + [[14, 0]] * 5 + [[0, 50]] * 5 + [[60, 60]])
GROUPS //= 5


@pytest.mark.parametrize("method", METHODS)
def test_clusters_under_the_minimum_size_are_not_reported(method):
    models = [Clusterer(method=method, cell_size=1.5, min_cluster_size=size) for size in (50, 400)]
    assert [model.fit(POINTS).n_clusters for model in models] == [4, 3]


@pytest.mark.parametrize("method", TARGET_METHODS)
def test_target_count_merges_the_nearest_clusters(method):
    model = Clusterer(method=method, cell_size=1.5, target_clusters=3).fit(POINTS)
    assert model.n_clusters == 3
    assert adjusted_rand_score(np.maximum(GROUPS, 1), model.labels_) > 0.9


@pytest.mark.parametrize("method", TARGET_METHODS)
def test_target_count_splits_a_cluster_with_two_modes(method):
    points, groups = generate_blobs(8000, [[0, 0], [4.5, 0]])
    model = Clusterer(method=method, cell_size=1, target_clusters=2).fit(points)
    is_clustered = model.labels_ >= 0
    assert model.n_clusters == 2
    assert adjusted_rand_score(groups[is_clustered], model.labels_[is_clustered]) > 0.8


def test_fractal_rejects_a_target_count():
    with pytest.raises(ConfigurationError, match="'fractal' does not support target_clusters"):
        Clusterer(method="fractal", target_clusters=2).fit(POINTS)
