"""Dividing clusters by their categorical columns.

The null hypothesis is that the columns are independent within a cluster. Then, for any division of
it, the sum of the columns' mutual information with the division is at most the division's entropy.
So one column never divides a cluster by itself, but columns that agree with each other do.

References
----------
Goodman, "Exploratory latent structure analysis using both identifiable and unidentifiable models",
Biometrika 61, 1974.

Biernacki, Celeux and Govaert, "Assessing a mixture model for clustering with the integrated
completed likelihood", IEEE Transactions on Pattern Analysis and Machine Intelligence 22, 2000.
"""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import group_integers
from driftgrid.arrays import Bools, Floats, Ints, kernel
from driftgrid.features.categories import OTHER
from driftgrid.grid.keys import group_keys

# A division is fitted to at most this many cells, from this many starts.
_MAX_FITTED_CELLS, _START_COUNT = 1_500, 2
_POWER_ITERATIONS, _MAX_EM_ITERATIONS = 8, 12
# The cost, in nats, of each value by which a column may differ between the two parts.
_PARAMETER_COST = 1.25
# A division must gain this many nats for each row and column of the entire summary.
_MIN_GAIN = 0.003
# A cell's numbers count as one column, which has this many values.
_POSITION_BINS = 5
# If nothing else has structure, clusters are the combinations of up to this many columns, each of
# which has at most this many values.
_MAX_DEFINING_COLUMNS, _MAX_DEFINING_VALUES = 2, 20


class Codes(NamedTuple):
    """Categories as integers. Column j has those from `starts[j]` to `starts[j + 1]`."""

    values: Ints  # (cells, columns)
    starts: Ints
    column_weights: Floats


def encode_columns(
    categories: Ints, counts: Floats, column_weights: Floats, min_rows: float
) -> Codes:
    """Number each column's values. The first code stands for all with under `min_rows` rows."""
    values, starts = np.empty_like(categories), [0]
    for column, hashes in enumerate(np.ascontiguousarray(categories.T)):
        groups, first_indices = group_keys(hashes)
        is_common = (np.bincount(groups, counts) >= min_rows) & (hashes[first_indices] != OTHER)
        values[:, column] = (starts[-1] + np.cumsum(is_common) * is_common)[groups]
        starts.append(starts[-1] + 1 + int(np.count_nonzero(is_common)))
    return Codes(values, np.array(starts), column_weights)


def ignore_derived_columns(codes: Codes) -> Codes:
    """Give no weight to a column that another determines, as a city does its code or its country.

    Their agreement says nothing about the rows.
    """
    is_derived = _find_derived_columns(codes)
    return codes._replace(column_weights=codes.column_weights * ~is_derived)


def divide_by_categories(
    codes: Codes,
    positions: Floats,
    counts: Floats,
    labels: Ints,
    information_ratio: float,
    min_rows: float,
) -> Ints:
    """Divide each cluster recursively. `positions` has shape (cells, numeric dimensions)."""
    # The extra column is filled for each cluster.
    extended = Codes(
        np.column_stack([codes.values, np.full(len(counts), codes.starts[-1])]),
        np.append(codes.starts, codes.starts[-1] + _POSITION_BINS),
        np.append(codes.column_weights, 1.0),
    )
    min_gain = _MIN_GAIN * counts.sum() * codes.values.shape[1]
    order = np.argsort(labels, kind="stable")
    pending = np.split(order, np.cumsum(np.bincount(labels - NOISE))[:-1])[1:]
    labels, next_label = labels.copy(), labels.max() + 1
    while pending:
        cells = pending.pop()
        cell_counts = counts[cells]
        if len(cells) < 2 or cell_counts.sum() < max(2 * min_rows, min_gain):
            continue
        part = extended._replace(values=extended.values.take(cells, axis=0))
        if positions.shape[1]:
            part.values[:, -1] += _bin_positions(positions.take(cells, axis=0), cell_counts)
        is_moved, gain = _find_best_division(part, cell_counts, information_ratio, min_rows)
        if gain > min_gain:
            labels[cells[is_moved]] = next_label
            next_label += 1
            pending += [cells[is_moved], cells[~is_moved]]
    return labels


def label_by_values(codes: Codes, labels: Ints) -> Ints:
    """Make the categories the clusters, for data that has no other structure."""
    value_counts = np.diff(codes.starts) - 1
    columns = np.flatnonzero(value_counts > 1)
    if len(columns) > 1:
        columns = columns[value_counts[columns] <= _MAX_DEFINING_VALUES]
    if not 0 < len(columns) <= _MAX_DEFINING_COLUMNS:
        return labels
    values = codes.values[:, columns] - codes.starts[columns]
    combinations = np.ravel_multi_index(tuple(values.T), tuple(value_counts[columns] + 1))
    return np.where((labels == NOISE) | (values == 0).any(axis=1), NOISE, combinations)


def find_dependent_columns(codes: Codes, counts: Floats, labels: Ints) -> Bools:
    """Return the mask of the columns for which a G-test rejects independence of `labels`."""
    is_dependent = np.empty(codes.values.shape[1], dtype=np.bool_)
    groups = labels - NOISE
    group_totals = np.bincount(groups, counts)
    for column, values in enumerate(codes.values.T):
        pairs, first_indices = group_integers(values * len(group_totals) + groups)
        observed, value_totals = np.bincount(pairs, counts), np.bincount(values, counts)
        expected = value_totals[values[first_indices]] * group_totals[groups[first_indices]]
        statistic = 2 * observed @ np.log(observed * counts.sum() / expected)
        degrees = (np.count_nonzero(value_totals) - 1) * (np.count_nonzero(group_totals) - 1)
        is_dependent[column] = statistic > degrees + 4 * math.sqrt(2 * degrees) + 1e-6
    return is_dependent


def _bin_positions(positions: Floats, counts: Floats) -> Ints:
    """Return each position's quantile bin along the first principal component."""
    sample, weights = positions[:_MAX_FITTED_CELLS], counts[:_MAX_FITTED_CELLS]
    offsets = sample - weights @ sample / weights.sum()
    covariance = (offsets.T * weights) @ offsets
    direction = covariance[covariance.diagonal().argmax()]
    for _ in range(_POWER_ITERATIONS):
        direction = covariance @ (direction / (np.abs(direction).max() + 1e-300))
    values = np.round(positions @ (direction / (np.abs(direction).max() + 1e-300)), 4)
    ordered = np.sort(values[:_MAX_FITTED_CELLS])
    edges = ordered[np.arange(1, _POSITION_BINS) * len(ordered) // _POSITION_BINS]
    return np.asarray(np.searchsorted(edges, values))


@kernel
def _find_derived_columns(codes: Codes) -> Bools:
    values, starts, weights = codes
    is_derived, images = np.zeros(len(weights), dtype=np.bool_), np.empty(starts[-1], np.int64)
    for column in np.argsort(weights, kind="mergesort"):
        for source in range(len(weights)):
            if source == column or is_derived[source] or is_derived[column] or weights[source] == 0:
                continue
            images[starts[source] : starts[source + 1]] = -1
            match_count = 0
            for cell in range(len(values)):
                value, image = values[cell, source], values[cell, column]
                # The code of the rare values stands for many.
                if value == starts[source]:
                    continue
                if images[value] not in (-1, image):
                    match_count = 0
                    break
                images[value] = image
                match_count += 1
            is_derived[column] = 2 * match_count > len(values)
    return is_derived


@kernel
def _find_best_division(
    codes: Codes, counts: Floats, information_ratio: float, min_rows: float
) -> tuple[Bools, float]:
    """Fit two latent classes. Return the mask of one, and the gain over the null hypothesis."""
    values, weights = codes.values[:_MAX_FITTED_CELLS], counts[:_MAX_FITTED_CELLS]
    totals = _sum_by_value(values, weights, codes.starts[-1])
    frequencies = totals / weights.sum()
    best_mask, max_gain = np.zeros(len(counts), dtype=np.bool_), 0.0
    previous_direction = np.zeros(len(totals))
    for start in range(_START_COUNT):
        # Start from the signs of a principal component of the indicator matrix.
        direction = np.sin(np.arange(len(totals)) * (1.0 + start) + 1) * frequencies
        for _ in range(_POWER_ITERATIONS):
            scores = _sum_by_cell(values, direction) - (frequencies * direction).sum()
            direction = _sum_by_value(values, weights * scores, len(totals))
            direction -= (direction * previous_direction).sum() * previous_direction
            direction /= math.sqrt((direction * direction).sum()) + 1e-300
        previous_direction = direction
        memberships = (_sum_by_cell(values, direction) > (frequencies * direction).sum()) * 1.0
        log_odds, prior = direction, 0.0
        for _ in range(_MAX_EM_ITERATIONS):
            inside = _sum_by_value(values, weights * memberships, len(totals))
            size = (weights * memberships).sum()
            other_size = max(weights.sum() - size, 0.0)
            log_odds = np.log(
                (inside + frequencies + 1e-9)
                / (np.maximum(totals - inside, 0.0) + frequencies + 1e-9)
                * ((other_size + 1) / (size + 1))
            )
            prior = math.log((size + 1e-9) / (other_size + 1e-9))
            updated = 1 / (1 + np.exp(-prior - _sum_by_cell(values, log_odds)))
            change, memberships = np.abs(updated - memberships).mean(), updated
            if change < 1e-3:
                break
        mask = _sum_by_cell(codes.values, log_odds) + prior > 0
        if min(counts[mask].sum(), counts[~mask].sum()) >= min_rows:
            gain = _compute_gain(codes, counts, mask, information_ratio)
            if gain > max_gain:
                best_mask, max_gain = mask, gain
    return best_mask, max_gain


@kernel
def _compute_gain(codes: Codes, counts: Floats, mask: Bools, information_ratio: float) -> float:
    """Return the columns' information about `mask`, less its bound under the null, in nats."""
    inside = _sum_by_value(codes.values, counts * mask, codes.starts[-1])
    outside = _sum_by_value(codes.values, counts * ~mask, codes.starts[-1])
    entropy = _compute_entropy(counts[mask].sum(), counts[~mask].sum())
    gain = -information_ratio * entropy
    for column, weight in enumerate(codes.column_weights):
        information = entropy + _PARAMETER_COST
        for value in range(codes.starts[column], codes.starts[column + 1]):
            if inside[value] + outside[value] > 0:
                information -= _compute_entropy(inside[value], outside[value]) + _PARAMETER_COST
        gain += weight * max(information, 0.0)
    return gain


@kernel
def _compute_entropy(count: float, other_count: float) -> float:
    """Return the entropy of a division into two counts, summed over the rows."""
    if min(count, other_count) <= 0:
        return 0.0
    total = count + other_count
    return count * math.log(total / count) + other_count * math.log(total / other_count)


@kernel
def _sum_by_value(values: Ints, weights: Floats, value_count: int) -> Floats:
    sums = np.zeros(value_count)
    for cell in range(len(values)):
        for column in range(values.shape[1]):
            sums[np.uint64(values[cell, column])] += weights[cell]
    return sums


@kernel
def _sum_by_cell(values: Ints, terms: Floats) -> Floats:
    sums = np.empty(len(values))
    for cell in range(len(values)):
        total = 0.0
        for column in range(values.shape[1]):
            total += terms[np.uint64(values[cell, column])]
        sums[cell] = total
    return sums
