"""Inputs that have gone wrong in other clusterers, and the clusters that they should give."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from benchmarks.generated import (
    BLOB_KINDS,
    FAMILIES,
    generate_blobs,
    generate_dense_beside_sparse,
    generate_rings,
    generate_single_blob,
)
from benchmarks.quality import score_agreement
from driftgrid import Clusterer


@pytest.fixture
def random():
    return np.random.default_rng(41)


def count_clusters(rows, **options):
    return Clusterer(**options).fit(rows).n_clusters


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_families(family):
    samples = [FAMILIES[family](np.random.default_rng(seed)) for seed in (50, 51, 52)]
    assert (
        np.median([score_agreement(truth, Clusterer().fit_predict(x)) for x, truth in samples])
        > 0.85
    )


def test_three_isolated_points_are_noise():
    assert Clusterer().fit_predict([[0.0, 0], [5, 1], [2, 9]]).tolist() == [-1, -1, -1]


@pytest.mark.parametrize("rows", [40, 500, 20_000, 300_000])
@pytest.mark.parametrize("columns", [1, 2, 3, 8])
def test_structureless_data_is_not_split(random, rows, columns):
    assert count_clusters(random.random((rows, columns))) <= 1
    labels = Clusterer().fit_predict(random.normal(size=(rows, columns)))
    assert labels.max() == 0
    assert (labels == 0).mean() > 0.95


def test_clean_shapes_keep_their_edges(random):
    rows, truth = generate_rings(random, 200_000)
    assert ari(truth, Clusterer().fit_predict(rows)) > 0.99


@pytest.mark.parametrize("rows", [6, 5_000])
def test_identical_rows_are_one_cluster(rows):
    assert set(Clusterer().fit_predict(np.full((rows, 3), 7.5))) == {0}


@pytest.mark.parametrize("levels", [8, 30, 200])
def test_integer_columns_are_not_split_into_stripes(random, levels):
    assert count_clusters(random.integers(levels, size=(50_000, 2))) == 1
    assert count_clusters(np.rint(random.normal(0, levels / 4, (5_000, 2)))) == 1


def test_few_rows_form_two_clusters(random):
    rows = random.normal(size=(24, 2)) + np.repeat([[0], [20]], 12, axis=0)
    assert ari(np.repeat([0, 1], 12), Clusterer().fit_predict(rows)) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows + 1e9,
        lambda rows: rows * [1e6, 1],
        lambda rows: np.vstack([rows, [[1e12, 0]]]),
    ],
    ids=["far from the origin", "other units", "one extreme value"],
)
def test_clusters_are_invariant_to_transformations(random, change):
    rows, _ = generate_blobs(random, 6, 2, 8, 3_000)
    assert (
        ari(Clusterer().fit_predict(rows), Clusterer().fit_predict(change(rows))[: len(rows)])
        > 0.995
    )


def test_row_order_does_not_matter(random):
    rows, _ = generate_blobs(random, 8, 3, 4.5, 4_000, noise=0.1)
    first, second = Clusterer().fit(rows), Clusterer().fit(random.permutation(rows))
    assert first.predict(rows).tolist() == second.predict(rows).tolist()


@pytest.mark.parametrize("per_cell", [1, 5, 200])
def test_narrow_chain_is_one_cluster(per_cell):
    along = np.repeat(np.arange(1_000) + 0.5, per_cell)
    rows = np.column_stack([along, 30 * np.sin(along / 60)])
    assert set(Clusterer(cell_size=1, settings={"shards": 8}).fit_predict(rows)) == {0}


@pytest.mark.parametrize("flat", [False, True])
def test_adjacent_dense_and_sparse_clusters_are_separated(random, flat):
    rows, truth = generate_dense_beside_sparse(random, flat)
    model = Clusterer().fit(rows)
    assert model.n_clusters == 2
    assert ari(truth, model.labels_) > 0.9


def test_sparse_ring_around_dense_blob_is_not_background(random):
    ring = 20 * np.exp(1j * random.uniform(0, 7, 600)) + random.normal(size=600)
    rows = np.vstack([random.normal(size=(3_000, 2)), np.column_stack([ring.real, ring.imag])])
    assert (Clusterer().fit_predict(rows)[3_000:] > 0).all()


@pytest.mark.parametrize(("blob_size", "noise"), [(20, 0), (100, 0), (1_000, 0), (400, 0.02)])
def test_500_blobs(random, blob_size, noise):
    truth = random.permutation(np.repeat(np.arange(500), blob_size))
    rows = random.normal(np.column_stack(np.divmod(truth, 25)), 0.04)
    noise_rows = random.uniform(0, [19, 24], (int(noise * len(rows)), 2))
    model = Clusterer().fit(random.permutation(np.vstack([rows, noise_rows])))
    assert model.n_clusters == 500
    assert ari(truth, model.predict(rows)) > 0.98


@pytest.mark.parametrize("rows", [900, 60_000])
@pytest.mark.parametrize("numbers", [0, 1, 2, 8])
def test_groups_that_differ_only_in_a_category(random, rows, numbers):
    frame = pd.DataFrame(random.normal(size=(rows, numbers))).add_prefix("x")
    frame["kind"] = random.choice(["a", "b", "c"], rows, p=[0.6, 0.3, 0.1])
    assert ari(frame["kind"], Clusterer().fit_predict(frame)) > 0.98


@pytest.mark.parametrize("numbers", [0, 2, 8])
def test_rare_category_is_not_background(random, numbers):
    frame = pd.DataFrame(random.normal(size=(5_000, numbers))).add_prefix("x")
    frame["kind"] = random.choice(["a", "b", "rare"], 5_000, p=[0.6, 0.39, 0.01])
    assert set(Clusterer().fit_predict(frame)[frame["kind"] == "rare"]) == {2}


def test_high_dimensional_background_is_noise(random):
    rows, truth = generate_blobs(random, 6, 30, 60, 4_000, noise=0.04)
    assert (Clusterer().fit_predict(rows) < 0).tolist() == (truth < 0).tolist()


def test_category_first_seen_late(random):
    def generate_batch(kinds):
        return pd.DataFrame({"x": random.normal(size=12_000), "kind": random.choice(kinds, 12_000)})

    model = Clusterer().partial_fit(generate_batch(["a", "b"]))
    assert model.n_clusters == 2
    late = generate_batch(["a", "b", "c"])
    assert ari(late["kind"], model.partial_fit(late).predict(late)) > 0.98
    assert [event.kind for event in model.events] == ["born"]


@pytest.mark.parametrize("rows", [1_500, 30_000])
def test_categories_alone(random, rows):
    truth = random.integers(4, size=rows)
    codes = random.integers(5, size=(4, 10))[truth]
    codes = np.where(random.random(codes.shape) < 0.1, random.integers(5, size=codes.shape), codes)
    frame = pd.DataFrame(np.array([*"abcde"])[codes]).add_prefix("c")
    assert ari(truth, Clusterer().fit_predict(frame)) > 0.9


def test_blobs_far_north_and_across_longitude_180(random):
    latitude, longitude = np.radians(np.repeat([[70, 20], [-15, 180], [90, 0], [0, 0]], 800, 0).T)
    ring = np.cos(latitude) * np.exp(1j * longitude)
    x, y, z = random.normal([ring.real, ring.imag, np.sin(latitude)], np.radians(1))
    latitude, longitude = np.degrees([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    model = Clusterer(geo="lat,lon").fit(pd.DataFrame({"lat": latitude, "lon": longitude}))
    assert ari(np.repeat(range(4), 800), model.labels_) > 0.98
    across = next(row for row in model.clusters.to_pylist() if row["centre"]["lat"] < -10)
    assert 176 < across["low"]["lon"] < 180
    assert -180 < across["high"]["lon"] < -176


def test_clusters_within_clusters_give_regions(random):
    """Like earthquakes: swarms close together in a few places, and wide scatters elsewhere."""
    regions = np.array([(x, y) for x in range(0, 4_000, 1_000) for y in range(0, 4_000, 1_000)])
    swarms = random.normal(np.repeat(regions[::2], 6, axis=0), 15)
    rows = np.vstack(
        [
            random.normal(np.repeat(swarms, 60, axis=0), 1),
            random.normal(np.repeat(regions[1::2], 300, axis=0), 70),
        ]
    )
    assert count_clusters(rows) == 16
    assert count_clusters(rows, cell_size=1) > 40


@pytest.mark.parametrize(("columns", "rows"), [(400, 1_000), (200, 30_000)])
def test_hundreds_of_columns_label_rows_not_yet_seen(random, columns, rows):
    points, truth = generate_blobs(random, 6, columns, 20, rows + 500)
    assert ari(truth[-500:], Clusterer().fit(points[:-500]).predict(points[-500:])) > 0.95


def test_one_cell_per_row(random):
    rows, truth = generate_blobs(random, 5, 2, 9, 3_000)
    assert ari(truth, Clusterer(cell_size=1e-9).fit_predict(rows)) > 0.98


def test_detail_runs_from_coarse_to_fine(random):
    """Three pairs of touching blobs, each of which is itself barely two."""
    centres = [
        (x + pair + half, y)
        for x, y in [(0, 0), (60, 9), (20, 50)]
        for pair in (0, 9)
        for half in (0, 2.7)
    ]
    rows = random.normal(np.repeat(centres, 1_500, axis=0))
    counts = [count_clusters(rows, detail=detail) for detail in (0.01, 0.15, 1, 4)]
    assert counts[:3] == [1, 3, 6]
    assert counts[3] > 6


def test_adjacent_fast_drifting_blobs_stay_separate(random):
    truth = random.integers(2, size=8_000)
    along = 3.6 * truth + np.arange(8_000) / 500
    rows = random.normal(np.column_stack([along, along]) / np.sqrt(2))
    model = Clusterer(half_life=500)
    for start in range(0, 8_000, 1_000):
        labels = model.partial_fit(rows[start : start + 1_000]).predict(rows[start : start + 1_000])
    assert ari(truth[-1_000:], labels) > 0.65


@pytest.mark.parametrize("kind", BLOB_KINDS)
def test_single_blob_is_one_cluster(random, kind):
    shapes = [(2_000, 1), (2_000, 2), (1_000, 3), (12_000, 4), (3_000, 7), (500, 30), (500, 300)]
    counts = [count_clusters(generate_single_blob(random, kind, *shape)) for shape in shapes]
    assert counts == [1] * len(shapes)


@pytest.mark.parametrize("columns", [1, 2, 6])
def test_repeated_rows_give_the_same_clusters(random, columns):
    rows, truth = generate_blobs(random, 3, columns, 12, 900)
    for copies in (10, random.geometric(0.2, len(rows))):
        assert ari(truth, Clusterer().fit(np.repeat(rows, copies, axis=0)).predict(rows)) > 0.97


@pytest.mark.parametrize("fraction", [0.03, 0.3])
def test_placeholder_value_does_not_hide_clusters(random, fraction):
    rows, truth = generate_blobs(random, 3, 1, 12, 3_000)
    is_placeholder = random.random(len(rows)) < fraction
    rows[is_placeholder], truth[is_placeholder] = -9999, 3
    assert ari(truth, Clusterer().fit_predict(np.c_[rows, random.normal(size=len(rows))])) > 0.97


@pytest.mark.parametrize("columns", [2, 8, 30, 100])
@pytest.mark.parametrize("row_count", [1, 25, 200])
def test_extreme_rows_do_not_hide_clusters(random, columns, row_count):
    rows, truth = generate_blobs(random, 4, columns, 14, 1_500)
    one_column = rows[:row_count] - 9999 * np.eye(columns)[0]
    for extremes in (np.full((row_count, columns), 1e9), one_column):
        labels = Clusterer().fit_predict(np.vstack([rows, extremes]))
        assert ari(truth, labels[: len(rows)]) > 0.97


@pytest.mark.parametrize("columns", [5, 8, 100])
def test_wide_background_does_not_join_clusters(random, columns):
    rows, truth = generate_blobs(random, 4, columns, 14, 1_600)
    labels = Clusterer().fit_predict(np.vstack([rows, random.uniform(-80, 80, (400, columns))]))
    assert ari(np.append(truth, np.full(400, -1)), labels) > 0.95


def test_rounding_errors_are_not_values(random):
    rows, truth = generate_blobs(random, 3, 2, 12, 1_500)
    rates = random.choice([0.3, 0.1 + 0.2], len(rows))
    assert ari(truth, Clusterer().fit_predict(np.c_[rows, rates])) > 0.97


@pytest.mark.parametrize("value_count", [2, 200])
def test_independent_category_does_not_divide_clusters(random, value_count):
    rows, truth = generate_blobs(random, 3, 2, 12, 4_000)
    frame = pd.DataFrame(rows, columns=["x", "y"])
    frame["shop"] = np.char.add("s", random.integers(value_count, size=len(rows)).astype(str))
    assert ari(truth[3_000:], Clusterer().fit(frame[:3_000]).predict(frame[3_000:])) > 0.97


def test_category_and_its_code_do_not_divide_clusters(random):
    rows, truth = generate_blobs(random, 3, 2, 12, 3_000)
    frame = pd.DataFrame(rows, columns=["x", "y"])
    frame["city"] = random.choice(["Lyon", "Nice", "Bern", "Genf"], len(rows))
    frame["code"], frame["is_french"] = frame["city"].str[:2], frame["city"] > "H"
    assert ari(truth, Clusterer().fit_predict(frame)) > 0.97


def test_independent_categories_alone_are_one_cluster(random):
    assert count_clusters(pd.DataFrame(random.choice([*"abc"], (3_000, 8))).add_prefix("c")) == 1


def test_sparse_concentric_arcs(random):
    arcs = np.arange(2, 5)[:, None] * np.exp(1j * np.linspace(0, 5, 80))
    rows = random.normal(np.c_[arcs.real.ravel(), arcs.imag.ravel()], 0.02)
    assert ari(np.repeat(range(3), 80), Clusterer().fit_predict(rows)) == 1


@pytest.mark.parametrize("row_count", [250, 2_000])
def test_random_gaps_do_not_divide_a_curve(random, row_count):
    angles = np.sqrt(random.uniform(9, 160, (10, row_count)))
    spirals = np.stack([angles * np.cos(angles), angles * np.sin(angles)], axis=2)
    assert sum(count_clusters(random.normal(rows, 0.02)) == 1 for rows in spirals) >= 9


def test_bends_do_not_divide_a_zigzag(random):
    along = random.uniform(0, 4, (10, 2_000))
    zigzags = np.stack([along, 2 * np.abs(along % 2 - 1)], axis=2)
    assert sum(count_clusters(random.normal(rows, 0.02)) == 1 for rows in zigzags) >= 9


def test_discs_in_a_chain_are_divided_at_their_necks(random):
    scores = []
    for _ in range(10):
        points = random.uniform((-1, -1), (6.2, 1), (2_800, 2))
        truth = np.rint(points[:, 0] / 2.6)
        is_inside = np.hypot(points[:, 0] - 2.6 * truth, points[:, 1]) < 1
        is_inside |= np.abs(points[:, 1]) < 0.12
        scores.append(ari(truth[is_inside], Clusterer().fit_predict(points[is_inside])))
    assert np.count_nonzero(np.array(scores) > 0.85) >= 8


def test_ring_in_ten_columns_is_one_cluster(random):
    ring = 10 * np.exp(1j * random.uniform(0, 2 * np.pi, 1_500))
    rows = np.c_[ring.real, ring.imag] @ random.normal(size=(2, 10))
    assert count_clusters(random.normal(rows, 1.0)) == 1


def test_wide_clusters_along_one_line(random):
    truth = random.integers(5, size=1_500)
    assert (
        ari(truth, Clusterer().fit_predict(random.normal(truth[:, None], 1, (1_500, 100)))) > 0.97
    )


def test_vector_far_from_every_topic_is_noise(random):
    truth = random.integers(12, size=2_400)
    vectors = random.normal(random.normal(0, 0.7, (12, 256))[truth])
    unrelated = pd.DataFrame({"text": list(random.normal(size=(60, 256)))})
    frame = pd.DataFrame({"text": list(vectors)})
    model = Clusterer().fit(pd.concat([frame[:2_000], unrelated[:30]]))
    assert ari(truth[2_000:], model.predict(frame[2_000:])) > 0.97
    assert (model.predict(unrelated) == -1).mean() > 0.9


def test_hot_spot_inside_a_cluster(random):
    rows = np.vstack([random.normal(size=(8_000, 2)), random.normal((0.5, 0.3), 0.004, (150, 2))])
    truth = np.repeat([0, 1], [8_000, 150])
    assert ari(truth, Clusterer().fit_predict(rows)) > 0.8
