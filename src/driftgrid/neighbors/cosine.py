"""Exact nearest neighbors by angle, from matrix products. In many dimensions no tree is faster."""

import numpy as np
from numpy.typing import NDArray

from driftgrid.arrays import Floats, Ints, kernel

# Vectors of this length with integer elements have products that are exact in single precision, so
# the result does not depend on the order in which BLAS adds.
_LENGTH = 2048
_BLOCK_SIZE = 256


def find_cosine_neighbors(points: Floats, count: int) -> Ints:
    """Return the indices of each point's `count` nearest points, itself first."""
    norms = np.sqrt(np.einsum("ij,ij->i", points, points)) + 1e-300
    vectors = np.rint(points / norms[:, None] * _LENGTH).astype(np.float32)
    neighbors = np.empty((len(points), min(count, len(points))), dtype=np.int64)
    for start in range(0, len(points), _BLOCK_SIZE):
        products = vectors[start : start + _BLOCK_SIZE] @ vectors.T
        np.fill_diagonal(products[:, start:], np.inf)
        _select_greatest(products, neighbors[start : start + _BLOCK_SIZE])
    return neighbors


@kernel
def _select_greatest(products: NDArray[np.float32], indices: Ints) -> None:
    """Fill each row of `indices` with the columns of that row's greatest products, in order."""
    greatest, last = np.empty(indices.shape[1], dtype=np.float32), indices.shape[1] - 1
    for row in range(len(products)):
        greatest[:] = -np.inf
        threshold = greatest[last]
        for column in range(products.shape[1]):
            product = products[row, column]
            if product > threshold:
                rank = last
                while rank and greatest[rank - 1] < product:
                    greatest[rank], indices[row, rank] = greatest[rank - 1], indices[row, rank - 1]
                    rank -= 1
                greatest[rank], indices[row, rank] = product, column
                threshold = greatest[last]
