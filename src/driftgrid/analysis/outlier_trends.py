"""Finding the features that wander, whose next values are expected outside their recent range."""

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.config.spec import Roles
from driftgrid.features.rows import Rows

_MIN_ROWS, _MAX_PAIRS = 100, 1_024
# A feature counts fully if a row is further from its successor than from a random row this often.
# That is 0.5 for independent rows, 0.25 across one step, and 0.2 at an autocorrelation of 0.9.
_INDEPENDENT_RATE = 0.2
_MIN_FACTOR = 1 / 3


def estimate_trend_factors(roles: Roles, rows: Rows) -> Floats:
    """Return a factor of at most 1 on the weight of each feature. `rows` are in random order."""
    factors = np.ones(len(roles.features))
    if rows.size < _MIN_ROWS or not roles.scalars:
        return factors
    order, numbers = np.argsort(rows.times, kind="stable"), rows.numbers[: len(roles.scalars)]
    ranks = np.arange(0, rows.size - 1, 1 + rows.size // _MAX_PAIRS)
    values = numbers.take(order[ranks], axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.abs(numbers.take(order[ranks + 1], axis=1) - values)
        distances = np.abs(numbers[:, : len(ranks)] - values)
    # A tie or a missing value counts as half.
    rates = 0.5 + ((steps > distances).mean(axis=1) - (steps < distances).mean(axis=1)) / 2
    starts = [feature.numbers.start for feature in roles.features if feature.kind != "vector"]
    factors[: len(starts)] = np.maximum.reduceat(rates, starts) / _INDEPENDENT_RATE
    return np.clip(factors, _MIN_FACTOR, 1.0)
