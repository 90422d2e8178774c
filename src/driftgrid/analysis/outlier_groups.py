"""Small groups of cells that are remote from the data, and the columns that make them so."""

import math

import numpy as np
import pyarrow as pa

from driftgrid.analysis.cell_groups import CellGroups
from driftgrid.analysis.cell_matching import locate_unmatched_cells
from driftgrid.analysis.descriptions import build_category_struct, build_number_struct
from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.outlier_reasons import tabulate_reasons
from driftgrid.analysis.outlier_scores import OutlierScorer, Reason, fit_outlier_model
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.analysis.space import CellSpace, match_cells_by_key
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.config.spec import ModelSpec, Roles
from driftgrid.features.rows import Rows
from driftgrid.grid.sampling import sample_systematically
from driftgrid.grid.transform import Grid
from driftgrid.grid.weighted_sample import get_sample
from driftgrid.neighbors.components import find_components
from driftgrid.neighbors.kd_tree import KDTree
from driftgrid.neighbors.landmarks import MAX_LANDMARKS, NEAREST_COUNT

# A cell is an outlier from this score.
_MIN_OUTLIER_SCORE = 3.0
# A cluster with less than this fraction of the weight counts as a small group too.
_SMALL_CLUSTER_FRACTION = 0.02
_MAX_OUTLIER_CELLS = 2_000
# Outlier cells are linked if their distance is under this fraction of their distance from the data.
_LINK_DISTANCE_FRACTION = 0.3
# An emerging group has at least this weight, and this multiple of its earlier weight.
_EMERGING_WEIGHT, _EMERGING_GROWTH = 4.0, 2.0


def find_outlier_groups(spec: ModelSpec, snapshot: Snapshot, earlier: Snapshot | None) -> pa.Table:
    """Return a row per small, remote group, highest score first.

    `earlier` is the snapshot against which a group's growth is measured.
    """
    summary, roles = snapshot.summary, spec.roles
    scorer = OutlierScorer(roles, fit_outlier_model(spec, summary))
    centroids = _to_centroid_rows(spec, snapshot)
    scores, space = scorer.score_rows(centroids), CellSpace.from_snapshot(snapshot)
    cells = _select_outlier_cells(snapshot, scores)
    cell_reasons = scorer.explain_rows(centroids.take(cells))
    group_indices = _group_cells(space, cells, _find_responsible_axes(roles, cell_reasons))
    groups = CellGroups(spec, summary, cells, group_indices)
    scores = groups.compute_sums(scores[cells]) / groups.weights
    clusters = np.full(groups.size, NOISE)
    np.maximum.at(clusters, group_indices, snapshot.clustering.labels[cells])
    modes = [groups.find_modes(column) for column in range(len(roles.categorical))]
    order = np.lexsort((-summary.weights[cells], group_indices))
    heaviest = order[np.unique(group_indices[order], return_index=True)[1]]
    reasons = tabulate_reasons(
        roles, centroids.take(cells[heaviest]), [cell_reasons[index] for index in heaviest]
    )
    last_times = _estimate_last_times(spec, snapshot, cells, group_indices)
    columns = {
        "factor": scores,
        "weight": groups.weights * spec.weight_unit,
        "cells": np.bincount(group_indices),
        "cluster": clusters,
        "emerging": _find_emerging_groups(space, earlier, cells, group_indices, groups.weights),
        "centre": build_number_struct(roles, groups.centers),
        "categories": build_category_struct(roles, modes, groups.size),
        "columns": reasons["columns"],
        "reasons": reasons["reasons"],
        "last_seen": pa.array(last_times, mask=np.isinf(last_times)),
    }
    return pa.table(columns).take(np.argsort(-scores, kind="stable"))


def _to_centroid_rows(spec: ModelSpec, snapshot: Snapshot) -> Rows:
    summary = snapshot.summary
    numbers = Grid(spec.grid, spec.roles).inverse_transform(summary.centroids.T)
    categories = np.ascontiguousarray(summary.categories.T)
    return Rows(numbers, categories, np.full(summary.size, summary.time), summary.names)


def _select_outlier_cells(snapshot: Snapshot, scores: Floats) -> Ints:
    weights, labels = snapshot.summary.weights, snapshot.clustering.labels
    cluster_indices = np.unique(labels, return_inverse=True)[1]
    is_small = (
        np.bincount(cluster_indices, weights)[cluster_indices]
        < _SMALL_CLUSTER_FRACTION * weights.sum()
    )
    # A large cluster may include a distant cell only because no other cluster is nearer.
    thresholds = np.where(is_small | (labels == NOISE), _MIN_OUTLIER_SCORE, _MIN_OUTLIER_SCORE**2)
    cells = np.flatnonzero(scores >= thresholds)
    return np.sort(cells[np.argsort(-scores[cells], kind="stable")[:_MAX_OUTLIER_CELLS]])


def _find_responsible_axes(roles: Roles, reasons: list[list[Reason]]) -> Bools:
    """Return a mask with a row for each of `reasons`, and a column for each axis of `CellSpace`."""
    names = [*(feature.columns[0] for feature in roles.axis_features), *roles.categorical]
    column_sets = ({reason.column for reason in entry} for entry in reasons)
    mask = [[name in columns for name in names] for columns in column_sets]
    return np.array(mask, np.bool_).reshape(len(reasons), len(names))


def _group_cells(space: CellSpace, cells: Ints, is_responsible: Bools) -> Ints:
    """Return the group of each of `cells`, numbered from 0. Only responsible axes separate them."""
    if not len(cells):
        return cells
    landmarks = space.points[sample_systematically(space.summary.weights, MAX_LANDMARKS)]
    tree, points = KDTree(landmarks, space.caps), space.points[cells]
    remoteness = tree.find_nearest(points, NEAREST_COUNT)[1].mean(axis=1)
    points = np.where(is_responsible, points, np.median(landmarks, axis=0))
    neighbors, squared_distances = KDTree(points, space.caps).find_neighbors(16)
    is_linked = squared_distances <= _LINK_DISTANCE_FRACTION**2 * np.minimum(
        remoteness[:, None], remoteness[neighbors]
    )
    groups = find_components(neighbors, is_linked)
    # Scattered background also forms components, whose width far exceeds their remoteness. Each of
    # their cells becomes its own group.
    first_indices = np.unique(groups, return_index=True)[1][groups]
    widths = np.bincount(
        groups, np.minimum((points - points[first_indices]) ** 2, space.caps).sum(axis=1)
    )
    is_scattered = (widths > np.bincount(groups, remoteness))[groups]
    roots = np.where(is_scattered, np.arange(len(cells)), first_indices)
    return np.unique(roots, return_inverse=True)[1]


def _find_emerging_groups(
    space: CellSpace, earlier: Snapshot | None, cells: Ints, group_indices: Ints, weights: Floats
) -> Bools:
    """Return the mask of the groups whose weight has grown enough since `earlier`."""
    if earlier is None or not earlier.summary.size or not len(cells):
        return np.zeros(len(weights), dtype=np.bool_)
    # The last entry is for index -1: earlier cells with no corresponding cell.
    group_by_cell = np.full(space.summary.size + 1, len(weights))
    group_by_cell[cells] = group_indices
    matches = match_cells_by_key(space.summary, earlier.summary)
    earlier_groups = group_by_cell[locate_unmatched_cells(space, earlier.summary, matches)]
    earlier_weights = np.bincount(earlier_groups, earlier.summary.weights, len(weights) + 1)[
        :-1
    ].astype(np.float64)
    # Discount the growth of the total weight, which affects every group.
    earlier_weights *= max(space.summary.weights.sum() / earlier.summary.weights.sum(), 1.0)
    return (weights >= _EMERGING_WEIGHT) & (weights >= _EMERGING_GROWTH * earlier_weights)


def _estimate_last_times(
    spec: ModelSpec, snapshot: Snapshot, cells: Ints, group_indices: Ints
) -> Floats:
    """Return a lower bound on the time of each group's latest row, or -inf."""
    summary = snapshot.summary
    times = np.full(summary.size + 1, -math.inf)  # the last is for rows in no cell
    if len(cells) and summary.samples:
        rows = get_sample(spec, summary).rows
        np.maximum.at(times, Labeler(spec, snapshot).find_cells(rows), rows.times)
    times = times[cells]
    if math.isfinite(spec.half_life) and spec.weight is None:
        # This ratio is a mean of the weights of the cell's rows, so the latest has at least that.
        row_weights = np.minimum(summary.squared_weights[cells] / summary.weights[cells], 1.0)
        times = np.maximum(times, summary.time + spec.half_life * np.log2(row_weights))
    last_times = np.full(group_indices.max(initial=-1) + 1, -math.inf)
    np.maximum.at(last_times, group_indices, times)
    return last_times
