"""The nearest-neighbor graph of a set of points, their densities, and the density's basins.

References
----------
Rodriguez and Laio, "Clustering by fast search and find of density peaks", Science 344, 2014.

Levina and Bickel, "Maximum likelihood estimation of intrinsic dimension", NIPS, 2004.
"""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.neighbors.components import find_forest_roots

NEIGHBOR_COUNT = 16
# A density estimate rests on this many rows.
KERNEL_ROWS = 12.0
# The kernel's radius is at least this multiple of the resolution, which hides the grid's pattern.
_MIN_RADIUS = 1.5
# With a greater exponent, the estimates would vary more by chance than with the data.
_MAX_DIMENSION = 5.0
# A point ascends to one of this many neighbors, itself included, after this many diffusion steps.
_ASCENT_NEIGHBORS, _DIFFUSION_STEPS = 5, 3
# The squared length of an ascent is at most this fraction of its target's squared kernel radius.
_MAX_ASCENT = 0.7
# A point is on a curve if its nearest neighbors have under this fraction of their scatter off it.
_CURVE_NEIGHBORS, _MAX_CURVE_RESIDUAL = 4, 0.08


class DensityGraph(NamedTuple):
    """Each array has a row per point. Counts are in independent rows."""

    positions: Floats
    counts: Floats
    neighbors: Ints  # nearest first; a point is its own nearest neighbor
    squared_distances: Floats  # to each neighbor
    squared_lengths: Floats  # the same, but infinite for a neighbor on another curve
    squared_radii: Floats  # of each point's kernel
    kernel_counts: Floats  # the rows within that radius
    log_densities: Floats
    dimension: float
    resolution: float  # the smallest distance that is significant


def estimate_dimension(squared_distances: Floats) -> float:
    """Return the intrinsic dimension, from the growth of distance with the neighbor's rank."""
    rank = min(squared_distances.shape[1], NEIGHBOR_COUNT) - 1
    if rank < 3:
        return 1.0
    growth = np.log((squared_distances[:, rank] + 1e-6) / (squared_distances[:, rank // 3] + 1e-6))
    return max(2 * math.log(rank / (rank // 3)) / max(float(growth.mean()), 1e-3), 1.0)


def build_density_graph(
    positions: Floats, counts: Floats, neighbors: Ints, squared_distances: Floats, resolution: float
) -> DensityGraph:
    """Estimate each point's density from its nearest `KERNEL_ROWS` rows."""
    dimension = min(estimate_dimension(squared_distances), _MAX_DIMENSION, positions.shape[1])
    estimates = estimate_densities(
        neighbors, squared_distances, counts, _MIN_RADIUS * resolution, float(dimension)
    )
    edges = _disconnect_curves(positions, neighbors, squared_distances)
    return DensityGraph(
        positions,
        counts,
        neighbors,
        squared_distances,
        edges,
        *estimates,
        float(dimension),
        float(resolution),
    )


def find_basins(graph: DensityGraph) -> Ints:
    """Return each point's basin of attraction in the smoothed density, numbered from 0."""
    roots = find_forest_roots(_find_steepest_ascents(graph, _diffuse_densities(graph)))
    return np.asarray(np.cumsum(roots == np.arange(len(roots)))[roots] - 1)


@kernel
def estimate_densities(
    neighbors: Ints, squared_distances: Floats, counts: Floats, min_radius: float, dimension: float
) -> tuple[Floats, Floats, Floats]:
    """Return the squared radius, row count and log density of each point's Epanechnikov kernel."""
    point_count, neighbor_count = neighbors.shape
    squared_radii, log_densities = np.empty(point_count), np.empty(point_count)
    kernel_counts = np.zeros(point_count)
    for point in range(point_count):
        total, rank = 0.0, 0
        while rank < neighbor_count and total < KERNEL_ROWS:
            total += counts[neighbors[point, rank]]
            rank += 1
        squared_radii[point] = max(1.1 * squared_distances[point, rank - 1], min_radius**2)
        # Nothing is known beyond the last neighbor.
        known = max(1.1 * squared_distances[point, neighbor_count - 1], 0.3 * min_radius**2)
        bound, mass = min(squared_radii[point], known), 0.0
        for rank in range(neighbor_count):
            if squared_distances[point, rank] < bound:
                count = counts[neighbors[point, rank]]
                kernel_counts[point] += count
                mass += count * (1 - squared_distances[point, rank] / bound)
        log_densities[point] = math.log(mass) - dimension / 2 * math.log(bound)
    return squared_radii, kernel_counts, log_densities


@kernel
def _disconnect_curves(positions: Floats, neighbors: Ints, squared_distances: Floats) -> Floats:
    """Return `squared_distances`, with infinity for edges that leave a thin curve sideways."""
    point_count, axis_count = positions.shape
    edges = squared_distances.copy()
    if neighbors.shape[1] <= _CURVE_NEIGHBORS or axis_count < 2:
        return edges
    tangents, is_on_curve = np.zeros_like(positions), np.zeros(point_count, dtype=np.bool_)
    for point in range(point_count):
        farthest = neighbors[point, _CURVE_NEIGHBORS]
        length = math.sqrt(squared_distances[point, _CURVE_NEIGHBORS]) + 1e-12
        for axis in range(axis_count):
            tangents[point, axis] = (positions[farthest, axis] - positions[point, axis]) / length
        scatter = explained = 0.0
        for rank in range(1, _CURVE_NEIGHBORS):
            scatter += squared_distances[point, rank]
            explained += _project_edge(positions, tangents, point, neighbors[point, rank])
        is_on_curve[point] = scatter - explained < _MAX_CURVE_RESIDUAL * scatter
    for point in range(point_count):
        for rank in range(1, neighbors.shape[1]):
            other, squared_length = neighbors[point, rank], squared_distances[point, rank]
            for end, opposite in ((point, other), (other, point)):
                if (
                    is_on_curve[end]
                    and squared_length > squared_distances[end, _CURVE_NEIGHBORS]
                    and _project_edge(positions, tangents, end, opposite) < 0.6 * squared_length
                ):
                    edges[point, rank] = np.inf
    return edges


@kernel
def _project_edge(positions: Floats, tangents: Floats, point: int, other: int) -> float:
    """Return the squared component of an edge along the tangent at `point`."""
    offset = 0.0
    for axis in range(positions.shape[1]):
        offset += (positions[other, axis] - positions[point, axis]) * tangents[point, axis]
    return offset * offset


@kernel
def _diffuse_densities(graph: DensityGraph) -> Floats:
    """Average the log densities along the edges, which removes most of the random peaks."""
    neighbors, squared_radii = graph.neighbors, graph.squared_radii
    weights = np.empty(neighbors.shape)
    for point in range(len(neighbors)):
        for rank in range(neighbors.shape[1]):
            other = neighbors[point, rank]
            radius = min(squared_radii[point], squared_radii[other])
            closeness = radius / (radius + graph.squared_lengths[point, rank])
            weights[point, rank] = graph.counts[other] * closeness * closeness
    values = graph.log_densities
    for _ in range(_DIFFUSION_STEPS):
        averages = np.empty_like(values)
        for point in range(len(neighbors)):
            total = total_weight = 0.0
            for rank in range(neighbors.shape[1]):
                total += weights[point, rank] * values[np.uint64(neighbors[point, rank])]
                total_weight += weights[point, rank]
            averages[point] = total / total_weight
        values = averages
    return values


@kernel
def _find_steepest_ascents(graph: DensityGraph, values: Floats) -> Ints:
    """Return the near neighbor toward which `values` rise fastest, or the point itself."""
    neighbors, squared_distances = graph.neighbors, graph.squared_lengths
    parents = np.arange(len(neighbors))
    last_rank = min(_ASCENT_NEIGHBORS, neighbors.shape[1]) - 1
    for point in range(len(neighbors)):
        # An edge that is much longer than the nearest ones may cross a gap.
        bound = min(graph.squared_radii[point], 6 * squared_distances[point, min(2, last_rank)])
        max_slope = 0.0
        for rank in range(1, last_rank + 1):
            other, squared_length = neighbors[point, rank], squared_distances[point, rank]
            slope = (values[other] - values[point]) / math.sqrt(squared_length + 1e-12)
            # From a sparse cluster, an edge into a dense one is long only by the latter's scale.
            is_short = squared_length <= min(bound, _MAX_ASCENT * graph.squared_radii[other])
            if is_short and slope > max_slope:
                parents[point], max_slope = other, slope
    return parents
