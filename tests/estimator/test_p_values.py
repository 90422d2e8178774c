"""A `Clusterer`'s p-values and alerts."""

import numpy as np
import pandas as pd
import pytest

from driftgrid import Clusterer
from driftgrid.errors import ConfigurationError
from driftgrid.pipeline.prediction import RejectedRowsWarning
from tests.support import generate_blobs


def generate_rows(row_count, seed=0):
    return pd.DataFrame(generate_blobs(row_count, [[0, 0], [12, 0]], seed)[0], columns=["x", "y"])


def query_then_learn(model, rows, batch_size=1000):
    p_values = []
    for start in range(0, len(rows), batch_size):
        p_values.append(model.outlier_p_value(rows[start : start + batch_size]))
        model.partial_fit(rows[start : start + batch_size])
    return np.concatenate(p_values)


def assert_calibrated(p_values):
    for rate in (0.1, 0.01, 0.001):
        assert rate / 2 <= np.mean(p_values <= rate) <= 2 * rate


def test_fresh_rows_have_uniform_p_values_after_fit():
    model = Clusterer().fit(generate_rows(40_000))
    assert_calibrated(model.outlier_p_value(generate_rows(50_000, seed=1)))


@pytest.mark.parametrize(("half_life", "drift"), [(None, 0), (500, 0), (1000, 1e-3)])
def test_stream_has_uniform_p_values(half_life, drift):
    rows = generate_rows(50_000)
    rows["y"] += drift * rows.index
    p_values = query_then_learn(Clusterer(half_life=half_life), rows)
    assert np.isnan(p_values[:1000]).all()
    assert_calibrated(p_values[10_000:])


def test_row_that_is_repeated_at_coarse_times_has_a_high_p_value():
    rows = generate_rows(200_000).assign(t=np.arange(200_000) // 20_000)
    rows.loc[::3, ["x", "y"]] = 40
    p_values = query_then_learn(Clusterer(time="t", half_life=3), rows, 20_000)[21_000:]
    assert_calibrated(p_values)
    assert p_values[::3].min() > 0.1


def test_lasting_fault_keeps_low_p_values_until_it_is_learned():
    rows = generate_rows(40_000)
    rows.loc[15_000:, "y"] += 15
    p_values = query_then_learn(Clusterer(half_life=4000), rows)
    assert p_values[15_000:19_000].max() <= 0.001
    assert np.mean(p_values[25_000:] <= 0.001) < 0.005


def test_loaded_model_gives_the_same_p_values(tmp_path):
    rows, model = generate_rows(15_000), Clusterer(half_life=3000)
    query_then_learn(model, rows[:12_000])
    model.save(tmp_path / "model")
    results = [
        query_then_learn(m, rows[12_000:]) for m in (Clusterer.load(tmp_path / "model"), model)
    ]
    np.testing.assert_array_equal(*results)


def test_alerts_have_their_reasons_time_and_kept_columns():
    rows = generate_rows(3000).assign(t=range(3000), device="a")
    model = Clusterer(time="t", keep="device", alert_rate="0.1%")
    assert not len(model.find_alerts(rows))
    model.partial_fit(rows)
    query = [{"x": x, "y": y, "t": 3000, "device": "b"} for x, y in [(0, 0), ("x", 0), (12, 30)]]
    with pytest.warns(RejectedRowsWarning):
        (alert,) = model.find_alerts(query).to_pylist()
    assert (alert["row"], alert["t"], alert["device"], alert["columns"]) == (2, 3000, "b", ["y"])
    assert alert["reasons"][0]["actual"] == "30"
    assert not len(model.find_alerts([{"x": 0, "y": 0}]))
    with pytest.raises(ConfigurationError, match="alert_rate"):
        Clusterer().fit(rows).find_alerts(rows)
