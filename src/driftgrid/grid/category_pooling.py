"""Pooling rare categories into `OTHER`, and finding the cells that pooled rows belong to."""

from collections.abc import Callable, Iterator

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.features.categories import OTHER
from driftgrid.grid.cells import Cells, round_weights
from driftgrid.grid.keys import KeyTable, build_key_table, find_keys, group_keys, hash_cells
from driftgrid.grid.summary import GridSummary

# A row is looked up under at most this many sets of pooled columns: those with the most weight.
_MAX_PATTERNS = 16


def generate_poolings(cells: Cells) -> Iterator[tuple[Ints, int]]:
    """Yield `cells.categorical_keys`, and then versions with more and more values pooled.

    Each comes with the largest number of values that a column retains in it. Each step halves that
    number in the most diverse column, until it is 0 in all. The lightest values are pooled first.
    """
    keys = cells.categorical_keys
    ranks = [rank_values(values, cells.weights) for values in keys.T[1:]]
    counts = [int(column_ranks.max(initial=-1)) + 1 for column_ranks in ranks]
    yield keys, max(counts, default=0)
    while any(counts):
        column = counts.index(max(counts))
        counts[column] //= 2
        keys = keys.copy()
        keys[ranks[column] >= counts[column], 1 + column] = OTHER
        yield keys, max(counts)


def replace_categories(cells: Cells, categorical_keys: Ints) -> Cells:
    """Return the cells with new `categorical_keys`. Their keys may repeat until `merge_cells`."""
    keys = hash_cells(cells.coords, categorical_keys)
    return cells._replace(keys=keys, categorical_keys=categorical_keys)


def find_pooled_columns(summary: GridSummary) -> Bools:
    """Return the mask of the categorical columns in which the cell limit has pooled values."""
    return np.asarray((summary.categories == OTHER).any(axis=0))


def pool_light_values(cells: Cells, reference: GridSummary, min_fraction: float) -> Cells:
    """In the pooled columns of `reference`, pool values with under `min_fraction` of its weight.

    Keys may repeat until `merge_cells`.
    """
    keys = cells.categorical_keys.copy()
    for column in np.flatnonzero(find_pooled_columns(reference)):
        values, inverse = np.unique(reference.categories[:, column], return_inverse=True)
        is_heavy = np.bincount(inverse, reference.weights) >= min_fraction * reference.weights.sum()
        keys[~np.isin(keys[:, 1 + column], values[is_heavy]), 1 + column] = OTHER
    return replace_categories(cells, keys)


class PooledCategories:
    """Finds the categories under which a summary holds each row.

    Each shard pools at its own times, so a value can be pooled in some cells and not in others.
    """

    def __init__(self, summary: GridSummary) -> None:
        self._summary = summary
        self._values = {
            column: np.unique(summary.categories[:, column])
            for column in np.flatnonzero(find_pooled_columns(summary)).tolist()
        }
        self._patterns: list[Bools] = []
        self._key_table: KeyTable | None = None
        if self._values:
            is_pooled = summary.categories == OTHER
            groups, first_indices = group_keys(hash_combinations(is_pooled.astype(np.int64)))
            order = np.argsort(-np.bincount(groups, summary.weights), kind="stable")
            self._patterns = sorted(is_pooled[first_indices[order[:_MAX_PATTERNS]]], key=np.sum)
            self._key_table = build_key_table(summary.keys)

    def substitute_values(self, categories: Ints, compute_keys: Callable[[Ints], Ints]) -> Ints:
        """Return `categories`, of shape (columns, rows), with `OTHER` for the pooled values.

        `compute_keys` returns the rows' cell keys for a matrix of categories. A row gets only the
        minimum number of substitutions that put it in a cell. If none do, only values that no cell
        has are replaced.
        """
        if self._key_table is None:
            return categories
        substituted, is_found = categories.copy(), np.zeros(categories.shape[1], np.bool_)
        for column, values in self._values.items():
            substituted[column, ~np.isin(categories[column], values)] = OTHER
        for pattern in [np.zeros(len(categories), np.bool_), *self._patterns]:
            candidates = np.where(pattern[:, None], OTHER, categories)
            has_cell = find_keys(self._key_table, self._summary.keys, compute_keys(candidates)) >= 0
            np.copyto(substituted, candidates, where=has_cell & ~is_found)
            is_found |= has_cell
        return substituted


def hash_combinations(categorical_keys: Ints) -> Ints:
    """Return a hash of each row of `categorical_keys`."""
    return hash_cells(np.empty((len(categorical_keys), 0), np.int64), categorical_keys)


def rank_values(values: Ints, weights: Floats) -> Ints:
    """Return the rank by weight of each value, from 0, with ties by hash. `OTHER` has -1."""
    distinct, inverse = np.unique(values, return_inverse=True)
    totals = round_weights(np.bincount(inverse, weights).astype(np.float64))
    is_other = distinct == OTHER
    order = np.argsort(np.where(is_other, -np.inf, -totals), kind="stable")
    return np.asarray(np.argsort(order)[inverse] - is_other.sum())
