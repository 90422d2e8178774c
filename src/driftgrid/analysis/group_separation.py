"""How far apart two groups of cells are, relative to their widths."""

import math

import numpy as np

from driftgrid.arrays import Ints
from driftgrid.grid.summary import GridSummary


def measure_separation(summary: GridSummary, cells: Ints, other_cells: Ints) -> float:
    """Return the distance between the centers, over the sum of the standard deviations along it.

    It is 1.73 for the two halves of a uniform bar.
    """
    groups = [(summary.centroids[side], summary.weights[side]) for side in (cells, other_cells)]
    centers = [weights @ points / weights.sum() for points, weights in groups]
    direction = centers[1] - centers[0]
    spread = sum(
        math.sqrt(np.average(((points - center) @ direction) ** 2, weights=weights))
        for (points, weights), center in zip(groups, centers, strict=True)
    )
    # Both terms have a factor of the distance, since `direction` is not normalized.
    return float(direction @ direction / (spread + 1e-9))
