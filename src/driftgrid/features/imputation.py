"""Nearest-neighbor imputation of missing coordinates."""

import math

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel

# A point is imputed from at most this many donors, and this many of their values in total.
_MAX_NEIGHBOR_COUNT, _MAX_VALUE_COUNT = 63, 256


def impute_missing(points: Floats, donors: Floats, neighbor_count: int = 1) -> None:
    """Replace each NaN, in place, by the median of the donors that are nearest on the other axes.

    `points` has shape (points, axes), and `donors` has shape (donors, axes). The median is of up
    to `neighbor_count` donors.
    """
    _impute_points(points, donors, min(neighbor_count, _MAX_NEIGHBOR_COUNT))


@kernel
def _impute_points(points: Floats, donors: Floats, neighbor_count: int) -> None:
    donors_by_axis = np.ascontiguousarray(donors.T)
    distances, values = np.empty(len(donors)), np.empty(len(donors))
    neighbors = np.empty(len(donors), dtype=np.int64)
    for point in points:
        if not math.isnan(point.sum()):
            continue
        distances[:], present_count = 0.0, 0
        for axis, value in enumerate(point):
            if not math.isnan(value):
                present_count += 1
                for donor in range(len(donors)):
                    distances[donor] += (donors_by_axis[axis, donor] - value) ** 2
        max_count = _MAX_VALUE_COUNT // max(len(point) - present_count, 1)
        max_count = max(min(max_count, neighbor_count), 1)
        count = _select_neighbors(distances, present_count, max_count, neighbors, values)
        for axis, value in enumerate(point):
            if math.isnan(value):
                for index in range(count):
                    values[index] = donors_by_axis[axis, neighbors[index]]
                point[axis] = _find_smallest(values[:count], (count - 1) // 2)


@kernel
def _select_neighbors(
    squared_distances: Floats, axis_count: int, max_count: int, out: Ints, scratch: Floats
) -> int:
    """Write the indices of up to `max_count` nearest donors to `out`, and return their number.

    They lie within the radius that would hold `_MAX_NEIGHBOR_COUNT` at the density that the second
    nearest implies. So a point in a small cluster uses only that cluster's donors.
    """
    first = second = math.inf
    for distance in squared_distances:
        if distance < second:
            first, second = min(first, distance), max(first, distance)
    limit, count = second * (_MAX_NEIGHBOR_COUNT / 2) ** (2 / max(axis_count, 1)), 0
    for donor, distance in enumerate(squared_distances):
        out[count], scratch[count] = donor, distance
        count += distance <= limit
    if count <= max_count:
        return count
    limit, candidate_count, count = _find_smallest(scratch[:count], max_count - 1), count, 0
    tie_count = max_count - np.count_nonzero(scratch[:max_count] < limit)
    for donor in out[:candidate_count]:
        is_tie = squared_distances[donor] == limit
        out[count], tie_count = donor, tie_count - is_tie
        count += squared_distances[donor] < limit or (is_tie and tie_count >= 0)
    return count


@kernel
def _find_smallest(values: Floats, rank: int) -> float:
    """Partition `values` in place around the one of `rank`, from 0, and return that one.

    This is Hoare's selection. Unlike `np.partition`, it allocates nothing.
    """
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return float(values[rank])
