"""The nearest-neighbor graph with the reverse of each edge, for searches from any point."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.methods.auto.density import DensityGraph


class Adjacency(NamedTuple):
    """The undirected graph, in compressed sparse rows."""

    starts: Ints
    targets: Ints
    lengths: Floats
    spacings: Floats  # each point's distance to its second neighbor


@kernel
def build_adjacency(graph: DensityGraph) -> Adjacency:
    """Include the edges between curves, so that the tests see all of a long border."""
    neighbors, squared_distances = graph.neighbors, graph.squared_distances
    point_count, neighbor_count = neighbors.shape
    max_distances = squared_distances[:, -1].copy()
    degrees = np.full(point_count, neighbor_count - 1)
    for point in range(point_count):
        for rank in range(1, neighbor_count):
            other = neighbors[point, rank]
            degrees[other] += squared_distances[point, rank] > max_distances[other]
    starts = np.append(0, np.cumsum(degrees))
    ends = starts[:-1] + neighbor_count - 1
    targets, lengths = np.empty(starts[-1], dtype=np.int64), np.empty(starts[-1])
    for point in range(point_count):
        for rank in range(1, neighbor_count):
            other, length = neighbors[point, rank], math.sqrt(squared_distances[point, rank])
            targets[starts[point] + rank - 1], lengths[starts[point] + rank - 1] = other, length
            if squared_distances[point, rank] > max_distances[other]:
                targets[ends[other]], lengths[ends[other]] = point, length
                ends[other] += 1
    spacings = np.sqrt(squared_distances[:, min(2, neighbor_count - 1)])
    return Adjacency(starts, targets, lengths, spacings)
