"""The evidence that the stream has changed where a cluster is.

The null hypothesis is that a row's age is independent of its position. A group of young rows is
growing, and one of old rows is fading. Groups are diverging if their young rows lie farther from
their common center than their old ones, and converging if those lie nearer.
"""

import math

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import match_cells_by_key, sum_by_group
from driftgrid.arrays import Floats, Ints
from driftgrid.grid.summary import GridSummary

# In an unchanged region, the counterparts of the cells hold at least this fraction of the weight.
_MIN_LOCATED_FRACTION = 1 / 3


class ChangeTest:
    """Scores groups of cells, in standard deviations.

    Parameters
    ----------
    summary : GridSummary
        The cells, of which there is at least one. Under decay, their weights give their age.
    earlier : GridSummary or None
        Without decay, a row is young if this summary lacks it.
    """

    def __init__(self, summary: GridSummary, earlier: GridSummary | None) -> None:
        self._centroids, self._weights = summary.centroids, summary.weights
        self._recencies = summary.squared_weights / summary.weights
        self._decays = bool(np.ptp(self._recencies) > 1e-6 * self._recencies.max())
        if not self._decays and earlier is not None:
            earlier_weights = np.append(earlier.weights, 0.0)[match_cells_by_key(earlier, summary)]
            self._recencies = np.maximum(1 - earlier_weights / summary.weights, 0.0)

    def score_growth(self, labels: Ints) -> Floats:
        """Return each cell's score for its label: positive if that grows, negative if it fades."""
        groups = labels - NOISE
        totals, means = self._average_by_group(groups, self._recencies)
        mean = float(self._recencies @ self._weights / self._weights.sum())
        if self._decays:
            row_counts = totals / np.clip(means, 1e-100, mean)
            scores = (means - mean) / self._estimate_deviation(mean) * np.sqrt(row_counts)
        else:
            # The arcsine makes a binomial fraction's variance constant.
            angles = np.arcsin(np.sqrt(np.minimum(means, 1.0))) - math.asin(min(mean, 1.0) ** 0.5)
            scores = 2 * angles * np.sqrt(totals)
        return np.asarray(scores[groups])

    def score_novelty(self, labels: Ints, earlier: GridSummary, earlier_cells: Ints) -> Floats:
        """Return each cell's score for its label's having more rows than its region had before.

        Ages show no birth if nearly all rows are younger than it. `earlier_cells` holds each cell's
        counterpart in `earlier`, or -1.
        """
        groups, is_located = labels - NOISE, earlier_cells >= 0
        totals = np.bincount(groups, self._weights)
        pairs = np.unique(groups[is_located] * earlier.size + earlier_cells[is_located])
        owners, cells = np.divmod(pairs, earlier.size)
        expected = np.bincount(owners, earlier.weights[cells], len(totals)) / _MIN_LOCATED_FRACTION
        expected *= self._weights.sum() / earlier.weights.sum()
        # The square root makes a Poisson count's variance constant.
        return np.asarray(2 * (np.sqrt(totals) - np.sqrt(expected))[groups])

    def score_divergence(self, parts: Ints, unions: Ints) -> Floats:
        """Return each cell's score for moving away from the center of its label in `unions`.

        That is the score of the entire union or of the cell's label in `parts`, whichever is
        greater in magnitude.
        """
        groups = unions - NOISE
        fractions = self._weights / np.bincount(groups, self._weights)[groups]
        offsets = self._centroids - sum_by_group(groups, fractions, self._centroids)[groups]
        distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
        union_scores = self._correlate_with_recency(groups, distances)
        part_scores = self._correlate_with_recency(parts - NOISE, distances)
        return np.where(np.abs(part_scores) > np.abs(union_scores), part_scores, union_scores)

    def _estimate_deviation(self, mean: float) -> float:
        """Return the standard deviation of the rows' weights, weighted by themselves.

        In a steady stream they are uniform from 0 to twice their `mean`, and in a new one from
        twice their `mean` less 1 to 1. The variation between cells decides between those bounds.
        """
        residuals = self._weights * (self._recencies - mean)
        variance = float(residuals @ residuals / (self._weights @ self._recencies))
        return math.sqrt(min(max(variance, (1 - mean) ** 2 / 3), mean**2 / 3))

    def _correlate_with_recency(self, groups: Ints, values: Floats) -> Floats:
        """Return each cell's group's covariance of `values` with recency, over its error."""
        terms = self._weights * (values - self._average_by_group(groups, values)[1][groups])
        terms *= self._recencies - self._average_by_group(groups, self._recencies)[1][groups]
        errors = np.sqrt(np.bincount(groups, terms**2) + 1e-9)
        return np.asarray((np.bincount(groups, terms) / errors)[groups])

    def _average_by_group(self, groups: Ints, values: Floats) -> tuple[Floats, Floats]:
        totals = np.maximum(np.bincount(groups, self._weights), 1e-300)
        return totals, np.bincount(groups, self._weights * values) / totals
