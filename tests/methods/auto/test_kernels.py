"""The kernels of `auto`, against reference implementations."""

import numpy as np
import pytest
from scipy.stats import entropy

from driftgrid.grid.principal_components import find_principal_components
from driftgrid.methods.auto.agglomeration import merge_basins
from driftgrid.methods.auto.communities import compute_flows, find_communities, sum_cuts
from driftgrid.methods.auto.density import NEIGHBOR_COUNT, build_density_graph, find_basins
from driftgrid.methods.auto.drift import compensate_drift
from driftgrid.methods.auto.latent_classes import _compute_gain, encode_columns
from driftgrid.methods.auto.parameters import AutoParameters
from driftgrid.methods.auto.quantiles import compute_group_quantiles
from driftgrid.neighbors.components import find_components
from driftgrid.neighbors.cosine import find_cosine_neighbors
from driftgrid.neighbors.kd_tree import KDTree


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


@pytest.fixture
def graph(random):
    points = random.normal(size=(400, 2)) * 10 + random.choice([0, 40], (400, 1))
    counts = random.uniform(0.8, 3, 400)
    return build_density_graph(points, counts, *KDTree(points).find_neighbors(NEIGHBOR_COUNT), 0.1)


def test_there_are_at_most_15_parameters():
    assert len(AutoParameters._fields) <= 15


def test_log_density_matches_kernel_estimate(graph):
    squared = ((graph.positions[:, None] - graph.positions) ** 2).sum(axis=2)
    masses = np.maximum(1 - squared / graph.squared_radii[:, None], 0) @ graph.counts
    expected = np.log(masses / graph.squared_radii ** (graph.dimension / 2))
    assert graph.log_densities == pytest.approx(expected, abs=0.02)
    assert graph.kernel_counts.min() >= 12


def test_clusters_are_unions_of_basins(graph):
    # The tests take counts in independent rows.
    counts = graph.counts * graph.counts.sum() / (graph.counts**2).sum()
    nearest = graph.neighbors, graph.squared_distances
    graph = build_density_graph(graph.positions, counts, *nearest, graph.resolution)
    basins, labels = find_basins(graph), merge_basins(graph, AutoParameters(), 7.0)
    assert len(set(zip(basins, labels, strict=True))) == basins.max() + 1
    assert labels.max() == 1 < basins.max()


def test_merging_without_tests_gives_connected_components(graph):
    expected = find_components(graph.neighbors, np.isfinite(graph.squared_lengths))
    labels = merge_basins(graph, AutoParameters(), np.inf)
    assert len(set(zip(expected, labels, strict=True))) == labels.max() + 1 == expected.max() + 1


def test_no_merge_of_communities_increases_modularity(graph):
    flows = compute_flows(graph.neighbors, graph.counts)
    labels = find_communities(graph.neighbors, flows, 1.0)
    matrix = np.zeros((400, 400))
    np.add.at(matrix, (np.arange(400)[:, None], graph.neighbors), flows)
    indicators = np.eye(labels.max() + 1)[labels]
    links = indicators.T @ (matrix + matrix.T) @ indicators / 2
    is_cut = ~np.eye(len(links), dtype=bool)
    assert sum_cuts(graph.neighbors, flows, labels) == pytest.approx(links * is_cut)
    gains = (links - np.outer(links.sum(0), links.sum(0)) / links.sum()) / links.sum()
    assert gains[is_cut].max() < 1e-3
    assert np.trace(gains) > 0.6


def test_one_column_has_no_more_information_than_entropy(random):
    values, counts = random.integers(4, size=(500, 1)), random.uniform(0.5, 2, 500)
    mask = values[:, 0] < 2
    total_entropy = counts.sum() * entropy([counts[mask].sum(), counts[~mask].sum()])
    for copies in (1, 3):
        codes = encode_columns(np.tile(values << 20, copies), counts, np.ones(copies), 1.0)
        gain = _compute_gain(codes, counts, mask, 1.0)
        assert (copies - 1) * total_entropy - 5 * copies < gain < (copies - 1) * total_entropy


def test_cosine_neighbors_match_sorted_angles(random):
    points = random.normal(size=(600, 20))
    units = points / np.linalg.norm(points, axis=1, keepdims=True)
    cosines = units @ units.T
    actual = np.take_along_axis(cosines, find_cosine_neighbors(points, 10), axis=1)
    assert actual == pytest.approx(-np.sort(-cosines)[:, :10], abs=2e-3)


def test_principal_components_span_the_signal(random):
    directions = np.linalg.qr(random.normal(size=(200, 3)))[0].T
    points = random.normal(random.normal(0, 6, (800, 3)) @ directions)
    components, significant_count = find_principal_components(points, np.ones(800), 10)
    assert significant_count == 3
    assert np.linalg.svd(components[:3] @ directions.T)[1].min() > 0.98


def test_group_quantiles_match_numpy(random):
    values, weights = random.normal(size=300), random.uniform(0.1, 3, 300)
    groups = random.integers(4, size=300)
    expected = [
        np.quantile(values[mask], 0.75, weights=weights[mask], method="inverted_cdf")
        for mask in groups == np.arange(4)[:, None]
    ]
    assert compute_group_quantiles(values, weights, groups, 0.75).tolist() == expected


def test_drift_compensation_removes_the_trail(random):
    ages, labels = random.uniform(0, 3, 1_000), np.zeros(1_000, dtype=np.int64)
    weights, positions = 2.0**-ages, random.normal(size=(1_000, 2))
    assert compensate_drift(positions, weights, weights**2, labels, 4.0) is None
    moved = compensate_drift(positions - np.outer(ages, [2, 1]), weights, weights**2, labels, 4.0)
    assert np.abs(moved - positions).max() < 0.6
