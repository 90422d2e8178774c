"""Conversion between `Rows.numbers` and the Euclidean coordinates that the grid's axes scale.

Matrices have shape (columns or axes, rows). A cyclic value becomes a point on a circle whose
circumference is the period, so short distances are still in the column's unit.
"""

import math

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.config.spec import Roles
from driftgrid.features.geodetic import ecef_to_geodetic, geodetic_to_ecef


def embed_numbers(numbers: Floats, roles: Roles) -> Floats:
    """Return a row for each axis of the grid, in the users' units."""
    values = geodetic_to_ecef(numbers, roles)
    if not roles.cyclic:
        return values
    start, periods = _get_cyclic_layout(roles)
    stop, radii = start + len(periods), periods / math.tau
    angles = wrap_values(values[start:stop], periods) / radii
    circles = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1)
    return np.concatenate([values[:start], *circles, values[stop:]])


def recover_numbers(values: Floats, roles: Roles) -> Floats:
    """Invert `embed_numbers`. A point off a circle or the sphere is projected onto it."""
    if roles.cyclic:
        start, periods = _get_cyclic_layout(roles)
        stop = start + 2 * len(periods)
        angles = np.arctan2(values[start + 1 : stop : 2], values[start:stop:2])
        cyclic_values = wrap_values(angles * (periods / math.tau), periods)
        values = np.concatenate([values[:start], cyclic_values, values[stop:]])
    return ecef_to_geodetic(values, roles)


def wrap_values(values: Floats, periods: Floats | float, start: float = 0.0) -> Floats:
    """Return `values` modulo `periods`, from `start` up to but excluding `start + periods`."""
    remainders = (values - start) % periods
    # The remainder of a tiny negative value rounds to the period.
    return np.where(remainders == periods, 0.0, remainders) + start


def _get_cyclic_layout(roles: Roles) -> tuple[int, Floats]:
    """Return the index of the first cyclic axis, and the periods with shape (columns, 1)."""
    start = len(roles.numeric) + (3 if roles.geo else 0)
    return start, np.array([*roles.cyclic.values()], dtype=np.float64)[:, None]
