"""Selecting a grid from a sample: a scale for each column, then one cell width for all.

The *active* rows are those that have significant weight at one time.

References
----------
Chao, "Nonparametric estimation of the number of classes in a population", Scandinavian Journal of
Statistics 11, 1984.
"""

import math

import numpy as np

from driftgrid.arrays import Floats, Ints
from driftgrid.config.column_names import match_column
from driftgrid.config.quantities import parse_cell_size
from driftgrid.config.spec import Axis, GridSpec, ModelOptions, ModelSpec, Roles
from driftgrid.errors import ConfigurationError
from driftgrid.features.embedding import embed_numbers
from driftgrid.features.rows import Rows
from driftgrid.grid.keys import group_keys, hash_rows
from driftgrid.grid.scales import (
    MAX_GRID_DIMENSIONS,
    compute_principal_components,
    estimate_column_scales,
    round_significant,
)
from driftgrid.grid.transform import Grid

# Up to this many active rows, nearly every row may have its own cell.
_MAX_SMALL_INPUT_ROWS = 20_000
# Under decay, this multiple of the active rows still have cells.
_DECAY_ROW_FACTOR = 5
# With more rows, a sample of 10,000 should occupy at most this many cells...
_MAX_SAMPLE_CELLS = 3_000
# ...and the stream at most this many for each grid dimension.
_MAX_CELLS_PER_DIMENSION = 3_500
# An unbounded stream counts as this many rows.
_UNBOUNDED_ROW_COUNT = 1e7
# Cell widths, in units of each column's scale.
_MIN_WIDTH, _MAX_WIDTH = 2.0**-10, 2.0
# With few rows or few axes, wider cells would save little time and lose much resolution.
_MAX_WIDTH_IF_CHEAP = 0.25
# With both, cells are fine enough to resolve the gaps between thin curves.
_MAX_WIDTH_FOR_SHAPES = 1 / 16
# Very wide data is cut along up to this many principal components.
_MAX_PROJECTED_DIMENSIONS = 20


def select_grid(
    sample: Rows,
    roles: Roles,
    active_row_count: float,
    decays: bool,
    cell_size: dict[str, float] | None,
) -> GridSpec:
    """Select the grid for a stream like `sample`, which has about `active_row_count` active rows.

    `decays` is whether the stream has a half-life. `cell_size` holds the configured widths by
    column; that of "geo" is in meters.
    """
    configured_widths = cell_size or {}
    values = embed_numbers(sample.numbers, roles)
    names = [feature.name for feature in roles.axis_features]
    scales = estimate_column_scales(sample, roles)
    unconfigured_axes = [index for index, name in enumerate(names) if name not in configured_widths]

    is_small_input = (
        active_row_count * (_DECAY_ROW_FACTOR if decays else 1) <= _MAX_SMALL_INPUT_ROWS
    )
    width, projection = 1.0, None
    if unconfigured_axes and sample.size:
        unit_grid = Grid(GridSpec(axes=[scale.axis for scale in scales]), Roles())
        positions = unit_grid.transform(values)
        positions[np.isnan(positions)] = 0.0
        if not configured_widths and not is_small_input and len(names) > MAX_GRID_DIMENSIONS:
            projection = compute_principal_components(positions, _MAX_PROJECTED_DIMENSIONS)
            positions = projection @ positions
        width = _select_cell_width(positions, active_row_count, is_small_input)

    axes = []
    for name, (axis, step) in zip(names, scales, strict=True):
        if name in configured_widths:
            axes.append(Axis(centre=axis.centre, width=configured_widths[name]))
            continue
        # Cells narrower than the step between values would leave spurious empty stripes.
        axis_width = max(axis.width * width, step)
        axes.append(Axis(centre=axis.centre, width=round_significant(axis_width), knee=axis.knee))
    return GridSpec(axes=axes, projection=None if projection is None else projection.tolist())


def parse_cell_sizes(options: ModelOptions | ModelSpec, roles: Roles) -> dict[str, float] | None:
    """Return the configured cell width of each feature that has one, for `select_grid`."""
    sizes = options.cell_size
    if sizes is None:
        return None
    names = dict.fromkeys(feature.name for feature in roles.features if feature.kind != "geo")
    if not isinstance(sizes, dict):
        sizes = dict.fromkeys(["geo"] if roles.geo else names, sizes)
    widths = {}
    for name, size in sizes.items():
        is_geodetic = roles.geo is not None and name in ("geo", *roles.geo)
        key = "geo" if is_geodetic else match_column(name, names)
        if roles.feature_weights.get(key, 1.0) != 1:
            raise ConfigurationError(
                f"'{key}' has both a cell_size and a feature weight. Distances are measured in "
                "cells, so divide its cell_size by the weight instead."
            )
        widths[key] = parse_cell_size(size, is_geodetic=is_geodetic)
    return widths


def _select_cell_width(positions: Floats, active_row_count: float, is_small_input: bool) -> float:
    """Return the smallest width 2**(exponent / 4) that does not occupy too many cells."""
    dimension_count, row_count = positions.shape
    missing_hashes = np.zeros(row_count, dtype=np.int64)
    categories = np.empty((0, row_count), dtype=np.int64)
    positions = np.clip(positions, -1e12, 1e12)

    def count_rows_by_cell(exponent: int) -> Ints:
        keys = hash_rows(positions * 2.0 ** (-exponent / 4), missing_hashes, categories, 0)
        return np.bincount(group_keys(keys)[0])

    def estimate_stream_cells(exponent: int, cell_counts: Ints) -> float:
        """Estimate the stream's cells. A row that is alone in a wide cell is sparse background."""
        octaves = -(-6 // dimension_count)
        isolated_count = np.count_nonzero(count_rows_by_cell(exponent + 4 * octaves) == 1)
        return len(cell_counts) + max(
            _estimate_unseen_cells(cell_counts, extra_samples),
            isolated_count * min(extra_samples, 2 ** (octaves * dimension_count)),
        )

    max_width = _MAX_WIDTH_IF_CHEAP if is_small_input or dimension_count <= 3 else _MAX_WIDTH
    has_many_components = not is_small_input and dimension_count > MAX_GRID_DIMENSIONS
    if is_small_input and 1 < dimension_count <= 3:
        max_width = _MAX_WIDTH_FOR_SHAPES
    low, high = round(4 * math.log2(_MIN_WIDTH)), round(4 * math.log2(max_width))
    max_cells = (
        0.8 * row_count * min(active_row_count / row_count, 1) ** 0.3
        if is_small_input
        else _MAX_SAMPLE_CELLS * (row_count / 1e4) ** 0.5
    )
    if has_many_components:
        # Wider cells would mix the clusters, of which there are more than components.
        max_width, max_cells = 2 * _MAX_WIDTH * float(positions.std()), 0.8 * row_count
        high = max(round(4 * math.log2(max_width)), low)
    if dimension_count == 1:
        # In one dimension any random gap disconnects a cluster, so cells need more rows.
        max_cells = min(
            max_cells, 3 * math.sqrt(row_count * row_count / min(active_row_count, row_count))
        )
    # Duplicate rows occupy no more cells at any width.
    max_cells = min(max_cells, 0.8 * len(count_rows_by_cell(low)))
    extra_samples = (
        0.0
        if is_small_input
        else max(min(active_row_count, _UNBOUNDED_ROW_COUNT) / row_count - 1, 0.0)
    )
    while low < high:
        middle = (low + high) // 2
        cell_counts = count_rows_by_cell(middle)
        fits = len(cell_counts) <= max_cells and (
            is_small_input
            or estimate_stream_cells(middle, cell_counts)
            <= _MAX_CELLS_PER_DIMENSION * dimension_count
        )
        low, high = (low, middle) if fits else (middle + 1, high)
    return float(2.0 ** (low / 4))


def _estimate_unseen_cells(counts: Ints, extra_samples: float) -> float:
    """Estimate the new cells that `extra_samples` more samples occupy, by Chao's estimator."""
    singletons, doubletons = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    unseen = singletons * singletons / (2 * doubletons + 2) + 1e-9
    return -unseen * math.expm1(-extra_samples * singletons / unseen)
