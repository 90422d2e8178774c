"""A coarser grid for data that has clusters within clusters at every scale, as earthquakes do.

Such data has no characteristic scale, and the finest would give very many fragments. It is
recognized by many clusters whose radii span more than an order of magnitude.
"""

import math

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import sum_by_group
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import GridSpec, ModelSpec
from driftgrid.features.rows import Rows
from driftgrid.grid.scales import estimate_column_scales
from driftgrid.grid.summary import GridSummary, ShardSummary, merge_shard_summaries
from driftgrid.methods.base import Method, Sample

# Cells are widened to this fraction of each column's spread.
_REGIONAL_WIDTH = 1 / 24
_MIN_CLUSTER_COUNT = 20
# The ninth decile of the clusters' radii, over the first.
_MIN_RADIUS_RATIO = 10.0
# Most data loses more of its cells than this to two doublings, and needs no trial.
_MIN_REMAINING_CELLS = 0.4
_MAX_ROWS = 20_000


def select_regional_grid(method: type[Method], spec: ModelSpec, sample: Sample) -> ModelSpec:
    if (
        sample.options.grid
        or sample.options.cell_size is not None
        or not 0 < len(spec.grid.axes) <= 4
    ):
        return spec
    rows = sample.rows
    if rows.size > _MAX_ROWS:
        # Chosen by their values, so that the order of the rows cannot matter.
        hashes = (rows.numbers.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)).sum(axis=0)
        rows = rows.take(hashes < np.uint64(2**64 * _MAX_ROWS // rows.size))
    spreads = [scale.axis.width for scale in estimate_column_scales(rows, spec.roles)]
    max_factor = max(
        _REGIONAL_WIDTH * s / axis.width for s, axis in zip(spreads, spec.grid.axes, strict=True)
    )
    if max_factor < 2 or not rows.size:
        return spec
    changes: dict[str, object] = {
        "half_life": math.inf,
        "shards": 1,
        "detail": 1.0,
        "parameters": {},
    }
    changes |= {"min_cluster_size": None, "target_clusters": None}
    fine, wider = (
        method(spec.model_copy(update={**changes, "grid": _widen_grid(spec.grid, factor)}))
        for factor in (1, 4)
    )
    summary = _summarize_rows(fine, rows)
    if _summarize_rows(wider, rows).size < _MIN_REMAINING_CELLS * summary.size:
        return spec
    radii = _compute_radii(summary, fine.find_clusters(summary, None).labels)
    if (
        len(radii) <= _MIN_CLUSTER_COUNT
        or np.divide(*np.quantile(radii, [0.9, 0.1])) < _MIN_RADIUS_RATIO
    ):
        return spec
    return spec.model_copy(update={"grid": _widen_grid(spec.grid, float(f"{max_factor:.3g}"))})


def _compute_radii(summary: GridSummary, labels: Ints) -> Floats:
    groups = labels - NOISE
    fractions = summary.weights / np.bincount(groups, summary.weights)[groups]
    offsets = summary.centroids - sum_by_group(groups, fractions, summary.centroids)[groups]
    return np.asarray(np.sqrt(sum_by_group(groups, fractions, offsets**2)[1:].sum(axis=1) + 1 / 12))


def _widen_grid(grid: GridSpec, factor: float) -> GridSpec:
    axes = [axis.model_copy(update={"width": axis.width * factor}) for axis in grid.axes]
    return grid.model_copy(update={"axes": axes})


def _summarize_rows(method: Method, rows: Rows) -> GridSummary:
    sums = method.aggregate_rows(rows, np.ones(rows.size, dtype=np.int64))[0]
    return merge_shard_summaries([ShardSummary(sums.cells, 0, {})], 0.0)
