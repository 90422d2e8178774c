"""The distribution of the scores in a snapshot's sample of rows."""

import math

import numpy as np

from driftgrid.analysis.outlier_scores import OutlierScorer
from driftgrid.analysis.score_histogram import ScoreHistogram
from driftgrid.grid.weighted_sample import WeightedSample


def measure_model_size(sample: WeightedSample) -> float:
    """Return the effective number of rows in `sample`."""
    weights = sample.weights
    return float(weights.sum() ** 2 / (weights**2 / sample.counts).sum()) if len(weights) else 0.0


def score_sample(
    scorer: OutlierScorer, sample: WeightedSample, *, is_learned: bool, since: float = -math.inf
) -> ScoreHistogram:
    """Score the rows after the time `since`. Each counts once, decayed, whatever its row weight."""
    is_selected, weights, added = (
        sample.rows.times > since,
        sample.weights.copy(),
        sample.added_count,
    )
    if added and is_selected[added:].any():  # an added row has copies at all times
        is_selected[:added] = True
        weights[:added] *= np.average(is_selected[added:], weights=weights[added:])
    rows, counts = sample.rows.take(is_selected), sample.counts[is_selected]
    unit_weights = weights[is_selected] / (counts * rows.get_weights())
    scores = scorer.score_rows(rows, is_learned=is_learned)
    return ScoreHistogram.from_scores(scores, counts, unit_weights)
