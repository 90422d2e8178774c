"""The columns that make a row an outlier, and the values that similar, usual rows have in them."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.outlier_model import (
    OutlierModel,
    measure_distances,
    standardize_distances,
)
from driftgrid.analysis.outlier_space import EncodedRows, measure_axis_novelties
from driftgrid.analysis.outlier_whitening import whiten_points
from driftgrid.arrays import Bools, Floats, Ints, Singles, kernel
from driftgrid.config.spec import Roles
from driftgrid.features.categories import get_category_name
from driftgrid.features.rows import Rows

_MAX_REASONS = 3
_NEIGHBOR_COUNT = 12
# A feature is reported if it contributes over this fraction of the largest contribution.
_MIN_CONTRIBUTION_FRACTION = 0.25
# Rows are compared with this fraction of the landmarks: those that are nearest to the others.
_USUAL_FRACTION = 0.92
# For a usual value, landmarks count as equally near in a responsible feature up to this multiple of
# the nearest ones' distance. Those alone would give the edge of a cluster.
_EQUAL_DISTANCE_RATIO = 1.6


class Reason(NamedTuple):
    """An input column that is responsible for a score."""

    column: str
    usual: float | str | None  # in the column's unit, or a name; None for a vector
    share: float  # the fraction of the score


def explain_encoded_rows(
    roles: Roles, model: OutlierModel, rows: Rows, encoded: EncodedRows
) -> list[list[Reason]]:
    """Return the reasons for each of `rows`, largest first. A missing value is never one."""
    offsets = model.scaled.offsets[: model.landmark_rows.size]
    usual = np.flatnonzero(offsets <= np.quantile(offsets, _USUAL_FRACTION))
    starts = np.array([feature.axes.start for feature in roles.features], np.int64)
    # The categorical columns follow the axes, and their differences are capped.
    bounds = np.append(starts, roles.axis_count + np.arange(len(roles.categorical) + 1))
    costs = np.append(np.zeros(roles.axis_count, np.float32), model.space.categories.mismatch_costs)
    targets = np.concatenate([model.scaled.points, model.scaled.codes]).take(usual, axis=1)

    shares = np.add.reduceat(_compute_shares(model, encoded, usual, targets, costs), bounds[:-1])
    if roles.features:
        number_starts = [feature.numbers.start for feature in roles.features]
        shares[: len(starts)][np.logical_and.reduceat(np.isnan(rows.numbers), number_starts)] = 0
    features = np.argsort(-shares, axis=0, kind="stable")[:_MAX_REASONS]
    shares = np.take_along_axis(shares, features, axis=0)
    features[shares <= _MIN_CONTRIBUTION_FRACTION * shares[0]] = -1

    is_missing = np.zeros((len(bounds) - 1, len(usual)), np.bool_)
    for index, feature in enumerate(roles.features):
        is_missing[index] = np.isnan(model.landmark_rows.numbers[feature.numbers, usual]).any(0)
    points = np.concatenate([encoded.points, encoded.codes])
    landmarks = usual[_find_usual_landmarks(points, targets, costs, bounds, features, is_missing)]
    return [
        [
            reason
            for feature, landmark, share in zip(*entries, strict=True)
            if feature >= 0
            for reason in _describe_feature(roles, model.landmark_rows, feature, landmark, share)
        ]
        for entries in zip(
            features.T.tolist(), landmarks.T.tolist(), shares.T.tolist(), strict=True
        )
    ]


def _compute_shares(
    model: OutlierModel, rows: EncodedRows, usual: Ints, targets: Singles, costs: Singles
) -> Floats:
    """Return the fraction of each score that is due to each axis and categorical column."""
    excess = standardize_distances(measure_distances(model, rows), model.baselines)
    axis_count, matrix = len(rows.points), model.whitening.matrix
    points = np.concatenate([rows.points, rows.codes])
    differences = _average_differences(points, targets, costs)
    scaled = differences**2
    # Where a whitened distance decides, an axis contributes its term of the quadratic form.
    is_whitened = excess.argmax(axis=0) > 0
    points[:axis_count] = whiten_points(rows.points, model.whitening)[0]
    whitened_targets = np.concatenate([model.whitened.points, model.whitened.codes])
    whitened = _average_differences(points, whitened_targets.take(usual, axis=1), costs)
    size, terms = len(matrix), whitened**2
    gradients = np.zeros((size, len(is_whitened)))
    for coefficients, values in zip(matrix, whitened, strict=False):
        gradients += np.outer(coefficients, values)
    terms[:size] = np.maximum(gradients * differences[:size], 0.0)
    contributions = np.where(is_whitened, terms, scaled)

    novelties = np.concatenate(
        [
            measure_axis_novelties(rows.points, model.space),
            (rows.codes == -1) * model.space.categories.novelties[:, None],
        ]
    )
    fractions = rows.novelties / (rows.novelties + np.maximum(excess.max(axis=0), 0.0) + 1)
    shares = (1 - fractions) * _normalize(contributions) + fractions * _normalize(novelties**2)
    return np.asarray(shares)


def _normalize(values: Floats) -> Floats:
    """Divide each column by its sum. A cumulative sum has the same order in any batch."""
    totals = np.cumsum(values, axis=0)[-1]
    return np.asarray(values / np.where(totals > 0, totals, 1.0))


def _describe_feature(
    roles: Roles, landmarks: Rows, index: int, landmark: int, share: float
) -> list[Reason]:
    """`index` counts `roles.features` and then the categorical columns."""
    if index >= len(roles.features):
        column = index - len(roles.features)
        name = get_category_name(landmarks.names, landmarks.categories.item(column, landmark))
        return [Reason(roles.categorical[column], name, share)]
    feature, reasons = roles.features[index], []
    for number, name in enumerate(feature.columns, feature.numbers.start):
        value = math.nan if feature.kind == "vector" else landmarks.numbers.item(number, landmark)
        usual: float | str | None = None if math.isnan(value) else value
        if usual is not None and (levels := roles.ordinal.get(name)):
            usual = levels[min(max(round(value), 0), len(levels) - 1)]
        reasons.append(Reason(name, usual, share / len(feature.columns)))
    return reasons


@kernel
def _measure_distances(point: Singles, targets: Singles, costs: Singles, axes: Ints) -> Floats:
    """Return the Manhattan distance from `point` to each of `targets`, over a range of `axes`."""
    distances = np.zeros(targets.shape[1])
    for axis in range(axes[0], axes[1]):
        value, cost = point[axis], costs[axis]
        for target in range(len(distances)):
            difference = np.float64(targets[axis, target]) - value
            distances[target] += (cost if difference else 0.0) if cost else abs(difference)
    return distances


@kernel
def _find_nearest(distances: Floats) -> Ints:
    """Return the indices of the `_NEIGHBOR_COUNT` lowest `distances`, and of any that tie."""
    rank = min(_NEIGHBOR_COUNT, len(distances)) - 1
    return np.flatnonzero(distances <= np.partition(distances, rank)[rank] * (1 + 1e-9))


@kernel
def _average_differences(points: Singles, targets: Singles, costs: Singles) -> Floats:
    """Return each point's mean difference from its nearest `targets`, on each axis."""
    means, axes = np.zeros(points.shape), np.array([0, len(points)])
    for row in range(points.shape[1]):
        point = points[:, row].copy()
        nearest = _find_nearest(_measure_distances(point, targets, costs, axes))
        for axis, cost in enumerate(costs):
            total = 0.0
            for target in nearest:
                difference = np.float64(point[axis]) - targets[axis, target]
                total += (cost if difference else 0.0) if cost else difference
            means[axis, row] = total / len(nearest)
    return means


@kernel
def _find_usual_landmarks(
    points: Singles,
    targets: Singles,
    costs: Singles,
    bounds: Ints,
    features: Ints,
    is_missing: Bools,
) -> Ints:
    """Return for each of `features` (reasons, rows) the target that has its usual value.

    That is the medoid, in this feature, of the targets that resemble the point in the others.
    """
    landmarks, axes = np.zeros_like(features), np.array([0, len(points)])
    for row in range(points.shape[1]):
        point, responsible = points[:, row].copy(), features[:, row]
        responsible = responsible[responsible >= 0]
        distances = _measure_distances(point, targets, costs, axes)
        nearest = _find_nearest(distances)
        for feature in responsible:
            parts = _measure_distances(point, targets, costs, bounds[feature:])
            distances += np.maximum(_EQUAL_DISTANCE_RATIO * parts[nearest].mean() - parts, 0.0)
        for rank, feature in enumerate(responsible):
            similar = _find_nearest(np.where(is_missing[feature], math.inf, distances))
            similar = similar[:: 1 + len(similar) // (4 * _NEIGHBOR_COUNT)]
            start, stop = bounds[feature], bounds[feature + 1]
            values, lowest_total = np.ascontiguousarray(targets[start:stop, similar]), math.inf
            for index, target in enumerate(similar):
                total = _measure_distances(
                    values[:, index].copy(), values, costs[start:], bounds[feature:] - start
                ).sum()
                if total < lowest_total:
                    landmarks[rank, row], lowest_total = target, total
    return landmarks
