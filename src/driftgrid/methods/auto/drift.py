"""Removing the trail that a moving cluster leaves, which would fill the valleys around it."""

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import sum_by_group
from driftgrid.arrays import Floats, Ints

# A cluster moves only if age explains this fraction of its variance along its velocity.
_MIN_EXPLAINED_VARIANCE = 0.08


def compensate_drift(
    positions: Floats, weights: Floats, squared_weights: Floats, labels: Ints, critical_z: float
) -> Floats | None:
    """Return where each point would be if it had moved with its cluster, or None if none moves.

    A row's weight gives its age, and `squared_weights / weights` is the weight of a point's rows.
    The null hypothesis is that age and position are uncorrelated.
    """
    ages = np.log(weights / squared_weights)
    if np.ptp(ages) < 1e-3:
        return None
    groups = labels - NOISE
    fractions = weights / np.maximum(np.bincount(groups, weights), 1e-300)[groups]
    relative_ages = ages - np.bincount(groups, fractions * ages)[groups]
    variances = np.maximum(np.bincount(groups, fractions * relative_ages**2), 1e-12)
    offsets = positions - sum_by_group(groups, fractions, positions)[groups]
    velocities = sum_by_group(groups, fractions * relative_ages, offsets) / variances[:, None]
    projections = np.einsum("ij,ij->i", offsets, velocities[groups])
    explained = (velocities**2).sum(axis=1) ** 2 * variances
    explained /= np.maximum(np.bincount(groups, fractions * projections**2), 1e-300)
    point_counts = 1 / np.maximum(np.bincount(groups, fractions**2), 1e-300)
    is_moving = (explained > _MIN_EXPLAINED_VARIANCE) & (
        explained * point_counts > critical_z**2 + 2 * positions.shape[1]
    )
    # Rows of all ages share a heavy point, and cannot be moved separately.
    shared_fractions = np.bincount(groups, fractions * (1 - squared_weights / weights**2))
    is_moving &= shared_fractions < 3 * variances
    is_moving[0] = False
    if not is_moving.any():
        return None
    delays = (ages - ages.min()) * is_moving[groups]
    return np.asarray(positions - delays[:, None] * velocities[groups])
