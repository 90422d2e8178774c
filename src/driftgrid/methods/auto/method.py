"""The default method: groups of cells, kept apart where a test rejects that they are one."""

import math
from typing import ClassVar

import numpy as np

from driftgrid.analysis.snapshot import NOISE, Clustering, Snapshot
from driftgrid.analysis.space import BASIS_KEY, CATEGORY_WEIGHTS_KEY, RADII_KEY, CellSpace
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec
from driftgrid.grid.summary import GridSummary
from driftgrid.methods.auto.granularity import (
    divide_to_count,
    merge_near_clusters,
    merge_to_count,
    renumber_labels,
)
from driftgrid.methods.auto.latent_classes import (
    divide_by_categories,
    encode_columns,
    find_dependent_columns,
    ignore_derived_columns,
    label_by_values,
)
from driftgrid.methods.auto.numeric import SizeLimit, cluster_numbers
from driftgrid.methods.auto.parameters import AutoParameters
from driftgrid.methods.auto.points import compute_rows_per_weight, limit_dispersion
from driftgrid.methods.auto.resolution import select_regional_grid
from driftgrid.methods.auto.stability import DISPUTE_KEY, stabilize_labels
from driftgrid.methods.base import Method, Sample

# With fewer rows in total there are no clusters.
_MIN_TOTAL_ROWS = 5.0
# A cluster has at least this many independent rows, by default.
_MIN_CLUSTER_ROWS = 7.0
# To reach `target_clusters`, `detail` is multiplied by these in turn.
_DETAIL_FACTORS = (2, 4, 8)
_DISPERSION_KEY = "dispersion"


class Auto(Method):
    """Clusters cells by their numbers, and then divides the clusters by their categories."""

    is_incremental = True
    supports_size_settings = True
    thresholds: ClassVar[AutoParameters] = AutoParameters()

    @classmethod
    def plan_spec(cls, spec: ModelSpec, sample: Sample) -> ModelSpec:
        return select_regional_grid(cls, spec, sample)

    def find_clusters(self, summary: GridSummary, previous: Snapshot | None) -> Clustering:
        weights, spec = summary.weights, self.spec
        if not summary.size or weights.sum() * compute_rows_per_weight(summary) < _MIN_TOTAL_ROWS:
            return Clustering(np.full(summary.size, NOISE))
        space = CellSpace(summary)
        clustering = self._cluster_cells(space, spec.detail)
        if spec.target_clusters is not None:
            clustering = self._meet_target(space, clustering, spec.target_clusters)
        # A snapshot from another grid has no constants, and its clusters need not fit this one.
        elif previous is not None and _DISPERSION_KEY in previous.clustering.constants:
            clustering = self._stabilize_clustering(summary, clustering, previous)
        min_weight = spec.scaled_min_cluster_size or 0.0
        return clustering._replace(
            labels=_remove_light_clusters(clustering.labels, weights, min_weight)
        )

    def _stabilize_clustering(
        self, summary: GridSummary, clustering: Clustering, previous: Snapshot
    ) -> Clustering:
        dispersion = clustering.constants[_DISPERSION_KEY].item()
        critical_z = self.thresholds.change_z * math.sqrt(dispersion)
        labels, disputes = stabilize_labels(
            summary, clustering.labels, previous, self.spec.half_life, critical_z
        )
        return Clustering(
            labels, {**clustering.per_cell, DISPUTE_KEY: disputes}, clustering.constants
        )

    def _cluster_cells(self, space: CellSpace, detail: float) -> Clustering:
        summary, spec = space.summary, self.spec
        weights, parameters = summary.weights, self.thresholds.scale_to_detail(detail)
        if spec.half_life < math.inf:
            parameters = parameters.correct_for_repetition()
        size_limit = SizeLimit(
            _MIN_CLUSTER_ROWS / math.sqrt(max(detail, 0.25)), spec.scaled_min_cluster_size
        )
        per_cell: dict[str, Floats] = {}
        constants: dict[str, Floats] = {}
        if summary.centroids.shape[1]:
            has_scalar_axes = all(feature.kind == "numeric" for feature in spec.roles.features)
            labels, positions, per_cell[RADII_KEY], basis, dispersion = cluster_numbers(
                space, parameters, size_limit, has_scalar_axes
            )
            constants |= {} if basis is None else {BASIS_KEY: basis}
        else:
            labels, positions = np.zeros(summary.size, dtype=np.int64), summary.centroids
            dispersion = _estimate_categorical_dispersion(summary)
        constants[_DISPERSION_KEY] = np.array([dispersion])
        rows_per_weight = compute_rows_per_weight(summary) / dispersion
        counts = weights * rows_per_weight
        min_rows = size_limit.to_rows(rows_per_weight, counts.sum())
        labels = _remove_light_clusters(labels, counts, min_rows)

        if summary.categories.shape[1]:
            column_weights = np.array(spec.roles.categorical_weights, dtype=np.float64)
            codes = encode_columns(summary.categories, counts, column_weights, min_rows)
            if labels.max() > 0:
                codes = ignore_derived_columns(codes)
            divided = divide_by_categories(
                codes, positions, counts, labels, parameters.information_ratio, min_rows
            )
            if divided.max() == 0:
                divided = label_by_values(codes, divided)
            divided = _remove_light_clusters(divided, counts, min_rows)
            if divided.max() > labels.max():
                is_used = find_dependent_columns(codes, counts, divided)
                # The radii were measured without the categories.
                per_cell.clear()
            else:
                is_used = np.zeros(len(column_weights), dtype=np.bool_)
            labels, constants[CATEGORY_WEIGHTS_KEY] = divided, column_weights * is_used
        if detail < 1:
            labels = merge_near_clusters(space, labels, (1 / detail - 1) / 2)
        return Clustering(labels, per_cell, constants)

    def _meet_target(self, space: CellSpace, clustering: Clustering, count: int) -> Clustering:
        for factor in _DETAIL_FACTORS:
            if clustering.labels.max() + 1 < count:
                clustering = self._cluster_cells(space, self.spec.detail * factor)
        labels = merge_to_count(space, divide_to_count(space, clustering.labels, count), count)
        return clustering._replace(labels=labels)


def _remove_light_clusters(labels: Ints, counts: Floats, min_count: float) -> Ints:
    """Make noise of clusters under `min_count`, and renumber the others."""
    is_light = np.bincount(labels - NOISE, counts) < min_count * (1 - 1e-9)
    return renumber_labels(np.where(is_light[labels - NOISE], NOISE, labels))


def _estimate_categorical_dispersion(summary: GridSummary) -> float:
    """If there are many combinations, and even the rare ones repeat, then rows are repeated."""
    row_counts = summary.weights**2 / summary.squared_weights
    if summary.size < 100:
        return 1.0
    return limit_dispersion(float(np.quantile(row_counts, 0.05)), row_counts)
