"""Rejoining the communities of a flat shape, such as a ring or a bar, that lies in many dimensions.

The parts of a long or bent cluster are well separated by their centers. Where adjacent clusters lie
in a plane, the tests on the density decide instead.
"""

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Floats, Ints
from driftgrid.grid.robust_weights import compute_robust_weights
from driftgrid.methods.auto.agglomeration import merge_basins
from driftgrid.methods.auto.communities import compute_flows, sum_cuts
from driftgrid.methods.auto.density import NEIGHBOR_COUNT, build_density_graph
from driftgrid.methods.auto.parameters import AutoParameters
from driftgrid.neighbors.components import find_component_roots
from driftgrid.neighbors.kd_tree import KDTree

# Clusters are adjacent if this fraction of the lighter one's rows crosses in a random step.
_MIN_CONDUCTANCE = 0.005
# Points lie in a plane if their variance across it is under this fraction of the greatest in it.
_MAX_RESIDUAL_VARIANCE = 0.08


def merge_planar_clusters(
    positions: Floats,
    counts: Floats,
    neighbors: Ints,
    labels: Ints,
    parameters: AutoParameters,
    min_rows: float,
) -> Ints:
    """Merge the clusters that have most of their rows in one cluster of their plane's density."""
    groups = labels - NOISE
    cuts = sum_cuts(neighbors, compute_flows(neighbors, counts), groups)[1:, 1:]
    totals = np.bincount(groups, counts)[1:]
    adjacent_pairs = np.nonzero(cuts > _MIN_CONDUCTANCE * np.minimum.outer(totals, totals))
    components = find_component_roots(len(totals), *map(np.ascontiguousarray, adjacent_pairs))
    point_components = np.append(components, -1)[labels]
    merged = np.append(np.arange(len(totals)), NOISE)
    for component in np.flatnonzero(np.bincount(components) > 1):
        points = np.flatnonzero(point_components == component)
        plane = _project_to_plane(positions[points], counts[points])
        if plane is None:
            continue
        nearest = KDTree(plane).find_neighbors(NEIGHBOR_COUNT)
        graph = build_density_graph(plane, counts[points], *nearest, resolution=1.0)
        shapes = merge_basins(graph, parameters, min_rows)
        first_clusters: dict[int, int] = {}
        for cluster in np.flatnonzero(components == component).tolist():
            shape = int(np.bincount(shapes, counts[points] * (labels[points] == cluster)).argmax())
            merged[cluster] = first_clusters.setdefault(shape, cluster)
    return merged[labels]


def _project_to_plane(positions: Floats, counts: Floats) -> Floats | None:
    """Return the first two principal components, or None if the third is not negligible."""
    counts = counts * compute_robust_weights(positions) ** 2
    offsets = positions - counts @ positions / counts.sum()
    variances, directions = np.linalg.eigh((offsets.T * counts) @ offsets)
    if variances[-3] > _MAX_RESIDUAL_VARIANCE * variances[-1]:
        return None
    # Rounded, since BLAS does not add in a fixed order.
    return np.asarray(np.round(offsets @ directions[:, -2:], 4))
