"""`Clusterer`, through its scikit-learn and River interfaces."""

import copy
import math
from datetime import timedelta
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from driftgrid import Clusterer, DriftgridError, RejectedRowsWarning
from driftgrid.methods.auto.method import Auto
from tests.support import assert_same_table, generate_blobs

CENTERS = [[0, 0], [15, 0], [0, 15]]


def generate_frame(row_count, seed=0):
    return pd.DataFrame(generate_blobs(row_count, CENTERS, seed)[0], columns=["x", "y"])


def get_summary(model):
    return model._get_model().get_snapshot().summary


def assert_same_cells(actual_model, expected_model):
    actual, expected = get_summary(actual_model), get_summary(expected_model)
    assert actual.keys.tolist() == expected.keys.tolist()
    assert actual.weights == pytest.approx(expected.weights, rel=1e-9)


def test_clusterer_supports_pipeline_and_clone():
    rows, truth = generate_blobs(3000, CENTERS)
    pipeline = clone(make_pipeline(StandardScaler(), Clusterer(detail=1.0)))
    assert adjusted_rand_score(truth, pipeline.fit_predict(rows)) > 0.98
    assert pipeline.predict(rows).tolist() == pipeline[-1].labels_.tolist()
    assert pipeline.get_params()["clusterer__detail"] == 1.0


@pytest.mark.parametrize(
    "convert_frame",
    [
        pa.Table.from_pandas,
        pl.from_pandas,
        pd.DataFrame.to_numpy,
        lambda frame: frame.to_dict("records"),
    ],
)
def test_every_frame_type_gives_same_labels(convert_frame):
    frame = generate_frame(30_000)
    expected, actual = Clusterer(half_life=5000), Clusterer(half_life=5000)
    for start in range(0, 30_000, 7000):
        expected.partial_fit(frame[start : start + 7000])
        actual.partial_fit(convert_frame(frame[start : start + 7000]))
    assert actual.predict(convert_frame(frame)).tolist() == expected.predict(frame).tolist()


@pytest.mark.parametrize("batch_size", [1, 333, 50_000])
def test_cells_are_independent_of_batch_size_and_queries(batch_size):
    frame, model = generate_frame(50_000), Clusterer(half_life=4000)
    if batch_size == 1:
        for index, row in enumerate(frame.to_dict("records")):
            if index < 15_000:
                model.predict_one(row)
            model.learn_one(row)
    else:
        for start in range(0, len(frame), batch_size):
            model.partial_fit(frame[start : start + batch_size])
            if start % 9990 == 0:
                model.predict(frame[:3])
    assert_same_cells(model, Clusterer(half_life=4000).partial_fit(frame))


def test_unfitted_model_predicts_noise():
    model = Clusterer()
    assert model.predict([[1.0, 2.0]]).tolist() == [-1]
    assert model.predict_one({"x": 1.0}) == -1
    assert np.isnan([model.score_one({"x": 1.0}), *model.outlier_score([{"x": 1.0}])]).all()
    with pytest.raises(DriftgridError, match="no rows yet"):
        _ = model.clusters


def test_repeated_predictions_reuse_one_clustering():
    model = Clusterer().partial_fit(generate_frame(3000))
    with mock.patch.object(
        Auto, "find_clusters", autospec=True, side_effect=Auto.find_clusters
    ) as find_clusters:
        labels = {model.predict_one({"x": 15.0, "y": 0.0}) for _ in range(10_000)}
        labels |= {*model.predict(pd.DataFrame({"x": [15.0], "y": [0.0]}))}
    assert (find_clusters.call_count, len(labels), -1 in labels) == (1, 1, False)


def test_single_row_results_match_batch_results():
    frame = generate_frame(12_000).assign(kind=lambda rows: np.where(rows.x > 7, "a", "b"))
    model = Clusterer().partial_fit(frame)
    queries = generate_frame(300, seed=1).assign(kind=["a", "b", "new"] * 100)
    queries.loc[::7, "x"] *= 9
    queries.loc[::11, "y"] = np.nan
    rows = queries.to_dict("records")
    assert [model.predict_one(row) for row in rows] == model.predict(queries).tolist()
    assert [model.score_one(row) for row in rows] == pytest.approx(model.outlier_score(queries))


def test_caller_can_mutate_input_after_learning():
    frame = generate_frame(40_000)
    row_model, array_model = Clusterer(), Clusterer()
    row, array = {}, np.empty((500, 2), order="F")
    for row["x"], row["y"] in frame.itertuples(index=False):
        row_model.learn_one(row)
    for start in range(0, len(frame), 500):
        array[:] = frame[start : start + 500]
        array_model.partial_fit(array)
    array[:], row["x"] = 1e6, 1e6
    expected = Clusterer().partial_fit(frame)
    assert_same_cells(row_model, expected)
    assert_same_cells(array_model, expected)


@pytest.mark.parametrize("initial_row_count", [50, 20_000])
def test_missing_values_are_accepted_and_invalid_values_rejected(initial_row_count):
    model = Clusterer().partial_fit(generate_frame(initial_row_count))
    rows = [{"x": 15.0}, {"x": 15.0, "y": None}, {"x": 15.0, "y": math.nan}]
    rows += [{"x": math.inf, "y": 0.0}, {"x": 1.0, "y": "high"}, {}]
    with pytest.warns(RejectedRowsWarning, match="'y' is not a number"):
        for row in rows:
            model.learn_one(row)
        rejected = model.rejected
    assert rejected["row"].to_pylist() == [initial_row_count + offset for offset in (3, 4, 5)]
    assert rejected["reason"].to_pylist() == [
        "'x' is infinite",
        "'y' is not a number",
        "every clustered column is missing",
    ]
    assert get_summary(model).weights.sum() == initial_row_count + 3


def test_row_with_missing_value_is_labeled_by_other_columns():
    model = Clusterer().partial_fit(generate_frame(3000))
    assert model.predict_one({"y": 15.0}) == model.predict_one({"x": 0.0, "y": 15.0}) != -1


def test_far_future_timestamp_leaves_model_unchanged():
    times = pd.date_range("2025-01-01", periods=15_000, freq="s")
    frame = generate_frame(15_000).assign(time=times)
    model = Clusterer(time="time", half_life=timedelta(hours=1)).partial_fit(frame)
    clusters = model.clusters
    model.partial_fit(frame[:1].assign(time=pd.Timestamp("2085-01-01")))
    assert_same_table(model.clusters, clusters)
    assert model.held_row_count == 1
    with pytest.warns(RejectedRowsWarning, match="far in the future"):
        model.partial_fit(frame[-20:])
    assert (model.held_row_count, model.rejected["row"].to_pylist()) == (0, [15_000])


@pytest.mark.parametrize("learned_row_count", [0, 500, 25_000])
def test_saved_or_copied_model_continues_identically(tmp_path, learned_row_count):
    frame = generate_frame(40_000).assign(kind=lambda rows: np.where(rows.x > 7, "a", "b"))
    model = Clusterer(half_life=3000, detail=1.2).partial_fit(frame[:learned_row_count])
    model.predict(frame[:5])
    model.save(tmp_path / "model")
    loaded, copied = Clusterer.load(tmp_path / "model"), copy.deepcopy(model)
    for variant in (model, loaded, copied):
        variant.partial_fit(frame[learned_row_count:])
    assert_same_table(loaded.clusters, model.clusters)
    assert_same_table(copied.clusters, model.clusters)
    assert (loaded.half_life, loaded.detail) == (3000, 1.2)


@pytest.mark.parametrize(
    ("settings", "rows", "message"),
    [
        ({"columns": ["x", "z"]}, generate_frame(10), "'z'"),
        ({"half_life": "soon"}, generate_frame(10), "not a duration"),
        ({"half_life": "5m"}, generate_frame(10), "needs a time column"),
        ({"method": "best"}, generate_frame(10), "no method 'best'"),
        ({}, np.zeros((2, 2, 2)), "a dense array"),
    ],
)
def test_invalid_settings_or_rows_raise_descriptive_error(settings, rows, message):
    with pytest.raises(DriftgridError, match=message):
        Clusterer(**settings).partial_fit(rows).predict(rows)


def test_batch_with_missing_column_raises_error():
    model = Clusterer().partial_fit(generate_frame(12_000))
    with pytest.raises(DriftgridError, match="'y'"):
        model.partial_fit(generate_frame(10)[["x"]])
    assert (
        model.predict(generate_frame(10)[["y", "x"]]).tolist()
        == model.predict(generate_frame(10)).tolist()
    )


@pytest.mark.parametrize("row_count", [5000, 14_000])
def test_queries_between_batches_change_neither_the_plan_nor_the_partition(row_count):
    rows = generate_blobs(row_count, [(0, 0), (3, 0)])[0]
    queried, unqueried = Clusterer(), Clusterer()
    for batch in np.split(rows, row_count // 1000):
        queried.partial_fit(batch).predict(batch[:1])
        unqueried.partial_fit(batch)
    assert queried.plan == unqueried.plan
    assert adjusted_rand_score(queried.predict(rows), unqueried.predict(rows)) == 1


def test_row_without_keys_is_rejected_and_is_noise():
    model = Clusterer().partial_fit([{"x": index / 100} for index in range(100)])
    model.learn_one({})
    with pytest.warns(RejectedRowsWarning, match="every clustered column is missing"):
        assert model.predict_one({}) == -1
    assert model.rejected["row"].to_pylist() == [100]
