"""Vector columns: their encoding, and each representation in which they are accepted."""

import json
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer
from driftgrid.config.spec import Roles
from driftgrid.errors import ColumnError, InputError
from driftgrid.features.vectors import encode_vectors
from driftgrid.formats.batch import to_batch
from driftgrid.formats.detection import detect_format
from driftgrid.formats.files import sample_splits, split_files
from driftgrid.formats.messages import detect_message_format, parse_messages
from driftgrid.pipeline.frames import to_table
from driftgrid.pipeline.validation import RowValidator
from tests.features.generators import generate_vectors
from tests.support import assert_same_table, run_job

VECTORS, GROUPS = generate_vectors()
LISTS = VECTORS.tolist()
FRAMES = {
    "pandas lists": pd.DataFrame({"v": LISTS}),
    "pandas arrays": pd.DataFrame({"v": list(VECTORS)}),
    "pandas text": pd.DataFrame({"v": map(str, LISTS)}),
    "polars list": pl.DataFrame({"v": LISTS}),
    "polars array": pl.DataFrame({"v": VECTORS}),
    "list view": pa.table({"v": pa.array(LISTS, pa.list_view(pa.float64()))}),
    "tensor": pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS)}),
    "dict of a matrix": {"v": VECTORS},
    "dict rows": [{"v": tuple(vector)} for vector in LISTS],
}


@pytest.fixture(scope="module")
def model():
    return Clusterer().fit(FRAMES["pandas lists"])


def validate_vectors(values, metric="cosine"):
    roles = Roles(numeric=["x"], vectors={"v": 2}, vector_metric=metric)
    table = to_table({"x": [1.0] * len(values), "v": values})
    rows, batch = RowValidator(roles, None).validate_batch(to_batch(table))
    return rows.numbers[1:].T, batch.rejected["reason"].to_pylist()


@given(st.integers(0, 2**32), st.integers(0, 40), st.sampled_from([1e-170, 1.0, 1e170]))
def test_vectors_are_transposed_and_normalized(seed, count, scale):
    random = np.random.default_rng(seed)
    vectors, indices = random.normal(size=(count, 5)), random.permutation(50)[:count]
    out = np.zeros((5, 50))
    assert not encode_vectors(vectors * scale, indices, True, out).any()
    expected = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(out[:, indices].T, expected, 1e-12)


def test_vector_whose_norm_overflows_is_normalized():
    out = np.empty((4, 1))
    encode_vectors(np.full((1, 4), 1e308), np.arange(1), True, out)
    np.testing.assert_allclose(out, 0.5)


def test_clusters_follow_direction_and_have_unit_centers(model):
    assert (model.plan.vectors, adjusted_rand_score(GROUPS, model.labels_)) == ({"v": 24}, 1)
    centers = np.array([center["v"] for center in model.clusters["centre"].to_pylist()])
    np.testing.assert_allclose(centers[centers.argmax(axis=1).argsort()], np.eye(3, 24), atol=0.01)
    phrases = {phrase for (phrase,) in model.clusters["distinctive"].to_pylist()}
    assert [phrase[:2] for phrase in phrases] == ["v["] * 3
    assert len({(axis.width, axis.knee) for axis in model.plan.grid.axes}) == 1


def test_euclidean_metric_separates_lengths():
    random = np.random.default_rng(0)
    groups = random.integers(2, size=600)
    rows = {"v": random.normal(10 + 30 * groups[:, None], 1, (600, 4))}
    assert adjusted_rand_score(groups, Clusterer(vector_metric="euclidean").fit_predict(rows)) == 1


@pytest.mark.parametrize("name", FRAMES)
def test_each_frame_gives_the_same_clusters(model, name):
    assert_same_table(Clusterer().fit(FRAMES[name]).clusters, model.clusters)


@pytest.mark.parametrize("name", ["list.parquet", "fixed.parquet", "rows.jsonl", "rows.csv"])
def test_each_file_gives_the_same_clusters(model, name, tmp_path):
    path, frame = tmp_path / name, FRAMES["pandas lists"]
    if path.suffix == ".parquet":
        data_type = pa.list_(pa.float64(), 24 if path.stem == "fixed" else -1)
        pq.write_table(pa.table({"v": pa.array(LISTS, data_type)}), path)
    elif path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        path.write_text("\n".join(json.dumps({"v": v, "tags": ["a"]}) for v in LISTS))
    run = run_job(path, tmp_path / "out", labels=True)
    assert_same_table(run.at().drop_columns("time"), model.clusters)
    assert run.labels["cluster"].to_pylist() == run.predict(frame).tolist() == [*model.labels_]


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("v", "[{0}, {1}]"),
        ("name\tv", "a\t[{0},{1}]"),
        ("name;v;x", "a;[{0}, {1}];1,5"),
        ("name,v", "a,[{0} {1}]"),
        ("", '{{"v": ["{0}", "{1}"]}}'),
    ],
)
def test_each_spelling_in_a_text_file_gives_the_same_vectors(header, line, tmp_path):
    path, expected = tmp_path / "rows.txt", VECTORS[:30, :2].tolist()
    path.write_text("\n".join([header, *(line.format(*vector) for vector in expected)]))
    input_format = detect_format([str(path)], {})
    batch = sample_splits(split_files([str(path)], input_format), input_format, ["v"])
    assert batch.table["v"].to_pylist() == expected


def test_unquoted_vectors_in_comma_separated_rows_raise(tmp_path):
    (tmp_path / "rows.csv").write_text("x,v\n" + "1,[0.5, 0.25]\n" * 30)
    with pytest.raises(InputError, match="Quote each vector"):
        detect_format([str(tmp_path / "rows.csv")], {})


def test_invalid_message_is_rejected_alone():
    values = [*LISTS[:50], None, [1, None], "[3, 4]", [1, "a"], [[1]], 7]
    messages = [json.dumps({"a": {"v": value}, "n": 1}).encode() for value in values]
    batch = parse_messages(pa.array(messages), detect_message_format(messages, {}), ["a.v"])
    assert batch.table["a.v"].to_pylist() == [*LISTS[:50], None, [1, None], [3, 4]]
    assert batch.rejected["reason"].to_pylist() == ["'a.v' is not a list of numbers"] * 3


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ([1.0, 2.0, 3.0], "does not have 2 elements"),
        ([], "does not have 2 elements"),
        ([0.0, 0.0], "is a zero vector, which has no cosine distance"),
        ([math.inf, 1.0], "is infinite"),
        (5.0, "is not a list of numbers"),
        ("[1, a]", "is not a list of numbers"),
        ("[1,5; 2,5]", "is not a list of numbers"),
        ("[0.1 ... 0.2]", "is not a list of numbers"),
        ("1, 2", "is not a list of numbers"),
    ],
)
def test_invalid_vector_is_rejected_with_its_reason(value, reason):
    vectors, reasons = validate_vectors([np.array([3.0, 4.0]), value])
    assert (vectors.tolist(), reasons) == ([[0.6, 0.8]], [f"'v' {reason}"])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (None, [math.nan] * 2),
        (math.nan, [math.nan] * 2),
        ("N/A", [math.nan] * 2),
        ([None, 3.0], [math.nan, 0.5**0.5]),
        ("[nan, 3]", [math.nan, 0.5**0.5]),
        (" [ 3.\n 4e0] ", [0.6, 0.8]),
    ],
)
def test_missing_vectors_and_elements_are_accepted(value, expected):
    np.testing.assert_allclose(validate_vectors([value])[0], [expected])


def test_zero_vector_is_valid_under_the_euclidean_metric():
    vectors, reasons = validate_vectors([[0, 0], [3, 4]], "euclidean")
    assert (vectors.tolist(), reasons) == ([[0, 0], [3, 4]], [])


def test_only_lists_of_numbers_with_one_length_are_clustered_by_default():
    frame = pd.DataFrame(
        {"v": LISTS, "ids": [[1] * (1 + g) for g in GROUPS], "tags": [["a"]] * 600}
    )
    assert Clusterer().fit(frame).plan.columns == ["v"]
    with pytest.raises(ColumnError, match="only lists of numbers"):
        Clusterer(columns="tags").fit(frame)
    with pytest.raises(ColumnError, match="cannot be geodetic, categorical"):
        Clusterer(categorical="v").fit(frame)


def test_plot_of_a_long_vector_separates_its_clusters():
    trace = Clusterer().fit({"v": generate_vectors(600, 384)[0]}).plot().data[0]
    points = pd.DataFrame({"x": trace.x, "y": trace.y})
    deviations = points.groupby(np.array(trace.text)).std().drop("noise", errors="ignore")
    assert (deviations < 0.1 * points.std()).all(axis=None)


def test_vector_counts_as_one_feature_beside_a_column():
    random = np.random.default_rng(0)
    rows = {"x": random.normal(0, 50, 2000), "v": random.normal(size=(2000, 100))}
    x_axis, vector_axis = Clusterer().fit(rows).plan.grid.axes[:2]
    assert 50 / x_axis.width == pytest.approx(1 / vector_axis.width, rel=0.2)


def test_learn_one_copies_a_vector_that_the_caller_overwrites():
    vectors, groups = generate_vectors(14_000, 4)
    model, row = Clusterer(), {"v": np.empty(4)}
    for vector in vectors:
        row["v"][:] = vector
        model.learn_one(row)
    assert sorted(model.clusters["weight"].to_pylist()) == pytest.approx(
        sorted(np.bincount(groups)), rel=0.01
    )
