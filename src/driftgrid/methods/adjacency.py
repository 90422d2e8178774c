"""Grid-density clustering: dense cells, their adjacency, and the components that they form."""

import itertools
from collections.abc import Iterator

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.grid.aggregation import compute_cell_coords
from driftgrid.grid.keys import build_key_table, find_keys, group_keys, hash_cells
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.transform import Grid
from driftgrid.neighbors.components import find_component_roots

# Counting corners and edges, a cell has 3**n - 1 neighbors: too many in more dimensions than this.
_MAX_DIMENSIONS_WITH_CORNERS = 3
_STRICTER_FACTOR_COUNT = 24


def get_imputed_coords(grid: Grid, summary: GridSummary) -> Ints:
    """Return each cell's coordinates. A cell with a missing axis gets its imputed centroid's."""
    is_incomplete = summary.categorical_keys[:, 0] != 0
    if not is_incomplete.any():
        return summary.coords
    coords, centroids = summary.coords.copy(), summary.centroids[is_incomplete]
    coords[is_incomplete] = compute_cell_coords(grid, centroids, summary.level)
    return coords


def find_dense_cells(weights: Floats, dense_factor: float) -> Bools:
    """Return the mask of the cells with at least `dense_factor` times the mean weight."""
    return weights >= dense_factor * float(weights.sum()) / max(len(weights), 1) * (1 - 1e-9)


def generate_stricter_factors(weights: Floats, dense_factor: float) -> Iterator[float]:
    """Yield factors above `dense_factor`, until only the heaviest cell is dense."""
    max_factor = max(weights.max() / weights.mean(), dense_factor)
    yield from np.geomspace(dense_factor, max_factor, _STRICTER_FACTOR_COUNT + 1)[1:].tolist()


def find_adjacent_pairs(
    coords: Ints, categories: Ints, mask: Bools, *, corners: bool
) -> tuple[Ints, Ints]:
    """Return the index pairs of the cells in `mask` that have equal categories and share a face.

    With `corners`, an edge or a corner also counts. Cells with equal coordinates are paired too.
    """
    cells = np.flatnonzero(mask)
    coords, categories = coords[cells], categories[cells]
    keys = hash_cells(coords, categories)
    groups, first_indices = group_keys(keys)
    distinct_cells, distinct_keys = cells[first_indices], keys[first_indices]
    table = build_key_table(distinct_keys)
    sources, targets = [cells], [distinct_cells[groups]]
    for offset in _get_neighbor_offsets(coords.shape[1], corners):
        matches = find_keys(table, distinct_keys, hash_cells(coords + offset, categories))
        has_match = matches >= 0
        sources.append(cells[has_match])
        targets.append(distinct_cells[matches[has_match]])
    return np.concatenate(sources), np.concatenate(targets)


def label_components(mask: Bools, sources: Ints, targets: Ints) -> Ints:
    """Label each cell in `mask` with its component's first cell, and the others with `NOISE`."""
    return np.where(mask, find_component_roots(len(mask), sources, targets), NOISE)


def _get_neighbor_offsets(dimension_count: int, corners: bool) -> Ints:
    """Return one of each pair of opposite offsets to a neighboring cell."""
    if not corners or not 0 < dimension_count <= _MAX_DIMENSIONS_WITH_CORNERS:
        return np.eye(dimension_count, dtype=np.int64)
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=dimension_count)))
    return offsets[len(offsets) // 2 + 1 :]
