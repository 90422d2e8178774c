"""P-values from a histogram of scores, and which scores enter it."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from driftgrid.analysis.calibration import start_calibration
from driftgrid.analysis.score_histogram import ScoreHistogram

PERIOD, HALF_LIFE, MODEL_SIZE = 1000, 5000, 4096


def build_histogram(scores):
    return ScoreHistogram.from_scores(scores, np.ones(len(scores), np.int64))


def compute_stream_p_values(scores, half_life=HALF_LIFE):
    """Each period against the earlier ones. Time is the row number."""
    spec = SimpleNamespace(alert_rate=None, half_life=half_life, every=PERIOD)
    first, *periods = np.split(scores, len(scores) // PERIOD)
    calibration = start_calibration(build_histogram(first), 0, PERIOD, MODEL_SIZE)
    p_values = [calibration.reference.compute_p_values(first, is_included=True)]
    for number, period in enumerate(periods, 2):
        p_values.append(calibration.reference.compute_p_values(period))
        calibration.add_scores(spec, build_histogram(period), number * PERIOD, MODEL_SIZE)
    return np.concatenate(p_values)


def generate_scores(count, seed=0):
    return np.random.default_rng(seed).lognormal(0, 0.4, count)


@pytest.mark.parametrize("seed", range(5))
def test_p_value_is_the_fraction_that_scores_at_least_as_high(seed):
    random = np.random.default_rng(seed)
    scores = random.integers(1, 200, random.integers(1, 3000)) / 8  # each has its own bin
    queries = random.integers(1, 8 * scores.max() + 1, 100) / 8
    counts = (scores[:, None] >= queries).sum(axis=0)
    histogram = build_histogram(scores[::2]).merge(build_histogram(scores[1::2]))
    np.testing.assert_allclose(
        histogram.compute_p_values(queries), (counts + 0.5) / (len(scores) + 1)
    )
    np.testing.assert_allclose(
        histogram.compute_p_values(queries, is_included=True), counts / len(scores)
    )


def test_p_value_keeps_falling_beyond_the_highest_of_enough_scores():
    scores = np.array([4.0, 40.0, 1e300])
    p_values = build_histogram(np.linspace(1, 2, 999)).compute_p_values(scores)
    np.testing.assert_allclose(p_values, 1 / scores / 1000, rtol=2e-3)
    assert build_histogram(np.ones(3)).compute_p_values(scores).tolist() == [0.125] * 3
    assert np.isnan(ScoreHistogram.create_empty().compute_p_values(scores)).all()


@pytest.mark.parametrize("half_life", [300, HALF_LIFE, 1e6, math.inf])
@pytest.mark.parametrize("distribution", ["lognormal", "pareto"])
def test_stationary_scores_have_uniform_p_values(distribution, half_life):
    scores = 1 + getattr(np.random.default_rng(1), distribution)(1.5, size=300_000)
    p_values = compute_stream_p_values(scores, half_life)
    for rate in (0.1, 0.01, 0.001):
        assert 0.6 * rate < np.mean(p_values <= rate) < 1.5 * rate


@pytest.mark.parametrize("start", [3000, 30_000])
@pytest.mark.parametrize("step", [1, 10, 100])
def test_lasting_fault_does_not_raise_its_own_threshold(start, step):
    scores, fault = generate_scores(40_000), slice(start, start + HALF_LIFE, step)
    scores[fault] += 20
    assert compute_stream_p_values(scores)[fault].max() <= 0.001


def test_fault_does_not_mask_a_later_and_weaker_one():
    scores = generate_scores(60_000)
    scores[30_000:33_000] += 100
    scores[42_000:42_100] += 10
    assert compute_stream_p_values(scores)[42_000:42_100].max() <= 0.001


def test_high_scores_that_have_ceased_do_not_mask_a_fault():
    scores = generate_scores(30_000)
    scores[:3000:5] += 100
    scores[15_000:15_100] += 10
    assert compute_stream_p_values(scores)[15_000:15_100].max() <= 0.001


@pytest.mark.parametrize("is_intermittent", [False, True])
def test_scores_that_stay_high_become_usual(is_intermittent):
    scores, times = generate_scores(200_000), np.arange(200_000)
    scores[(times >= 30_000) & ~(is_intermittent & (times // 4000 % 2 == 0))] *= 5
    assert 0.0005 < np.mean(compute_stream_p_values(scores)[70_000:] <= 0.001) < 0.002
