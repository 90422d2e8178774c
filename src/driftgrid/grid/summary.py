"""Merging the shards' cells into the one table that a method clusters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.features.imputation import impute_missing
from driftgrid.features.rows import CategoryNames
from driftgrid.grid.cells import Cells, coarsen_cells, merge_cells, round_weights
from driftgrid.grid.row_sample import RowSample
from driftgrid.grid.sampling import sample_systematically

_DONOR_COUNT = 512


class ShardSummary(NamedTuple):
    """One shard's cells, with the weights that they have at the time of a snapshot."""

    cells: Cells
    level: int
    names: CategoryNames
    sample: RowSample | None = None  # the rows of all shards are sampled in the first


class GridSummary(NamedTuple):
    """The cells of all shards at `time`, sorted by key.

    Weights and centroids are rounded, so they do not depend on the order of the rows. The field
    names and their order are a stored format.
    """

    time: float
    level: int  # cells are 2**level wide
    keys: Ints
    coords: Ints  # (cells, grid dimensions), at `level`
    categorical_keys: Ints  # as in `Cells`
    weights: Floats
    squared_weights: Floats
    centroids: Floats  # (cells, axes), in cells of level 0, with missing axes imputed
    method_state: Floats
    names: CategoryNames
    samples: tuple[RowSample, ...] = ()  # which `weighted_sample.get_sample` merges

    @property
    def size(self) -> int:
        return len(self.keys)

    @property
    def categories(self) -> Ints:
        return self.categorical_keys[:, 1:]

    def to_cells(self) -> Cells:
        return Cells(
            self.keys,
            self.coords,
            self.categorical_keys,
            self.weights,
            self.squared_weights,
            self.centroids * self.weights[:, None],
            self.method_state,
        )

    def select_donors(self) -> Floats:
        """Return the centroids from which `impute_missing` takes a missing coordinate."""
        return _sample_donors(self.centroids, self.weights, self.categorical_keys[:, 0] != 0)


def merge_shard_summaries(shards: Sequence[ShardSummary], time: float) -> GridSummary:
    """Merge one or more `shards` at the coarsest of their levels."""
    level = max(shard.level for shard in shards)
    cells = merge_cells(
        [coarsen_cells(shard.cells, shard.level, level) for shard in shards], [1.0] * len(shards)
    )
    cells = cells.take(np.argsort(cells.keys))
    weights, centroids = round_weights(cells.weights), cells.compute_centroids()
    is_incomplete = cells.categorical_keys[:, 0] != 0
    if is_incomplete.any():
        # Cells with one donor share its value. If they weigh much, that would be a false peak.
        neighbor_count = int(_DONOR_COUNT * weights[is_incomplete].sum() / weights.sum())
        donors = _sample_donors(centroids, weights, is_incomplete)
        impute_missing(centroids, donors, neighbor_count)
    return GridSummary(
        time=time,
        level=level,
        keys=cells.keys,
        coords=cells.coords,
        categorical_keys=cells.categorical_keys,
        weights=weights,
        squared_weights=round_weights(cells.squared_weights),
        centroids=centroids,
        method_state=cells.method_state,
        names={key: name for shard in shards for key, name in shard.names.items()},
        samples=tuple(shard.sample for shard in shards if shard.sample is not None),
    )


def _sample_donors(centroids: Floats, weights: Floats, is_incomplete: Bools) -> Floats:
    """Sample centroids by weight from the complete cells, or from all if those weigh under 10%."""
    if not len(weights):
        return np.zeros((1, centroids.shape[1]))
    has_enough_complete = weights[~is_incomplete].sum() >= 0.1 * weights.sum()
    eligible_weights = np.where(is_incomplete, 0.0, weights) if has_enough_complete else weights
    donors: Floats = centroids[np.unique(sample_systematically(eligible_weights, _DONOR_COUNT))]
    for column in donors.T:
        is_valid = ~np.isnan(column)
        column[~is_valid] = np.median(column[is_valid]) if is_valid.any() else 0.0
    return donors
