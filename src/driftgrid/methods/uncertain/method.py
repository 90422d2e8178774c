"""UCNStream: micro-clusters of rows whose values have measurement errors.

`docs/methods.md` lists the departures from the paper.

References
----------
Shi and Huang, "A clustering algorithm for position-uncertain data streams expressed by connection
numbers" (in Chinese; title translated). The available text gives no year.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np
from pydantic import Field

from driftgrid.analysis.snapshot import Clustering, Snapshot
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec, Positive, Quantity, Roles
from driftgrid.errors import ConfigurationError
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import PartialAggregate, compute_cell_coords, split_by_shard
from driftgrid.grid.cells import Cells
from driftgrid.grid.keys import hash_cells, hash_missing_masks
from driftgrid.grid.summary import GridSummary
from driftgrid.methods.adjacency import label_components
from driftgrid.methods.base import Method, Sample, TimestampedCells
from driftgrid.methods.cluster_size import (
    ClusterSizeParameters,
    check_unweighted_categories,
    find_target_clusters,
)
from driftgrid.methods.row_order import argsort_rows, hash_row_contents
from driftgrid.methods.time_steps import parse_duration_parameter
from driftgrid.methods.uncertain import micro_clusters as micro
from driftgrid.methods.uncertain.planning import (
    HALF_LIFE_REQUIRED,
    plan_uncertain_spec,
    transform_with_errors,
)

_UNITS_IN_HALF_LIFE = 4  # the paper's λ = 0.25
# Rows are sharded by regions this many cells wide, in at most this many dimensions.
_REGION_WIDTH, _REGION_DIMENSIONS = 16.0, 2
# The assignment radius is this multiple of a micro-cluster's radius, or of ε if that is greater.
_RADIUS_FACTOR = 2.5
# For `target_clusters`, `link_within` is shortened by these factors in turn.
_STRICTER_LINK_FACTORS = [0.85**power for power in range(1, 25)]


class UncertainParameters(ClusterSizeParameters):
    core_weight: Positive = 4.0  # μ is this times `dense_factor`
    dense_factor: Positive = 1.0
    full_weight: float = Field(0.0, ge=0)  # μ is scaled down while the total weight is less
    link_within: Positive = 2.0  # in cells, each of which is ε
    max_cores: int = Field(200, ge=1, le=10_000)
    max_outliers: int = Field(20, ge=1, le=10_000)
    time_unit: Quantity | None = None
    error_unit: Literal["m", "km", "mi"] = "m"  # of the error of a geodetic position
    first_cores: list[list[float]] = Field(default_factory=list)
    first_cores_until: float = -math.inf


def compute_promotion_fraction(decay: float) -> float:
    """Return β = 1 − 2^−λ, rounded up to one decimal."""
    return max(math.ceil(10 * (1 - 2**-decay) - 1e-9), 1) / 10


def compute_pruning_period(promotion_weight: float, decay: float) -> int:
    """Return T_p = log₂(βμ / (βμ − 1)) / λ, as an integer number of time units, at least 1."""
    if promotion_weight <= 1:
        return 1
    return max(math.ceil(math.log2(promotion_weight / (promotion_weight - 1)) / decay - 1e-9), 1)


class Uncertain(Method):
    """Each cell of the table is a micro-cluster, with the key of the row that created it.

    Its `method_state` holds that row's time, the status, the mean of the rows' ‖b‖², and the
    deviation on each axis. Each cell of an arrival is one row, whose `linear_sums` hold its
    unweighted position, and whose `method_state` holds its time and its errors.
    """

    Parameters = UncertainParameters
    has_additive_aggregates = False
    drops_heavy_cells = True
    has_grid_cells = False
    axis_parameters = (
        "first_cores",
        "first_cores_until",
        "core_weight",
        "full_weight",
        "dense_factor",
    )
    supports_size_settings = True

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.parameters = parameters = UncertainParameters.from_spec(spec)
        if not self.timeline.decays:
            raise ConfigurationError(HALF_LIFE_REQUIRED)
        unit = spec.half_life / _UNITS_IN_HALF_LIFE
        if parameters.time_unit is not None:
            unit = parse_duration_parameter(spec, parameters.time_unit, "time_unit")
        decay = unit / spec.half_life
        self._core_weight = parameters.core_weight * parameters.dense_factor
        promotion_weight = compute_promotion_fraction(decay) * self._core_weight
        period = compute_pruning_period(promotion_weight, decay) * unit
        until, has_warmup = parameters.first_cores_until, parameters.full_weight > 0
        self.rules = micro.PruningRules(spec.half_life, promotion_weight, period, until, has_warmup)
        # Micro-clusters cannot be coarsened, so the buffers' capacities enforce `max_cells`.
        limit = max(spec.max_cells // spec.shards, 2)
        self._outlier_capacity = min(parameters.max_outliers, limit // 2)
        self._core_capacity = min(parameters.max_cores, limit - self._outlier_capacity)
        column_count = spec.roles.number_count
        if any(len(core) != column_count for core in parameters.first_cores):
            raise ConfigurationError(
                f"parameters.first_cores must have {column_count} values each: they were planned "
                "for other columns. Remove them."
            )
        seeds = np.array(parameters.first_cores).reshape(len(parameters.first_cores), column_count)
        self._seeds = self.grid.transform(seeds.T).T.copy()

    @classmethod
    def check_roles(cls, roles: Roles) -> None:
        check_unweighted_categories("uncertain", roles)

    @classmethod
    def plan_spec(cls, spec: ModelSpec, sample: Sample) -> ModelSpec:
        return plan_uncertain_spec(spec, sample, cls)

    def create_empty_cells(self) -> Cells:
        method_state = np.empty((0, 3 + len(self.grid.centers)))
        return super().create_empty_cells()._replace(method_state=method_state)

    def aggregate_rows(self, rows: Rows, ticks: Ints) -> dict[int, PartialAggregate]:
        if rows.weights is not None:
            ticks, rows = ticks[rows.weights > 0], rows.drop_weightless()
        positions, errors = transform_with_errors(self.spec, self.grid, rows)
        shards = np.zeros(rows.size, dtype=np.int64)
        if self.spec.shards > 1:
            projected = self.grid.project(positions)[:_REGION_DIMENSIONS]
            regions = np.floor(np.nan_to_num(projected.T) / _REGION_WIDTH + 0.5).astype(
                np.int64, "C"
            )
            shards = hash_cells(regions, np.empty((rows.size, 0), np.int64)) % self.spec.shards
        order = np.lexsort((ticks, shards))
        categorical_keys = np.vstack([hash_missing_masks(positions), rows.categories]).T[order]
        method_state = np.vstack([rows.times, errors]).T[order]
        points, weights = positions.T[order], rows.get_weights()[order]
        keys = hash_row_contents(
            method_state, hash_row_contents(_zero_missing(points), categorical_keys)[:, None]
        )
        if rows.weights is not None:
            # Rows that differ only in weight must have a fixed order too.
            keys ^= weights.view(np.int64) ^ np.float64(1.0).view(np.int64)
        cells = Cells(
            keys,
            np.empty((rows.size, 0), np.int64),
            categorical_keys,
            weights,
            weights,
            points,
            method_state,
        )
        bounds = shards[order].searchsorted(np.arange(self.spec.shards + 1))
        return split_by_shard(PartialAggregate(ticks[order], cells, rows.names), bounds)

    def update_cells(
        self, table: TimestampedCells, arrivals: Sequence[TimestampedCells], time: float
    ) -> Cells:
        # The table's rows come last, so that negative indices refer to them.
        tables = [*(cells.cells for cells in arrivals), table.cells]
        categorical_keys = np.concatenate([cells.categorical_keys for cells in tables])
        points = np.concatenate([cells.linear_sums for cells in tables])
        categorical_hashes = hash_cells(
            np.empty((len(categorical_keys), 0), np.int64), categorical_keys
        )
        size = len(categorical_keys) - table.cells.size
        method_state = np.concatenate(
            [cells.method_state for cells in tables[:-1]] or [np.empty((0, 1))]
        )
        keys = np.concatenate([cells.keys for cells in tables])
        times, errors = method_state[:, 0].copy(), method_state[:, 1:].copy()
        rows = micro.Arrivals(
            argsort_rows(times, keys[:size]),
            times,
            np.concatenate([cells.weights for cells in tables]),
            _zero_missing(points),
            errors,
            keys,
            categorical_hashes,
        )
        buffers = self._load_buffers(table.cells, categorical_hashes[size:])
        time_range = np.array([table.time, time])
        micro.learn_rows(buffers, self._core_capacity, rows, self._seeds, self.rules, time_range)

        core_count, outlier_count = buffers.counts
        slots = np.concatenate(
            [np.arange(core_count), self._core_capacity + np.arange(outlier_count)]
        )
        slots = slots[buffers.statistics[micro.WEIGHT, slots] > self.spec.min_weight]
        statistics, first_rows = buffers.statistics[:, slots], buffers.identities[2, slots]
        centers = np.where(np.isnan(points[first_rows]), np.nan, buffers.centers.T[slots])
        return Cells(
            keys=buffers.identities[0, slots],
            coords=compute_cell_coords(self.grid, centers, 0),
            categorical_keys=categorical_keys[first_rows],
            weights=statistics[micro.WEIGHT].copy(),
            squared_weights=statistics[micro.SQUARED_WEIGHT].copy(),
            linear_sums=np.ascontiguousarray(centers * statistics[micro.WEIGHT, :, None]),
            method_state=np.vstack(
                [statistics[micro.CREATION_TIME : micro.SPREAD], buffers.deviations[:, slots]]
            ).T.copy(),
        )

    def rescale_state(self, method_state: Floats, factors: Floats) -> Floats:
        if method_state.shape[1] == 1:  # arrivals without errors
            return method_state
        statistics, lengths = np.hsplit(method_state.copy(), [method_state.shape[1] - len(factors)])
        # A table's mean of ‖b‖² does not say which axes it is on, so it takes their mean factor.
        statistics[:, 2:] *= np.square(factors).sum() / len(factors)
        return np.hstack([statistics, np.abs(lengths @ factors)])

    def get_creation_times(self, summary: GridSummary) -> Floats:
        return summary.method_state[:, 0]

    def find_clusters(self, summary: GridSummary, previous: Snapshot | None) -> Clustering:
        link_within = self.parameters.link_within
        return find_target_clusters(
            summary,
            self.spec.target_clusters,
            partial(self._link_micro_clusters, summary),
            link_within,
            (link_within * factor for factor in _STRICTER_LINK_FACTORS),
        )

    def _link_micro_clusters(self, summary: GridSummary, link_within: float) -> Clustering:
        parameters = self.parameters
        weights = summary.weights
        deviations = summary.method_state[:, 3:]
        min_core_weight = self._core_weight * min(
            weights.sum() / (parameters.full_weight or 1e-300), 1.0
        )
        is_outlier = summary.method_state[:, 1] == micro.OUTLIER
        is_core = ~is_outlier & (weights > min_core_weight)
        categorical_hashes = hash_cells(
            np.empty((summary.size, 0), np.int64), summary.categories.copy()
        )
        sources, targets = micro.find_links(
            np.ascontiguousarray(summary.centroids),
            deviations.copy(),
            categorical_hashes,
            is_core,
            is_outlier,
            link_within,
        )
        labels = label_components(is_core, sources[is_core[targets]], targets[is_core[targets]])
        # Any other micro-cluster takes the label of the heaviest core linked to it.
        order = np.argsort(-weights[sources], kind="stable")
        linked, first_indices = np.unique(targets[order], return_index=True)
        labels[linked] = labels[sources[order[first_indices]]]
        radii = np.sqrt((deviations**2).sum(axis=1))
        labels = parameters.drop_small_clusters(labels, weights)
        return Clustering(labels, per_cell={"reach": _RADIUS_FACTOR * np.maximum(radii, 1.0)})

    def _load_buffers(self, table: Cells, categorical_hashes: Ints) -> micro.Buffers:
        slot_count = self._core_capacity + self._outlier_capacity
        axis_count = table.linear_sums.shape[1]
        is_outlier = table.method_state[:, 1] == micro.OUTLIER
        outlier_slots = self._core_capacity + np.cumsum(is_outlier) - 1
        slots = np.where(is_outlier, outlier_slots, np.cumsum(~is_outlier) - 1)
        buffers = micro.Buffers(
            statistics=np.zeros((6, slot_count)),
            centers=np.zeros((axis_count, slot_count)),
            deviations=np.zeros((axis_count, slot_count)),
            identities=np.zeros((3, slot_count), dtype=np.int64),
            counts=np.array([np.count_nonzero(~is_outlier), np.count_nonzero(is_outlier)]),
        )
        spreads = (table.method_state[:, 3:] ** 2).sum(axis=1)
        buffers.statistics[:, slots] = [
            table.weights,
            table.squared_weights,
            *table.method_state[:, :3].T,
            spreads,
        ]
        buffers.centers[:, slots] = _zero_missing(table.linear_sums).T / table.weights
        buffers.deviations[:, slots] = table.method_state[:, 3:].T
        buffers.identities[:, slots] = [table.keys, categorical_hashes, np.arange(-table.size, 0)]
        return buffers


def _zero_missing(points: Floats) -> Floats:
    """Replace NaN with 0, which is valid since only rows with equal missing masks are compared."""
    return np.where(np.isnan(points), 0.0, points) if math.isnan(points.sum()) else points
