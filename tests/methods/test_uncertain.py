"""`uncertain`, against the formulas of its paper."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from driftgrid import Clusterer
from driftgrid.errors import ConfigurationError
from driftgrid.features.rows import Rows
from driftgrid.grid.transform import Grid
from driftgrid.methods.uncertain.density_peaks import (
    assign_micro_clusters,
    compute_macro_distances,
    find_density_peaks,
)
from driftgrid.methods.uncertain.method import compute_promotion_fraction, compute_pruning_period
from driftgrid.methods.uncertain.micro_clusters import (
    CORE,
    compute_macro_distance,
    compute_outlier_floor,
    find_links,
)
from driftgrid.methods.uncertain.planning import transform_with_errors
from tests.methods.unit_grid import create_unit_spec, get_cluster_cells, learn_points
from tests.support import generate_blobs


def create_uncertain_spec(**parameters):
    """λ = 0.25 and ε = 1, so β = 0.2."""
    return create_unit_spec("uncertain", half_life=4, time_unit=1, **parameters)


def test_distance_decreases_with_errors():
    # a = ‖(3, 4)‖ = 5 and b = ‖(9, 12)‖ = 15.
    left, right = ([[0.0, 0]], [[4.0, 2]]), ([[3.0, 4]], [[5.0, 10]])
    assert compute_macro_distances(tuple(np.array(left)), tuple(np.array(right))) == approx(25 / 20)
    assert compute_macro_distance(5.0, 15.0) == 25 / 20
    assert compute_macro_distance(5.0, 0.0) == 5
    assert compute_macro_distance(0.0, 0.0) == 0


@pytest.mark.parametrize(("decay", "fraction"), [(0.25, 0.2), (0.5, 0.3), (1, 0.5), (0.01, 0.1)])
def test_promotion_fraction(decay, fraction):
    assert compute_promotion_fraction(decay) == fraction


@pytest.mark.parametrize(("weight", "period"), [(2, 4), (4 / 3, 8), (100, 1), (0.8, 1)])
def test_pruning_period(weight, period):
    assert compute_pruning_period(weight, 0.25) == period


@pytest.mark.parametrize(("age", "floor"), [(0, 1), (4, 1.5), (8, 1.75), (math.inf, 2)])
def test_outlier_floor(age, floor):
    assert compute_outlier_floor(float(age), 4.0, 4.0) == approx(floor)


def test_center_is_weighted_mean_with_deviation_as_uncertainty():
    # The first two rows have decayed to 1/2 each, so together they weigh as much as the third.
    summary = learn_points(
        create_uncertain_spec(core_weight=2.5), [1, 1, 5], [(0, 0), (0, 0), (2, 0)]
    ).summary
    assert summary.size == 2  # a deviation of exactly ε is too much
    summary = learn_points(
        create_uncertain_spec(core_weight=2.5), [1, 1, 5], [(0, 0), (0, 0), (1.5, 0)]
    ).summary
    assert summary.weights == approx([2])
    assert summary.centroids[0] == approx([0.75, 0])
    assert summary.method_state[0, 3:] == approx([0.75, 0])


@pytest.mark.parametrize(("error", "count"), [(0.0, 2), (0.7, 2), (0.8, 1)])
def test_errors_let_distant_rows_join_one_micro_cluster(error, count):
    # Together their radius is 1.5 + error·i, which is under 1 from an error of 0.75.
    snapshot = learn_points(create_uncertain_spec(), [1, 1], [(0, 0), (3, 0)], [(error, 0)] * 2)
    assert snapshot.summary.size == count


def test_clusters_grow_through_cores_only():
    # Micro-clusters of these weights, where μ = 5, βμ = 1 and centers link within 3.
    sizes = {0: 6, 2.9: 6, 5.8: 2, 8.7: 2, 20: 6, 23.1: 6, 40: 1}
    points = [(x, 0) for x, size in sizes.items() for _ in range(size)]
    spec = create_uncertain_spec(core_weight=5, link_within=3)
    times = 1 - 1e-6 * np.arange(len(points))[::-1]
    # The first row of each would otherwise fit into its heavy neighbor.
    order = np.argsort([points[:n].count(point) for n, point in enumerate(points)], kind="stable")
    snapshot = learn_points(spec, times, np.array(points)[order])
    assert get_cluster_cells(snapshot) == [[(0, 0), (2, 0), (5, 0)], [(20, 0)], [(23, 0)]]


def test_outlier_within_link_distance_of_core_takes_its_label():
    # βμ = 2, so the single rows are outliers. Neither fits into the other micro-clusters.
    points = [(0, 0), (4.5, 0), (-5.5, 0)] + [(0, 0)] * 14
    spec = create_uncertain_spec(core_weight=10, link_within=5)
    snapshot = learn_points(spec, 1 - 1e-6 * np.arange(len(points))[::-1], points)
    assert np.count_nonzero(snapshot.summary.method_state[:, 1] != CORE) == 2
    assert get_cluster_cells(snapshot) == [[(0, 0), (4, 0)]]


@pytest.mark.parametrize(
    ("axis_count", "distance", "is_outlier", "is_linked"),
    [
        (2, 3.2, False, True),  # b = 2, so the limit is 1 + √5
        (2, 3.3, False, False),
        (32, 2.4, False, True),  # b = 1/2, so the limit is 1 + √2
        (32, 2.5, False, False),
        (32, 3.2, True, True),
        (32, 3.3, True, False),
    ],
)
def test_link_uses_uncertainty_along_line_between_centers(
    axis_count, distance, is_outlier, is_linked
):
    centers = np.zeros((2, axis_count))
    centers[1, 0] = distance
    deviations = np.full((2, axis_count), axis_count**-0.5)
    masks = np.array([True, False]), np.array([False, is_outlier])
    targets = find_links(centers, deviations, np.zeros(2, np.int64), *masks, 2.0)[1]
    assert (1 in targets) == is_linked


@dataclass(eq=False)
class MicroCluster:
    """A micro-cluster that stores its rows, each with its time, position and error."""

    rows: np.ndarray

    def compute_weights(self, now):
        return 2 ** (-0.25 * (now - self.rows[:, 0]))

    def compute_mean(self, values):
        return np.average(values, axis=0, weights=self.compute_weights(0))

    def compute_center(self):
        return self.compute_mean(self.rows[:, 1:3])

    def compute_deviation(self):
        return np.sqrt(self.compute_mean((self.rows[:, 1:3] - self.compute_center()) ** 2))

    def compute_distance(self, row):
        a, b = row[1:3] - self.compute_center(), row[3:] + self.compute_deviation()
        return 2 * np.linalg.norm(a) + np.linalg.norm(b)

    def compute_radius(self):
        a = np.linalg.norm(self.compute_deviation())
        b = np.sqrt(self.compute_mean(self.rows[:, 3:] ** 2).sum())
        return a * a / (a + b)


def compute_reference_buffers(rows, max_cores, max_outliers, promotion=2, period=4):
    cores, outliers, checked = [], [], 0

    def insert_bounded(buffer, micro, capacity, now):
        if len(buffer) == capacity:
            buffer.remove(min(buffer, key=lambda m: m.compute_weights(now).sum()))
        buffer.append(micro)

    for row in rows:
        now, check = row[0], row[0] // period * period
        if check > checked:
            cores = [m for m in cores if m.compute_weights(check).sum() >= promotion]
            floors = [(2 ** (-(check - m.rows[0, 0] + period) / 4) - 1) / -0.5 for m in outliers]
            outliers = [
                m
                for m, f in zip(outliers, floors, strict=True)
                if m.compute_weights(check).sum() >= f
            ]
            checked = check
        for buffer in filter(None, (cores, outliers)):
            nearest = min(buffer, key=lambda m: m.compute_distance(row))
            if (grown := MicroCluster(np.vstack([nearest.rows, row]))).compute_radius() < 1:
                nearest.rows = grown.rows
                if buffer is outliers and nearest.compute_weights(now).sum() > promotion:
                    outliers.remove(nearest)
                    insert_bounded(cores, nearest, max_cores, now)
                break
        else:
            insert_bounded(outliers, MicroCluster(row[None]), max_outliers, now)
    return cores, outliers


@pytest.mark.parametrize(
    ("seed", "max_cores", "tick"), [(0, 50, 1), (1, 50, 32), (2, 5, 8), (3, 5, 1)]
)
def test_buffers_match_reference_implementation(seed, max_cores, tick):
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(0, 30, 400))
    points = generate_blobs(400, [(0, 0), (9, 0), (4, 9)], seed, spread=2.2)[0] + times[:, None] / 5
    errors = random.exponential(0.6, (400, 2)) * (random.random((400, 2)) < 0.5)
    cores, outliers = compute_reference_buffers(
        np.column_stack([times, points, errors]), max_cores, 6
    )

    spec = create_uncertain_spec(core_weight=10, max_cores=max_cores, max_outliers=6)
    summary = learn_points(spec.model_copy(update={"tick": tick}), times, points, errors).summary
    order = np.argsort(summary.method_state[:, 0])
    expected = sorted(cores + outliers, key=lambda micro: micro.rows[0, 0])
    assert (summary.method_state[order, 1] == CORE).tolist() == [m in cores for m in expected]
    assert summary.weights[order] == approx([m.compute_weights(times[-1]).sum() for m in expected])
    assert summary.centroids[order] == approx(
        np.array([m.compute_center() for m in expected]), abs=1e-5
    )


def test_epsilon_is_half_minimum_distance_between_peak_clusters():
    positions = np.array([0, 1, 1.5, 2, 3, 13, 14, 14.5, 15, 16])
    peaks = find_density_peaks(np.abs(positions[:, None] - positions))
    assert peaks.clusters.tolist() == [2] * 5 + [7] * 5
    assert peaks.radius == 5


def test_centers_two_radii_apart_are_chosen_first():
    positions = np.array([0, 1.5, 2.2, 0.5, 3.5])
    assert assign_micro_clusters(np.abs(positions[:, None] - positions), np.arange(5)).tolist() == [
        0,
        2,
        2,
        0,
        4,
    ]


def test_row_with_negative_error_is_rejected():
    frame = pd.DataFrame({"x": np.arange(50.0), "sd": 0.1})
    frame.loc[7, "sd"] = -1
    with pytest.warns(UserWarning, match="negative"):
        model = Clusterer(method="uncertain", error={"x": "sd"}).fit(frame)
    assert model.rejected["row"].to_pylist() == [7]


@pytest.mark.parametrize(("unit", "meters"), [("m", 1), ("km", 1000)])
def test_geodetic_error_is_ground_distance(unit, meters):
    frame = pd.DataFrame({"lat": np.linspace(60, 61, 50), "lon": 5.0, "off": 2.0})
    settings = {"geo": "lat,lon", "error": {"lat": "off"}, "cell_size": "500m"}
    spec = (
        Clusterer(method="uncertain", parameters={"error_unit": unit}, **settings).fit(frame).plan
    )
    row = Rows(np.array([[60.0], [5]]), np.empty((0, 1)), np.ones(1), {}, np.array([[2.0], [0]]))
    errors = transform_with_errors(spec, Grid(spec.grid, spec.roles), row)[1]
    assert np.linalg.norm(errors) == approx(2 * meters / 500)


def test_infinite_half_life_is_rejected():
    with pytest.raises(ConfigurationError, match="needs a half-life"):
        Clusterer(method="uncertain", half_life="inf").fit(np.eye(3))
