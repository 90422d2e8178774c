"""Finding the counterparts of cells whose keys another summary lacks."""

import numpy as np

from driftgrid.analysis.space import CellSpace, append_categories
from driftgrid.arrays import Bools, Ints
from driftgrid.grid.summary import GridSummary


def locate_unmatched_cells(
    space: CellSpace, other: GridSummary, cells: Ints, search_mask: Bools | bool = True
) -> Ints:
    """Complete `cells`, which is the result of `match_cells_by_key(space.summary, other)`.

    Where `search_mask` is set, an unmatched cell corresponds to the nearest cell of `space`, if
    it lies within that cell's assignment radius.
    """
    unmatched = np.flatnonzero((cells < 0) & search_mask)
    if not len(unmatched):
        return cells
    points = append_categories(other.centroids[unmatched], other.categories[unmatched])
    nearest, distances = space.assign_points(points)
    radii = np.maximum(space.compute_radii(nearest), 2.0**other.level)
    cells = cells.copy()
    cells[unmatched] = np.where(distances <= radii, nearest, -1)
    return cells
