"""Communities of the nearest-neighbor graph, for data of many dimensions.

There a density estimate mostly measures the distance from the center, and has few peaks.

References
----------
Blondel, Guillaume, Lambiotte and Lefebvre, "Fast unfolding of communities in large networks",
Journal of Statistical Mechanics, 2008 (Louvain).
"""

from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel

_MAX_SWEEPS = 10


class Graph(NamedTuple):
    """An undirected graph in compressed sparse rows. Each edge is in the rows of both its ends."""

    starts: Ints
    targets: Ints
    weights: Floats


def find_communities(neighbors: Ints, flows: Floats, resolution: float) -> Ints:
    """Return each point's community, numbered from 0."""
    labels = points = np.arange(len(neighbors))
    contracted = graph = _contract_graph(_build_graph(neighbors, flows), points)
    while True:
        node_count = len(contracted.starts) - 1
        communities = _move_nodes(contracted, points[:node_count], resolution)
        if communities.max() + 1 == node_count:
            return _move_nodes(graph, labels, resolution)
        labels, contracted = communities[labels], _contract_graph(contracted, communities)


@kernel
def compute_flows(neighbors: Ints, counts: Floats) -> Floats:
    """Divide each point's rows among its neighbors, in proportion to theirs."""
    flows = np.empty(neighbors.shape)
    for point in range(len(neighbors)):
        total = 0.0
        for other in neighbors[point]:
            total += counts[other]
        for rank, other in enumerate(neighbors[point]):
            flows[point, rank] = counts[point] * counts[other] / total
    return flows


@kernel
def sum_cuts(neighbors: Ints, flows: Floats, labels: Ints) -> Floats:
    """Return the matrix of the flows between different labels."""
    cuts = np.zeros((labels.max() + 1, labels.max() + 1))
    for point in range(len(neighbors)):
        for rank, other in enumerate(neighbors[point]):
            cuts[labels[point], labels[other]] += flows[point, rank] / 2
    np.fill_diagonal(cuts, 0.0)
    return cuts + cuts.T


@kernel
def _build_graph(neighbors: Ints, weights: Floats) -> Graph:
    """Add the reverse of each edge. Mutual neighbors get parallel edges."""
    point_count, neighbor_count = neighbors.shape
    starts = np.zeros(point_count + 1, dtype=np.int64)
    starts[1:] = np.cumsum(np.bincount(neighbors.ravel(), minlength=point_count) + neighbor_count)
    ends = starts.copy()
    graph = Graph(starts, np.empty(starts[-1], dtype=np.int64), np.empty(starts[-1]))
    for point in range(point_count):
        for rank, other in enumerate(neighbors[point]):
            edge = np.uint64(ends[point])
            ends[point] += 1
            reverse = np.uint64(ends[np.uint64(other)])
            ends[np.uint64(other)] += 1
            graph.targets[edge], graph.targets[reverse] = other, point
            graph.weights[edge] = graph.weights[reverse] = weights[point, rank]
    return graph


@kernel
def _contract_graph(graph: Graph, labels: Ints) -> Graph:
    """Return the graph with a node for each label, and no parallel edges."""
    starts = np.zeros(labels.max() + 2, dtype=np.int64)
    targets, weights = np.empty_like(graph.targets), np.empty_like(graph.weights)
    edge_by_target, edge_count = np.full(len(starts), -1), 0
    for node in np.argsort(labels, kind="mergesort"):
        label = labels[node]
        for edge in range(np.uint64(graph.starts[node]), np.uint64(graph.starts[node + 1])):
            target = np.uint64(labels[np.uint64(graph.targets[edge])])
            if edge_by_target[target] < starts[label]:
                edge_by_target[target] = edge_count
                targets[edge_count], weights[edge_count] = target, 0.0
                edge_count += 1
            weights[np.uint64(edge_by_target[target])] += graph.weights[edge]
        starts[label + 1] = edge_count
    return Graph(starts, targets[:edge_count], weights[:edge_count])


@kernel
def _move_nodes(graph: Graph, initial_labels: Ints, resolution: float) -> Ints:
    """Move each node to the adjacent community that most increases modularity. Renumber them."""
    starts, targets, weights = graph
    labels, node_count = initial_labels.copy(), len(initial_labels)
    degrees = np.array(
        [weights[starts[node] : starts[node + 1]].sum() for node in range(node_count)]
    )
    volumes = np.bincount(labels, degrees, node_count)
    links, candidates = np.zeros(node_count), np.empty(node_count + 1, dtype=np.int64)
    is_pending, factor = np.ones(node_count, dtype=np.bool_), resolution / degrees.sum()
    is_candidate = np.zeros(node_count, dtype=np.bool_)
    for _ in range(_MAX_SWEEPS):
        for node in range(node_count):
            if not is_pending[node]:
                continue
            is_pending[node], candidate_count = False, 0
            edges = range(np.uint64(starts[node]), np.uint64(starts[node + 1]))
            for edge in edges:
                if targets[edge] != node:
                    label = labels[np.uint64(targets[edge])]
                    candidates[np.uint64(candidate_count)] = label
                    candidate_count += not is_candidate[np.uint64(label)]
                    is_candidate[np.uint64(label)] = True
                    links[np.uint64(label)] += weights[edge]
            current = best = labels[node]
            volumes[current] -= degrees[node]
            max_gain = links[current] - factor * degrees[node] * volumes[current]
            penalty = factor * degrees[node]
            for index in range(candidate_count):
                candidate = np.uint64(candidates[index])
                gain = links[candidate] - penalty * volumes[candidate]
                links[candidate], is_candidate[candidate] = 0.0, False
                if gain > max_gain + 1e-12:
                    best, max_gain = candidates[index], gain
            volumes[best] += degrees[node]
            labels[node] = best
            if best != current:
                for edge in edges:
                    target = np.uint64(targets[edge])
                    is_pending[target] |= labels[target] != best
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
