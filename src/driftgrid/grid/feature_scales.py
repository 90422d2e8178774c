"""The scales of cyclic and vector features, and how much each feature counts in distances."""

import math

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.config.spec import Axis, Feature, Roles

# A column of fewer values is effectively categorical, so its steps are real gaps.
_MIN_STEPPED_VALUES = 4
# A feature's scale is estimated from at most this many rows.
_MAX_SAMPLE_ROWS = 4_000
_MAX_VALUE = 1e150  # whose square is finite


def estimate_isotropic_axes(values: Floats, roles: Roles) -> list[Axis]:
    """Return linear axes for the cyclic and vector features, which follow all other axes.

    `values` is a sample from `embed_numbers`. The axes of one feature share a width, which is the
    root mean square of their standard deviations.
    """
    axes: list[Axis] = []
    for feature in roles.features:
        if feature.kind in ("cyclic", "vector"):
            axes += _estimate_feature_axes(values[feature.axes], feature, roles)
    return axes


def estimate_cyclic_steps(numbers: Floats, roles: Roles) -> Floats:
    """Return for each axis the step between a cyclic column's values, such as whole hours, or 0.

    Narrower cells would leave each value in a cluster of its own.
    """
    steps = np.zeros(roles.axis_count)
    for feature in roles.features:
        if feature.kind == "cyclic":
            values = numbers[feature.numbers.start]
            period = roles.cyclic[feature.name]
            distinct = np.unique((values[np.isfinite(values)] % period / period).round(9)) * period
            if _MIN_STEPPED_VALUES <= len(distinct) <= len(values) // 4:
                steps[feature.axes] = np.median(np.diff(distinct))
    return steps


def compute_width_factors(roles: Roles) -> Floats:
    """Return the factor on each axis's width that gives features their weights.

    With unit variance on each axis, a vector of length n would count as n columns. The factors
    make it count as one. They leave the longest vector as it is, so that its cells are like those
    of n numeric columns, and they only widen axes for `feature_weights`.
    """
    max_length = max(roles.vectors.values(), default=1)
    max_weight = max((feature.weight for feature in roles.features), default=1.0)
    factors = np.empty(roles.axis_count)
    for feature in roles.features:
        length = roles.vectors[feature.name] if feature.kind == "vector" else 1
        factors[feature.axes] = math.sqrt(length / max_length) * max_weight / feature.weight
    return factors


def _estimate_feature_axes(values: Floats, feature: Feature, roles: Roles) -> list[Axis]:
    indices = np.flatnonzero(~np.isnan(values).all(axis=0))
    if len(indices) > _MAX_SAMPLE_ROWS:
        indices = np.random.default_rng(0).choice(indices, _MAX_SAMPLE_ROWS, replace=False)
    points = np.clip(values[:, indices], -_MAX_VALUE, _MAX_VALUE)
    if not points.size:
        points = np.zeros((len(values), 1))
    # A missing element counts as the mean of its axis.
    is_present = ~np.isnan(points)
    means = points.sum(axis=1, where=is_present) / np.maximum(is_present.sum(axis=1), 1)
    points = np.where(is_present, points, means[:, None])
    centers = np.median(points, axis=1)
    squared_distances = np.sort(np.square(points - centers[:, None]).sum(axis=0))
    # Winsorize, so that one extreme row cannot set the width.
    bound = squared_distances[int(0.998 * (len(squared_distances) - 1))]
    variance = np.minimum(squared_distances, bound).mean()
    # A median is far from the mean if there are several modes.
    variance = min(variance, points.var(axis=1).sum())
    if feature.kind == "cyclic":
        # The circle is one dimension, so all of the variance is along it.
        width = math.sqrt(variance) if bound else roles.cyclic[feature.name] / math.tau
    else:
        squared_length = max(float(centers @ centers), 1.0)
        width = math.sqrt((variance if bound else squared_length) / len(values))
    return [Axis(centre=center, width=width) for center in centers.tolist()]
