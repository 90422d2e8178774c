"""The scales on which outlier scores compare numbers. They come from a sample, never the grid."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, Singles, kernel
from driftgrid.config.spec import Feature, Roles

# Values that differ by this fraction may differ only by a few roundings to single precision.
_ROUNDING_TOLERANCE = 4e-7
# A center under this is 0 but for rounding, and gets the tolerance of 1.
_ZERO_TOLERANCE = 1e-12
_MAX_ROUNDED_VALUES = 8
_DEVIATIONS_PER_MAD = 1.48
# A column is linear within this many median absolute deviations, and logarithmic beyond. It is
# linear again past its usual tail, so that an outlier's distance is not compressed.
_LINEAR_MADS = 2.5
# With fewer values than this off the center, the tail is unknown, so it stays logarithmic longer.
_MIN_TAIL_VALUES, _MAX_LIMIT = 50, 1e30
# A constant column has no scale, so each doubling of a departure adds only this distance.
_CONSTANT_FACTOR = 0.1
_EXTREME_FRACTION = 0.002
# A group is detached if the values before it are this many times nearer to the center.
_MAX_GROUP_FRACTION, _DETACHED_RATIO = 0.045, 1.7
# An empty interval separates modes if it is this many times the median distance between the 5%
# quantiles, which is about five standard deviations of a normal distribution.
_MAX_GAP_SPACINGS = 30
_MIN_SCALE_FRACTION = 1e-4  # of the linear range
_QUANTILE_COUNT = 255
_SPACING_COUNT, _MIN_SPACING_COUNT = 64, 8
# This overestimates a normal distribution's MAD by half, so that the actual MAD applies to it.
_MADS_PER_SPAN = 0.25
_MAX_VALUE = 1e150  # whose square is finite
_MAX_POSITION = 1e15  # whose square, summed over the axes, is finite in single precision
_DEFAULT_GEO_SCALE = 1_000.0  # meters


class AxisScales(NamedTuple):
    """An entry for each axis of `embed_numbers`."""

    centers: Floats
    tolerances: Floats  # an offset from the center up to this is a rounding error
    thresholds: Floats  # the offset at which the logarithmic part starts
    lower_limits: Floats  # the offsets at which it ends, in thresholds; 0 on a linear axis
    upper_limits: Floats
    factors: Floats  # the position at the threshold
    is_constant: Bools
    # (axes, 2): the lowest and highest values but for `_EXTREME_FRACTION`, on numeric axes.
    ranges: Floats


def fit_axis_scales(values: Floats, roles: Roles, axis_weights: Floats) -> AxisScales:
    """Return scales on which each feature of `values` (axes, rows) has a spread of its weight."""
    count = len(values)
    centers, tolerances, lower_limits, upper_limits = np.zeros((4, count))
    thresholds, factors = np.ones((2, count))
    is_constant, ranges = np.zeros(count, np.bool_), np.tile([-math.inf, math.inf], (count, 1))
    scales = AxisScales(
        centers, tolerances, thresholds, lower_limits, upper_limits, factors, is_constant, ranges
    )
    values, start = np.clip(values, -_MAX_VALUE, _MAX_VALUE), 3 if roles.geo else 0
    _fit_columns(np.sort(values[start : start + len(roles.numeric)], axis=1), start, scales)
    for feature in roles.features:
        if feature.kind != "numeric":
            _fit_isotropic_axes(values[feature.axes], feature, scales)
    return scales._replace(factors=scales.factors * axis_weights)


@kernel
def scale_values(values: Floats, scales: AxisScales) -> tuple[Singles, bool]:
    """Return the positions of `values`, and whether any is missing. Those stay NaN."""
    positions, missing_count = np.empty(values.shape, dtype=np.float32), 0
    for axis in range(len(values)):
        center, tolerance = scales.centers[axis], scales.tolerances[axis]
        lower_limit, upper_limit = scales.lower_limits[axis], scales.upper_limits[axis]
        # These approximate the logarithm's slope at each limit.
        lower_slope, upper_slope = min(1.5 / (1 + lower_limit), 1), min(1.5 / (1 + upper_limit), 1)
        inverse_threshold, factor = 1.0 / scales.thresholds[axis], scales.factors[axis]
        for row in range(values.shape[1]):
            offset = values[axis, row] - center
            limit = upper_limit if offset > 0 else lower_limit
            size = abs(offset) * inverse_threshold
            inner = size if size < limit else limit
            # The bits of a float are a piecewise linear approximation of its binary logarithm.
            bits = np.int32(np.float32(1.0 + inner).view(np.int32) - np.int32(0x3F800000))
            size = bits * 2.0**-23 + (size - inner) * (upper_slope if offset > 0 else lower_slope)
            size = _MAX_POSITION if size * factor > _MAX_POSITION else size * factor
            positions[axis, row] = 0.0 if abs(offset) <= tolerance else math.copysign(size, offset)
            missing_count += math.isnan(offset)
    return positions, missing_count > 0


def _fit_isotropic_axes(values: Floats, feature: Feature, out: AxisScales) -> None:
    """The axes are linear and share a scale. A vector's are narrowed to count as one column."""
    is_present = ~np.isnan(values)
    indices = np.flatnonzero(is_present.any(axis=0))[:_QUANTILE_COUNT]
    values, counts = values[:, indices], is_present[:, indices].sum(axis=1)
    centers = np.zeros(len(values))
    if len(indices):
        centers = np.nan_to_num(np.sort(values, axis=1)[np.arange(len(values)), counts // 2])
    distances = np.sqrt(np.nansum(np.square(values - centers[:, None]), axis=0))
    length = math.sqrt(np.square(centers).sum())
    distances = distances[distances > _ROUNDING_TOLERANCE * length]
    if len(distances) > 1:
        scale = float(np.median(distances))
    elif feature.kind == "geo":
        scale = _DEFAULT_GEO_SCALE
    else:
        scale = (length or 1.0) / 10
    out.centers[feature.axes] = centers
    out.thresholds[feature.axes] = scale * math.sqrt(len(values) if feature.kind == "vector" else 1)


@kernel
def _fit_columns(sorted_values: Floats, start: int, out: AxisScales) -> None:
    """Write the scale of each numeric column, from axis `start` on. NaN is sorted last."""
    for axis, column in enumerate(sorted_values, start):
        values = column[: np.searchsorted(column, math.inf)]
        if not len(values):
            out.tolerances[axis] = math.inf
            continue
        center = out.centers[axis] = values[len(values) // 2]
        tolerance = out.tolerances[axis] = _find_rounding_tolerance(values, center)
        low = np.searchsorted(values, center - tolerance)
        high = np.searchsorted(values, center + tolerance, side="right")
        # Without the values at the center, a column that is mostly 0 still has a scale.
        offsets = np.concatenate((values[:low], values[high:])) - center
        if len(offsets) < 2:
            out.is_constant[axis] = True
            out.thresholds[axis] = abs(center) if abs(center) > _ZERO_TOLERANCE else 1.0
            out.lower_limits[axis] = out.upper_limits[axis] = _MAX_LIMIT
            out.factors[axis] = _CONSTANT_FACTOR
            continue
        out.ranges[axis, 0] = center - _find_range_end(center - values[: len(values) // 2][::-1])
        out.ranges[axis, 1] = center + _find_range_end(values[len(values) // 2 :] - center)
        deviation, gap_length = _estimate_deviation(offsets)
        threshold = out.thresholds[axis] = _LINEAR_MADS * deviation + 2 * gap_length
        spacing_deviation = _estimate_deviation_from_spacings(offsets)
        deviation = max(min(deviation, spacing_deviation), _MIN_SCALE_FRACTION * threshold)
        out.factors[axis] = threshold / (_DEVIATIONS_PER_MAD * deviation)
        min_limit = (_MIN_TAIL_VALUES / len(offsets)) ** 3 - 1
        lower_limit = _find_tail_start(-offsets[:low][::-1]) / threshold
        upper_limit = _find_tail_start(offsets[low:]) / threshold
        out.lower_limits[axis] = min(max(lower_limit, min_limit), _MAX_LIMIT)
        out.upper_limits[axis] = min(max(upper_limit, min_limit), _MAX_LIMIT)


@kernel
def _estimate_deviation_from_spacings(sorted_offsets: Floats) -> float:
    """Return a MAD from the geometric mean of the quantiles' spacings, or inf for few values.

    It is much less than the actual MAD where values are concentrated at a few set points.
    """
    ranks = (2 * np.arange(_SPACING_COUNT) + 1) * len(sorted_offsets) // (2 * _SPACING_COUNT)
    spacings = sorted_offsets[ranks[1:]] - sorted_offsets[ranks[:-1]]
    spacings = spacings[spacings > 0]
    if len(spacings) < _MIN_SPACING_COUNT:
        return math.inf
    return float(_MADS_PER_SPAN * len(spacings) * np.exp(np.log(spacings).mean()))


@kernel
def _find_range_end(sorted_offsets: Floats) -> float:
    """Return the highest usual offset of half of a column. A small, detached group is beyond it."""
    count = len(sorted_offsets)
    last = max(count - 1 - max(int(2 * _EXTREME_FRACTION * count), 1), 0)
    for index in range(count - int(2 * _MAX_GROUP_FRACTION * count), last):
        if sorted_offsets[index + 1] > _DETACHED_RATIO * sorted_offsets[index] > 0:
            return float(sorted_offsets[index])
    return float(sorted_offsets[last])


@kernel
def _find_tail_start(sorted_offsets: Floats) -> float:
    """Extrapolate the median and the 80% quantile of the offsets on one side of the center.

    A high quantile would lie in any remote group, whose distance would then be compressed.
    """
    if len(sorted_offsets) < 2:
        return 0.0
    last = len(sorted_offsets) - 2
    median, high = sorted_offsets[last // 2], sorted_offsets[last * 4 // 5]
    return float(min(high * (high / median), sorted_offsets[last]))


@kernel
def _find_rounding_tolerance(sorted_values: Floats, center: float) -> float:
    """Return 0 if the column varies continuously even within the tolerance of `center`."""
    tolerance = _ROUNDING_TOLERANCE * (abs(center) if abs(center) > _ZERO_TOLERANCE else 1.0)
    low = np.searchsorted(sorted_values, center - tolerance)
    near = sorted_values[low : np.searchsorted(sorted_values, center + tolerance, side="right")]
    distinct_count = 1 + np.count_nonzero(near[1:] > near[:-1])
    return tolerance if distinct_count <= max(_MAX_ROUNDED_VALUES, len(near) // 4) else 0.0


@kernel
def _estimate_deviation(sorted_offsets: Floats) -> tuple[float, float]:
    """Return the median absolute deviation with the gaps between modes closed, and their length."""
    count = min(len(sorted_offsets), _QUANTILE_COUNT)
    quantiles = sorted_offsets[(2 * np.arange(count) + 1) * len(sorted_offsets) // (2 * count)]
    deviation = np.sort(np.abs(quantiles))[(count - 1) // 2]
    gaps = quantiles[1:] - quantiles[:-1]
    ends = np.flatnonzero(gaps)
    if len(ends) < 40:
        return deviation, 0.0
    steps = quantiles[ends[np.arange(21) * (len(ends) - 1) // 20]]
    excess = np.maximum(gaps - _MAX_GAP_SPACINGS * np.sort(steps[1:] - steps[:-1])[10], 0.0)
    excess[: count // 20] = excess[-(count // 20) :] = 0.0
    gap_length = excess.sum()
    if not gap_length:
        return deviation, 0.0
    closed = np.cumsum(gaps - excess)
    deviation = np.sort(np.abs(closed - closed[len(closed) // 2]))[len(closed) // 2]
    return deviation, gap_length
