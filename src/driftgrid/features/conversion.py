"""Converting rows between two sets of clustered columns, which are matched by name."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from driftgrid.arrays import Ints
from driftgrid.config.spec import Roles
from driftgrid.features.categories import MISSING, MISSING_NAME
from driftgrid.features.rows import Rows


def match_names(old_names: Sequence[Hashable], names: Sequence[Hashable]) -> Ints:
    """Return the index in `old_names` of each of `names`, or -1 if it is absent."""
    indices = {name: index for index, name in enumerate(old_names)}
    return np.array([indices.get(name, -1) for name in names], dtype=np.int64)


def take_or_fill[Value: np.generic](
    matrix: NDArray[Value], indices: Ints, fill_value: float
) -> NDArray[Value]:
    """Return the rows of `matrix` at `indices`, and `fill_value` for an index of -1."""
    if not len(matrix):
        return np.full((len(indices), *matrix.shape[1:]), fill_value, dtype=matrix.dtype)
    result = matrix.take(indices, axis=0)
    result[indices < 0] = fill_value
    return result


def convert_rows(rows: Rows, old_roles: Roles, roles: Roles) -> Rows:
    """Return `rows` with the columns of `roles`. Those that `old_roles` lacks are missing."""
    if old_roles.columns == roles.columns:
        return rows
    numbers = match_names(old_roles.numbers, roles.numbers)
    categories = match_names(old_roles.categorical, roles.categorical)
    return rows._replace(
        numbers=take_or_fill(rows.numbers, numbers, np.nan),
        categories=take_or_fill(rows.categories, categories, MISSING),
        names={**rows.names, MISSING: MISSING_NAME},
        errors=None if rows.errors is None else take_or_fill(rows.errors, numbers, 0.0),
    )
