"""Encoding rows as the points, category codes and novelties that outlier scores are made of."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.outlier_categories import CategoryTable, compute_novelty, to_category_keys
from driftgrid.analysis.outlier_scales import AxisScales, scale_values
from driftgrid.arrays import Bools, Floats, Ints, Singles, kernel
from driftgrid.config.spec import Roles
from driftgrid.features.embedding import embed_numbers
from driftgrid.features.rows import Rows
from driftgrid.grid.keys import build_key_table, find_keys
from driftgrid.neighbors.landmarks import Landmarks, impute_from_landmarks

# A value is new beyond this multiple of its column's range, which is at least this many spreads.
_RANGE_MARGIN, _MIN_RANGE = 1.3, 2.5
# Each further multiple adds this fraction of the score of a departure from a constant column.
_NOVELTY_PER_RANGE = 0.3


class EncodedRows(NamedTuple):
    """Matrices have shape (axes or categorical columns, rows)."""

    points: Singles
    codes: Singles  # -1 for an unknown category
    surprisals: Floats  # the sum over each row's categories
    novelties: Floats  # the score for unknown categories, and for numbers outside their range

    def take(self, indices: Ints) -> "EncodedRows":
        return EncodedRows._make(values.take(indices, axis=-1) for values in self)


class OutlierSpace(NamedTuple):
    scales: AxisScales
    categories: CategoryTable
    inverse_ranges: Floats  # (axes, 2): of the lowest and highest usual position; 0 if unbounded
    axis_novelties: Floats  # the score for a departure, if the axis is constant


def build_outlier_space(
    scales: AxisScales, categories: CategoryTable, axis_weights: Floats, row_count: int
) -> OutlierSpace:
    sizes = np.abs(scale_values(scales.ranges, scales)[0])
    inverse_ranges = [-1, 1] / np.maximum(sizes, _MIN_RANGE * axis_weights[:, None])
    inverse_ranges[np.isinf(scales.ranges)] = 0.0
    novelties = axis_weights * compute_novelty(0.5 / row_count)
    return OutlierSpace(scales, categories, inverse_ranges, novelties)


def measure_axis_novelties(points: Singles, space: OutlierSpace) -> Floats:
    """Return the score that each of `points` gets for being outside the range of each axis."""
    return _measure_novelties(
        points, space.inverse_ranges, space.axis_novelties, space.scales.is_constant
    )


class RowEncoder:
    def __init__(self, roles: Roles, space: OutlierSpace) -> None:
        self._roles, self._space = roles, space
        self._key_table = build_key_table(space.categories.keys)

    def encode_rows(
        self, rows: Rows, donors: Landmarks | None = None, *, is_learned: bool = False
    ) -> EncodedRows:
        """Missing values come from `donors`, and stay NaN without them.

        With `is_learned`, a category that only one row has had is unknown.
        """
        scales, table = self._space.scales, self._space.categories
        values = np.ascontiguousarray(embed_numbers(rows.numbers, self._roles))
        points, has_missing = scale_values(values, scales)
        indices = rows.categories
        if len(indices):
            indices = find_keys(self._key_table, table.keys, to_category_keys(indices))
        indices = np.ascontiguousarray(indices.reshape(rows.categories.shape))
        novelties = measure_axis_novelties(points, self._space)
        encoded = EncodedRows(points, *_look_up_values(novelties, indices, table, is_learned))
        if has_missing and donors is not None:
            impute_from_landmarks(points, encoded.codes, donors, table.mismatch_costs)
        return encoded


@kernel
def _measure_novelties(
    points: Singles, inverse_ranges: Floats, axis_novelties: Floats, is_constant: Bools
) -> Floats:
    novelties = np.empty(points.shape)
    for axis, novelty in enumerate(axis_novelties):
        lower_factor, upper_factor = inverse_ranges[axis, 0], inverse_ranges[axis, 1]
        step = novelty if is_constant[axis] else 0.0
        for row in range(points.shape[1]):
            position = points[axis, row]
            excess = position * (upper_factor if position > 0 else lower_factor) - _RANGE_MARGIN
            departure = step if abs(position) > 0 else 0.0
            novelties[axis, row] = (
                _NOVELTY_PER_RANGE * novelty * excess if excess > 0 else departure
            )
    return novelties


@kernel
def _look_up_values(
    axis_novelties: Floats, indices: Ints, table: CategoryTable, is_learned: bool
) -> tuple[Singles, Floats, Floats]:
    """Return the remaining fields of `EncodedRows`, given each category's index in `table`."""
    codes = np.empty(indices.shape, dtype=np.float32)
    surprisals, novelties = np.zeros(indices.shape[1]), np.zeros(indices.shape[1])
    for axis in range(len(axis_novelties)):
        for row in range(len(novelties)):
            novelties[row] += axis_novelties[axis, row] ** 2
    for column, novelty in enumerate(table.novelties):
        for row, index in enumerate(indices[column]):
            code = -1 if index >= 0 and is_learned and table.is_single[index] else index
            is_sampled = 0 <= code < len(table.surprisals)
            surprisal = table.surprisals[code] if is_sampled else table.rare_surprisals[column]
            surprisals[row] += surprisal
            novelties[row] += novelty * novelty if code < 0 else 0.0
            codes[column, row] = code if is_sampled or code < 0 else -2
    for row in range(len(novelties)):
        novelties[row] = math.sqrt(novelties[row])
    return codes, surprisals, novelties
