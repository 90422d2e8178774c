"""Recognizing blobs: groups of points whose density falls with the distance from their center."""

import math

import numpy as np

from driftgrid.analysis.space import sum_by_group
from driftgrid.arrays import Floats, Ints
from driftgrid.methods.auto.density import KERNEL_ROWS, DensityGraph

# Dips between blobs are final if there are this many blobs, with this fraction of the rows. For
# that, a blob needs only this fraction of `blob_correlation`.
_MIN_BLOB_COUNT, _MIN_BLOB_FRACTION, _FINAL_FRACTION = 8, 0.6, 0.75


def correlate_with_centers(graph: DensityGraph, labels: Ints) -> Floats:
    """Return, per point, its group's correlation of log density with nearness to the center."""
    fractions = graph.counts / np.bincount(labels, graph.counts)[labels]

    def average_by_group(values: Floats) -> Floats:
        return np.asarray(np.bincount(labels, fractions * values)[labels])

    offsets = graph.positions - sum_by_group(labels, fractions, graph.positions).take(labels, 0)
    distances = np.sqrt(np.einsum("ij,ij->i", offsets, offsets))
    distances -= average_by_group(distances)
    densities = graph.log_densities - average_by_group(graph.log_densities)
    variances = average_by_group(distances**2) * average_by_group(densities**2)
    return np.asarray(-average_by_group(distances * densities) / np.sqrt(variances + 1e-12))


def find_final_correlation(
    counts: Floats, labels: Ints, correlations: Floats, blob_correlation: float
) -> float:
    """Return the correlation from which a dip needs no further test. It may be infinite.

    Among many blobs a dip is probably real, as in Benjamini and Hochberg's procedure.
    """
    min_correlation = _FINAL_FRACTION * blob_correlation
    blob_counts = np.bincount(labels, counts * (correlations >= min_correlation))
    if (
        np.count_nonzero(blob_counts >= 4 * KERNEL_ROWS) < _MIN_BLOB_COUNT
        or blob_counts.sum() < _MIN_BLOB_FRACTION * counts.sum()
    ):
        return math.inf
    return min_correlation
