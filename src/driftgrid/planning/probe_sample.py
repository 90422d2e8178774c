"""A bounded sample of the probed rows, from which a new grid is planned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.features.rows import Rows, concat_rows
from driftgrid.grid.keys import hash_cells, to_uniform
from driftgrid.grid.row_sample import drop_unused_names


class ProbeSample(NamedTuple):
    """The rows with the lowest priorities. The field order is a stored format.

    A row's priority does not change, so samples merge in any order.
    """

    rows: Rows
    priorities: Floats


def sample_rows(rows: Rows, half_life: float, multiplicities: Floats | float = 1.0) -> ProbeSample:
    """Assign priorities to `rows`, each of which represents `multiplicities` rows of the stream.

    A priority is the logarithm of an exponential variate, from a hash of the row, over the row's
    forward-decayed multiplicity.
    """
    values = np.empty((rows.size, 1 + len(rows.numbers)))
    values[:, 0], values[:, 1:] = rows.times, rows.numbers.T
    hashes = hash_cells(values.view(np.int64), np.ascontiguousarray(rows.categories.T))
    variates = -np.log(to_uniform(hashes))
    return ProbeSample(rows, np.log2(variates / multiplicities) - rows.times / half_life)


def merge_samples(samples: Sequence[ProbeSample], capacity: int) -> ProbeSample:
    """Return up to `capacity` rows of one or more `samples`, in their order in those."""
    rows = concat_rows([sample.rows for sample in samples])
    priorities = np.concatenate([sample.priorities for sample in samples])
    if rows.size > capacity:
        threshold = np.partition(priorities, capacity - 1)[capacity - 1]
        is_retained = priorities < threshold
        # Duplicate rows have equal priorities.
        is_retained[np.flatnonzero(priorities == threshold)[: capacity - is_retained.sum()]] = True
        indices = np.flatnonzero(is_retained)
        rows, priorities = rows.take(indices), priorities[indices]
    return ProbeSample(drop_unused_names(rows), priorities)
