"""Small, very dense regions inside a cluster. No valley surrounds them, so merging absorbs them."""

import math

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Ints
from driftgrid.methods.auto.density import DensityGraph, estimate_densities
from driftgrid.neighbors.components import find_components

# In two dimensions, a hot spot is this many times as dense as the geometric mean of its cluster.
# The peak of a Gaussian is 2.7 times as dense, and that of Student's t(3) 5.3 times.
_MIN_CONTRAST = 24.0
# A hot spot has at least this multiple of a cluster's minimum number of rows.
_SIZE_FACTOR = 3
# The radius of a disc with the area of a cell.
_CELL_RADIUS = 1 / math.sqrt(math.pi)


def separate_hot_spots(graph: DensityGraph, labels: Ints, min_rows: float) -> Ints:
    """Give each hot spot a new label. `labels` are numbered from 0, and may contain `NOISE`."""
    # A hot spot can be smaller than the graph's kernel.
    min_radius = _CELL_RADIUS * math.sqrt(2) * graph.resolution
    levels = estimate_densities(
        graph.neighbors, graph.squared_distances, graph.counts, min_radius, graph.dimension
    )[2]
    threshold = math.log(_MIN_CONTRAST) * max(graph.dimension, 2) / 2
    levels, groups = np.maximum(levels, graph.log_densities), labels - NOISE
    totals = np.maximum(np.bincount(groups, graph.counts), 1e-300)
    excesses = levels - (np.bincount(groups, graph.counts * levels) / totals)[groups]
    excesses[labels == NOISE] = 0.0
    if graph.counts[excesses > threshold].sum() < _SIZE_FACTOR * min_rows:
        return labels
    is_dense = excesses > 0.7 * threshold
    is_near = graph.squared_distances <= graph.squared_radii[:, None]
    regions = find_components(
        graph.neighbors, is_near & is_dense[:, None] & is_dense[graph.neighbors]
    )
    core_counts = np.bincount(regions, graph.counts * (excesses > threshold))
    is_hot_spot = core_counts[regions] >= _SIZE_FACTOR * min_rows
    return np.where(is_hot_spot, labels.max() + 1 + regions, labels)
