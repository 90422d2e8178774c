"""Conversion between values in the users' units and positions measured in cells."""

import math

import numpy as np

from driftgrid.arrays import Floats, kernel
from driftgrid.config.spec import GridSpec, Roles
from driftgrid.features.embedding import embed_numbers, recover_numbers

# Integers are exact up to this bound, with headroom for the float-to-int conversion in `keys`.
_MAX_POSITION = 2.0**50
_BLOCK_SIZE = 512  # rows that are projected together


class Grid:
    """An unbounded grid. Matrices have shape (columns or axes, rows), as in `Rows`."""

    def __init__(self, spec: GridSpec, roles: Roles) -> None:
        self.roles = roles
        self.centers = np.array([axis.centre for axis in spec.axes], dtype=np.float64)
        self.widths = np.array([axis.width for axis in spec.axes], dtype=np.float64)
        self.symlog_thresholds = np.array([axis.knee for axis in spec.axes], dtype=np.float64)
        self.projection = None if spec.projection is None else np.array(spec.projection)

    @property
    def dimension_count(self) -> int:
        """The number of integer coordinates of a cell."""
        return len(self.centers if self.projection is None else self.projection)

    def transform(self, numbers: Floats) -> Floats:
        """Return each row's position on each axis, in cells. Missing values stay NaN."""
        values = np.ascontiguousarray(embed_numbers(numbers, self.roles))
        positions = np.empty_like(values)
        _transform_values(values, self.centers, self.widths, self.symlog_thresholds, positions)
        return positions

    def project(self, positions: Floats) -> Floats:
        """Return the values whose floors are the coordinates of each position's cell."""
        if self.projection is None:
            return positions
        return _project_positions(positions, self.projection)

    def inverse_transform(self, positions: Floats) -> Floats:
        """Convert positions back to the users' units."""
        offsets = positions * self.widths[:, None]
        is_symlog = np.isfinite(self.symlog_thresholds)
        thresholds = self.symlog_thresholds[is_symlog, None]
        offsets[is_symlog] = (
            np.sign(offsets[is_symlog])
            * thresholds
            * np.expm1(np.abs(offsets[is_symlog]) / thresholds)
        )
        return recover_numbers(offsets + self.centers[:, None], self.roles)


@kernel
def _compute_log(x: float) -> float:
    """Return ln(x) for x >= 1, to within 1e-10. Unlike libm's, it vectorizes."""
    bits = np.float64(x).view(np.int64)
    # Split at the square root of two, where the series converges fastest.
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    q = s * s
    series = 2.0 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * (2 / 9 + q * (2 / 11)))))
    float_exponent = np.int64(exponent | 0x4330000000000000).view(np.float64) - 2.0**52
    return float(float_exponent * math.log(2.0) + s * series)


@kernel
def _transform_values(
    values: Floats, centers: Floats, widths: Floats, thresholds: Floats, out: Floats
) -> None:
    """Write the linear or symlog position of each value to `out`."""
    for axis in range(values.shape[0]):
        source, target = values[axis], out[axis]
        centre, threshold = centers[axis], thresholds[axis]
        if math.isinf(threshold):
            inverse_width = 1.0 / widths[axis]
            for row in range(len(source)):
                position = (source[row] - centre) * inverse_width
                target[row] = (
                    math.copysign(_MAX_POSITION, position)
                    if abs(position) > _MAX_POSITION
                    else position
                )
        else:
            inverse_threshold, scale = 1.0 / threshold, threshold / widths[axis]
            for row in range(len(source)):
                offset = source[row] - centre
                position = min(
                    scale * _compute_log(1.0 + abs(offset) * inverse_threshold), _MAX_POSITION
                )
                target[row] = offset if math.isnan(offset) else math.copysign(position, offset)


@kernel
def _project_positions(positions: Floats, projection: Floats) -> Floats:
    """Multiply in a fixed order, since BLAS would round a row differently in each batch.

    A missing position counts as 0.
    """
    axis_count, row_count = positions.shape
    out = np.zeros((len(projection), row_count))
    # Four axes at a time, which fit the first-level cache. The factors are padded with zeros.
    block = np.zeros((4, min(row_count, _BLOCK_SIZE)))
    w, x, y, z = block[0], block[1], block[2], block[3]
    factors = np.zeros((len(projection), axis_count + 3))
    factors[:, :axis_count] = projection
    for start in range(0, row_count, _BLOCK_SIZE):
        for axis in range(0, axis_count, 4):
            for offset in range(min(4, axis_count - axis)):
                source = positions[axis + offset, start : start + _BLOCK_SIZE]
                target = block[offset]
                for row in range(len(source)):
                    target[row] = 0.0 if math.isnan(source[row]) else source[row]
            for dimension in range(len(projection)):
                a, b = factors[dimension, axis], factors[dimension, axis + 1]
                c, d = factors[dimension, axis + 2], factors[dimension, axis + 3]
                total = out[dimension, start : start + _BLOCK_SIZE]
                for row in range(len(total)):
                    total[row] += (a * w[row] + b * x[row]) + (c * y[row] + d * z[row])
        for dimension in range(len(projection)):
            total = out[dimension, start : start + _BLOCK_SIZE]
            for row in range(len(total)):
                total[row] = min(max(total[row], -_MAX_POSITION), _MAX_POSITION)
    return out
