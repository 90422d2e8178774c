"""Hashes of raw rows, and the priorities by which they are sampled. Both are a stored format."""

import math

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.features.rows import Rows
from driftgrid.grid.keys import get_column_multipliers, mix_hashes

MAX_BOUND_ERROR = 0.19
_CHUNK_SIZE = 1024
_ONE_BITS = 0x3FF0000000000000
_TIME_MULTIPLIER = 0x2545F4914F6CDD1D


def hash_raw_rows(rows: Rows) -> Ints:
    """Return a hash of each row's time and values. It does not cover the row's weight."""
    multipliers = get_column_multipliers(len(rows.numbers) + len(rows.categories))
    numbers, categories = np.ascontiguousarray(rows.numbers), np.ascontiguousarray(rows.categories)
    return mix_hashes(_sum_columns(rows.times, numbers, categories, multipliers))


def hash_weights(hashes: Ints, weights: Floats) -> Ints:
    """Extend `hashes` by `weights` in single precision. A weight of 1 changes nothing."""
    bits = ((weights.view(np.int64) + (1 << 28)) >> 29) - (_ONE_BITS >> 29)
    return hashes ^ mix_hashes(bits)


@kernel
def _fold_bits(value: float) -> int:
    """A round number's low bits are 0, so a product would retain few of its bits otherwise.

    All NaNs give one result, and so do both zeros.
    """
    bits = -1 if math.isnan(value) else np.float64(value + 0.0).view(np.int64)
    return bits ^ ((bits >> 32) & 0xFFFFFFFF)  # type: ignore[return-value]


@kernel
def _sum_columns(times: Floats, numbers: Floats, categories: Ints, multipliers: Ints) -> Ints:
    sums = np.empty(len(times), dtype=np.int64)
    for start in range(0, len(times), _CHUNK_SIZE):
        total, values = sums[start : start + _CHUNK_SIZE], times[start : start + _CHUNK_SIZE]
        for row in range(len(total)):
            total[row] = (_fold_bits(values[row]) + 1) * _TIME_MULTIPLIER
        for column in range(len(numbers)):
            values, factor = numbers[column, start : start + _CHUNK_SIZE], multipliers[column]
            for row in range(len(total)):
                total[row] += _fold_bits(values[row]) * factor
        for column in range(len(categories)):
            hashes = categories[column, start : start + _CHUNK_SIZE]
            factor = multipliers[len(numbers) + column]
            for row in range(len(total)):
                total[row] += hashes[row] * factor
    return sums


@kernel
def _to_variate(key: int) -> float:
    """Return a uniform variate in (0, 1), which increases with `key` as an unsigned integer."""
    bits = np.int64((key >> 12) & 0xFFFFFFFFFFFFF | _ONE_BITS | 1)
    return float(bits.view(np.float64) - 1.0)


@kernel
def _bound_log2(value: float) -> float:
    """Return a lower bound on log2(`value`) that is within 0.09 of it, and vectorizes."""
    high_bits = np.int32(np.float64(value).view(np.int64) >> 32)
    return float(high_bits * 2.0**-20 - 1023.0)


@kernel
def bound_priorities(keys: Ints, times: Floats, weights: Floats, half_life: float) -> Floats:
    """Return lower bounds on `compute_priorities`, within `MAX_BOUND_ERROR`, but faster.

    `weights` is empty if each row counts once. The bound of a row of weight 0 is infinite.
    """
    bounds, decay_rate = np.empty(len(keys)), 1.0 / half_life
    for row in range(len(keys)):
        bounds[row] = _bound_log2(_to_variate(keys[row])) - times[row] * decay_rate
    for row in range(len(weights)):
        bounds[row] -= _bound_log2(weights[row]) + 0.09 if weights[row] > 0 else -math.inf
    return bounds


def compute_priorities(
    keys: Ints, times: Floats, weights: Floats | None, half_life: float
) -> Floats:
    """Return log2 of each row's variate over its forward-decayed weight."""
    variates = _to_variates(keys)
    ratios = variates if weights is None else variates / weights
    return np.asarray(np.log2(ratios) - times * (1.0 / half_life))


@kernel
def _to_variates(keys: Ints) -> Floats:
    variates = np.empty(len(keys))
    for row in range(len(keys)):
        variates[row] = _to_variate(keys[row])
    return variates
