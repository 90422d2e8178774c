"""Outlier scores: how far a row is from a sample of the stream, relative to a typical row."""

import math

import numpy as np

from driftgrid.analysis.outlier_attribution import Reason, explain_encoded_rows
from driftgrid.analysis.outlier_model import (
    OutlierModel,
    ReferenceRows,
    compute_scores,
    fit_reference,
    measure_distances,
    standardize_distances,
)
from driftgrid.analysis.outlier_space import RowEncoder
from driftgrid.analysis.outlier_trends import estimate_trend_factors
from driftgrid.arrays import Bools, Floats
from driftgrid.config.spec import ModelSpec, Roles
from driftgrid.features.rows import Rows
from driftgrid.grid.row_hashes import hash_raw_rows
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.weighted_sample import WeightedSample, get_sample

__all__ = ["OutlierModel", "OutlierScorer", "Reason", "fit_outlier_model"]

# Rows are scored in chunks of about this many values, which fit the CPU cache.
_CHUNK_VALUES, _MIN_CHUNK_ROWS = 1 << 15, 64
# Decay leaves at least this many rows with the highest weight.
_MIN_RECENT_ROWS = 32
# Rows count as old in this first fraction of a young stream's time span.
_MIN_OLD_FRACTION = 0.25
_MIN_OLD_ROWS, _MAX_OLD_ROWS = 50, 500
# Recent rows are screened in time order, in up to this many slices of at least this many rows.
_MAX_SLICES, _MIN_SLICE_ROWS = 16, 40
# A row is a fault if it scores over this multiple of this quantile in the last usual slice.
_FAULT_RATIO, _USUAL_QUANTILE = 2.5, 0.95


class OutlierScorer:
    """Scores and explains rows. No row's result depends on the others of its batch."""

    def __init__(self, roles: Roles, model: OutlierModel | None) -> None:
        """Without a `model`, each score is NaN."""
        self.model, self._roles = model, roles
        self._encoder = None if model is None else RowEncoder(roles, model.space)
        width = roles.axis_count + len(roles.categorical) + 6
        # A power of two would map a row's values to one set of the cache.
        self._chunk_size = max(_CHUNK_VALUES // width, _MIN_CHUNK_ROWS) | 8

    def score_rows(self, rows: Rows, *, is_learned: bool = False) -> Floats:
        """Return each row's score, which is about 1 if it is typical.

        With `is_learned`, the model may hold the rows, and each is scored without itself.
        """
        model, encoder = self.model, self._encoder
        if model is None or encoder is None:
            return np.full(rows.size, math.nan)
        if rows.size > self._chunk_size:
            chunks = self._split_rows(rows)
            return np.concatenate([self.score_rows(c, is_learned=is_learned) for c in chunks])
        encoded = encoder.encode_rows(rows, model.scaled, is_learned=is_learned)
        if is_learned:
            distances = measure_distances(model, encoded, hash_raw_rows(rows))
        else:
            distances = measure_distances(model, encoded)
        excess = standardize_distances(distances, model.baselines)
        return compute_scores(excess, encoded.novelties, model.typical_excess, model.exponent)

    def explain_rows(self, rows: Rows, *, is_learned: bool = False) -> list[list[Reason]]:
        """Return for each row the columns of up to three features that raise its score most."""
        model, encoder = self.model, self._encoder
        if model is None or encoder is None:
            return [[] for _ in range(rows.size)]
        reasons = []
        for chunk in self._split_rows(rows):
            encoded = encoder.encode_rows(chunk, model.scaled, is_learned=is_learned)
            reasons += explain_encoded_rows(self._roles, model, chunk, encoded)
        return reasons

    def _split_rows(self, rows: Rows) -> list[Rows]:
        size = self._chunk_size
        return [rows.take(slice(start, start + size)) for start in range(0, rows.size, size)]


def fit_outlier_model(spec: ModelSpec, summary: GridSummary) -> OutlierModel | None:
    """Return the model of the sample in `summary`, or None if that is empty."""
    if not summary.size:
        return None
    sample = get_sample(spec, summary)
    reference = ReferenceRows(sample.rows, _limit_decay(sample), sample.counts, sample.hashes)
    if math.isinf(spec.half_life):
        return fit_reference(spec.roles, reference, summary, sample.rows.take(slice(0)))
    factors = estimate_trend_factors(spec.roles, sample.rows)
    is_fault = _find_recent_faults(spec, reference, summary.time, factors)
    reference = reference.take(np.flatnonzero(~is_fault))
    return fit_reference(spec.roles, reference, summary, sample.rows.take(is_fault), factors)


def _limit_decay(sample: WeightedSample) -> Floats:
    """Return the weights, such that the first few rows after a gap do not outweigh all others."""
    undecayed_weights = sample.counts * sample.rows.get_weights()
    factors = sample.decayed_weights / undecayed_weights
    limit = np.sort(factors)[-min(_MIN_RECENT_ROWS, sample.size)]
    inclusion_weights = np.where(sample.weights > sample.decayed_weights, sample.weights, 0.0)
    weights = np.maximum(undecayed_weights * np.minimum(factors, limit), inclusion_weights)
    return weights if weights.any() else sample.weights


def _find_recent_faults(
    spec: ModelSpec, reference: ReferenceRows, time: float, feature_factors: Floats
) -> Bools:
    """Return the mask of the rows younger than a half-life that are outliers to the older ones.

    The threshold follows scores that rise gradually, since that is drift. A jump freezes it,
    and lowers it so that the nearest rows of the fault are excluded too.
    """
    rows = reference.rows
    is_fault = np.zeros(rows.size, np.bool_)
    if rows.size < 2 * _MIN_OLD_ROWS:
        return is_fault
    order = np.argsort(rows.times, kind="stable")
    times = rows.times[order]
    young_cutoff = times[0] + _MIN_OLD_FRACTION * (time - times[0])
    cutoff = max(time - spec.half_life, young_cutoff, times[_MIN_OLD_ROWS - 1])
    recent = order[np.searchsorted(times, cutoff, side="right") :]
    if not len(recent):
        return is_fault
    old = reference.take(np.flatnonzero(rows.times <= cutoff)[:_MAX_OLD_ROWS])
    scorer = OutlierScorer(
        spec.roles, fit_reference(spec.roles, old, None, rows.take(slice(0)), feature_factors)
    )
    usual_score = _get_usual_score(scorer.score_rows(old.rows, is_learned=True))
    slice_count = min(max(len(recent) // _MIN_SLICE_ROWS, 1), _MAX_SLICES)
    scores = np.array_split(scorer.score_rows(rows.take(recent)), slice_count)
    for indices, slice_scores in zip(np.array_split(recent, slice_count), scores, strict=True):
        score = _get_usual_score(slice_scores)
        if score > _FAULT_RATIO * usual_score:
            is_fault[indices] = slice_scores > usual_score
        else:
            is_fault[indices] = slice_scores > _FAULT_RATIO * score
            usual_score = score
    return is_fault


def _get_usual_score(scores: Floats) -> float:
    return max(np.sort(scores).item(int(_USUAL_QUANTILE * len(scores))), 1.0)
