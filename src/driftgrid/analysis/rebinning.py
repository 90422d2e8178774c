"""Moving cells from one grid to another, which may have other widths and other columns."""

import numpy as np

from driftgrid.analysis.snapshot import Clustering, Snapshot
from driftgrid.analysis.space import append_categories
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec, Roles
from driftgrid.features.categories import MISSING, MISSING_NAME
from driftgrid.features.conversion import convert_rows, match_names, take_or_fill
from driftgrid.features.rows import CategoryNames, Rows
from driftgrid.grid.aggregation import compute_cell_coords
from driftgrid.grid.cells import Cells, round_weights
from driftgrid.grid.keys import (
    hash_cells,
    hash_missing_masks,
    measure_boundary_distances,
    to_uniform,
)
from driftgrid.grid.summary import ShardSummary, merge_shard_summaries
from driftgrid.grid.transform import Grid
from driftgrid.neighbors.kd_tree import MAX_LEAVES_FAST, KDTree

# A cell is divided along the axes on which its parts would cover more than this many new cells.
_MAX_UNDIVIDED_SPAN = 4.0
# Parts extend this multiple of the centroid's distance to the nearer boundary, up to one cell. They
# then overlap those of its neighbors, which leaves no gaps, and a constant column stays exact.
_RADIUS_FACTOR = 3.0
# The parts of a cell weigh at least this multiple of `min_weight`, so that none is deleted at once.
_MIN_PART_WEIGHT_FACTOR = 16
# A new column's value comes from one of this many nearest donors.
_DONOR_CHOICES = 32
# Its noise is logistic, with a scale that spans this fraction of the donors.
_BANDWIDTH_FRACTION = 0.06
_MISMATCH_SQUARED_DISTANCE = 1e12


class Rebinner:
    """Converts cells from the grid and columns of `old_spec` to those of `spec`.

    Every cell keeps its weight and its mean. Where the new cells are much narrower, it is divided
    into parts that cover its extent, because centroids alone would form a lattice of false peaks.
    Each part takes its values in a new column from a nearby row of `donors`, which has the columns
    of `spec`. Without donors those values are missing.
    """

    def __init__(self, old_spec: ModelSpec, spec: ModelSpec, donors: Rows | None = None) -> None:
        old_roles, roles = old_spec.roles, spec.roles
        self._old_spec, self._spec, self._donors = old_spec, spec, donors
        self._grid = Grid(spec.grid, roles)
        # Without roles, a grid converts each axis separately.
        self._old_scales, self._scales = Grid(old_spec.grid, Roles()), Grid(spec.grid, Roles())
        self._axes = match_names(_list_axes(old_roles), _list_axes(roles))
        self._categories = match_names(old_roles.categorical, roles.categorical)

    def convert_names(self, names: CategoryNames) -> CategoryNames:
        if not (self._categories < 0).any():
            return names
        return {**names, MISSING: MISSING_NAME, **(self._donors.names if self._donors else {})}

    def compute_length_factors(self) -> Floats:
        """Return the matrix that converts a row of lengths from old cells to new ones."""
        factors = np.diag(self._old_scales.widths)
        return take_or_fill(factors, self._axes, 0.0).T / self._scales.widths

    def rebin_cells(self, cells: Cells, level: int, max_part_count: int) -> tuple[Cells, Ints]:
        """Return the parts of `cells` at level 0, and the index of the cell that each comes from.

        Keys may repeat until `merge_cells`. Division adds at most `max_part_count` parts.
        """
        centroids = np.ascontiguousarray(cells.compute_centroids().T)
        radii, part_counts = self._plan_division(cells, centroids, level, max_part_count)
        sources = np.repeat(np.arange(cells.size), part_counts)
        ranks = np.arange(len(sources)) - (np.cumsum(part_counts) - part_counts)[sources]
        parts, fractions = cells.take(sources), 1 / part_counts[sources]

        # Pairs of opposite offsets preserve the mean. The pairs form a Kronecker sequence.
        steps, phases = np.random.default_rng(0).random((2, len(centroids), 1))
        axes = np.flatnonzero(radii.any(axis=1))
        variates = to_uniform(parts.keys) * 1024 * (1 + phases[axes]) + steps[axes] * (ranks // 2)
        variates -= np.floor(variates)
        offsets = (2 * variates - 1) * (1 - 2 * (ranks % 2)) * radii[axes].take(sources, axis=1)
        positions = centroids.take(sources, axis=1)
        positions[axes] += offsets
        positions = self._convert_positions(positions)
        categories = take_or_fill(parts.categorical_keys.T[1:], self._categories, MISSING)
        if self._donors is not None and len(sources):
            seeds = hash_cells(ranks[:, None], parts.keys[:, None])
            self._fill_new_columns(self._donors, positions, categories, seeds)

        coords = compute_cell_coords(self._grid, positions.T, 0)
        categorical_keys = np.vstack([hash_missing_masks(positions), categories]).T.copy()
        weights = parts.weights * fractions
        parts = parts._replace(
            keys=hash_cells(coords, categorical_keys),
            coords=coords,
            categorical_keys=categorical_keys,
            weights=weights,
            squared_weights=parts.squared_weights * fractions,
            linear_sums=(positions * weights).T.copy(),
        )
        return parts, sources

    def rebin_snapshot(self, snapshot: Snapshot) -> Snapshot:
        """Return the same clusters on the new grid, without the method's own outputs."""
        summary = snapshot.summary
        parts, sources = self.rebin_cells(
            summary.to_cells(), summary.level, get_max_part_count(self._spec.max_cells)
        )
        rebinned = merge_shard_summaries(
            [ShardSummary(parts, 0, self.convert_names(summary.names))], summary.time
        )
        # A new cell takes the label of its heaviest part.
        order = np.lexsort((-round_weights(parts.weights), parts.keys))
        heaviest_parts = order[parts.keys[order].searchsorted(rebinned.keys)]
        labels = snapshot.clustering.labels[sources[heaviest_parts]]
        return Snapshot(rebinned, Clustering(labels), [])

    def impute_rows(self, rows: Rows) -> Rows:
        """Convert `rows` from the old columns, with the values of donors in the new ones."""
        old_roles, roles = self._old_spec.roles, self._spec.roles
        rows = convert_rows(rows, old_roles, roles)
        if self._donors is None or old_roles.columns == roles.columns:
            return rows
        positions = self._grid.transform(rows.numbers)
        indices = self._select_donors(
            self._donors, positions, rows.categories, np.arange(rows.size)
        )
        donors = self._donors.take(indices)
        is_new = match_names(old_roles.numbers, roles.numbers) < 0
        rows.numbers[is_new] = donors.numbers[is_new]
        rows.categories[self._categories < 0] = donors.categories[self._categories < 0]
        return rows._replace(names=self.convert_names(rows.names))

    def _convert_positions(self, positions: Floats) -> Floats:
        values = self._old_scales.inverse_transform(positions)
        return self._scales.transform(take_or_fill(values, self._axes, np.nan))

    def _plan_division(
        self, cells: Cells, centroids: Floats, level: int, max_part_count: int
    ) -> tuple[Floats, Ints]:
        """Return how far each cell's parts extend on each old axis, and its number of parts."""
        distances = np.nan_to_num(measure_boundary_distances(centroids, level))
        radii = np.minimum(_RADIUS_FACTOR * distances, 2.0**level)
        spans = self._convert_positions(centroids + radii)
        spans -= self._convert_positions(centroids - radii)
        is_divided = spans > _MAX_UNDIVIDED_SPAN
        old_axes = match_names(self._axes.tolist(), range(len(centroids)))
        radii *= take_or_fill(is_divided, old_axes, False)
        # No more parts than the cell has rows, or than it covers new cells.
        weights = round_weights(cells.weights)
        counts = weights**2 / round_weights(cells.squared_weights) + 0.01
        if self._donors is None:
            with np.errstate(over="ignore"):
                counts = np.minimum(counts, 2 * np.where(is_divided, spans, 1).prod(axis=0) - 1)
        if self._spec.min_weight:
            counts = np.minimum(counts, weights / (_MIN_PART_WEIGHT_FACTOR * self._spec.min_weight))
        counts *= min(max_part_count / max(np.sort(counts[counts >= 2]).sum(), 1.0), 1.0)
        part_counts = np.maximum(counts // 2 * 2, 1).astype(np.int64)
        return radii * (part_counts > 1), part_counts

    def _fill_new_columns(
        self, donors: Rows, positions: Floats, categories: Ints, seeds: Ints
    ) -> None:
        """Donors' values are smoothed, since each serves many parts and would form a false peak."""
        indices = self._select_donors(donors, positions, categories, seeds)
        categories[self._categories < 0] = donors.categories[self._categories < 0][:, indices]
        donor_positions = self._grid.transform(donors.numbers)
        for axis in np.flatnonzero(self._axes < 0):
            values = donor_positions[axis]
            variates = to_uniform(hash_cells(seeds[:, None], np.full((len(seeds), 1), axis)))
            offsets = np.log(variates / (1 - variates)) * _estimate_bandwidths(values)[indices]
            positions[axis] = values[indices] + offsets

    def _select_donors(
        self, donors: Rows, positions: Floats, categories: Ints, seeds: Ints
    ) -> Ints:
        """Return each point's donor, one of the nearest in the columns that both grids have."""
        has_axis, has_category = self._axes >= 0, self._categories >= 0

        def build_points(positions: Floats, categories: Ints) -> Floats:
            numbers = np.nan_to_num(positions[has_axis]).T.copy()
            return append_categories(numbers, categories[has_category].T)

        caps = np.repeat([np.inf, _MISMATCH_SQUARED_DISTANCE], [has_axis.sum(), has_category.sum()])
        donor_points = build_points(self._grid.transform(donors.numbers), donors.categories)
        choice_count = min(_DONOR_CHOICES, donors.size)
        nearest = KDTree(donor_points, caps).find_nearest(
            build_points(positions, categories), choice_count, MAX_LEAVES_FAST
        )[0]
        return nearest[np.arange(len(seeds)), seeds % choice_count]


def get_max_part_count(max_cells: int) -> int:
    """Return the number of cells that division may add to a table with a limit of `max_cells`."""
    return max_cells // 4


def _estimate_bandwidths(values: Floats) -> Floats:
    """Return each value's distance to the nearer of two quantiles around it, up to the median."""
    ordered = np.sort(values[~np.isnan(values)])
    step = max(round(_BANDWIDTH_FRACTION * len(ordered)), 1)
    if len(ordered) < 2 * step:
        return np.zeros(len(values))
    starts, stops = ordered.searchsorted(values), ordered.searchsorted(values, "right")
    padded = np.pad(ordered, step + 1, constant_values=(-np.inf, np.inf))
    distances = np.minimum(values - padded[stops], padded[starts + 2 * step + 1] - values)
    # A value that is repeated, as in a discrete column, is exact.
    is_repeated = stops - starts > step // 4 + 1
    return np.where(is_repeated, 0.0, np.minimum(distances, np.nanmedian(distances)))


def _list_axes(roles: Roles) -> list[tuple[str, int]]:
    return [
        (feature.name, index)
        for feature in roles.features
        for index in range(feature.axes.stop - feature.axes.start)
    ]
