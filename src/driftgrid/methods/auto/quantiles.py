"""Weighted quantiles."""

import numpy as np

from driftgrid.arrays import Floats, Ints


def compute_quantile(values: Floats, weights: Floats, fraction: float) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, fraction * cumulative[-1])]])


def compute_group_quantiles(
    values: Floats, weights: Floats, groups: Ints, fraction: float
) -> Floats:
    """Return the quantile of each group. `groups` are numbered from 0, and none is empty."""
    order = np.argsort(values)
    # A stable sort of small integers is a radix sort.
    order = order[np.argsort(groups[order].astype(np.min_scalar_type(groups.max())), kind="stable")]
    totals = np.bincount(groups, weights)
    targets = np.cumsum(totals) - (1 - fraction) * totals
    return values.take(order[np.searchsorted(np.cumsum(weights[order]), targets)])
