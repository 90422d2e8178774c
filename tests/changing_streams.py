"""Streams of three separate clusters whose scale or columns change, and what must follow."""

import numpy as np
import pyarrow as pa
from sklearn.metrics import adjusted_rand_score

from tests.support import generate_blobs

ROW_COUNT, CHANGE_ROW, HALF_LIFE = 40_000, 14_000, 2000
CENTERS = [(0, 0), (14, 0), (28, 0)]
REASONS = {
    "shrink": "the scale of 'x', 'y' shrank",
    "growth": "the scale of 'x', 'y' grew",
    "one_column": "the scale of 'y' shrank",
    "constant": "'x' started to vary",
    "number": "'z' appeared",
    "category": "'z' appeared",
}


def generate_stream(change, seed=0):
    """Return a table that has `change` from `CHANGE_ROW` on, and each row's cluster."""
    points, truth = generate_blobs(ROW_COUNT, CENTERS, seed)
    columns, is_early = dict(zip("xy", points.T, strict=True)), np.arange(ROW_COUNT) < CHANGE_ROW
    if change in ("shrink", "growth", "one_column"):
        points[CHANGE_ROW:, int(change == "one_column") :] *= 100 if change == "growth" else 0.01
    elif change == "constant":
        columns["x"] = 101_325 + columns["x"] * ~is_early
    elif change == "number":
        noise = np.random.default_rng(seed + 1).normal(size=ROW_COUNT)
        columns["z"] = pa.array(14 * truth + noise, mask=is_early)
    elif change == "category":
        columns["z"] = pa.array(np.array(["a", "b", "c"])[truth], mask=is_early)
    return pa.table(columns), truth


def split_stream(table, size):
    """Return batches of `size` rows, each without the columns that are empty in it."""
    batches = [table.slice(start, size) for start in range(0, len(table), size)]
    return [
        batch.select([name for name in table.column_names if batch[name].null_count < len(batch)])
        for batch in batches
    ]


def compute_expected_weight(row_count):
    return (2 ** (-np.arange(row_count) / HALF_LIFE)).sum()


def assert_clusters_found(model, table, truth):
    assert adjusted_rand_score(truth[-2000:], model.predict(table[-2000:])) > 0.95
