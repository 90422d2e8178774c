"""Merging adjacent basins of the density, unless a test shows that they are separate clusters.

Pairs are taken in order of the density along their border. The tests see the rows near that border:

- The *gap* test counts them by geodesic distance from the border. It applies to any shape.
- The *saddle* test compares the densest point of the border with the groups' densities.
- The *dip* test counts them along the line between the groups' centers. It is the most powerful,
  but a bent or branched cluster also has such dips, so it applies only to blobs.

Along a curve the density varies more than within a blob, and a bend doubles a cross-section. The
tests therefore tolerate a deeper dip where both groups extend far from a short border.

The tests share this file with the loop that calls them, because of Numba's cache.

References
----------
Chazal, Guibas, Oudot and Skraba, "Persistence-based clustering in Riemannian manifolds", Journal of
the ACM 60, 2013 (ToMATo).

Magland and Barnett, "Unimodal clustering using isotonic regression: ISO-SPLIT", arXiv, 2015.
"""

import heapq
import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.methods.auto.adjacency import Adjacency, build_adjacency
from driftgrid.methods.auto.blobs import correlate_with_centers, find_final_correlation
from driftgrid.methods.auto.density import DensityGraph, find_basins
from driftgrid.methods.auto.parameters import AutoParameters

# The tests see this multiple of the lighter group's rows on each side of the border.
_NEIGHBORHOOD_FACTOR = 2.0
# The dip test's profile has this many windows from one center to the other, and two beyond each.
_DIP_STEPS = 10
# The gap test's window has this many bins, and its profile at most this many on each side.
_WINDOW_BINS, _MAX_BINS = 4, 120
# A step in log density counts up to this size.
_MAX_STEP = 1.5
# A sparse border raises `gap_ratio` by up to this factor.
_MAX_GAP_FACTOR = 1.45
# The variance across the line between two blobs varies along it by up to this factor.
_MAX_BEND = 1.2
# Along a curve, the tolerated dip is the square root of the elongation, up to this, times deeper.
_MAX_ELONGATION = 7.0
# Tests are skipped unless the border's mean depth, plus this times the logarithm of its narrowness,
# exceeds this multiple of `saddle_depth`.
_NARROWNESS_WEIGHT, _SCREEN_FACTOR = 0.7, 1.75
# However long the border is, it suffices that this multiple of its depth does.
_DEPTH_WEIGHT = 3.5
# The columns of the table of borders: the rows that cross in a step of a random walk, those times
# their log density, and those that cross a final dip.
_FLOW, _LEVEL, _BLOB_FLOW = range(3)
# Pairs merge in order of their border's flow times its density, over their sizes, to these powers.
# Without its size, the heavier group would absorb its neighbors one basin at a time.
_LEVEL_EXPONENT, _LIGHTER_EXPONENT, _HEAVIER_EXPONENT = 1.5, 0.55, 0.35
# The first pass uses this fraction of `dip_z`.
_FIRST_PASS_FACTOR = 0.3


class _Groups(NamedTuple):
    """Disjoint sets of points, each a linked list."""

    labels: Ints  # per point
    next_points: Ints  # per point; -1 at the end of a list
    first_points: Ints
    counts: Floats  # 0 once a group has been absorbed
    levels: Floats  # the sum of the rows' log densities


class _Neighborhood(NamedTuple):
    """The points near a border. Side 0 is the lighter group, where `offsets` are negative."""

    points: Ints
    sides: Ints
    offsets: Floats  # geodesic distances from the border
    counts: Floats  # of each side
    spacings: Floats  # of all points in the graph
    spacing: float  # the mean over `points`
    saddle: float  # the highest log density on the border
    border_size: int  # the points that have an edge across the border


def merge_basins(graph: DensityGraph, parameters: AutoParameters, min_rows: float) -> Ints:
    """Return each point's cluster. A group of under `min_rows` is never kept apart.

    Whether a group is a blob is decided after a lenient pass that assumes so. If it were decided
    while merging, one wrong merge would make a group that absorbs every blob it touches.
    """
    adjacency = build_adjacency(graph)
    # Along a line, any random gap in a cluster's tail would show a step.
    step_weight = parameters.step_weight * min(2 * (graph.dimension - 1), 1.0)
    parameters = parameters._replace(step_weight=step_weight)
    lenient = parameters._replace(dip_z=_FIRST_PASS_FACTOR * parameters.dip_z)
    labels = _merge_groups(
        graph,
        adjacency,
        find_basins(graph),
        np.ones(len(graph.counts)),
        math.inf,
        lenient,
        min_rows,
    )
    if labels.max() == 0:
        return labels
    correlations = correlate_with_centers(graph, labels)
    min_correlation = find_final_correlation(
        graph.counts, labels, correlations, parameters.blob_correlation
    )
    return _merge_groups(
        graph, adjacency, labels, correlations, min_correlation, parameters, min_rows
    )


@kernel
def _measure_borders(
    graph: DensityGraph, groups: _Groups, correlations: Floats, min_correlation: float
) -> tuple[list[dict[int, int]], Floats]:
    """Return each group's borders by adjacent group, as indices into a table of sums.

    An edge crosses a final dip if the mean of its ends' `correlations` is at least
    `min_correlation`.
    """
    group_count = len(groups.counts)
    neighbors, labels, counts = graph.neighbors, groups.labels, graph.counts
    borders = [{-1: 0} for _ in range(group_count)]
    table, border_count = np.empty((neighbors.size, 3)), 0
    indices = np.full(group_count, -1)
    for group in range(group_count):
        del borders[group][-1]
        for other, index in borders[group].items():
            indices[other] = index
        point = groups.first_points[group]
        while point >= 0:
            for rank in range(1, neighbors.shape[1]):
                target = np.uint64(neighbors[point, rank])
                other, squared_length = labels[target], graph.squared_lengths[point, rank]
                if other == group or squared_length == np.inf:
                    continue
                if indices[other] < 0:
                    indices[other] = borders[group][other] = borders[other][group] = border_count
                    table[border_count] = 0.0
                    border_count += 1
                radius = math.sqrt(graph.squared_radii[point] * graph.squared_radii[target])
                closeness = radius / (radius + 4 * squared_length)
                flow = counts[point] * counts[target] * closeness
                flow /= max(graph.kernel_counts[point], graph.kernel_counts[target])
                index = indices[other]
                table[index, _FLOW] += flow
                level = graph.log_densities[point] + graph.log_densities[target]
                table[index, _LEVEL] += flow * level / 2
                if correlations[point] + correlations[target] >= 2 * min_correlation:
                    table[index, _BLOB_FLOW] += flow
            point = groups.next_points[point]
        for other in borders[group]:
            indices[other] = -1
    return borders, table


@kernel
def _merge_groups(
    graph: DensityGraph,
    adjacency: Adjacency,
    labels: Ints,
    correlations: Floats,
    min_correlation: float,
    parameters: AutoParameters,
    min_rows: float,
) -> Ints:
    """Merge pairs until each remaining one passes a test. Return labels numbered from 0."""
    counts = np.bincount(labels, graph.counts).astype(np.float64)
    levels = np.bincount(labels, graph.counts * graph.log_densities).astype(np.float64)
    groups = _Groups(labels.copy(), np.empty_like(labels), np.full(len(counts), -1), counts, levels)
    for point, group in enumerate(labels):
        groups.next_points[point], groups.first_points[group] = groups.first_points[group], point
    borders, table = _measure_borders(graph, groups, correlations, min_correlation)
    buffers = np.full(len(labels), np.inf), np.empty((3, len(labels) + 1), dtype=np.int64)

    tested_counts, has_merged = {-1: 0.0}, True
    while has_merged:
        heap = [
            _create_entry(counts, group, other, table[index])
            for group in range(len(counts))
            for other, index in borders[group].items()
            if group < other
        ]
        heapq.heapify(heap)
        has_merged = False
        while heap:
            key, lighter, heavier = heapq.heappop(heap)
            if counts[lighter] == 0 or counts[heavier] == 0:
                continue
            index = borders[lighter][heavier]
            entry = _create_entry(counts, lighter, heavier, table[index])
            if entry[0] > key:
                heapq.heappush(heap, entry)
                continue
            _, lighter, heavier = entry
            if 2 * table[index, _BLOB_FLOW] > table[index, _FLOW]:
                continue
            if counts[lighter] >= min_rows and _needs_tests(
                groups, lighter, heavier, table[index], parameters
            ):
                evidence = counts[lighter] * table[index, _FLOW]
                if evidence < 1.1 * tested_counts.get(index, 0.0):
                    continue
                near = _find_neighborhood(graph, adjacency, groups, lighter, heavier, *buffers)
                # The heavier group has this many parts that could stand out by chance.
                multiplicity = counts[heavier] / counts[lighter]
                if _are_separate(graph, near, correlations, multiplicity, parameters):
                    tested_counts[index] = evidence
                    continue
            _absorb_group(groups, lighter, heavier)
            del borders[heavier][lighter]
            for other, source in borders[lighter].items():
                if other != heavier:
                    del borders[other][lighter]
                    index = borders[heavier].setdefault(other, source)
                    if index == source:
                        borders[other][heavier] = index
                        tested_counts[index] = 0.0
                    else:
                        for column in range(table.shape[1]):
                            table[index, column] += table[source, column]
                    entry = _create_entry(counts, other, heavier, table[index])
                    heapq.heappush(heap, entry)
            has_merged = True
            borders[lighter].clear()
    return (np.cumsum(counts > 0) - 1)[groups.labels]


@kernel
def _needs_tests(
    groups: _Groups, lighter: int, heavier: int, border: Floats, parameters: AutoParameters
) -> bool:
    """Return False if the border is so dense and so long that no test would pass."""
    count = groups.counts[lighter]
    level = _blend_levels(
        groups.levels[lighter] / count, groups.levels[heavier] / groups.counts[heavier], parameters
    )
    depth = level - border[_LEVEL] / border[_FLOW]
    narrowness = math.log(math.sqrt(count) / border[_FLOW])
    score = max(depth + _NARROWNESS_WEIGHT * narrowness, _DEPTH_WEIGHT * depth)
    return bool(score > _SCREEN_FACTOR * parameters.saddle_depth)


@kernel
def _create_entry(counts: Floats, group: int, other: int, border: Floats) -> tuple[float, int, int]:
    """Return a heap entry, with the lighter group first. Its key rises as the groups grow."""
    is_lighter = (counts[group], group) < (counts[other], other)
    lighter, heavier = (group, other) if is_lighter else (other, group)
    strength = math.log(border[_FLOW]) + _LEVEL_EXPONENT * border[_LEVEL] / border[_FLOW]
    size = _LIGHTER_EXPONENT * math.log(counts[lighter])
    size += _HEAVIER_EXPONENT * math.log(counts[heavier])
    return size - strength, lighter, heavier


@kernel
def _absorb_group(groups: _Groups, source: int, target: int) -> None:
    point = last_point = groups.first_points[source]
    while point >= 0:
        groups.labels[point] = target
        last_point, point = point, groups.next_points[point]
    groups.next_points[last_point] = groups.first_points[target]
    groups.first_points[target] = groups.first_points[source]
    groups.counts[target] += groups.counts[source]
    groups.levels[target] += groups.levels[source]
    groups.counts[source] = 0.0


@kernel
def _find_neighborhood(
    graph: DensityGraph,
    adjacency: Adjacency,
    groups: _Groups,
    lighter: int,
    heavier: int,
    distances: Floats,
    indices: Ints,
) -> _Neighborhood:
    """Search breadth-first from the border. `distances` is infinite before and after.

    Paths are slightly longer than Dijkstra's algorithm would find, in a fraction of its time.
    """
    starts, targets, lengths, spacings = adjacency
    labels, log_densities = groups.labels, graph.log_densities
    origins, reached, settled = indices[0], indices[1], indices[2]
    point, reached_count, saddle = groups.first_points[lighter], 0, -np.inf
    while point >= 0:
        for edge in range(starts[point], starts[point + 1]):
            other = targets[np.uint64(edge)]
            if labels[np.uint64(other)] != heavier:
                continue
            length = lengths[edge]
            level = min(log_densities[point], log_densities[other])
            if level > saddle:
                # A long edge is itself a region of low density.
                spacing = 1.5 * max(min(spacings[point], spacings[other]), graph.resolution)
                saddle = max(saddle, level - graph.dimension * math.log(max(length / spacing, 1)))
            for end, opposite in ((point, other), (other, point)):
                if distances[end] == np.inf:
                    reached[reached_count] = end
                    reached_count += 1
                if length < distances[end]:
                    distances[end], origins[end] = length, opposite
        point = groups.next_points[point]

    border_size, settled_count, counts, head = reached_count, 0, np.zeros(2), 0
    reached[:border_size] = reached[:border_size][np.argsort(distances[reached[:border_size]])]
    while head < reached_count:
        point, head = reached[head], head + 1
        side = int(labels[point] == heavier)
        if counts[side] > _NEIGHBORHOOD_FACTOR * groups.counts[lighter]:
            continue
        counts[side] += graph.counts[point]
        settled[settled_count] = point
        settled_count += 1
        distance, origin, label = distances[point], origins[point], labels[point]
        for edge in range(starts[point], starts[point + 1]):
            target = np.uint64(targets[np.uint64(edge)])
            if distance + lengths[np.uint64(edge)] < distances[target] and labels[target] == label:
                reached[reached_count] = target
                reached_count += distances[target] == np.inf
                distances[target], origins[target] = distance + lengths[np.uint64(edge)], origin

    points = settled[:settled_count]
    sides, offsets, spacing = np.empty_like(points), np.empty(settled_count), 0.0
    for index, point in enumerate(points):
        origin, sides[index] = origins[point], labels[point] == heavier
        # The border is midway between the groups, and even without a gap no point is right on it.
        margin = distances[origin] / 2 + 0.2 * min(spacings[origin], spacings[origins[origin]])
        offset = max(distances[point] - margin, 1e-3 * graph.resolution)
        offsets[index] = offset if sides[index] else -offset
        spacing += spacings[point] / settled_count
    for point in reached[:reached_count]:
        distances[point] = np.inf
    return _Neighborhood(points, sides, offsets, counts, spacings, spacing, saddle, border_size)


@kernel
def _are_separate(
    graph: DensityGraph,
    near: _Neighborhood,
    correlations: Floats,
    multiplicity: float,
    parameters: AutoParameters,
) -> bool:
    levels, correlation = np.zeros(2), 0.0
    for index, point in enumerate(near.points):
        fraction = graph.counts[point] / near.counts[near.sides[index]]
        levels[near.sides[index]] += fraction * graph.log_densities[point]
        correlation += fraction * correlations[point] / 2
    level = _blend_levels(levels[0], levels[1], parameters)
    # Depths are converted to two dimensions.
    depth = (level - near.saddle) * 2 / max(graph.dimension, 2)
    error = 1 / math.sqrt(near.counts.min()) + 1 / math.sqrt(near.border_size)
    blob_factor = min(max(correlation, 0.01) / parameters.blob_correlation, 1.0) ** 2
    # A branch is narrower than its junction but as dense, so a sparser neck need not be as narrow.
    gap_ratio = parameters.gap_ratio * min(math.exp(max(depth, 0.0)), _MAX_GAP_FACTOR)
    elongation = min(max(_measure_elongation(graph, near), 1.0), _MAX_ELONGATION)
    tolerance, correction = math.sqrt(elongation), math.log(multiplicity * elongation)
    return bool(
        depth - math.log(tolerance) - parameters.saddle_depth > parameters.saddle_z * error
        or _score_dip(graph, near, blob_factor / tolerance, parameters) ** 2
        > parameters.dip_z**2 + correction
        or _score_gap(graph, near, gap_ratio / tolerance) ** 2 > parameters.gap_z**2 + correction
    )


@kernel
def _measure_elongation(graph: DensityGraph, near: _Neighborhood) -> float:
    """Return about half the ratio of length to width of a side, averaged over both."""
    dimension = min(max(graph.dimension, 2.0), graph.positions.shape[1])
    lengths, spacings, sizes = np.zeros(2), np.full(2, 1e-12), np.zeros(2)
    for index, point in enumerate(near.points):
        lengths[near.sides[index]] += abs(near.offsets[index])
        spacings[near.sides[index]] += near.spacings[point]
        sizes[near.sides[index]] += 1
    return math.sqrt(((lengths / spacings) ** dimension / sizes).prod())


@kernel
def _blend_levels(level: float, other_level: float, parameters: AutoParameters) -> float:
    """Return the logarithm that one cluster would have between two with these logarithms."""
    step = min(abs(level - other_level), _MAX_STEP)
    return min(level, other_level) + parameters.step_weight * step


@kernel
def _score_deficit(count: float, flank_count: float, ratio: float) -> float:
    """Return by how many standard deviations `count` is under `ratio` times `flank_count`.

    This is the root of the binomial deviance, or 0 if `count` is not under it.
    """
    if count >= ratio * flank_count:
        return 0.0
    expected_flank = (count + flank_count) / (1 + ratio)
    deviance = flank_count * math.log(flank_count / expected_flank)
    if count > 1e-9:
        deviance += count * math.log(count / (ratio * expected_flank))
    return math.sqrt(max(2 * deviance, 0.0))


@kernel
def _score_dip(
    graph: DensityGraph, near: _Neighborhood, blob_factor: float, parameters: AutoParameters
) -> float:
    """Return the greatest deficit of a window between the centers of the two sides."""
    positions, axis_count = graph.positions, graph.positions.shape[1]
    centers = np.zeros((2, axis_count))
    for index, point in enumerate(near.points):
        fraction = graph.counts[point] / near.counts[near.sides[index]]
        for axis in range(axis_count):
            centers[near.sides[index], axis] += fraction * positions[point, axis]
    squared_length = 1e-12
    for axis in range(axis_count):
        centers[1, axis] -= centers[0, axis]
        squared_length += centers[1, axis] ** 2
    radius = max(0.22, near.spacing / math.sqrt(squared_length)) * _DIP_STEPS
    sums = np.zeros((3, _DIP_STEPS + 5))
    counts, levels, scatters = sums[0], sums[1], sums[2]
    for point in near.points:
        product = squared_distance = 0.0
        for axis in range(axis_count):
            offset = positions[point, axis] - centers[0, axis]
            product += offset * centers[1, axis]
            squared_distance += offset * offset
        scatter = max(squared_distance - product**2 / squared_length, 0.0) + graph.resolution**2
        position = product / squared_length * _DIP_STEPS + 2
        start, stop = max(position - radius + 1, 0.0), min(position + radius + 1, len(counts))
        for window in range(int(start), int(stop)):
            weight = max(1 - ((position - window) / radius) ** 2, 0.0) * graph.counts[point]
            counts[window] += weight
            levels[window] += weight * graph.log_densities[point]
            scatters[window] += weight * scatter
    score = 0.0
    for window in range(5, _DIP_STEPS):
        left, right = np.argmax(counts[:window]), window + 1 + np.argmax(counts[window + 1 :])
        if min(counts[left], counts[right]) <= 0:
            continue
        flank_level = _blend_levels(
            levels[left] / counts[left], levels[right] / counts[right], parameters
        )
        depth = flank_level - levels[window] / counts[window] if counts[window] > 0.1 else 3.0
        ratio = min(parameters.neck_ratio * math.exp(2 * max(depth, 0.0)), 1.0) * blob_factor
        # At a bend, the rows between the centers lie farther from the line than the others.
        flank_scatter = max(scatters[left] / counts[left], scatters[right] / counts[right])
        ratio *= min(
            _MAX_BEND * flank_scatter * (counts[window] + 1e-9) / (scatters[window] + 1e-18), 1.0
        )
        flank = _blend_levels(math.log(counts[left]), math.log(counts[right]), parameters)
        score = max(score, _score_deficit(counts[window], math.exp(flank), ratio))
    return score


@kernel
def _score_gap(graph: DensityGraph, near: _Neighborhood, ratio: float) -> float:
    """Return the greatest deficit of a window near the border, over a range of window widths."""
    depths = np.zeros(2)
    for index, point in enumerate(near.points):
        side = near.sides[index]
        depths[side] += graph.counts[point] * abs(near.offsets[index]) / near.counts[side]
    # Narrower windows would find random gaps, so they are tried only if the border itself is one.
    gap = 2 * np.abs(near.offsets).min()
    width = min(depths.min() / 4, gap) if gap > 2 * near.spacing else depths.min() / 4
    width, score = max(width, near.spacing, 1e-3 * graph.resolution), 0.0
    for scale in range(9):
        if scale > 1 and width > 2.5 * depths.max():
            break
        bin_width = width / _WINDOW_BINS
        middle = int(min(3 * depths.max() / bin_width + _WINDOW_BINS + 2, _MAX_BINS))
        cumulative = _accumulate_offsets(graph, near, bin_width, middle)
        start = max(middle - _WINDOW_BINS // 2 - int(depths[0] / 2 / bin_width), _WINDOW_BINS)
        stop = middle - _WINDOW_BINS // 2 + int(depths[1] / 2 / bin_width) + 1
        # A narrow flank detects a small, tight group beyond a wide gap.
        for flank_bins in (1, _WINDOW_BINS):
            right_maxima = cumulative[flank_bins:] - cumulative[:-flank_bins]
            for index in range(len(right_maxima) - 2, -1, -1):
                right_maxima[index] = max(right_maxima[index], right_maxima[index + 1])
            left, window_ratio = 0.0, ratio * _WINDOW_BINS / flank_bins
            for first in range(flank_bins, min(stop, len(cumulative) - 2 * _WINDOW_BINS)):
                left = max(left, cumulative[first] - cumulative[first - flank_bins])
                if first >= start:
                    count = cumulative[first + _WINDOW_BINS] - cumulative[first]
                    flank = min(left, right_maxima[first + _WINDOW_BINS])
                    score = max(score, _score_deficit(count, flank, window_ratio))
        width *= 1.5
    return score


@kernel
def _accumulate_offsets(
    graph: DensityGraph, near: _Neighborhood, bin_width: float, middle: int
) -> Floats:
    """Return the cumulative histogram of `near.offsets`, with `middle` bins on each side.

    Each point is spread over the resolution, since the grid would otherwise appear as gaps.
    """
    histogram = np.zeros(2 * middle + 1)
    radius = max(graph.resolution / 2 / bin_width, 0.01)
    for index, point in enumerate(near.points):
        position = near.offsets[index] / bin_width + middle
        low, high = position - radius, position + radius
        density = graph.counts[point] / (2 * radius)
        for bin_index in range(int(max(low, 0.0)), int(min(high + 1, 2.0 * middle))):
            histogram[bin_index + 1] += density * (min(high, bin_index + 1) - max(low, bin_index))
    return np.cumsum(histogram)
