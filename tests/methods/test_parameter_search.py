"""The score by which the parameter search compares a trial's labels with `auto`'s."""

import numpy as np
from pytest import approx

from driftgrid.analysis.snapshot import NOISE
from driftgrid.methods.parameter_search import compute_agreement


def test_equal_partitions_agree_fully_even_if_they_are_one_cluster():
    for labels in (np.repeat([0, 1, 2], 30), np.zeros(90, np.int64)):
        assert compute_agreement(labels + 5, labels) == approx(1)


def test_one_cluster_scores_less_than_a_partly_correct_division():
    expected = np.repeat([0, 1], 100)
    divided = np.repeat([0, 1, 0, 1], [70, 30, 30, 70])
    assert compute_agreement(divided, expected) > compute_agreement(0 * expected, expected)


def test_small_clusters_score_less_as_noise_than_when_merged_in_pairs():
    expected = np.append(np.zeros(200, np.int64), np.repeat(np.arange(1, 21), 10))
    as_noise = np.where(expected > 0, NOISE, 0)
    assert compute_agreement(as_noise, expected) < 0.75
    assert compute_agreement((expected + 1) // 2, expected) > 0.9
