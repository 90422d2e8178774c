"""`mixed`, against the formulas of its patent."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer
from driftgrid.methods.mixed.density_peaks import (
    Points,
    assign_to_peaks,
    compute_mixed_distances,
    compute_potential_entropy,
    select_cutoff,
)
from driftgrid.methods.mixed.nonuniform_decay import compute_check_interval, compute_deletion_floor
from tests.methods.unit_grid import (
    create_unit_spec,
    generate_hits,
    get_cell_weights,
    get_cluster_cells,
    learn_cells,
)

NONUNIFORM_DECAY = {"time_unit": 1, "concentrated_below": 0.3, "scattered_above": 0.7}


def create_collinear_points(positions):
    no_columns = np.empty((len(positions), 0))
    return Points(
        np.array(positions, dtype=float)[:, None],
        no_columns,
        no_columns.astype(np.int64),
        np.empty(0),
    )


def test_distance_is_euclidean_plus_ranks_plus_mismatches():
    numbers, ranks = np.array([[0.0, 0.0], [0.3, 0.4]]), np.array([[0.0, 1.0], [0.25, 0.5]])
    categories = np.array([[7, 1, 5], [8, 1, 6]])
    mismatch_distances, neighbors = np.full(categories.shape[1], 1.5), np.array([[0, 1], [0, 1]])
    actual = compute_mixed_distances(numbers, ranks, categories, mismatch_distances, neighbors)
    distances = 0.5 + (0.25 + 0.5) + 2 * 1.5
    assert actual == approx(np.array([[0, distances], [distances, 0]]))


def test_numbers_are_scaled_by_their_range_and_ordinals_by_their_levels():
    frame = pd.DataFrame({"x": np.linspace(10, 30, 200), "size": ["s", "m"] * 100})
    model = Clusterer(method="mixed", ordinal={"size": ["s", "m", "l", "xl"]}).fit(frame)
    assert model.plan.parameters["ranges"] == [20, 3]


@pytest.mark.parametrize(
    ("threshold", "rate", "steps"),
    [(2, 1, 1), (2, 1 / 8, 8), (4 / 3, 1 / 4, 8), (100, 1, 1), (0.5, 1, 1)],
)
def test_check_interval(threshold, rate, steps):
    assert compute_check_interval(float(threshold), float(rate)) == steps


@pytest.mark.parametrize(("age", "floor"), [(0, 0), (1, 2 / 3), (2, 1), (math.inf, 4 / 3)])
def test_deletion_floor_rises_from_zero(age, floor):
    # λ = 1/2 and δt = 2, so the denominator is 3/4.
    assert compute_deletion_floor(float(age), 2, 1.0) == approx(floor)


def test_step_dispersion_selects_decay_rate():
    cells = [(0, 0), (2, 0), (4, 0), (6, 0)]
    hits = [(1, cell) for cell in cells] * 64  # ω = 1: keeps 1/4 a step
    hits += [(2, cell) for cell in cells[:2]] * 64  # ω = 1/2: keeps 1/2
    hits += [(3, cells[0])] * 64  # ω = 1/4: keeps 1/√2
    hits += [(4, cells[0])]
    spec = create_unit_spec("mixed", half_life=1, tick=4, slowdown=2, speedup=2, **NONUNIFORM_DECAY)
    # The two cells that weigh 64 / 4³ = 1 are under the floor, which has risen to 21/16.
    expected = {cells[0]: 1 + 16 + 64 / 2**0.5 + 1, cells[1]: 1 + 16}
    assert get_cell_weights(learn_cells(spec, hits)) == approx(expected)


def compute_reference_weights(hits, decay_factors, factor):
    """Run the online phase a cell and a step at a time. `decay_factors` is each component's λ."""
    cells, creation_steps = {}, {}
    for step in sorted({time for time, _ in hits}):
        arrived = Counter(cell for time, cell in hits if time == step)
        cells = {cell: components * decay_factors for cell, components in cells.items()}
        for cell in arrived.keys() - cells.keys():
            cells[cell], creation_steps[cell] = np.zeros(3), step
        dispersion = len(arrived) / len(cells)
        for cell, rows in arrived.items():
            cells[cell][(dispersion >= 0.3) + (dispersion > 0.7)] += rows
        threshold = factor * np.mean([components.sum() for components in cells.values()])
        interval = (
            max(int(math.log((threshold - 1) / threshold, decay_factors[0]) + 1e-9), 1)
            if threshold > 1
            else 1
        )
        if step % interval == 0:
            for cell, components in list(cells.items()):
                floor = (1 - decay_factors[2] ** (step - creation_steps[cell])) / (
                    1 - decay_factors[2] ** interval
                )
                if components.sum() < min(threshold, floor) - 1e-9:
                    del cells[cell]
    return {cell: components.sum() for cell, components in cells.items()}


@pytest.mark.parametrize("tick", [1, 16])
@pytest.mark.parametrize("seed", range(6))
def test_cells_match_reference_implementation(seed, tick):
    hits, rates = generate_hits(seed), {"slowdown": 2, "speedup": 3, "dense_factor": 1.5}
    spec = create_unit_spec("mixed", half_life=5, tick=tick, **rates, **NONUNIFORM_DECAY)
    expected = compute_reference_weights(hits, 2 ** (-np.array([0.5, 1, 3]) / 5), 1.5)
    assert get_cell_weights(learn_cells(spec, hits)) == approx(expected)


def test_adjacent_dense_cells_form_cluster_and_sparse_cells_join_it():
    heavy = [(0, 0), (1, 1), (5, 0)]
    hits = [(1, cell) for cell in heavy * 10 + [(6, 0), (7, 0), (20, 20)]]
    snapshot = learn_cells(create_unit_spec("mixed", follow_within=1.1), hits)
    assert get_cluster_cells(snapshot) == [[(0, 0), (1, 1)], [(5, 0), (6, 0), (7, 0)]]


def test_dense_factor_separates_bridged_clusters():
    hits = [(1, (0, 0))] * 30 + [(1, (1, 0))] * 14 + [(1, (2, 0))] * 30 + [(1, (9, 9)), (1, (5, 9))]
    hits += [(1, (7, 7))]
    # The mean is 77/6, so the bridge of 14 is dense at μ = 1 and sparse at μ = 2.
    joined, separated = (
        create_unit_spec("mixed", dense_factor=mu, follow_within=0.5) for mu in (1, 2)
    )
    assert get_cluster_cells(learn_cells(joined, hits)) == [[(0, 0), (1, 0), (2, 0)]]
    assert get_cluster_cells(learn_cells(separated, hits)) == [[(0, 0)], [(2, 0)]]


def test_sparse_cell_takes_label_of_nearest_denser_cell():
    # Within 1.5, ρ is 11, 11, 1.5 and 0.5 + 1 = 1.5; the last two see only each other.
    points, sizes = create_collinear_points([0, 1.4, 3, 3.5]), np.array([10, 1, 1, 0.5])
    assert assign_to_peaks(points, sizes, np.array([0, -1, -1, -1]), 1.5)[0].tolist() == [
        0,
        0,
        -1,
        -1,
    ]
    # Within 1.7 it is 11, 12, 2.5 and 1.5. The second is the peak, and joins the cluster by it.
    assert assign_to_peaks(points, sizes, np.array([0, -1, -1, -1]), 1.7)[0].tolist() == [
        0,
        0,
        0,
        0,
    ]


def test_potential_entropy():
    distances, sizes = np.array([[0.0, 2.0], [0.0, 2.0]]), np.array([[3.0, 1.0], [1.0, 3.0]])
    fraction = (3 + 1 / math.e) / (4 + 4 / math.e)
    expected = -fraction * math.log(fraction) - (1 - fraction) * math.log(1 - fraction)
    assert compute_potential_entropy(distances, sizes, 2.0) == approx(expected)


def test_cutoff_covers_cluster_and_excludes_isolated_cells():
    positions = np.array([*range(8), 100, 200, 300], dtype=float)
    distances = np.abs(positions[:, None] - positions)
    assert 4 < select_cutoff(distances, np.ones(distances.shape)) < 93


def test_rows_of_many_categories_that_never_repeat_still_cluster():
    random = np.random.default_rng(0)
    truth = random.integers(3, size=2_000)
    values = np.where(
        random.random((2_000, 20)) < 0.25, random.integers(3, 9, (2_000, 20)), truth[:, None]
    )
    frame = pd.DataFrame(np.array([*"abcdefghi"])[values]).add_prefix("c")
    assert adjusted_rand_score(truth, Clusterer(method="mixed").fit(frame).labels_) > 0.7
