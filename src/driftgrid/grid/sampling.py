"""Deterministic sampling of rows and cells."""

import numpy as np

from driftgrid.arrays import Floats, Ints


def sample_evenly(row_count: int, size: int) -> Ints:
    """Return up to `size` distinct indices at even steps, from the first row to the last."""
    return np.linspace(0, row_count - 1, min(size, row_count)).astype(np.int64)


def sample_systematically(weights: Floats, count: int) -> Ints:
    """Return `count` indices at even steps of the cumulative weight, with repeats.

    A summary's cells are sorted by hash, so their order is already random.
    """
    cumulative_weights = np.cumsum(weights)
    targets = (np.arange(count) + 0.5) * (cumulative_weights[-1] / count)
    return np.asarray(np.searchsorted(cumulative_weights, targets))
