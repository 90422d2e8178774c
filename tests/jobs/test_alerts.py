"""Scores by the previous snapshot, their p-values, and the alerts of a run."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from driftgrid import Run
from driftgrid.errors import ConfigurationError, RunStateError
from tests.support import (
    add_watched_file,
    assert_same_table,
    generate_blobs,
    run_in_background,
    run_job,
)

SETTINGS = {"time": "t", "half_life": 4000, "every": 1000, "alert_rate": 0.002}
ROW_COUNT, FAULT = 30_000, slice(20_300, 24_000)


def generate_table(row_count=ROW_COUNT, seed=0):
    points = generate_blobs(row_count, [[0, 100], [12, 100]], seed)[0]
    points[FAULT, 1] += 15
    times = np.arange(1, row_count + 1)
    return pa.table({"t": times, "x": points[:, 0], "y": points[:, 1], "id": times - 1})


def run_table(table, directory, *layers, **options):
    directory.mkdir(exist_ok=True)
    pq.write_table(table, directory / "rows.parquet", row_group_size=3500)
    return run_job(directory / "rows.parquet", directory / "out", *layers, **options)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return run_table(generate_table(), tmp_path_factory.mktemp("alerts"), SETTINGS, keep="id")


def test_alerts_are_the_labels_with_a_low_p_value(expected):
    labels, columns = expected.labels, ["row", "outlier_score", "outlier_p_value", "id"]
    selected = labels.filter(pc.less_equal(labels["outlier_p_value"], SETTINGS["alert_rate"]))
    assert expected.alerts.select(columns) == selected.select(columns)
    assert 20 <= np.count_nonzero(expected.alerts["row"].to_numpy() < FAULT.start) <= 80


def test_lasting_fault_is_alerted_throughout_with_its_cause(expected):
    alerts = {alert["row"]: alert for alert in expected.alerts.to_pylist()}
    assert {*range(ROW_COUNT)[FAULT]} <= alerts.keys()
    alert, row = alerts[FAULT.stop - 1], generate_table().slice(FAULT.stop - 1).to_pylist()[0]
    assert (alert["time"], alert["columns"][0]) == (row["t"], "y")
    assert json.loads(alert["record"]) == {"x": row["x"], "y": row["y"]}
    assert float(alert["reasons"][0]["actual"]) == pytest.approx(row["y"], abs=0.1)
    assert float(alert["reasons"][0]["usual"]) == pytest.approx(100, abs=4)


def test_score_is_that_of_a_run_that_ends_before_the_row(expected, tmp_path):
    table = generate_table()
    earlier = run_table(table[:21_000], tmp_path, SETTINGS, columns="x,y")
    scores = expected.labels["outlier_score"].to_numpy()[21_000:22_000]
    np.testing.assert_allclose(earlier.outlier_score(table[21_000:22_000]), scores, rtol=1e-9)
    assert not len(earlier.labels)


def test_row_order_and_parallelism_do_not_change_the_alerts(expected, tmp_path):
    table = generate_table().take(np.random.default_rng(0).permutation(ROW_COUNT))
    run = run_table(table, tmp_path, SETTINGS, keep="id", parallelism=2)
    assert_same_table(*(r.alerts.drop_columns("row").sort_by("id") for r in (run, expected)))


@pytest.mark.parametrize("options", [{}, {"labels": True}, {"label_at_once": True}])
def test_live_run_gives_the_alerts_of_the_file_before_their_snapshot(expected, tmp_path, options):
    """It has its own grid, and is resumed in the middle of a period."""
    table, source, out = generate_table().drop_columns("id"), tmp_path / "in", tmp_path / "out"
    first = [SETTINGS, options, {"watch": True, "checkpoint_interval": 0.1}]
    for start, stop, layers in ((0, 9500, first), (9500, 20_600, [])):
        add_watched_file(source, f"{start:05}", table[start:stop])
        with run_in_background(source, out, *layers, resume=not layers) as wait_for_status:
            wait_for_status(lambda status, stop=stop: status["read"] == stop)
    run, alerts = Run(out), expected.alerts.drop_columns("id")
    assert run.snapshots["time"][-1].as_py() == 20_000
    assert_same_table(run.alerts, alerts.filter(pc.less(alerts["row"], 20_600)))
    assert len(run.labels) == {"labels": 20_000, "label_at_once": 20_600}.get(*options or [""], 0)
    assert bool([*out.glob(".work/spool/*")]) == ("labels" in options)


def test_single_snapshot_ranks_each_row_among_all(tmp_path):
    table = generate_table(5000).select(["x", "y"])
    run = run_table(table, tmp_path, alert_rate="1%", labels=True)
    assert 48 <= len(run.alerts) <= 50
    assert run.count_alerts()["alerts"].to_pylist() == [len(run.alerts)]


def test_first_snapshot_of_one_row_raises_no_false_alerts(tmp_path):
    table = generate_table(12_000).set_column(0, "t", [np.arange(12_000)])
    run = run_table(table, tmp_path, SETTINGS, alert_rate=0.01, columns="x,y")
    assert run.snapshots["rows"][0].as_py() == 1
    assert 55 <= len(run.alerts) <= 220


def test_row_that_is_repeated_at_coarse_times_is_typical(tmp_path):
    points = generate_blobs(200_000, [[10, 10]])[0]
    points[::3] = 0
    table = pa.table({"t": np.arange(200_000) // 20_000 + 1, "x": points[:, 0], "y": points[:, 1]})
    run = run_table(table, tmp_path, SETTINGS, half_life=3, every=1, labels=True)
    assert 200 <= len(run.alerts) <= 800
    assert run.labels["outlier_score"].to_numpy()[::3].max() < 2


def test_empty_snapshot_scores_null(tmp_path):
    times = np.arange(1, 6001) + 10**7 * (np.arange(6000) >= 3000)
    table = generate_table(6000).set_column(0, "t", [times])
    labels = run_table(table, tmp_path, SETTINGS, keep="id").labels
    for name in ("outlier_score", "outlier_p_value"):
        assert np.flatnonzero(labels[name].is_null()).tolist() == [*range(3000, 4000)]


def test_kept_columns_do_not_replace_those_of_an_alert(tmp_path):
    table = generate_table(3000).append_column("record", [["a"] * 3000])
    run = run_table(table, tmp_path, SETTINGS, columns="x,y", keep="record", alert_rate=0.1)
    for rows in (run.alerts, run.outlier_rows()):
        assert {*rows["record_input"].to_pylist()} == {"a"}
        assert json.loads(rows["record"][0].as_py()).keys() == {"x", "y"}
    assert "record" in run.labels.column_names


def test_latest_alerts_and_counts_agree_with_the_table(expected):
    alerts = expected.alerts
    assert expected.read_latest_alerts(7) == alerts[-7:]
    ends, counts = np.unique(-(-alerts["time"].to_numpy() // 1000) * 1000, return_counts=True)
    assert expected.count_alerts().to_pydict() == {"time": [*ends], "alerts": [*counts]}


def test_retention_deletes_old_alerts(expected, tmp_path):
    run = run_table(generate_table(), tmp_path, SETTINGS, keep="id", retention=7000)
    assert run.snapshots["time"][0].as_py() == 23_000
    assert run.alerts == expected.alerts.filter(pc.greater(expected.alerts["time"], 22_000))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alert_rate": 0}, "alert_rate"),
        ({"alert_rate": "100%"}, "alert_rate"),
        ({"alert_rate": "often"}, "alert_rate"),
        ({"kafka": {"alerts_topic": "a", "sink_servers": "localhost:1"}}, "needs --alert-rate"),
        ({"kafka": {"alerts_delivery": "at-least-once"}}, "needs --set kafka.alerts_topic"),
        (
            {"alert_rate": 0.1, "kafka": {"alerts_topic": "a", "sink_servers": "localhost:1"}},
            "alerts_delivery=at-least-once",
        ),
    ],
)
def test_invalid_alert_settings_are_refused(tmp_path, options, message):
    with pytest.raises(ConfigurationError, match=message):
        run_table(generate_table(500), tmp_path, **options)


def test_alert_rate_can_change_on_resume_if_rows_were_scored(tmp_path):
    table, source = generate_table(8000), tmp_path / "in"
    add_watched_file(source, "0", table[:4000])
    plan = {"time": "t", "every": 1000, "half_life": 4000, "columns": "x,y", "watch": True}
    for name, options in (("scored", {"alert_rate": 0.001}), ("unscored", {})):
        with run_in_background(source, tmp_path / name, plan, options) as wait_for_status:
            wait_for_status(lambda status: status["read"] == 4000)
    with pytest.raises(RunStateError, match="'alert_rate' differs"):
        run_job(None, tmp_path / "unscored", resume=True, alert_rate=0.1)
    add_watched_file(source, "1", table[4000:])
    with run_in_background(None, tmp_path / "scored", resume=True, alert_rate=0.1) as wait:
        wait(lambda status: status["read"] == 8000)
    assert 200 <= len(Run(tmp_path / "scored").alerts) <= 800
