"""The outlier scores of rows."""

from unittest.mock import ANY

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.generated import generate_blobs
from driftgrid import Clusterer
from driftgrid.pipeline.validation import RowValidator
from tests.analysis.generators import generate_frame


@pytest.fixture
def random():
    return np.random.default_rng(5)


@pytest.mark.parametrize(("count", "columns", "min_auc"), [(5, 10, 0.99), (60, 2, 0.9)])
def test_outliers_score_higher(random, count, columns, min_auc):
    rows, truth = generate_blobs(random, count, columns, 14, 12_000, noise=0.02)
    scores = Clusterer().fit(rows[:6_000]).outlier_score(rows[6_000:])
    assert roc_auc_score(truth[6_000:] < 0, scores) > min_auc
    assert np.median(scores) == pytest.approx(1, abs=0.25)


def test_small_tight_group_scores_as_outliers(random):
    typical, group = generate_frame(random, 10_000), generate_frame(random, 60, (9, 0, 0), 0.001)
    model = Clusterer().fit(pd.concat([typical, group]))
    assert model.outlier_score(group).min() > np.quantile(model.outlier_score(typical), 0.999)


def test_scores_rise_with_distance_and_with_unseen_category(random):
    model = Clusterer().fit(
        pd.concat([generate_frame(random, 2_000), generate_frame(random, 2_000, kind="other")])
    )
    probes = pd.concat([generate_frame(random, 1, (a, 0, 0), 0) for a in (0, 3, 10, 1e3, 1e9)])
    assert (np.diff(model.outlier_score(probes)) > 0).all()
    assert model.predict(probes)[2:].tolist() == [-1, -1, -1]
    assert model.outlier_score(generate_frame(random, 1, spread=0, kind="new"))[0] > 1.5


def fit_scorer(rows, **options):
    """Return the scorer, and a function that converts a frame to its rows."""
    model = Clusterer(**options).fit(rows)._get_model()
    validator = RowValidator.for_labeling(model.spec.roles)

    def convert_rows(frame):
        return validator.convert_rows(pa.Table.from_pandas(frame), np.arange(len(frame)))[0]

    return model.get_scorer(), convert_rows


def generate_normal(random, row_count, columns="abc"):
    return pd.DataFrame(random.normal(size=(row_count, len(columns))), columns=[*columns])


def score_before_learning(model, rows, batch_size):
    scores = []
    for start in range(0, len(rows), batch_size):
        scores.append(model.outlier_score(rows[start : start + batch_size]))
        model.partial_fit(rows[start : start + batch_size])
    return np.concatenate(scores)


def test_score_is_proportional_to_a_long_distance_and_finite(random):
    model = Clusterer().fit(generate_normal(random, 3_000))
    scores = model.outlier_score([{"a": a, "b": 0, "c": 0} for a in (10, 1e3, 1e6, 1e300, -1e308)])
    assert scores[0] > 10 and scores[2] / scores[1] == pytest.approx(1_000, rel=0.01)
    assert np.isfinite(scores).all() and scores[3:].min() > scores[2]


def test_one_shifted_column_among_many_scores_high(random):
    rows = random.normal(size=(1_100, 200))
    rows[1_050:, 7] += 10
    scores = Clusterer().fit(rows[:1_000]).outlier_score(rows[1_000:])
    assert scores[50:].min() > 2 * scores[:50].max()


def test_broken_correlation_scores_high(random):
    rows = generate_normal(random, 3_000, "abcdef")
    rows["b"] = rows.a + 0.05 * rows.b
    model = Clusterer().fit(rows)
    broken = rows[:20].assign(a=1.0, b=-1.0)
    assert model.outlier_score(broken).min() > np.quantile(model.outlier_score(rows), 0.999)


@pytest.mark.parametrize("spread", [0, 0.1])
def test_group_of_a_few_percent_scores_high(random, spread):
    rows = generate_normal(random, 10_000)
    rows[:300] = spread * rows[:300] + [9, 0, 0]
    scores = Clusterer().fit(rows).outlier_score(rows)
    assert scores[:300].min() > np.quantile(scores[300:], 0.999)


@pytest.mark.parametrize("fraction", [0.15, 0.5])
def test_remote_cluster_is_usual_and_hides_no_outlier(random, fraction):
    rows = generate_normal(random, 4_000)
    is_remote = random.random(len(rows)) < fraction
    rows.loc[is_remote, "a"] += 1_000
    model = Clusterer().fit(rows)
    scores = model.outlier_score(rows)
    assert np.median(scores[is_remote]) < 4
    probes = [{"a": a, "b": 0, "c": 0} for a in (-20, 20, 980, 1_020)]
    assert model.outlier_score(probes).min() > np.quantile(scores, 0.999)


@pytest.mark.parametrize("constant", [0.0, 0.3, -7.1e9])
@pytest.mark.parametrize("has_errors", [False, True])
def test_rounding_error_in_a_constant_is_usual_and_a_departure_is_not(random, constant, has_errors):
    rounded = [constant, constant + 0.1 + 0.2 - 0.3, float(np.float32(constant + 0.1)) - 0.1]
    values = random.choice(rounded, 2_000, p=[0.9, 0.09, 0.01]) if has_errors else constant
    model = Clusterer(columns=[*"abk"]).fit(generate_normal(random, 2_000, "ab").assign(k=values))
    departure = constant + 1e-3 * max(abs(constant), 1)
    scores = model.outlier_score([{"a": 1, "b": 0, "k": k} for k in [*rounded, departure]])
    assert (scores[:3] == scores[0]).all() and scores[0] < 2 and scores[3] > 10


def test_unit_and_origin_do_not_matter(random):
    rows = generate_normal(random, 2_000)
    converted = rows * [1e-20, 1e20, 1] + [0, 0, 1.7e9]
    scores, converted_scores = (Clusterer().fit(r).outlier_score(r) for r in (rows, converted))
    np.testing.assert_allclose(converted_scores, scores, rtol=0.02)


def test_new_category_outscores_one_that_only_the_cells_know(random):
    rows = generate_normal(random, 60_000, "ab").assign(kind=random.choice([*"xyz"], 60_000))
    rare_names = [f"rare {index}" for index in range(8)]
    rows.loc[:15, "kind"] = rare_names * 2
    model = Clusterer(categorical=["kind"]).fit(rows)
    scores = model.outlier_score([{"a": 0, "b": 0, "kind": k} for k in ["x", "new", *rare_names]])
    assert scores[0] < scores[2:].min() and scores[1] > scores[2:].max() + 5
    assert scores[1] > np.quantile(model.outlier_score(rows[:5_000]), 0.999)


@pytest.mark.parametrize("max_cells", [200_000, 256])
def test_new_category_is_usual_where_new_values_are_common(random, max_cells):
    rows = generate_normal(random, 6_000, "ab").assign(user=random.zipf(1.2, 6_000).astype(str))
    model = Clusterer(categorical=["user"], settings={"max_cells": max_cells}).fit(rows)
    assert np.median(model.outlier_score(rows[:500].assign(user="new"))) < 2


def test_only_categories_and_row_weights():
    rows = pd.DataFrame({"city": [*"aabbb"], "unit": [*"xyyzx"], "count": [900, 1, 800, 700, 1]})
    model = Clusterer(categorical=["city", "unit"], weight="count").fit(rows)
    scores = model.outlier_score(rows)
    assert scores[[1, 4]].min() > 2 * scores[[0, 2, 3]].max()


def test_feature_weights_scale_a_columns_effect(random):
    model = Clusterer(feature_weights={"a": 0.01}).fit(generate_normal(random, 2_000))
    light, heavy = model.outlier_score([{"a": 10, "b": 0, "c": 0}, {"a": 0, "b": 10, "c": 0}])
    assert light < 2 and heavy > 10


@pytest.mark.parametrize("row_count", [1, 2, 5, 20])
def test_few_rows_give_finite_ordered_scores(random, row_count):
    rows = generate_frame(random, row_count)
    scorer, convert_rows = fit_scorer(rows, columns=[*"abc", "kind"], categorical=["kind"])
    learned = scorer.score_rows(convert_rows(rows), is_learned=True)
    (far,) = scorer.score_rows(convert_rows(rows[:1].assign(a=100.0)))
    assert 0 < learned.min() <= learned.max() < far < np.inf
    assert np.median(scorer.score_rows(convert_rows(generate_frame(random, 100)))) < 2


def test_departure_in_a_sparse_column_scores_alike_whether_or_not_one_was_sampled(random):
    rows, scores = generate_normal(random, 3_000).assign(count=0.0), []
    for departures in ([], [1], [1, 2], [1, 2, 1, 900]):
        rows.loc[: len(departures) - 1, "count"] = departures
        model = Clusterer(columns=[*rows]).fit(rows)
        scores.append(model.score_one({"a": 0, "b": 0, "c": 0, "count": 1_000}))
    assert min(scores) > 10 and max(scores) < 10 * min(scores)


def test_learned_rows_score_like_fresh_ones(random):
    rows = generate_normal(random, 1_300, "abcdef")
    scorer, convert_rows = fit_scorer(
        rows[:300].assign(t=np.arange(300.0)), time="t", half_life=1e9
    )
    learned = convert_rows(rows[:300])._replace(times=np.arange(300.0))
    quantiles = [
        np.quantile(scores, [0.5, 0.9])
        for scores in (
            scorer.score_rows(learned, is_learned=True),
            scorer.score_rows(convert_rows(rows[300:])),
        )
    ]
    np.testing.assert_allclose(*quantiles, rtol=0.15)
    assert scorer.score_rows(learned).mean() < scorer.score_rows(learned, is_learned=True).mean()


@pytest.mark.parametrize(("shift", "fraction", "min_score"), [(10, 1, 10), (6, 0.2, 6)])
def test_lasting_fault_scores_high_for_a_half_life(random, shift, fraction, min_score):
    rows = generate_normal(random, 5_500)
    is_fault = (rows.index >= 3_000) & (random.random(len(rows)) < fraction)
    rows.loc[is_fault, "a"] += shift
    scores = pd.Series(score_before_learning(Clusterer(half_life=1_500), rows, 500))
    medians = scores[is_fault].groupby(lambda index: index // 500).median()
    assert medians[:3].min() > min_score and medians.iloc[-1] < 3


def test_new_category_of_a_lasting_fault_stays_new(random):
    rows = generate_frame(random, 4_000).assign(kind=random.choice([*"xy"], 4_000))
    rows.loc[3_000:, "kind"] = "error"
    model = Clusterer(half_life=1_500).partial_fit(rows)
    assert model.outlier_score(rows[-20:]).min() > 8


def test_fault_that_raises_the_row_rate_is_not_learned_early(random):
    times = np.append(np.arange(3_000.0), np.linspace(3_000, 3_900, 20_000))
    rows = generate_normal(random, len(times)).assign(t=times)
    rows.loc[3_000:, "a"] += 10
    model = Clusterer(time="t", half_life=1_000).fit(rows)
    assert np.median(model.outlier_score(rows[-100:])) > 10


def test_sorted_rows_without_decay_are_no_fault(random):
    rows = generate_normal(random, 3_000)
    rows.loc[2_000:, "a"] += 20
    assert np.median(Clusterer().fit(rows).outlier_score(rows[2_000:])) < 2


@pytest.mark.parametrize("speed", [0, 3])
def test_steady_drift_is_no_fault(random, speed):
    rows = generate_normal(random, 6_000)
    rows["a"] += speed * rows.index / 1_000
    scores = score_before_learning(Clusterer(half_life=1_000), rows, 500)[2_000:].reshape(-1, 500)
    assert np.median(scores, axis=1).max() < 1.7 and np.quantile(scores, 0.99, axis=1).max() < 7


def test_wandering_column_counts_less_only_with_decay(random):
    rows = generate_normal(random, 4_000)
    rows["a"] = np.sqrt(2) * np.sin(rows.index / 50)
    probes = [{"a": 8, "b": 0, "c": 0}, {"a": 0, "b": 8, "c": 0}]
    wandering, independent = Clusterer(half_life=2_000).fit(rows).outlier_score(probes)
    assert 3 < wandering < independent
    assert Clusterer().fit(rows).outlier_score(probes)[0] > 2 * wandering


def test_first_row_after_a_gap_does_not_become_the_whole_reference(random):
    rows = generate_normal(random, 2_001).assign(t=[*np.linspace(0, 10, 2_000), 110])
    model = Clusterer(time="t", half_life=10, settings={"max_ahead": 1e3}).fit(rows)
    assert np.median(model.outlier_score(generate_normal(random, 200))) < 1.5


def test_scoring_causes_no_clustering(random):
    model = Clusterer().partial_fit(generate_normal(random, 500))
    model.outlier_score(generate_normal(random, 5)), model.score_one({"a": 0, "b": 0, "c": 0})
    assert model._get_model().gather.state.latest is None


MIXED_OPTIONS = {
    "geo": ("lat", "lon"),
    "cyclic": {"hour": 24},
    "ordinal": {"size": ["S", "M", "L", "XL", "XXL"]},
    "categorical": ["site"],
}


def generate_mixed(random, row_count):
    """The load depends on the site."""
    is_north = random.random(row_count) < 0.5
    return pd.DataFrame(
        {
            "lat": random.normal(48, 0.01, row_count),
            "lon": (random.normal(180, 0.01, row_count) + 180) % 360 - 180,
            "hour": random.normal(0, 0.5, row_count) % 24,
            "size": random.choice(["S", "M"], row_count, p=[0.1, 0.9]),
            "site": np.where(is_north, "north", "south"),
            "load": random.normal(np.where(is_north, 50, 70), 1),
            "noise": np.where(random.random(row_count) < 0.1, np.nan, random.random(row_count)),
            "text": [*(random.normal(size=(row_count, 384)) * 0.2 + 1)],
        }
    )


@pytest.fixture(scope="module")
def mixed():
    rows = generate_mixed(np.random.default_rng(1), 1_200)
    return rows[1_000:], *fit_scorer(rows[:1_000], **MIXED_OPTIONS)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"lat": 48.5}, {"lat": pytest.approx(48, abs=0.02), "lon": ANY}),
        ({"hour": 12.0}, {"hour": ANY}),
        ({"size": "XXL"}, {"size": "M"}),
        ({"site": "west", "load": 70.0}, {"site": "south"}),
        ({"site": "north", "load": 20.0}, {"load": pytest.approx(50, abs=1)}),
        ({"site": "south", "load": 900.0}, {"load": pytest.approx(70, abs=1)}),
        ({"text": [np.resize([1.0, -1.0], 384)] * 20}, {"text": None}),
    ],
)
def test_each_kind_of_column_is_scored_and_explained(mixed, changes, expected):
    rows, scorer, convert_rows = mixed
    outliers = convert_rows(rows[:20].assign(**changes))
    assert scorer.score_rows(outliers).min() > scorer.score_rows(convert_rows(rows)).max()
    for reasons in scorer.explain_rows(outliers):
        assert {reason.column: reason.usual for reason in reasons} == expected
        assert 0.5 < sum(reason.share for reason in reasons) <= 1


def test_missing_value_is_usual_and_never_a_reason(mixed):
    rows, scorer, convert_rows = mixed
    incomplete = convert_rows(rows.assign(load=np.nan))
    assert np.median(scorer.score_rows(incomplete)) < 1.1
    assert "load" not in {r.column for reasons in scorer.explain_rows(incomplete) for r in reasons}


def test_results_do_not_depend_on_the_batch(mixed):
    frame, scorer, convert_rows = mixed
    rows = convert_rows(frame)
    batches = [rows.take(part) for part in np.split(np.arange(rows.size), [1, 2, 9, 42, 43])]
    assert [s for b in batches for s in scorer.score_rows(b)] == [*scorer.score_rows(rows)]
    assert [r for b in batches for r in scorer.explain_rows(b)] == scorer.explain_rows(rows)


def test_scores_do_not_depend_on_the_grid(random):
    rows = generate_frame(random, 9_000).assign(kind=random.choice([*"xyz"], 9_000))
    fine, coarse = (
        Clusterer(half_life=700, cell_size=size).fit(rows).outlier_score(rows[:500])
        for size in (0.05, 2)
    )
    assert (fine == coarse).all()
