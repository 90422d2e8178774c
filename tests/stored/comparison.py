"""Comparison of this release's tables with those that an earlier release got from the same rows."""

import numpy as np
import pyarrow as pa

from tests.support import assert_same_table

# The input's discs have a radius of 3, and their centers are at least 30 apart.
MAX_CENTER_DISTANCE = 3
# A disc with less weight than this is fading or being born, so either release may omit it.
MIN_SHARE = 0.1
MIN_LABEL_AGREEMENT = 0.95


def assert_stored_table(actual, expected):
    """Equal in the stored columns, and null in those that were added since."""
    for name in set(actual.column_names) - set(expected.column_names):
        assert actual[name].null_count == len(actual), name
    assert_same_table(actual.select(expected.column_names), expected)


def assert_equivalent_tables(tables, expected_tables, *, is_exact, has_same_grid=True):
    """Unless `is_exact`, the method or the grid may differ, and clusters match approximately."""
    assert tables.keys() == expected_tables.keys()
    for name, expected in expected_tables.items():
        if "distinctive" in expected.column_names:  # its phrases have changed since 0.1.0
            expected = expected.drop_columns("distinctive")
        if "outlier_score" in expected.column_names:  # so has its definition
            expected = expected.drop_columns("outlier_score")
            assert (tables[name]["outlier_score"].to_numpy() > 0).all()
        if name == "outlier_rows":
            assert len(tables[name]) == len(expected)  # other rows have the highest scores
            continue
        actual = tables[name].select(expected.column_names)
        if is_exact or name in ("rejected", "totals", "span_totals"):
            assert_same_table(actual, expected)
        elif name == "snapshots":
            names = ["time", "rows", "rejected", *(["cells", "level"] if has_same_grid else [])]
            assert_same_table(actual.select(names), expected.select(names))
        elif name == "cells" and has_same_grid:
            assert_same_table(sort_cells(actual), sort_cells(expected))
        elif "centre" in expected.column_names:
            assert_clusters_found(actual, expected)
            assert_clusters_found(expected, actual)
        elif name == "labels" or name.endswith("predictions"):
            assert_same_labels(actual, expected)


def sort_cells(cells):
    cells = cells.drop_columns("cluster").flatten()
    return cells.sort_by([(name, "ascending") for name in cells.column_names if name != "weight"])


def assert_clusters_found(actual, expected):
    """Each heavy cluster of `expected` is in `actual`, at its time and with its id."""
    centers = {(row.get("time"), row["id"]): row["centre"] for row in actual.to_pylist()}
    for row in expected.to_pylist():
        if row["share"] >= MIN_SHARE:
            center = centers[row.get("time"), row["id"]]
            assert all(abs(center[a] - row["centre"][a]) < MAX_CENTER_DISTANCE for a in "xy")


def assert_same_labels(actual, expected):
    assert actual.drop_columns("cluster") == expected.drop_columns("cluster")
    is_equal = np.equal(*(pa.array(table["cluster"]) for table in (actual, expected)))
    assert is_equal.sum() >= MIN_LABEL_AGREEMENT * len(expected)
