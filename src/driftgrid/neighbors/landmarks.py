"""Distances from points to their nearest landmarks, by brute force in single precision.

The landmarks are dealt into 16 groups, and only the nearest of each group counts. That vectorizes,
unlike an exact selection, and equals it where similar landmarks are consecutive.
"""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, Singles, kernel

MAX_LANDMARKS = 256
GROUP_COUNT = 16
# The groups that `measure_landmark_distances` averages. The kernel is unrolled for this number.
NEAREST_COUNT = 12
_BLOCK_SIZE = 64


class Landmarks(NamedTuple):
    """Each array has `MAX_LANDMARKS` entries along its last axis."""

    points: Singles  # (axes, landmarks)
    codes: Singles  # (categorical columns, landmarks)
    offsets: Singles  # added to each distance; infinite for padding
    keys: Ints  # a point does not match the landmarks that have its own nonzero key


@kernel
def measure_landmark_distances(
    points: Singles,
    codes: Singles,
    keys: Ints,
    landmarks: Landmarks,
    mismatch_costs: Singles,
    is_euclidean: bool,
) -> Floats:
    """Return a distance for each column of `points` and `codes`. `keys` may be empty.

    It is the mean Manhattan distance to the nearest `NEAREST_COUNT` landmarks, or with
    `is_euclidean` the mean Euclidean distance to the nearest two.
    """
    results = np.empty(points.shape[1])
    costs = mismatch_costs * mismatch_costs if is_euclidean else mismatch_costs
    totals = np.empty(MAX_LANDMARKS, dtype=np.float32)
    minima = np.zeros((GROUP_COUNT, _BLOCK_SIZE), dtype=np.float32)
    means = np.empty(_BLOCK_SIZE, dtype=np.float32)
    for start in range(0, len(results), _BLOCK_SIZE):
        count = min(_BLOCK_SIZE, len(results) - start)
        for index in range(count):
            row = start + index
            if is_euclidean:
                _sum_squares(points, row, landmarks.points, landmarks.offsets, totals)
            else:
                _sum_magnitudes(points, row, landmarks.points, landmarks.offsets, totals)
            if len(codes):
                _add_mismatches(codes, row, landmarks.codes, costs, totals)
            if len(keys) and keys[row]:
                for landmark in range(MAX_LANDMARKS):
                    if landmarks.keys[landmark] == keys[row]:
                        totals[landmark] = math.inf
            for lane in range(32):
                low = totals[lane]
                for step in range(1, MAX_LANDMARKS // 32):
                    low = _select_min(low, totals[lane + 32 * step])
                totals[lane] = low
            for group in range(GROUP_COUNT):
                minima[group, index] = _select_min(totals[group], totals[group + GROUP_COUNT])
        if is_euclidean:
            _average_two_roots(minima, means)
        else:
            _average_nearest(minima, means)
        for index in range(count):
            results[start + index] = means[index]
    return results


@kernel
def impute_from_landmarks(
    points: Singles, codes: Singles, landmarks: Landmarks, mismatch_costs: Singles
) -> None:
    """Fill each NaN of `points`, in place, from the landmark that is nearest in all else."""
    totals = np.empty(MAX_LANDMARKS, dtype=np.float32)
    for row in range(points.shape[1]):
        if not math.isnan(points[:, row].sum()):
            continue
        totals[:] = landmarks.offsets
        for axis, value in enumerate(points[:, row]):
            for j in range(0 if math.isnan(value) else MAX_LANDMARKS):
                totals[j] += abs(landmarks.points[axis, j] - value)
        _add_mismatches(codes, row, landmarks.codes, mismatch_costs, totals)
        nearest = totals.argmin()
        for axis, value in enumerate(points[:, row]):
            points[axis, row] = landmarks.points[axis, nearest] if math.isnan(value) else value


@kernel
def _add_mismatches(
    codes: Singles, row: int, targets: Singles, costs: Singles, out: Singles
) -> None:
    for column in range(len(codes)):
        code, cost = codes[column, row], costs[column]
        for j in range(MAX_LANDMARKS):
            out[j] += np.float32(0) if targets[column, j] == code else cost


@kernel
def _select_min(a: np.float32, b: np.float32) -> np.float32:
    """Unlike `min`, this compiles to one instruction."""
    return a if a < b else b


@kernel
def _select_max(a: np.float32, b: np.float32) -> np.float32:
    return a if a > b else b


@kernel
def _sum_magnitudes(
    points: Singles, row: int, targets: Singles, offsets: Singles, out: Singles
) -> None:
    """Four axes are added in each pass over `out`."""
    for j in range(MAX_LANDMARKS):
        out[j] = offsets[j]
    for i in range(0, len(points) - 3, 4):
        a, b, c, d = points[i, row], points[i + 1, row], points[i + 2, row], points[i + 3, row]
        for j in range(MAX_LANDMARKS):
            out[j] += (abs(targets[i, j] - a) + abs(targets[i + 1, j] - b)) + (
                abs(targets[i + 2, j] - c) + abs(targets[i + 3, j] - d)
            )
    for i in range(len(points) // 4 * 4, len(points)):
        a = points[i, row]
        for j in range(MAX_LANDMARKS):
            out[j] += abs(targets[i, j] - a)


@kernel
def _sum_squares(
    points: Singles, row: int, targets: Singles, offsets: Singles, out: Singles
) -> None:
    for j in range(MAX_LANDMARKS):
        out[j] = offsets[j]
    for i in range(0, len(points) - 3, 4):
        a, b, c, d = points[i, row], points[i + 1, row], points[i + 2, row], points[i + 3, row]
        for j in range(MAX_LANDMARKS):
            w, x = targets[i, j] - a, targets[i + 1, j] - b
            y, z = targets[i + 2, j] - c, targets[i + 3, j] - d
            out[j] += (w * w + x * x) + (y * y + z * z)
    for i in range(len(points) // 4 * 4, len(points)):
        a = points[i, row]
        for j in range(MAX_LANDMARKS):
            w = targets[i, j] - a
            out[j] += w * w


@kernel
def _average_nearest(minima: Singles, out: Singles) -> None:
    """Write the mean of each column of `minima` without its four largest values."""
    for index in range(_BLOCK_SIZE):
        total = a = b = c = d = np.float32(0)
        for group in range(GROUP_COUNT):
            value = minima[group, index]
            a, value = _select_max(a, value), _select_min(a, value)
            b, value = _select_max(b, value), _select_min(b, value)
            c, value = _select_max(c, value), _select_min(c, value)
            d, value = _select_max(d, value), _select_min(d, value)
            total += value
        out[index] = total / np.float32(NEAREST_COUNT)


@kernel
def _average_two_roots(minima: Singles, out: Singles) -> None:
    """Write the mean square root of the two smallest values in each column of `minima`."""
    for index in range(_BLOCK_SIZE):
        a = b = np.float32(math.inf)
        for group in range(GROUP_COUNT):
            value = minima[group, index]
            a, b = _select_min(a, value), _select_min(b, _select_max(a, value))
        out[index] = (np.sqrt(a) + np.sqrt(b)) / np.float32(2)
