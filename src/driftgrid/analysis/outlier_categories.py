"""How rare each category is, and whether it has been seen before."""

from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints, Singles
from driftgrid.features.categories import OTHER
from driftgrid.grid.keys import get_column_multipliers, group_keys
from driftgrid.grid.summary import GridSummary

# The distance between two categories of a balanced binary column, in standard deviations.
_MISMATCH_COST = 1.5
# A value is forgotten under this weight. It is far above `min_weight`, since the cells that decay
# deletes depend on the grid.
_MIN_KNOWN_WEIGHT = 0.1
# A new value is ordinary in a column where this fraction of the rows have one.
_COMMON_NOVELTY_RATE = 0.05
# The score that a new value adds for each factor of e by which new values are rarer than that.
_NOVELTY_SLOPE = 2.5
# A value that only this many excluded rows have belongs to their fault, and stays new.
_MIN_FAULT_ROWS = 3


class CategoryTable(NamedTuple):
    """The known values of all categorical columns. A value's code is its index in `keys`."""

    keys: Ints  # from `to_category_keys`; those of the sample come first
    surprisals: Floats  # of each value in the sample: 0 if it is among the most frequent
    is_single: Bools  # of each value: whether only one row has had it
    # The remaining fields have an entry for each column.
    rare_surprisals: Floats  # of a value that the sample lacks
    novelties: Floats  # the score that an unknown value adds
    mismatch_costs: Singles


def to_category_keys(categories: Ints) -> Ints:
    """Make the hashes in `categories` (columns, rows) distinct across columns, and flatten them."""
    return (categories + get_column_multipliers(len(categories))[:, None]).ravel()


def compute_novelty(rate: Floats | float) -> Floats:
    """Return the score of a new value in a column where a fraction `rate` of the rows have one."""
    return np.asarray(_NOVELTY_SLOPE * np.maximum(np.log(_COMMON_NOVELTY_RATE / rate), 0.0))


def fit_category_table(
    categories: Ints,
    weights: Floats,
    counts: Ints,
    column_weights: Floats,
    summary: GridSummary | None,
    excluded: Ints,
) -> CategoryTable:
    """Take frequencies from the sample's `categories`, each of `counts` rows with `weights`.

    The cells of `summary` only add the values that the sample lacks, except those of a fault, whose
    rows have the categories `excluded`.
    """
    column_count, row_count = categories.shape
    sample_keys = to_category_keys(categories)
    codes, first_indices = group_keys(sample_keys)
    keys, columns = sample_keys[first_indices], first_indices // row_count
    fractions = np.bincount(codes, np.tile(weights, column_count), len(keys)) / weights.sum()
    is_single = np.bincount(codes, np.tile(counts, column_count), len(keys)) == 1
    # This is the Good-Turing estimate of the fraction of rows with a new value.
    new_rates = np.bincount(columns, fractions * is_single, column_count) + 0.5 / row_count
    surprisals = np.empty(len(keys))
    bounds = np.searchsorted(columns, np.arange(column_count + 1))
    for start, stop in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
        surprisals[start:stop] = _compute_surprisals(fractions[start:stop])
    surprisals[is_single] = np.minimum(surprisals, -np.log(new_rates)[columns])[is_single]
    rare_rates = np.minimum(np.maximum(new_rates, np.diff(bounds) * 0.5 / row_count), 1.0)
    novelties = compute_novelty(new_rates) * column_weights
    if summary is not None and column_count:
        # A value that the cell limit has pooled cannot be told from a new one.
        novelties[(summary.categories == OTHER).any(axis=0)] = 0.0
        keys, is_single = _add_cell_values(keys, is_single, summary, novelties > 0, excluded)
    # A mismatch says little in a column where most pairs of rows have one.
    match_rates = np.bincount(columns, fractions**2, column_count)
    return CategoryTable(
        keys=keys,
        surprisals=np.maximum(surprisals, 0.0) * column_weights[columns] ** 2,
        is_single=is_single,
        rare_surprisals=-np.log(rare_rates) * column_weights**2,
        novelties=novelties,
        mismatch_costs=np.asarray(
            _MISMATCH_COST * column_weights * np.sqrt(np.minimum(2 * match_rates, 1)), np.float32
        ),
    )


def _compute_surprisals(fractions: Floats) -> Floats:
    """Return -log of the mass that remains if no value is more frequent than the one in question.

    Unlike -log of the frequency, it is near 0 for each of many equally frequent values.
    """
    ascending = np.sort(fractions)
    ranks = np.searchsorted(ascending, fractions)
    masses = np.append(0.0, np.cumsum(ascending))[ranks] + fractions * (len(fractions) - ranks)
    return np.asarray(-np.log(np.maximum(masses, 1e-12)))


def _add_cell_values(
    keys: Ints, is_single: Bools, summary: GridSummary, column_mask: Bools, excluded: Ints
) -> tuple[Ints, Bools]:
    """Extend `keys` and `is_single` by the cells' values in the columns of `column_mask`."""
    cell_keys = to_category_keys(summary.categories.T).reshape(-1, summary.size)[column_mask]
    excluded_keys, excluded_counts = np.unique(to_category_keys(excluded), return_counts=True)
    fault_keys = excluded_keys[excluded_counts >= _MIN_FAULT_ROWS]
    all_keys = np.concatenate([keys, fault_keys, cell_keys.ravel()])
    groups, first_indices = group_keys(all_keys)
    start = len(keys) + len(fault_keys)
    weights, squared_weights = (
        np.bincount(groups[start:], np.tile(values, len(cell_keys)), len(first_indices))
        for values in (summary.weights, summary.squared_weights)
    )
    has_one_row = weights**2 <= 1.01 * squared_weights
    added = np.flatnonzero((first_indices >= start) & (weights >= _MIN_KNOWN_WEIGHT))
    return (
        np.append(keys, all_keys[first_indices[added]]),
        np.append(is_single & has_one_row[: len(keys)], has_one_row[added]),
    )
