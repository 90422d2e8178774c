"""Groups of outlier cells."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.generated import generate_blobs
from driftgrid import Clusterer
from driftgrid.analysis.outlier_groups import find_outlier_groups
from driftgrid.estimator.online_model import OnlineModel
from driftgrid.features.rows import Rows


@pytest.fixture
def random():
    return np.random.default_rng(5)


def test_groups_name_their_columns_and_growing_group_is_emerging(random):
    old = random.normal((0, 30, 0), 0.1, (20, 3))
    first = np.vstack([random.normal(size=(5_000, 3)), old])
    second = np.vstack([random.normal(size=(500, 3)), random.normal((0, 0, -30), 0.1, (20, 3))])
    spec = Clusterer().fit(pd.DataFrame(first, columns=[*"abc"])).plan
    model, snapshots = OnlineModel(spec), []
    for part in (first, second):
        times = model.row_count + np.arange(1.0, len(part) + 1)
        model.learn_rows(Rows(part.T.copy(), np.empty((0, len(part)), np.int64), times, {}))
        snapshots.append(model.get_snapshot())
    groups = find_outlier_groups(spec, snapshots[1], snapshots[0]).to_pylist()[:2]
    assert {(*row["columns"], row["weight"], row["emerging"]) for row in groups} == {
        ("b", 20, False),
        ("c", 20, True),
    }
    reasons = {row["columns"][0]: row["reasons"][0] for row in groups}
    assert float(reasons["b"]["actual"]) == pytest.approx(30, abs=0.5)
    assert float(reasons["b"]["usual"]) == pytest.approx(0, abs=1)
    last_times = {row["columns"][0]: row["last_seen"] for row in groups}
    assert 5_000 < last_times["b"] <= 5_020 and 5_520 < last_times["c"] <= 5_540


def test_cells_date_a_group_that_the_sample_lacks(random):
    rows = random.normal(size=(60_000, 2))
    rows[30_000] = 50
    model = Clusterer(half_life=20_000).fit(rows)._get_model()
    (group,) = find_outlier_groups(model.spec, model.get_snapshot(), None).to_pylist()[:1]
    assert group["last_seen"] == pytest.approx(30_001, abs=1)


def test_scattered_background_is_not_one_outlying_group(random):
    rows, truth = generate_blobs(random, 3, 2, 25, 20_000, noise=0.1)
    model = Clusterer().fit(rows)._get_model()
    groups = find_outlier_groups(model.spec, model.get_snapshot(), None)
    assert 0 < groups["weight"].to_numpy().max() < np.count_nonzero(truth < 0) / 4


def test_fault_in_one_column_is_one_group(random):
    rows = pd.DataFrame(random.normal(size=(5_000, 8)), columns=[*"abcdefgh"])
    rows.loc[:59, "c"] = 15
    model = Clusterer().fit(rows)._get_model()
    groups = find_outlier_groups(model.spec, model.get_snapshot(), None).to_pylist()
    largest = max(groups, key=lambda group: group["weight"])
    assert largest["columns"] == ["c"] and 50 <= largest["weight"] <= 60
