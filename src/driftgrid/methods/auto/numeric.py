"""Clustering a summary's cells by their numbers."""

from typing import NamedTuple

import numpy as np

from driftgrid.analysis.snapshot import NOISE
from driftgrid.analysis.space import CellSpace, compute_assignment_radii
from driftgrid.arrays import Floats, Ints
from driftgrid.methods.auto.agglomeration import merge_basins
from driftgrid.methods.auto.background import disconnect_background, find_background, mark_noise
from driftgrid.methods.auto.boundaries import refine_boundaries
from driftgrid.methods.auto.communities import compute_flows, find_communities
from driftgrid.methods.auto.density import build_density_graph
from driftgrid.methods.auto.drift import compensate_drift
from driftgrid.methods.auto.hot_spots import separate_hot_spots
from driftgrid.methods.auto.neighbor_graph import (
    MAX_DENSITY_DIMENSIONS,
    NeighborGraph,
    build_neighbor_graph,
    find_representatives,
)
from driftgrid.methods.auto.outliers import remove_outliers
from driftgrid.methods.auto.parameters import AutoParameters
from driftgrid.methods.auto.planar_shapes import merge_planar_clusters
from driftgrid.methods.auto.points import (
    compute_rows_per_weight,
    estimate_dispersion,
    estimate_resolution,
    merge_categories,
    merge_omitted_axes,
)
from driftgrid.methods.auto.separation import merge_communities
from driftgrid.methods.auto.subspace import MAX_DIMENSIONS, select_subspace
from driftgrid.neighbors.kd_tree import KDTree


class SizeLimit(NamedTuple):
    """A cluster's minimum size: `weight` if it is configured, and otherwise `independent_rows`."""

    independent_rows: float
    weight: float | None

    def to_rows(self, rows_per_weight: float, total_rows: float) -> float:
        if self.weight is not None:
            return self.weight * rows_per_weight
        return max(min(self.independent_rows, total_rows / 4), 4.0)


class NumericClusters(NamedTuple):
    """The arrays, except `basis`, have a row per cell."""

    labels: Ints
    positions: Floats  # in the subspace
    assignment_radii: Floats
    basis: Floats | None  # of the subspace
    dispersion: float


def cluster_numbers(
    space: CellSpace, parameters: AutoParameters, size_limit: SizeLimit, has_scalar_axes: bool
) -> NumericClusters:
    """Cluster the cells of `space`, ignoring their categories."""
    points = merge_categories(space.summary)
    rows_per_weight = compute_rows_per_weight(space.summary)
    basis = select_subspace(points.positions, points.weights * rows_per_weight, has_scalar_axes)
    is_wide = points.positions.shape[1] > MAX_DIMENSIONS
    if basis is not None and not is_wide and rows_per_weight * points.weights.mean() > 1.5:
        # Many cells of a coarse grid would otherwise coincide.
        points = merge_omitted_axes(points, basis, space.cell_width)
    # Rounded, since BLAS does not add in a fixed order.
    projected = points.positions if basis is None else np.round(points.positions @ basis, 4)
    graph = build_neighbor_graph(points, projected, rows_per_weight, is_wide)

    indices, dimension_count = graph.indices, graph.positions.shape[1]
    row_counts = points.weights[indices] ** 2 / points.squared_weights[indices]
    dispersion = estimate_dispersion(
        np.maximum(graph.sampled_fraction * row_counts, 1.0),
        graph.neighbors,
        graph.squared_distances,
        space.cell_width,
        dimension_count,
    )
    full_positions = points.positions.take(indices, axis=0)
    radii = compute_assignment_radii(
        space, full_positions, graph.neighbors, rows_per_weight * points.weights[indices]
    )
    graph = graph._replace(counts=graph.counts / dispersion)
    min_rows = size_limit.to_rows(
        rows_per_weight * graph.sampled_fraction / dispersion, graph.counts.sum()
    )
    resolution = estimate_resolution(space)
    labels = _partition_graph(graph, resolution, parameters, min_rows)
    weights, squared_weights = points.weights[indices], points.squared_weights[indices]
    moved = compensate_drift(graph.positions, weights, squared_weights, labels, parameters.change_z)
    if moved is not None:
        neighbors, squared_distances = KDTree(moved).find_neighbors(graph.neighbors.shape[1])
        graph = graph._replace(
            positions=moved, neighbors=neighbors, squared_distances=squared_distances
        )
        labels = _partition_graph(graph, resolution, parameters, min_rows)
    if dimension_count > MAX_DENSITY_DIMENSIONS:
        if not is_wide:
            labels = refine_boundaries(graph.positions, graph.counts, graph.neighbors, labels)
        labels, max_radii = remove_outliers(
            full_positions, graph.counts, row_counts, labels, resolution
        )
        labels = merge_planar_clusters(
            graph.positions, graph.counts, graph.neighbors, labels, parameters, min_rows
        )
        radii = np.minimum(radii, max_radii)

    projected = projected[:, :dimension_count]
    nearest, omitted = find_representatives(graph, projected, rows_per_weight * points.weights)
    labels, radii = labels[nearest], radii[nearest]
    offsets = points.positions[omitted] - full_positions[nearest[omitted]]
    labels[omitted[np.einsum("ij,ij->i", offsets, offsets) > radii[omitted] ** 2]] = NOISE
    cells, basis = points.cell_points, None if basis is None else basis[:, :dimension_count].copy()
    return NumericClusters(labels[cells], projected.take(cells, 0), radii[cells], basis, dispersion)


def _partition_graph(
    graph: NeighborGraph, resolution: float, parameters: AutoParameters, min_rows: float
) -> Ints:
    """Return each point's cluster. Only with few dimensions can that be `NOISE`."""
    _, positions, counts, neighbors, squared_distances = graph[:5]
    if positions.shape[1] <= MAX_DENSITY_DIMENSIONS:
        density = build_density_graph(positions, counts, neighbors, squared_distances, resolution)
        background = find_background(density, parameters.background_spread)
        labels = merge_basins(disconnect_background(density, background), parameters, min_rows)
        return separate_hot_spots(density, mark_noise(density, labels, background), min_rows)
    flows = compute_flows(neighbors, counts)
    labels = find_communities(neighbors, flows, parameters.resolution)
    return merge_communities(graph, flows, labels, resolution, parameters, min_rows)
