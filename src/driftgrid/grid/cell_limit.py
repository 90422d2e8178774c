"""Keeping a shard under its cell limit by widening its cells and pooling rare categories."""

import numpy as np

from driftgrid.arrays import Ints
from driftgrid.features.categories import OTHER
from driftgrid.grid.aggregation import compute_cell_coords
from driftgrid.grid.category_pooling import (
    generate_poolings,
    hash_combinations,
    rank_values,
    replace_categories,
)
from driftgrid.grid.cells import Cells, coarsen_cells, merge_cells, replace_coords
from driftgrid.grid.keys import group_keys, hash_cells
from driftgrid.grid.transform import Grid

_MAX_LEVEL = 50
# Refining by one level multiplies the cell count by up to this factor in two dimensions.
_REFINEMENT_HEADROOM = 4
# Categories are pooled only if the limit leaves fewer cells than this for each combination.
_MIN_CELLS_EACH = 16
# A column with at most this many values is pooled only if the combinations fill half the limit.
_MAX_PROTECTED_VALUES = 16


def coarsen_to_fit(cells: Cells, level: int, limit: int) -> tuple[Cells, int]:
    """Merge cells until at most `limit` remain, without losing weight. Also return their level."""
    if cells.size <= limit:
        return cells, level
    cells = _pool_categories(cells, level, limit)
    target_level = _find_fitting_level(cells, level, limit)
    return merge_cells([coarsen_cells(cells, level, target_level)], [1.0]), target_level


def refine_if_sparse(cells: Cells, level: int, limit: int, grid: Grid) -> tuple[Cells, int]:
    """Halve the cell width if the count is far below `limit`. Return the cells and their level.

    Each cell moves to the finer cell that contains its centroid.
    """
    if level == 0 or cells.size * _REFINEMENT_HEADROOM > limit:
        return cells, level
    target_level = level - 1 if cells.size else 0
    coords = compute_cell_coords(grid, cells.compute_centroids(), target_level)
    return merge_cells([replace_coords(cells, coords)], [1.0]), target_level


def _pool_categories(cells: Cells, level: int, limit: int) -> Cells:
    """Pool rare categories if their combinations, which no coarsening merges, are too many.

    Pooling continues while it can spare the cells a coarsening. Keys may repeat in the result.
    """
    if _count_distinct(hash_combinations(cells.categorical_keys)) * _MIN_CELLS_EACH <= limit:
        return cells
    cells = _merge_missing_masks(cells, limit // 2)
    candidates = []
    for categorical_keys, max_value_count in generate_poolings(cells):
        if _count_distinct(hash_combinations(categorical_keys)) <= limit // 2:
            candidates.append(categorical_keys)
            if max_value_count <= _MAX_PROTECTED_VALUES:
                break
    most_pooled = replace_categories(cells, categorical_keys)
    target_level = _find_fitting_level(most_pooled, level, limit)
    coords = coarsen_cells(cells, level, target_level).coords
    for categorical_keys in candidates[:-1]:
        # Leave room, so that the next rows do not exceed the limit again.
        if _count_distinct(hash_cells(coords, categorical_keys)) <= limit // 2:
            return replace_categories(cells, categorical_keys)
    return most_pooled


def _merge_missing_masks(cells: Cells, limit: int) -> Cells:
    """If there are over `limit` sets of missing axes, give the lighter ones a common hash.

    A merged cell lacks each axis that any of its rows lacks.
    """
    masks = cells.categorical_keys[:, 0]
    if len(np.unique(masks)) <= limit:
        return cells
    categorical_keys = cells.categorical_keys.copy()
    is_rare = rank_values(masks, cells.weights) >= limit // 2
    categorical_keys[is_rare & (masks != 0), 0] = OTHER
    return replace_categories(cells, categorical_keys)


def _find_fitting_level(cells: Cells, level: int, limit: int) -> int:
    target_level = level
    while (
        target_level < _MAX_LEVEL
        and _count_distinct(coarsen_cells(cells, level, target_level).keys) > limit
    ):
        target_level += 1
    return target_level


def _count_distinct(keys: Ints) -> int:
    return len(group_keys(keys)[1])
