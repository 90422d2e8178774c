"""Vectors as rows of `Rows.numbers`."""

import math

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints, kernel

# Vectors that are transposed together, so that each write fills a cache line.
_BLOCK_SIZE = 16


@kernel
def encode_vectors(vectors: Floats, indices: Ints, normalizes: bool, out: Floats) -> Bools:
    """Write `vectors[i]` to column `indices[i]` of `out`, and return the mask of zero vectors.

    With `normalizes`, each vector gets unit length. A missing element is NaN, and counts toward the
    length as much as the average element. Zero and infinite vectors are written unchanged.
    """
    is_zero = np.zeros(out.shape[1], dtype=np.bool_)
    factors, divisors = np.ones(_BLOCK_SIZE), np.ones(_BLOCK_SIZE)
    for start in range(0, len(vectors), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(vectors))
        if normalizes:
            for row in range(start, stop):
                factors[row - start], norm = _compute_norm(vectors[row])
                is_zero[indices[row]] = norm == 0.0
                divisors[row - start] = norm if 0.0 < norm < math.inf else 1.0
        for element in range(vectors.shape[1]):
            for row in range(start, stop):
                out[element, np.uint64(indices[row])] = (
                    vectors[row, element] * factors[row - start] / divisors[row - start]
                )
    return is_zero


@kernel
def _compute_norm(vector: Floats) -> tuple[float, float]:
    """Return a factor that prevents overflow, and the Euclidean norm of `vector` times it.

    The norm is NaN if every element is missing.
    """
    total = 0.0
    for value in vector:
        total += value * value
    if 1e-200 < total < math.inf:
        return 1.0, math.sqrt(total)
    # An element is missing, or the squares overflow or underflow.
    present = np.abs(vector[~np.isnan(vector)])
    largest = present.max() if len(present) else math.nan
    if not 0.0 < largest < math.inf:
        return 1.0, largest
    factor = 2.0**-64 if largest > 1 else 1.0
    return factor, largest * factor * math.sqrt(np.square(present / largest).mean() * len(vector))
