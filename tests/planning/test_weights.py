"""Row weights and feature weights."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer
from driftgrid.errors import ColumnError, ConfigurationError, InputError
from driftgrid.methods.registry import METHODS
from driftgrid.pipeline.prediction import RejectedRowsWarning
from tests.support import assert_same_table, generate_blobs

POINTS, GROUPS = generate_blobs(900, [[0, 0], [20, 0], [0, 20]])
ROWS = pd.DataFrame(POINTS, columns=["x", "y"])
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(ROWS))


@pytest.mark.parametrize("method", [name for name in METHODS if name != "uncertain"])
def test_weighted_row_gives_the_cells_of_its_copies(method):
    rows = ROWS.assign(t=np.arange(len(ROWS)))
    rows.loc[len(ROWS) - 1, "t"] = 0
    copies = Clusterer(method=method, time="t", half_life=300, cell_size=1)
    copies.fit(rows.loc[rows.index.repeat(WEIGHTS)])
    weighted = Clusterer(settings=copies.plan.model_dump()).fit(
        rows[WEIGHTS > 0], None, WEIGHTS[WEIGHTS > 0]
    )
    actual, expected = (
        model._get_fitted_model().get_snapshot().summary for model in (weighted, copies)
    )
    assert actual.keys.tolist() == expected.keys.tolist()
    for name in ("weights", "squared_weights", "centroids"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), 1e-8, 1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_tiny_weights_give_the_clusters_of_unit_weights(method):
    options = {"method": method, "cell_size": 1.5}
    expected = Clusterer(**options, min_cluster_size=50).fit(ROWS)
    actual = Clusterer(**options, min_cluster_size=50e-6).fit(ROWS, sample_weight=1e-6)
    assert expected.n_clusters == 3
    assert adjusted_rand_score(actual.labels_, expected.labels_) == 1
    np.testing.assert_allclose(
        actual.clusters["weight"].to_numpy() * 1e6, expected.clusters["weight"], 1e-6
    )


@pytest.mark.parametrize("method", METHODS)
def test_rows_of_weight_zero_are_not_learned(method):
    model = Clusterer(method=method, cell_size=1.5).fit(ROWS, sample_weight=GROUPS > 0)
    assert (model.n_clusters, {*model.labels_[GROUPS == 0]}) == (2, {-1})
    assert Clusterer(method=method, cell_size=1.5).fit(ROWS, sample_weight=0).n_clusters == 0


def test_light_rows_among_heavy_ones_keep_their_cells():
    weights = np.where(GROUPS == 0, 1e-4, 1.0)
    summary = (
        Clusterer().fit(ROWS, sample_weight=weights)._get_fitted_model().get_snapshot().summary
    )
    assert summary.weights.sum() == pytest.approx(weights.sum(), rel=1e-8)


def test_each_way_to_pass_weights_gives_the_same_clusters():
    by_column = Clusterer(weight="W").partial_fit(ROWS.assign(w=WEIGHTS))
    by_row = Clusterer()
    for row, weight in zip(ROWS.to_dict("records"), WEIGHTS, strict=True):
        by_row.learn_one(row, None if weight == 1 else weight)
    for model in (by_row, Clusterer().partial_fit(ROWS, sample_weight=pd.Series(WEIGHTS))):
        assert_same_table(model.clusters, by_column.clusters)
    assert by_column.plan.columns == ["x", "y"]
    assert by_column.predict(POINTS).tolist() == by_column.predict(ROWS).tolist()


@pytest.mark.parametrize("first_weight", [None, 0.5])
def test_weighted_and_unweighted_batches_add_up_after_the_plan_is_final(first_weight):
    points = generate_blobs(13_000, [[0, 0]])[0]
    model = Clusterer().partial_fit(points, sample_weight=first_weight)
    model.partial_fit(points[:100]).partial_fit(points[:100], sample_weight=3)
    for weight in [None, 2] * 2500:
        model.learn_one({"x0": 0.0, "x1": 0.0}, sample_weight=weight)
    cluster = model.clusters.to_pylist()[0]
    expected = 13_000 * (first_weight or 1) + 100 + 300 + 7500
    assert cluster["weight"] / cluster["share"] == pytest.approx(expected)


def test_invalid_weights_are_rejected_with_their_reasons():
    weights = np.array([-1, math.nan, math.inf, 1e31, *[1] * (len(ROWS) - 4)])
    causes = ["is negative", "is missing", "is infinite", "is over 1e+30"]
    with pytest.warns(RejectedRowsWarning):
        model = Clusterer(weight="w").fit(ROWS.assign(w=weights))
    assert model.rejected["reason"].to_pylist() == [f"the weight 'w' {cause}" for cause in causes]
    with pytest.warns(RejectedRowsWarning):
        model = Clusterer().fit(ROWS, sample_weight=weights)
    assert model.rejected["reason"].to_pylist() == [f"sample_weight {cause}" for cause in causes]
    with pytest.raises(InputError, match="there are 900 rows"):
        Clusterer().fit(ROWS, sample_weight=[1, 2])
    with pytest.raises(InputError, match="must be a number"):
        Clusterer().learn_one({"x": 1}, "heavy")


def test_masked_or_nan_sample_weight_is_rejected_in_a_sample_of_mixed_types():
    rows = pd.DataFrame({"x": np.linspace(0, 1, 100)})
    weights = np.ma.masked_array([np.nan, 2, 2, 2] * 25, [False, True, False, False] * 25)
    model = Clusterer().partial_fit(rows, sample_weight=weights).partial_fit(rows.astype(str))
    with pytest.warns(RejectedRowsWarning, match=r"sample_weight is missing \(50\)"):
        assert len(model.rejected) == 50


def test_configured_weight_unit_applies_to_matrices():
    rows = np.random.default_rng(0).normal(size=(10_000, 1))
    model = Clusterer(settings={"weight_unit": 0.1}).partial_fit(rows).partial_fit(rows)
    assert sum(model.clusters["weight"].to_pylist()) == pytest.approx(20_000, rel=0.02)


def test_empty_batch_with_categories_is_accepted():
    rows = ROWS.assign(kind="a")
    model = Clusterer().fit(rows).partial_fit(rows[:0], sample_weight=[])
    assert model.predict(rows[:0]).tolist() == []


def test_feature_weight_divides_the_width_of_its_cells():
    ratios = []
    for weights in (None, "x=4"):
        x_axis, y_axis = Clusterer(feature_weights=weights).fit(ROWS).plan.grid.axes
        ratios.append(y_axis.width / x_axis.width)
    assert ratios[1] == pytest.approx(4 * ratios[0], rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_small_feature_weight_hides_the_structure_of_its_column(method):
    labels = Clusterer(method=method, feature_weights={"y": 0.001}).fit_predict(ROWS)
    assert adjusted_rand_score(GROUPS == 1, labels) > 0.8


def test_column_with_feature_weight_zero_is_left_out():
    rows = ROWS.assign(kind=GROUPS.astype(str).astype(object) + "k", lat=1.0, lon=GROUPS * 40.0)
    model = Clusterer(geo="lat,lon", feature_weights="y=0,kind=0,geo=0").fit(rows)
    assert_same_table(model.clusters, Clusterer().fit(ROWS[["x"]]).clusters)
    assert model.predict(ROWS[["x"]]).tolist() == model.labels_.tolist()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"feature_weights": "x=-1"}, ConfigurationError, "greater than or equal to 0"),
        ({"feature_weights": "x"}, ConfigurationError, "takes a number for each column"),
        ({"feature_weights": "z=2"}, ColumnError, "no column 'z'"),
        ({"feature_weights": "y=2", "columns": "x"}, ColumnError, "not a clustered column"),
        ({"feature_weights": "x=0", "columns": "x"}, ColumnError, "every clustered column"),
        ({"feature_weights": "x=2,y=3", "geo": "x,y"}, ConfigurationError, "are one feature"),
        ({"feature_weights": "x=2", "cell_size": 1}, ConfigurationError, "both a cell_size"),
        ({"feature_weights": "kind=2", "method": "tdca"}, ConfigurationError, "only be 0 or 1"),
        ({"weight": "x", "columns": "x,y"}, ConfigurationError, "both weight and columns"),
        ({"cyclic": "x=24", "categorical": "x"}, ConfigurationError, "both cyclic and categ"),
        ({"cyclic": "x=0"}, ConfigurationError, "greater than 0"),
        ({"cyclic": ["x"]}, ConfigurationError, "such as hour=24"),
    ],
)
def test_invalid_setting_raises(options, error, message):
    with pytest.raises(error, match=message):
        Clusterer(**options).fit(ROWS.assign(kind="a"))
