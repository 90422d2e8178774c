"""Estimating each column's scale, and the principal components, from a sample."""

import math
import sys
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.config.spec import Axis, Roles
from driftgrid.features.embedding import embed_numbers
from driftgrid.features.geodetic import EARTH_RADIUS
from driftgrid.features.rows import Rows
from driftgrid.grid.feature_scales import (
    compute_width_factors,
    estimate_cyclic_steps,
    estimate_isotropic_axes,
)
from driftgrid.grid.principal_components import find_principal_components

# With more axes than this and many rows, the grid covers only this many principal components.
MAX_GRID_DIMENSIONS = 5
# With more axes than this, components are approximated from a number of rows.
MAX_EXACT_AXES, _MAX_COMPONENT_ROWS = 64, 3_000
# An empty interval counts as at most this many times the median distance between 5% quantiles,
# which is about five standard deviations of a normal distribution.
_MAX_GAP_SPACINGS = 30
# Values that differ by less than this fraction are equal but for rounding errors.
_ROUNDING_TOLERANCE = 1e-14
# A column gets a symlog scale if one tail is this many times as long as the other.
_MIN_TAIL_RATIO = 5.0
_MAX_FLOAT = sys.float_info.max
_QUANTILE_RANKS = np.arange(21)  # in steps of 5%


class Scale(NamedTuple):
    """A column's axis, with its typical spread as the width, and the step between its values."""

    axis: Axis
    step: float = 0.0


def estimate_column_scales(sample: Rows, roles: Roles) -> list[Scale]:
    """Return a scale for each axis of the grid."""
    embedded = embed_numbers(sample.numbers, roles)
    values = np.sort(embedded[: len(roles.numeric) + (3 if roles.geo else 0)], axis=1)
    sorted_columns = [_select_range(column, -_MAX_FLOAT, _MAX_FLOAT) for column in values]
    scales = _estimate_ecef_scales(sorted_columns[:3]) if roles.geo else []
    scales += [_estimate_column_scale(column) for column in sorted_columns[len(scales) :]]
    steps = estimate_cyclic_steps(sample.numbers, roles)[len(scales) :].tolist()
    scales += map(Scale, estimate_isotropic_axes(embedded, roles), steps)
    return [
        Scale(
            Axis(centre=axis.centre, width=axis.width * factor, knee=axis.knee),
            step * max(factor, 1),
        )
        for (axis, step), factor in zip(scales, compute_width_factors(roles).tolist(), strict=True)
    ]


def round_significant(value: float) -> float:
    """Round to 6 significant digits."""
    return float(f"{value:.6g}")


def _get_quantile(sorted_values: Floats, fraction: float) -> float:
    """Return an order statistic, excluding the minimum and maximum if there are over 4 values."""
    last = len(sorted_values) - 1
    margin = min(1, last // 4)
    return float(sorted_values[min(max(round(fraction * last), margin), last - margin)])


def _get_median(sorted_values: Floats) -> float:
    """Unlike `np.median`, this takes constant time."""
    size = len(sorted_values)
    return float(sorted_values[(size - 1) // 2] + sorted_values[size // 2]) / 2


def _select_range(sorted_values: Floats, low: float, high: float) -> Floats:
    """Return a view of the values from `low` to `high`, inclusive."""
    return sorted_values[
        sorted_values.searchsorted(low) : sorted_values.searchsorted(high, "right")
    ]


def _estimate_ecef_scales(sorted_columns: list[Floats]) -> list[Scale]:
    """Return scales for the three ECEF axes, with one width so that distances are isotropic."""
    if not len(sorted_columns[0]):
        return [Scale(Axis(centre=0.0, width=EARTH_RADIUS))] * 3
    spreads = [_winsorize_values(column).std() for column in sorted_columns]
    width = math.hypot(*spreads) / math.sqrt(2) or 1_000.0
    return [
        Scale(Axis(centre=_get_quantile(column, 0.5), width=width)) for column in sorted_columns
    ]


def _winsorize_values(sorted_values: Floats) -> Floats:
    low, high = _get_quantile(sorted_values, 0.002), _get_quantile(sorted_values, 0.998)
    values = sorted_values.copy()
    values[: values.searchsorted(low)] = low
    values[values.searchsorted(high) :] = high
    return values


def _estimate_column_scale(sorted_values: Floats) -> Scale:
    """This overwrites `sorted_values`."""
    if not len(sorted_values):
        return Scale(Axis(centre=0.0, width=1.0))
    median = _get_quantile(sorted_values, 0.5)
    tolerance = _ROUNDING_TOLERANCE * abs(median)
    _select_range(sorted_values, median - tolerance, median + tolerance)[:] = median
    values = _winsorize_values(sorted_values) - median
    if values[0] == values[-1]:
        # A constant column's scale can only be estimated from the rare values that differ.
        deviations = np.sort(np.abs(sorted_values[sorted_values != median] - median))
        width = (
            float(deviations[len(deviations) // 2])
            if len(deviations) > 1
            else max(abs(median), 1.0)
        )
        return Scale(Axis(centre=median, width=width / 2))

    # A distant group, or a placeholder such as -9999, must not set the scale of the others.
    compressed = _compress_gaps(values)
    origin, threshold = _fit_symlog(values)
    if compressed is not values and math.isinf(_fit_symlog(compressed)[1]):
        values, origin, threshold = compressed, 0.0, math.inf
    if math.isfinite(threshold):
        offsets = values - origin
        values = np.copysign(threshold * np.log1p(np.abs(offsets) / threshold), offsets)
    axis = Axis(centre=median + origin, width=_estimate_spread(values), knee=threshold)
    return Scale(axis, _estimate_step(values))


def _estimate_step(sorted_values: Floats) -> float:
    """Return the median distance between consecutive values if most are repeated, or else 0."""
    is_step = sorted_values[1:] > sorted_values[:-1]
    # A column of two or three values is effectively categorical, so its steps are real gaps.
    if not 3 <= np.count_nonzero(is_step) <= len(sorted_values) // 4:
        return 0.0
    return _get_median(np.sort(sorted_values[1:][is_step] - sorted_values[:-1][is_step]))


def _compress_gaps(values: Floats) -> Floats:
    """Shorten each long interval between sorted `values`, or return `values` if there is none."""
    gaps = values[1:] - values[:-1]
    (ends,) = (gaps > 0).nonzero()
    if len(ends) < 20:
        return values
    quantiles = values[ends[_QUANTILE_RANKS * (len(ends) - 1) // 20]]
    spacing = _get_median(np.sort(quantiles[1:] - quantiles[:-1]))
    if gaps.max() <= _MAX_GAP_SPACINGS * spacing:
        return values
    compressed = np.append(0.0, np.cumsum(np.minimum(gaps, _MAX_GAP_SPACINGS * spacing)))
    return np.asarray(compressed - compressed[len(values) // 2])


def _fit_symlog(values: Floats) -> tuple[float, float]:
    """Return the origin and threshold of a symlog scale, for sorted `values` with median 0.

    The threshold is infinite if the scale should be linear.
    """
    lower_tail, upper_tail = -_get_quantile(values, 0.01), _get_quantile(values, 0.99)
    if max(lower_tail, upper_tail) <= _MIN_TAIL_RATIO * min(lower_tail, upper_tail):
        return 0.0, math.inf
    if upper_tail > lower_tail:
        start = values[0]
        offsets = values[values.searchsorted(start, "right") :] - start
    else:
        start = values[-1]
        offsets = start - values[: values.searchsorted(start)][::-1]
    threshold = _get_quantile(offsets, 0.25)
    # A tail has decreasing density. A second mode, however distant, is not a tail.
    if _get_quantile(offsets, 0.99) <= 4 * threshold or offsets[-1] < 1.5 * _get_quantile(
        offsets, 0.9
    ):
        return 0.0, math.inf
    return float(start), round_significant(threshold)


def _estimate_spread(values: Floats) -> float:
    """Return the standard deviation of the sorted `values`, or less if they are multimodal."""
    offsets = values - values.sum() / len(values)
    deviation = math.sqrt(np.square(offsets, out=offsets).sum() / len(values))
    quantiles = values[_QUANTILE_RANKS * (len(values) - 1) // 20]
    spacings = np.sort(quantiles[1:] - quantiles[:-1])
    if len(values) < 100 or spacings[0] == 0:
        # The lower bound keeps a rare value from being many deviations away merely for being rare.
        median = values[len(values) // 2]
        distances = np.abs(values[values != median] - median)
        return max(deviation, float(distances.sum()) / len(distances) / 2)
    # The median gap between 5% quantiles of a normal distribution is 0.16 standard deviations.
    return min(max(_get_median(spacings) / 0.16, deviation / 3), deviation)


def compute_principal_components(positions: Floats, max_count: int = MAX_GRID_DIMENSIONS) -> Floats:
    """Return the leading principal components of `positions`, which has shape (axes, rows).

    There are more than `MAX_GRID_DIMENSIONS`, up to `max_count`, only if they are significant. Each
    axis of low variance is added to one component, so that later variation on it is detected.
    """
    # Sums of integers are exact, and so independent of the order of the rows.
    quantized = np.clip(positions, -16, 16)
    np.rint(np.multiply(quantized, 64, out=quantized), out=quantized)
    if len(positions) <= MAX_EXACT_AXES:
        totals = quantized.sum(axis=1)
        covariance = quantized @ quantized.T - np.outer(totals, totals) / quantized.shape[1]
        components = np.linalg.eigh(covariance)[1].T[::-1][:MAX_GRID_DIMENSIONS]
        variances = np.diag(covariance)
    else:
        multipliers = np.random.default_rng(0).integers(1 << 20, size=len(positions))
        rows = np.argsort(multipliers.astype(np.float64) @ quantized % 1_000_003, kind="stable")
        points = quantized.T[rows[:_MAX_COMPONENT_ROWS]]
        components, count = find_principal_components(points, np.ones(len(points)), max_count)
        components, variances = components[: max(count, MAX_GRID_DIMENSIONS)], points.var(axis=0)
    largest = np.abs(components).argmax(axis=1)
    components = components * np.sign(components[np.arange(len(components)), largest])[:, None]
    low_variance_axes = np.flatnonzero(variances < 0.05 * np.quantile(variances, 0.9))
    components[low_variance_axes % len(components), low_variance_axes] += 0.5
    return np.asarray(np.round(components, 4))
