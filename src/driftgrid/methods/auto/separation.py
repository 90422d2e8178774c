"""Merging adjacent communities that are no better separated than two parts of one cluster.

Modularity divides even a single Gaussian. The *separation* of two groups is the distance between
their centers, over the sum of their standard deviations, along Fisher's discriminant. That is 1.32
for the halves of a Gaussian, and √3 however a uniform density is cut.

References
----------
Lanckriet, El Ghaoui, Bhattacharyya and Jordan, "A robust minimax approach to classification",
Journal of Machine Learning Research 3, 2002.
"""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.grid.robust_weights import MAX_RELATIVE_DISTANCE, compute_robust_weights
from driftgrid.methods.auto.communities import sum_cuts
from driftgrid.methods.auto.neighbor_graph import NeighborGraph
from driftgrid.methods.auto.parameters import AutoParameters

# Covariances are shrunk toward this fraction of their mean variance.
SHRINKAGE = 0.3
# A group's shape along the discriminant is measured on at most this many points.
_MAX_SHAPE_POINTS = 500
# The bound rises to the first value as the kurtosis falls from that of a bell to that of a plateau.
_UNIFORM_SEPARATION, _UNIFORM_KURTOSIS, _BELL_KURTOSIS = 1.9, 2.0, 2.7
# The density at a cut counts as at least this fraction of what it would be within one cluster.
_MIN_DENSITY_RATIO = 0.15
# Between adjacent communities of one cluster, about this fraction of the lighter one's rows crosses
# in a step, or the second constant times the step's length in standard deviations if that is less.
_TYPICAL_CONDUCTANCE, _CONTACT = 0.13, 0.3
# Within one cluster, the radii of groups of this many rows differ by at most this factor.
_MIN_RADIUS_ROWS, _MAX_RADIUS_RATIO = 30.0, 4.5
# A cut is scaled by the effective number of the group's neighbors, to this power.
_SURFACE_EXPONENT = 0.6


class _Groups(NamedTuple):
    """Each array has a row per group."""

    counts: Floats
    centers: Floats
    covariances: Floats
    samples: Ints  # the first points, in increasing order, padded with the number of points
    cuts: Floats  # (groups, groups): the rows that one step of a random walk takes across


class _Points(NamedTuple):
    positions: Floats
    weights: Floats  # the counts, reduced for points that are far from their community
    steps: Floats  # a typical step of the random walk from each point


def merge_communities(
    graph: NeighborGraph,
    flows: Floats,
    labels: Ints,
    resolution: float,
    parameters: AutoParameters,
    min_rows: float,
) -> Ints:
    """Return each point's cluster, numbered from 0. The least separated pair merges first."""
    positions, counts, neighbors = graph.positions, graph.counts, graph.neighbors
    steps = positions.take(neighbors[:, neighbors.shape[1] // 2], axis=0) - positions
    steps *= (1 - flows[:, 0] / counts)[:, None]
    points = _Points(positions, counts * compute_robust_weights(positions, labels) ** 2, steps)
    groups = _create_groups(points, counts, labels, sum_cuts(neighbors, flows, labels), resolution)
    return _merge_groups(groups, points, parameters, min_rows)[labels]


@kernel
def _create_groups(
    points: _Points, counts: Floats, labels: Ints, cuts: Floats, resolution: float
) -> _Groups:
    group_count, axis_count = len(cuts), points.positions.shape[1]
    centers = np.zeros((group_count, axis_count))
    covariances = np.zeros((group_count, axis_count, axis_count))
    samples, sizes = np.full((group_count, _MAX_SHAPE_POINTS), len(labels)), np.zeros_like(labels)
    fractions = points.weights / np.bincount(labels, points.weights)[labels]
    for point, group in enumerate(labels):
        if sizes[group] < _MAX_SHAPE_POINTS:
            samples[group, sizes[group]] = point
            sizes[group] += 1
        for axis in range(axis_count):
            centers[group, axis] += fractions[point] * points.positions[point, axis]
    offsets = np.empty(axis_count)
    for point, group in enumerate(labels):
        for axis in range(axis_count):
            offsets[axis] = points.positions[point, axis] - centers[group, axis]
        # A centroid hides the variance of the rows within its cell.
        cell_variance = resolution**2 / 12 * max(1 - 1 / counts[point], 0.0)
        for axis in range(axis_count):
            weighted_offset, row = fractions[point] * offsets[axis], covariances[group, axis]
            for other in range(axis_count):
                row[other] += weighted_offset * offsets[other]
            row[axis] += fractions[point] * cell_variance
    return _Groups(
        np.bincount(labels, counts).astype(np.float64), centers, covariances, samples, cuts
    )


@kernel
def _merge_groups(
    groups: _Groups, points: _Points, parameters: AutoParameters, min_rows: float
) -> Ints:
    cuts, group_count = groups.cuts, len(groups.cuts)
    roots, scores = np.arange(group_count), np.full(cuts.shape, np.inf)
    for group in range(group_count):
        for other in range(group):
            score = _score_separation(groups, points, group, other, parameters, min_rows)
            scores[group, other] = scores[other, group] = score
    while True:
        group, source = divmod(int(np.argmin(scores)), group_count)
        if scores[group, source] >= 0:
            return np.asarray(np.cumsum(roots == np.arange(group_count))[roots] - 1)
        _absorb_group(groups, source, group)
        roots[roots == source] = group
        for other in range(group_count):
            cuts[group, other] = cuts[other, group] = cuts[group, other] + cuts[source, other]
        cuts[source] = cuts[:, source] = cuts[group, group] = 0.0
        for other in range(group_count):
            score = _score_separation(groups, points, group, other, parameters, min_rows)
            scores[group, other] = scores[other, group] = score
        scores[source] = scores[:, source] = np.inf


@kernel
def _absorb_group(groups: _Groups, source: int, target: int) -> None:
    counts, centers, covariances, samples, _ = groups
    offset = centers[source] - centers[target]
    weights = np.array([counts[source], counts[target]])
    scatters = np.array([np.trace(covariances[source]), np.trace(covariances[target])])
    # A few distant or diffuse rows would give the union a variance that hides all its neighbors.
    lighter = int(np.argmin(weights))
    bound = MAX_RELATIVE_DISTANCE**2 * scatters[1 - lighter] + 1e-30
    weights[lighter] *= min(bound / (scatters[lighter] + offset @ offset + 1e-30), 1.0) ** 2
    counts[target] += counts[source]
    fraction = weights[0] / weights.sum()
    centers[target] += fraction * offset
    covariances[target] += fraction * (
        covariances[source] - covariances[target] + (1 - fraction) * np.outer(offset, offset)
    )
    samples[target] = np.sort(np.append(samples[target], samples[source]))[: samples.shape[1]]


@kernel
def _score_separation(
    groups: _Groups,
    points: _Points,
    group: int,
    other: int,
    parameters: AutoParameters,
    min_rows: float,
) -> float:
    """Return the logarithm of the separation over its critical value.

    It is infinite for groups that are not adjacent, and for a cluster and its diffuse background.
    """
    counts, centers, covariances, _, cuts = groups
    if cuts[group, other] == 0:
        return math.inf
    min_count, total = min(counts[group], counts[other]), counts[group] + counts[other]
    if min_count < min_rows:
        return float(-9 - cuts[group, other] / min_count)
    scatters = np.trace(covariances[group]), np.trace(covariances[other])
    if min_count > _MIN_RADIUS_ROWS and max(scatters) > _MAX_RADIUS_RATIO**2 * min(scatters):
        return math.inf
    axis_count, offset = centers.shape[1], centers[other] - centers[group]
    # A discriminant overfits by the number of axes for each row.
    overfit = axis_count / total
    pooled = (covariances[group] + covariances[other]) / 2
    ridge = np.trace(pooled) / axis_count * (SHRINKAGE + overfit) + 1e-6
    direction = np.linalg.solve(pooled + ridge * np.eye(axis_count), offset)
    distance = direction @ offset + 1e-12
    deviations = kurtosis = step = 1e-12
    variance = counts[group] * counts[other] * (distance / total) ** 2
    for index in (group, other):
        own_variance = max(direction @ covariances[index] @ direction, 0.0)
        own_kurtosis, own_step = _measure_shape(groups, points, index, direction)
        deviations += math.sqrt(own_variance)
        variance += own_variance * counts[index] / total
        kurtosis += own_kurtosis * counts[index] / total
        step += own_step * counts[index] / total

    flatness = (_BELL_KURTOSIS - kurtosis) / (_BELL_KURTOSIS - _UNIFORM_KURTOSIS)
    flatness = min(max(flatness - 4 / math.sqrt(total), 0.0), 1.0)
    bound = parameters.separation + flatness * max(_UNIFORM_SEPARATION - parameters.separation, 0)
    # With short steps, few rows cross any cut.
    expected_cut = min_count * min(_TYPICAL_CONDUCTANCE, _CONTACT * step / math.sqrt(variance))
    # A group that has many neighbors touches each with only a part of its surface.
    lighter = group if counts[group] < counts[other] else other
    surface_factor = (cuts[lighter].sum() / max(cuts[lighter].max(), 1e-300)) ** _SURFACE_EXPONENT
    density_ratio = max(
        (cuts[group, other] * surface_factor + 1) / (expected_cut + 1e-12), _MIN_DENSITY_RATIO
    )
    return float(
        math.log(distance / deviations / bound)
        - parameters.valley_exponent * math.log(density_ratio)
        - parameters.separation_z * (1 / math.sqrt(min_count) + overfit / 3)
    )


@kernel
def _measure_shape(
    groups: _Groups, points: _Points, group: int, direction: Floats
) -> tuple[float, float]:
    """Return a group's kurtosis along `direction`, and the mean length of its steps along it."""
    total = second_moment = fourth_moment = total_step = 0.0
    center = groups.centers[group] @ direction
    for point in groups.samples[group]:
        if point == len(points.weights):
            break
        offset, step, count = -center, 0.0, points.weights[point]
        for axis in range(len(direction)):
            offset += points.positions[point, axis] * direction[axis]
            step += points.steps[point, axis] * direction[axis]
        total += count
        second_moment += count * offset**2
        fourth_moment += count * offset**4
        total_step += count * abs(step)
    return total * fourth_moment / (second_moment**2 + 1e-300), total_step / total
