"""Parquet column types and physical layouts."""

from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Clusterer
from tests.support import assert_same_run, assert_same_table, run_job

ROWS = np.arange(200)
GROUPS = ROWS % 2


def test_each_arrow_type_gets_expected_role(tmp_path):
    columns = {
        "day": [date(2024, 1, 1) + timedelta(days=int(row)) for row in ROWS],
        "price": [Decimal("1.25") + 10 * int(group) for group in GROUPS],
        "small": GROUPS.astype(np.uint8),
        "wait": pa.array(GROUPS * 60_000, pa.duration("ms")),
        "at": [{"x": 5.0 * group} for group in GROUPS],
        "ok": GROUPS == 1,
        "kind": pa.array(["a", "b"] * 100, pa.large_string()).dictionary_encode(),
        "tags": [[1, 2], [3]] * 100,
        "nothing": pa.nulls(200),
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    actual = run_job(tmp_path / "rows.parquet", tmp_path / "out", time="day")
    assert actual.spec.categorical == ["ok", "kind"]
    centers = sorted(actual.at()["centre"].to_pylist(), key=lambda center: center["price"])
    expected = {"price": 11.25, "small": 1, "wait": 60, "at.x": 5}
    assert (len(centers), centers[1]) == (2, pytest.approx(expected, rel=1e-3))


DIGITS = pa.array(["7", "8", None, "7"] * 50)
WORDS = pa.array(["north", "süd", None, "north"] * 50)
PRICES = pa.array([Decimal("1.25"), Decimal("11.25")] * 100, pa.decimal128(6, 2))
FLAGS = pa.array(GROUPS, pa.int8())
# Each column in a type that Arrow's kernels do not accept, and in the equivalent plain type.
LAYOUTS = {
    "string_view": (WORDS.cast(pa.string_view()), WORDS),
    "numbers in a string_view": (DIGITS.cast(pa.string_view()), DIGITS),
    "binary_view": (WORDS.cast(pa.binary()).cast(pa.binary_view()), WORDS.cast(pa.binary())),
    "json": (DIGITS.cast(pa.json_()), DIGITS),
    "json in a view": (DIGITS.cast(pa.string_view()).cast(pa.json_(pa.string_view())), DIGITS),
    "bool8": (FLAGS.cast(pa.bool8()), FLAGS),
    "decimal32": (PRICES.cast(pa.decimal32(6, 2)), PRICES),
    "decimal64": (PRICES.cast(pa.decimal64(6, 2)), PRICES),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("settings", [{}, {"categorical": "c"}, {"keep": "c,in.c,list"}], ids=str)
def test_column_layout_does_not_change_run(layout, settings, tmp_path):
    runs = []
    for index, column in enumerate(LAYOUTS[layout]):
        nested = {
            "in": pa.StructArray.from_arrays([column], ["c"]),
            "list": pa.ListArray.from_arrays(np.arange(201), column),
        }
        source = tmp_path / f"{index}.parquet"
        pq.write_table(pa.table({"x": GROUPS * 5.5, "c": column, **nested}), source)
        runs.append(run_job(source, tmp_path / str(index), settings, labels=True))
    assert "c" in [*runs[0].spec.columns, *runs[0].spec.keep]
    assert_same_run(*runs)
    assert_same_table(runs[0].labels, runs[1].labels)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_column_layout_does_not_change_model(layout):
    tables = [pa.table({"x": GROUPS * 5.5, "c": column}) for column in LAYOUTS[layout]]
    actual, expected = (Clusterer().fit(table) for table in tables)
    assert actual.plan.columns == ["x", "c"]
    assert_same_table(actual.clusters, expected.clusters)
    np.testing.assert_array_equal(actual.labels_, expected.labels_)


def test_pandas_index_is_excluded(tmp_path):
    frame = pd.DataFrame({"x": GROUPS * 5.5}).sample(150, random_state=0)
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv")
    for extension in ("parquet", "csv"):
        assert run_job(tmp_path / f"rows.{extension}", tmp_path / extension).spec.columns == ["x"]


def test_files_with_different_column_types_are_read_together(tmp_path):
    (source := tmp_path / "in").mkdir()
    for name, values in {"a": GROUPS, "b": GROUPS + 0.5, "c": ["2", "broken"]}.items():
        pq.write_table(pa.table({"x": values}), source / f"{name}.parquet")
    actual = run_job(source, tmp_path / "out")
    assert actual.totals()["sum"].to_pylist() == [302]
    assert actual.rejected["row"].to_pylist() == [401]


@pytest.mark.parametrize("first", range(3))
def test_times_and_categories_may_be_stored_differently_in_each_file(first, tmp_path):
    (source := tmp_path / "in").mkdir()
    times = pd.date_range("2024-01-01", periods=200, freq="h")
    tables = [
        {"t": times, "kind": ["1", "2"] * 100},
        {"t": times.astype(str), "kind": pa.nulls(200)},
        {"t": times.tz_localize("UTC").as_unit("ms"), "kind": GROUPS + 1},
    ]
    for index, columns in enumerate(tables):
        pq.write_table(
            pa.table({**columns, "x": GROUPS}), source / f"{(index - first) % 3}.parquet"
        )
    actual = run_job(source, tmp_path / "out", time="t", labels=True)
    assert len(actual.labels) == 600
    assert actual.snapshots["time"][-1].as_py() == times[-1].tz_localize("UTC")


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_keep_columns_preserve_all_digits(extension, tmp_path):
    frame = pd.DataFrame({"x": GROUPS * 5.5, "key": 2**53 + 1 + ROWS, "zip": "00123"})
    getattr(frame, f"to_{extension}")(tmp_path / f"rows.{extension}", index=False)
    labels = run_job(tmp_path / f"rows.{extension}", tmp_path / "out", keep="key,zip").labels
    assert labels["key"].to_pylist() == frame["key"].tolist()
    assert labels["zip"].to_pylist() == frame["zip"].tolist()
