"""The model behind outlier scores, and its fit to a weighted sample of rows."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.outlier_categories import fit_category_table
from driftgrid.analysis.outlier_scales import fit_axis_scales
from driftgrid.analysis.outlier_space import (
    EncodedRows,
    OutlierSpace,
    RowEncoder,
    build_outlier_space,
)
from driftgrid.analysis.outlier_whitening import Whitening, fit_whitening, whiten_points
from driftgrid.arrays import Floats, Ints, Singles, kernel
from driftgrid.config.spec import Roles
from driftgrid.features.embedding import embed_numbers
from driftgrid.features.rows import Rows
from driftgrid.grid.row_sample import drop_unused_names
from driftgrid.grid.sampling import sample_systematically
from driftgrid.grid.summary import GridSummary
from driftgrid.neighbors.landmarks import (
    GROUP_COUNT,
    MAX_LANDMARKS,
    NEAREST_COUNT,
    Landmarks,
    impute_from_landmarks,
    measure_landmark_distances,
)

# A small sample has fewer landmarks, so that the nearest ones represent at least this many rows.
_MIN_REPRESENTED_ROWS = 8
# The scores of a model of fewer rows are shrunk toward 1.
_MIN_ROWS = 20
_COVARIANCE_ROWS = 1_024
# The ranges of quantiles whose means are a low, a typical and a high value of a distance.
_QUANTILE_BANDS = (0.0, 0.2), (0.4, 0.6), (0.85, 0.95)
# A distance's spread is its typical less its low value, plus this fraction of its high value, plus
# this much for each fraction of the rows for which it is 0.
_HIGH_SPREAD_FRACTION, _TIE_SPREAD = 0.3, 0.15
# The regional distance has the lightest tail, so its slope rises by this much after one spread.
_REGIONAL_GAIN = 2.0
# The Mahalanobis distance tends to this many spreads, since a remote cluster need not be anomalous.
_MAX_GLOBAL_EXCESS = 10.0
_NO_KEYS = np.empty(0, dtype=np.int64)


class ReferenceRows(NamedTuple):
    """Distinct rows in random order, with the fields of `WeightedSample`."""

    rows: Rows
    weights: Floats
    counts: Ints
    hashes: Ints

    def take(self, indices: Ints) -> "ReferenceRows":
        rows, weights, counts, hashes = self
        return ReferenceRows(rows.take(indices), weights[indices], counts[indices], hashes[indices])


class OutlierModel(NamedTuple):
    """All that scores and explains rows."""

    space: OutlierSpace
    whitening: Whitening
    scaled: Landmarks  # whose offsets are their own distances, so that outliers mask little
    whitened: Landmarks
    landmark_rows: Rows  # without the vectors
    baselines: Floats  # the typical value and the spread of each row of `measure_distances`
    typical_excess: float
    exponent: float  # under 1 if there are too few rows to know the scales


def fit_reference(
    roles: Roles,
    reference: ReferenceRows,
    summary: GridSummary | None,
    excluded: Rows,
    feature_factors: Floats | float = 1.0,
) -> OutlierModel:
    """Fit a model to one or more rows. `feature_factors` multiply the weights of `roles.features`.

    `summary` and `excluded` tell which categories are known, as in `fit_category_table`.
    """
    rows, weights, counts, hashes = reference
    axis_weights, column_weights = _get_relative_weights(roles, feature_factors)
    total_weight = float((counts * rows.get_weights()).sum())
    row_count = max(rows.size, int(min(total_weight, _COVARIANCE_ROWS)))
    numbers = rows.numbers.take(sample_systematically(weights, row_count), axis=1)
    scales = fit_axis_scales(embed_numbers(numbers, roles), roles, axis_weights)
    categories = fit_category_table(
        rows.categories, weights, counts, column_weights, summary, excluded.categories
    )
    space = build_outlier_space(scales, categories, axis_weights, rows.size)
    encoded = RowEncoder(roles, space).encode_rows(rows)
    norms, missing_counts = _measure_norms(encoded.points)
    donors = _select_donors(encoded, missing_counts) if missing_counts.any() else None
    # In this order, a systematic sample gives a remote group exactly its fraction of the entries.
    order = np.argsort(norms + encoded.surprisals, kind="stable")

    def select_rows(count: int) -> tuple[Ints, EncodedRows]:
        indices = order[sample_systematically(weights[order], count)]
        selected = encoded.take(indices)
        if donors is not None:
            impute_from_landmarks(
                selected.points, selected.codes, donors, categories.mismatch_costs
            )
        return indices, selected

    sample_indices, sample = select_rows(min(row_count, _COVARIANCE_ROWS))
    whitening = fit_whitening(sample.points, roles, axis_weights)
    indices, selected = select_rows(_get_landmark_count(weights, counts))
    keys = _get_landmark_keys(hashes[indices], counts[indices])
    scaled = _pad_landmarks(selected.points, selected.codes, keys)
    whitened = _pad_landmarks(whiten_points(selected.points, whitening)[0], selected.codes, keys)
    scaled.offsets[: len(keys)] = measure_landmark_distances(
        selected.points, selected.codes, keys, scaled, space.categories.mismatch_costs, False
    )
    scalars = rows._replace(numbers=rows.numbers[: len(roles.scalars)], errors=None, weights=None)
    landmark_rows = drop_unused_names(scalars.take(indices))
    exponent = min(max(rows.size, total_weight * roles.weight_unit) / _MIN_ROWS, 1.0)
    model = OutlierModel(
        space, whitening, scaled, whitened, landmark_rows, np.empty((3, 2)), 0.0, exponent
    )
    subset = np.arange(0, len(sample_indices), 1 + len(sample_indices) // _COVARIANCE_ROWS)
    return _calibrate_model(roles, model, sample.take(subset), hashes[sample_indices[subset]])


def _calibrate_model(
    roles: Roles, model: OutlierModel, rows: EncodedRows, keys: Ints
) -> OutlierModel:
    """Return `model` with the baselines under which the median score of `rows` is 1."""
    distances = measure_distances(model, rows, keys)
    baselines = _estimate_baselines(distances)
    # Without whitening, the distance from the center adds little, so it counts a spread later.
    correlated_count = sum(f.axes.stop <= len(model.whitening.matrix) for f in roles.features)
    feature_count = len(roles.features) + len(roles.categorical)
    baselines[2, 0] += baselines[2, 1] * (len(roles.features) - correlated_count) / feature_count
    excess = np.sort(standardize_distances(distances, baselines).max(axis=0) + rows.novelties)
    return model._replace(baselines=baselines, typical_excess=float(excess[len(excess) // 2]))


def measure_distances(model: OutlierModel, rows: EncodedRows, keys: Ints = _NO_KEYS) -> Floats:
    """Return each row's regional, local and global distance, with shape (3, rows).

    `keys` has the hashes of learned rows, which then do not match their own landmarks.
    """
    costs = model.space.categories.mismatch_costs
    whitened, norms = whiten_points(rows.points, model.whitening)
    distances = np.empty((3, len(norms)))
    distances[0] = measure_landmark_distances(
        rows.points, rows.codes, keys, model.scaled, costs, False
    )
    distances[1] = measure_landmark_distances(
        whitened, rows.codes, keys, model.whitened, costs, True
    )
    # Twice a surprisal is comparable with a squared normal deviate.
    distances[2] = np.sqrt(norms + 2 * rows.surprisals)
    return distances


@kernel
def standardize_distances(distances: Floats, baselines: Floats) -> Floats:
    """Return the excess of each of `distances` over its typical value, in spreads."""
    excess = np.empty_like(distances)
    for kind in range(3):
        typical, factor = baselines[kind, 0], 1 / baselines[kind, 1]
        for row in range(distances.shape[1]):
            excess[kind, row] = (distances[kind, row] - typical) * factor
    for row in range(distances.shape[1]):
        excess[0, row] += _REGIONAL_GAIN * max(excess[0, row] - 1, 0.0)
        excess[2, row] /= 1 + abs(excess[2, row]) / _MAX_GLOBAL_EXCESS
    return excess


@kernel
def compute_scores(
    excess: Floats, novelties: Floats, typical_excess: float, exponent: float
) -> Floats:
    """Return positive scores, which are linear in each row's largest `excess` from 1 upward."""
    scores = np.empty(len(novelties))
    for row in range(len(scores)):
        largest = max(excess[0, row], excess[1, row], excess[2, row])
        offset = largest + novelties[row] - typical_excess
        scores[row] = 1 + offset if offset > 0 else 1 / (1 - offset)
    for row in range(len(scores) if exponent < 1 else 0):
        scores[row] **= exponent
    return scores


def _get_relative_weights(roles: Roles, feature_factors: Floats | float) -> tuple[Floats, Floats]:
    """Return the weight of each axis and of each categorical column. The largest is 1."""
    lengths = [feature.axes.stop - feature.axes.start for feature in roles.features]
    weights = np.array(
        [*(feature.weight for feature in roles.features), *roles.categorical_weights]
    )
    weights[: len(lengths)] *= feature_factors
    weights = np.maximum(weights / weights.max(), 1e-12)
    return np.repeat(weights[: len(lengths)], np.array(lengths, np.int64)), weights[len(lengths) :]


@kernel
def _measure_norms(points: Singles) -> tuple[Floats, Floats]:
    """Return the Manhattan norm of each column of `points`, and its number of missing values."""
    norms, missing_counts = np.zeros(points.shape[1]), np.zeros(points.shape[1])
    for axis in range(len(points)):
        for row in range(len(norms)):
            is_missing = math.isnan(points[axis, row])
            norms[row] += 0.0 if is_missing else abs(points[axis, row])
            missing_counts[row] += is_missing
    return norms, missing_counts


def _select_donors(rows: EncodedRows, missing_counts: Floats) -> Landmarks:
    """Return the most complete rows. A value that they lack is the center."""
    indices = np.argsort(missing_counts, kind="stable")[:MAX_LANDMARKS]
    donors = rows.take(indices)
    return _pad_landmarks(np.nan_to_num(donors.points), donors.codes, np.zeros_like(indices))


def _get_landmark_count(weights: Floats, counts: Ints) -> int:
    fractions = weights / weights.sum()
    effective_row_count = max(1 / (fractions**2 / counts).sum(), len(weights) / 4)
    depth = effective_row_count * NEAREST_COUNT / _MIN_REPRESENTED_ROWS // GROUP_COUNT
    return int(np.clip(depth * GROUP_COUNT, 2 * GROUP_COUNT, MAX_LANDMARKS))


def _get_landmark_keys(hashes: Ints, counts: Ints) -> Ints:
    """Return 0 for a row that has copies, or too many landmarks for the others to replace."""
    _, inverse_indices, landmark_counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return np.where((counts == 1) & (4 * landmark_counts[inverse_indices] < len(hashes)), hashes, 0)


def _pad_landmarks(points: Singles, codes: Singles, keys: Ints) -> Landmarks:
    indices = np.arange(MAX_LANDMARKS)
    offsets = np.where(indices < len(keys), 0.0, math.inf).astype(np.float32)
    indices %= len(keys)
    return Landmarks(points.take(indices, 1), codes.take(indices, 1), offsets, keys[indices])


def _estimate_baselines(distances: Floats) -> Floats:
    """The spread comes mostly from the lower half, which outliers do not affect."""
    ascending, count = np.sort(distances, axis=1), distances.shape[1]
    low, typical, high = (
        ascending[:, int(start * count) : math.ceil(stop * count)].mean(axis=1)
        for start, stop in _QUANTILE_BANDS
    )
    tie_fractions = (ascending[:2] == 0).mean(axis=1)
    spreads = typical - low + _HIGH_SPREAD_FRACTION * high
    spreads += _TIE_SPREAD * np.append(tie_fractions, tie_fractions.max())
    return np.stack([typical, np.maximum(spreads, 1e-9)], axis=1)
