"""DF-Stream: a cell joins the cluster whose fractal dimension it changes least.

`docs/methods.md` lists the departures from the paper.

References
----------
Jin, Ni and Wang, "A data stream clustering algorithm based on density and fractal dimension" (in
Chinese; title translated), 2012.
"""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from driftgrid.analysis.snapshot import NOISE, Clustering, Snapshot
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.config.spec import ModelOptions, ModelSpec, Positive, Roles
from driftgrid.errors import ConfigurationError
from driftgrid.grid.aggregation import compute_cell_coords
from driftgrid.grid.cells import Cells, round_weights
from driftgrid.grid.keys import coarsen_coords, group_keys, hash_cells
from driftgrid.grid.summary import GridSummary
from driftgrid.methods.adjacency import (
    find_adjacent_pairs,
    find_dense_cells,
    get_imputed_coords,
    label_components,
)
from driftgrid.methods.base import Method, Sample, TimestampedCells
from driftgrid.methods.cluster_size import ClusterSizeParameters, check_unweighted_categories
from driftgrid.methods.fractal.box_counts import assign_cells
from driftgrid.methods.parameter_search import ParameterSearch, add_default_parameters

_PAPER_MAX_CHANGE, _MAX_CHANGE_LIMIT = 0.01, 0.2
# One row changes D₂ by about 1 / weight, so light clusters need a larger ε than the paper's.
_MAX_CHANGE_TIMES_ROWS = 30.0
# A cluster is dissolved if two disconnected parts each have this fraction of its dense weight.
_MIN_PART_FRACTION = 0.15
_DENSE_FACTORS = (2.0, 0.5)


class FractalParameters(ClusterSizeParameters):
    max_change: Positive = _PAPER_MAX_CHANGE  # ε
    levels: int = Field(3, ge=2, le=16)  # box sizes: 1, 2, 4 and so on cells
    dense_factor: Positive = 1.0  # times the mean cell's weight
    new_clusters: bool = True
    sparse_weight: float = Field(0.1, ge=0, lt=1)
    sweep_ticks: int = Field(1, ge=1)  # Δt


class Fractal(Method):
    """Stores uniformly decayed cells, and assigns them against the previous snapshot's clusters."""

    Parameters = FractalParameters
    drops_heavy_cells = True
    is_incremental = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.parameters = FractalParameters.from_spec(spec)

    @classmethod
    def check_options(cls, options: ModelOptions) -> None:
        if options.target_clusters is not None:
            raise ConfigurationError(
                "The method 'fractal' does not support target_clusters: it grows the previous "
                "snapshot's clusters. Use min_cluster_size, or another method."
            )

    @classmethod
    def check_roles(cls, roles: Roles) -> None:
        check_unweighted_categories("fractal", roles)

    @classmethod
    def plan_spec(cls, spec: ModelSpec, sample: Sample) -> ModelSpec:
        active_row_count = min(
            spec.half_life / math.log(2) / sample.time_per_row, sample.input_row_count
        )
        if math.isinf(active_row_count):
            active_row_count = sample.rows.size
        change = min(
            max(_MAX_CHANGE_TIMES_ROWS / active_row_count, _PAPER_MAX_CHANGE), _MAX_CHANGE_LIMIT
        )
        spec = add_default_parameters(spec, max_change=round(change, 3))
        search = ParameterSearch(spec, sample)
        if not search.can_select_grid:
            return spec
        return search.apply_candidate(
            search.find_best(lambda trial_spec, _: cls(trial_spec), _DENSE_FACTORS)
        )

    def update_cells(
        self, table: TimestampedCells, arrivals: Sequence[TimestampedCells], time: float
    ) -> Cells:
        cells = super().update_cells(table, arrivals, time)
        if self._count_sweeps(time) == self._count_sweeps(table.time):
            return cells
        return cells.take(round_weights(cells.weights) >= self.parameters.sparse_weight)

    def find_clusters(self, summary: GridSummary, previous: Snapshot | None) -> Clustering:
        if not summary.size:
            return Clustering(np.empty(0, dtype=np.int64))
        parameters, weights = self.parameters, summary.weights
        coords, categories = get_imputed_coords(self.grid, summary), summary.categories.copy()
        boxes = np.array(
            [
                group_keys(hash_cells(coarsen_coords(coords, summary.level, level), categories))[0]
                for level in range(summary.level, summary.level + parameters.levels)
            ]
        )
        labels, inherited_weights, was_dense = self._inherit_labels(summary, coords, previous)
        is_dense = find_dense_cells(weights, parameters.dense_factor)
        # A cluster that drifts into another's decayed cells must not inherit that cluster's label.
        labels[is_dense & ~was_dense & (inherited_weights < weights / 2)] = NOISE
        if parameters.new_clusters:
            labels = self._dissolve_split_clusters(labels, summary, coords, is_dense)
            inherited_weights[labels == NOISE] = 0.0
        pairs = find_adjacent_pairs(coords, categories, is_dense, corners=True)
        can_create = parameters.new_clusters or bool((labels == NOISE).all())
        grown_labels = self._grow_clusters(labels, weights, is_dense, pairs, can_create=can_create)
        inherited_weights = np.where(grown_labels != labels, weights, inherited_weights)
        # A cell with more new weight than old is reassigned.
        pending_cells = np.flatnonzero((grown_labels == NOISE) | (inherited_weights < weights / 2))
        assignment_order = pending_cells[np.argsort(-weights[pending_cells], kind="stable")]
        initial_weights = np.where(grown_labels == NOISE, 0.0, weights)
        initial_weights[assignment_order] = np.where(
            grown_labels[assignment_order] == NOISE, 0.0, inherited_weights[assignment_order]
        )
        dimensions = assign_cells(
            boxes, weights, initial_weights, assignment_order, parameters.max_change, grown_labels
        )
        labels = parameters.drop_small_clusters(grown_labels, weights)
        return Clustering(labels, per_cell={"dimension": np.append(dimensions, 0.0)[grown_labels]})

    def _count_sweeps(self, time: float) -> float:
        """Return the number of deletion sweeps that are due by `time`."""
        if math.isinf(time):
            return time
        tick = self.timeline.to_tick(time)
        return (tick - (self.timeline.get_tick_end(tick) > time)) // self.parameters.sweep_ticks

    def _inherit_labels(
        self, summary: GridSummary, coords: Ints, previous: Snapshot | None
    ) -> tuple[Ints, Floats, Bools]:
        """Return each cell's previous cluster (from 0), remaining weight, and if it was dense."""
        labels, inherited_weights = np.full(summary.size, NOISE), np.zeros(summary.size)
        was_dense = np.zeros(summary.size, dtype=np.bool_)
        if previous is None or not previous.summary.size:
            return labels, inherited_weights, was_dense
        old_summary, ids = previous.summary, previous.clustering.labels
        level = max(old_summary.level, summary.level)
        old_cells = np.argsort(-old_summary.weights, kind="stable")
        old_cells = old_cells[ids[old_cells] != NOISE]
        old_coords = old_summary.coords if old_summary.level == level else None
        if old_coords is None or old_summary.categorical_keys[:, 0].any():
            old_coords = compute_cell_coords(self.grid, old_summary.centroids, level)
        old_keys = hash_cells(old_coords[old_cells], old_summary.categories[old_cells])
        keys = hash_cells(coarsen_coords(coords, summary.level, level), summary.categories.copy())
        groups, first_indices = group_keys(np.concatenate([old_keys, keys]))
        sources = first_indices[groups[len(old_cells) :]]
        is_matched = sources < len(old_cells)
        sources = old_cells[sources[is_matched]]
        labels[is_matched] = np.unique(ids[sources], return_inverse=True)[1]
        decay_factor = self.timeline.get_decay_factor(
            min(old_summary.time, summary.time), summary.time
        )
        inherited_weights[is_matched] = np.minimum(
            old_summary.weights[sources] * decay_factor, summary.weights[is_matched]
        )
        was_dense[is_matched] = find_dense_cells(old_summary.weights, self.parameters.dense_factor)[
            sources
        ]
        return labels, inherited_weights, was_dense

    def _dissolve_split_clusters(
        self, labels: Ints, summary: GridSummary, coords: Ints, is_dense: Bools
    ) -> Ints:
        """Relabel as `NOISE` each cluster whose dense cells form two heavy groups of boxes."""
        level = summary.level + 1
        is_member = is_dense & (labels != NOISE)
        boxes = coarsen_coords(coords, summary.level, level)
        part_roots = label_components(
            is_member, *find_adjacent_pairs(boxes, labels[:, None], is_member, corners=True)
        )
        weights = np.bincount(part_roots + 1, summary.weights, summary.size + 1)[1:]
        cluster_weights = np.bincount(
            labels[is_member], summary.weights[is_member], labels.max() + 1
        )
        heavy_part_labels = labels[is_member][
            weights[is_member] >= _MIN_PART_FRACTION * cluster_weights[labels[is_member]]
        ]
        return np.where(
            np.isin(labels, np.flatnonzero(np.bincount(heavy_part_labels) > 1)), NOISE, labels
        )

    def _grow_clusters(
        self,
        labels: Ints,
        weights: Floats,
        is_dense: Bools,
        pairs: tuple[Ints, Ints],
        *,
        can_create: bool,
    ) -> Ints:
        """Add unlabeled dense cells to an adjacent cluster, or else create a cluster of them."""
        is_unlabeled = is_dense & (labels == NOISE)
        sources, targets = np.concatenate(pairs), np.concatenate(pairs[::-1])
        is_inner = is_unlabeled[sources] & is_unlabeled[targets]
        is_border = is_unlabeled[sources] & ~is_unlabeled[targets]
        groups = label_components(is_unlabeled, sources[is_inner], targets[is_inner])
        label_by_group = np.full(len(labels) + 1, NOISE)  # by group; the last entry is for NOISE
        order = np.argsort(-weights[targets[is_border]], kind="stable")
        extending, first_indices = np.unique(groups[sources[is_border]][order], return_index=True)
        label_by_group[extending] = labels[targets[is_border][order[first_indices]]]
        grown_labels = np.where(is_unlabeled, label_by_group[groups], labels)
        if can_create:
            isolated_groups = np.where(grown_labels == NOISE, groups, NOISE)
            new_labels = self.parameters.drop_small_clusters(isolated_groups, weights)
            grown_labels = np.where(
                new_labels == NOISE, grown_labels, new_labels + labels.max() + 1
            )
        return grown_labels
