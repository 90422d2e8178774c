"""A distribution of outlier scores, and the p-values that it gives."""

from typing import NamedTuple, Self

import numpy as np

from driftgrid.arrays import Floats, Ints

# A bin is a float32 without this many low bits, so it spans at most 0.1% of its scores.
_DROPPED_BIT_COUNT = 13
_MIN_SCORE, _MAX_SCORE = 2.0**-8, 2.0**64
# A bin is deleted when it has decayed to this fraction of one score's weight.
_MIN_BIN_WEIGHT = 0.01
# The highest of fewer scores says nothing about the tail beyond it.
_MIN_COUNT_TO_EXTRAPOLATE = 100
_MIN_EXCESS_EVIDENCE = 8.0  # a log-likelihood ratio


class ScoreHistogram(NamedTuple):
    """The rows' weight in each occupied bin. The field order is a stored format."""

    bins: Ints  # ascending
    weights: Floats
    squared_weight: float  # the sum over the scores, each of which may represent many rows

    @classmethod
    def from_scores(cls, scores: Floats, counts: Ints, unit_weights: Floats | float = 1.0) -> Self:
        """Each of `scores` occurs `counts` times, each time with its entry of `unit_weights`."""
        bins, indices = np.unique(_to_bins(scores), return_inverse=True)
        weights = counts * np.asarray(unit_weights, np.float64)
        totals = np.bincount(indices, weights).astype(np.float64)
        return cls(bins, totals, float((weights * unit_weights).sum()))

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0), 0.0)

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def effective_count(self) -> float:
        """The number of equally weighted scores that would be as precise."""
        return self.total_weight**2 / self.squared_weight if len(self.bins) else 0.0

    def merge(self, other: "ScoreHistogram", factor: float = 1.0) -> "ScoreHistogram":
        """Return the sum of `other`, and of this histogram with its weights times `factor`."""
        bins, indices = np.unique(np.concatenate([self.bins, other.bins]), return_inverse=True)
        weights = np.bincount(indices, np.concatenate([self.weights * factor, other.weights]))
        squared_weight = self.squared_weight * factor**2 + other.squared_weight
        is_kept = weights * weights.sum() > _MIN_BIN_WEIGHT * squared_weight
        return ScoreHistogram(bins[is_kept], weights[is_kept].astype(np.float64), squared_weight)

    def compute_p_values(self, scores: Floats, *, is_included: bool = False) -> Floats:
        """Return the fraction of rows that score at least each of `scores`, or NaN without rows.

        Each row counts as half a tie, unless it `is_included`. Beyond the highest score, the
        p-value falls in inverse proportion to the score, as it would in a very heavy tail.
        """
        if not len(self.bins):
            return np.full(len(scores), np.nan)
        count, first_bin, last_bin = self.effective_count, self.bins[0], self.bins[-1]
        tails = self._count_tails(np.arange(first_bin, last_bin + 2))
        table = np.maximum(tails, 1) / count if is_included else (tails + 0.5) / (count + 1)
        bins = _to_bins(scores)
        p_values = np.minimum(table, 1.0)[np.clip(bins - first_bin, 0, len(table) - 1)]
        if count >= _MIN_COUNT_TO_EXTRAPOLATE:
            beyond = np.flatnonzero(bins > last_bin)
            max_score = np.int32((last_bin + 1) << _DROPPED_BIT_COUNT).view(np.float32)
            p_values[beyond] *= max_score / scores[beyond]
        return np.asarray(p_values)

    def has_excess_over(
        self, reference: "ScoreHistogram", factor: float, min_fraction: float = 0.0
    ) -> bool:
        """Whether, above some score, this has over `factor` times the rows of `reference`.

        Only the scores above which it has `min_fraction` of its rows are tested.

        Of both histograms' rows above a score, the number in this one is binomial.
        """
        if not len(self.bins) or not len(reference.bins):
            return False
        own, other = self._count_tails(self.bins), reference._count_tails(self.bins)
        odds = factor * self.effective_count / reference.effective_count
        expected = (own + other) * odds / (1 + odds)
        evidence = own * np.log(own / expected)
        evidence += other * np.log(np.where(other > 0, other * odds / expected, 1.0))
        is_tested = (own > expected) & (own >= min_fraction * self.effective_count)
        return bool((evidence[is_tested] >= _MIN_EXCESS_EVIDENCE).any())

    def _count_tails(self, bins: Ints) -> Floats:
        """Return the effective number of scores in each of `bins` or above it."""
        tails = np.append(np.cumsum(self.weights[::-1])[::-1], 0.0)
        return np.asarray(tails[self.bins.searchsorted(bins)] * (tails[0] / self.squared_weight))


def _to_bins(scores: Floats) -> Ints:
    bits = np.clip(scores, _MIN_SCORE, _MAX_SCORE).astype(np.float32).view(np.int32)
    return (bits >> _DROPPED_BIT_COUNT).astype(np.int64)
