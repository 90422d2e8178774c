"""Accepted rows, as the arrays that the kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftgrid.arrays import Bools, Floats, Ints

CategoryNames = dict[int, str]
# The column in which a table carries the `sample_weight` of its rows. A null stands for 1.
SAMPLE_WEIGHT_COLUMN = "(sample_weight)"


class Rows(NamedTuple):
    """A batch of rows. Matrices have shape (columns, rows), so that each column is contiguous."""

    # (Roles.numbers, rows), in the users' units; NaN where missing. Under the cosine metric,
    # vectors have unit length.
    numbers: Floats
    categories: Ints  # (Roles.categorical, rows): a stable hash of each value
    times: Floats
    names: CategoryNames  # the text of each hash
    errors: Floats | None = None  # shaped like `numbers`; None without error columns
    # How many times each row counts, in `Roles.weight_unit`; None if each counts once.
    weights: Floats | None = None

    @property
    def size(self) -> int:
        return len(self.times)

    def get_weights(self) -> Floats:
        return np.ones(self.size) if self.weights is None else self.weights

    def drop_weightless(self) -> "Rows":
        return self if self.weights is None or self.weights.all() else self.take(self.weights > 0)

    def take(self, selection: Ints | Bools | slice) -> "Rows":
        if not isinstance(selection, slice) and selection.dtype == np.bool_:
            selection = np.flatnonzero(selection)
        return Rows(
            _take_rows(self.numbers, selection),
            _take_rows(self.categories, selection),
            _take_rows(self.times, selection),
            self.names,
            None if self.errors is None else _take_rows(self.errors, selection),
            None if self.weights is None else _take_rows(self.weights, selection),
        )


def concat_rows(batches: Sequence[Rows]) -> Rows:
    if len(batches) == 1:
        return batches[0]
    errors = [batch.errors for batch in batches if batch.errors is not None]
    weights = None
    if any(batch.weights is not None for batch in batches):
        weights = np.concatenate([batch.get_weights() for batch in batches])
    return Rows(
        np.concatenate([batch.numbers for batch in batches], axis=1),
        np.concatenate([batch.categories for batch in batches], axis=1),
        np.concatenate([batch.times for batch in batches]),
        {key: name for batch in batches for key, name in batch.names.items()},
        np.concatenate(errors, axis=1) if errors else None,
        weights,
    )


def _take_rows[Value: np.generic](
    values: NDArray[Value], selection: NDArray[Any] | slice
) -> NDArray[Value]:
    """Select along the last axis. Indexing with an array would transpose the memory layout."""
    if isinstance(selection, slice):
        return np.ascontiguousarray(values[..., selection])
    return values.take(selection, axis=-1)
