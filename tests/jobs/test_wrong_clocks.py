"""Stream time on the local engine. `tests.services.fault_scenario` has wrong clocks on Flink."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Run
from driftgrid.state.row_quality import FUTURE_TIME_REASON
from driftgrid.storage.tables import to_json_lines
from tests.support import add_watched_file, assert_same_run, run_in_background, run_job
from tests.wrong_clocks import DAY, draw_clock_errors, generate_stream, shift_times

_PLAN = {"columns": "x,y", "time": "time", "half_life": "1m", "every": "30s"}
_LIVE = {"checkpoint_interval": 0.2, "idle_timeout": 1}


def to_table(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


def run_file(frame, path, **options):
    frame.to_parquet(path.with_suffix(".parquet"))
    return run_job(path.with_suffix(".parquet"), path, **options)


def assert_same_clusters(actual, expected, rows):
    assert actual.snapshots["time"][0] == expected.snapshots["time"][0]
    assert actual.snapshots["clusters"][-1].as_py() == 3
    assert adjusted_rand_score(actual.predict(rows), expected.predict(rows)) >= 0.99


def assert_rejected(run, is_wrong):
    assert sorted(run.rejected["row"].to_pylist()) == np.flatnonzero(is_wrong).tolist()
    assert set(run.rejected["reason"].to_pylist()) <= {FUTURE_TIME_REASON}


@pytest.mark.parametrize("seed", range(2))
def test_wrong_clocks_in_a_file_leave_the_clusters_and_the_default_schedule(tmp_path, seed):
    frame, _ = generate_stream(20_000, seed)
    errors = draw_clock_errors(len(frame), np.random.default_rng(seed), min_error=3600)
    options = {"columns": "x,y", "time": "time"}
    expected = run_file(frame, tmp_path / "clean", **options)
    actual = run_file(shift_times(frame, errors), tmp_path / "wrong", **options)
    assert_same_clusters(actual, expected, frame[-2000:])
    assert_rejected(actual, errors > 0)
    assert actual.snapshots["rows"][-1].as_py() == np.count_nonzero(errors <= 0)


@pytest.mark.parametrize("seed", range(2, 5))
def test_wrong_clocks_in_a_watched_directory_leave_the_clusters(tmp_path, seed):
    frame, random = generate_stream(20_000, seed)[0], np.random.default_rng(seed)
    errors = draw_clock_errors(len(frame), random, min_error=3600)
    errors[-100:] = 0
    table, out = to_table(shift_times(frame, errors)), tmp_path / "out"
    edges = [5000, *np.sort(random.choice(range(5001, 20_000), 20, False)), 20_000]
    add_watched_file(tmp_path / "in", "0", table[:5000])
    with run_in_background(tmp_path / "in", out, _PLAN, _LIVE, watch=True) as wait_for_status:
        wait_for_status(lambda status: status["read"])
        for start, stop in itertools.pairwise(edges):
            add_watched_file(tmp_path / "in", f"{start:05}", table[start:stop])
        status = wait_for_status(lambda status: status["read"] == 20_000 and status)
    actual = Run(out)
    assert_same_clusters(actual, run_file(frame, tmp_path / "clean", **_PLAN), frame[-2000:])
    assert_rejected(actual, errors > 0)
    assert actual.snapshots["rows"][-1].as_py() + status["waiting"] == np.count_nonzero(errors <= 0)
    assert status["late"] <= np.count_nonzero(errors < 0)


def test_real_gap_in_small_files_gives_the_result_of_one_file_across_a_restart(tmp_path):
    frame = shift_times(generate_stream(6000)[0], DAY * (np.arange(6000) >= 4000))
    expected = run_file(frame, tmp_path / "file", **_PLAN, keep="id")
    table, source, out = to_table(frame), tmp_path / "in", tmp_path / "out"
    add_watched_file(source, "0", table[:4000])
    options = {"spec": tmp_path / "file" / "spec.toml", "watch": True}
    with run_in_background(source, out, _LIVE, **options) as wait_for_status:
        for index in range(4000, 4010):
            add_watched_file(source, str(index), table[index : index + 1])
        wait_for_status(lambda status: status["read"] == 4010)
    add_watched_file(source, "4010", table[4010:])
    with run_in_background(None, out, resume=True) as wait_for_status:
        wait_for_status(lambda status: status["snapshots"] == len(expected.snapshots) - 1)
    assert_same_run(Run(out), expected, is_unbounded=True, by="id")


def test_device_that_is_ahead_within_max_ahead_makes_no_row_late(tmp_path):
    table = to_table(shift_times(generate_stream(12_000)[0], 60 * (np.arange(12_000) % 20 == 0)))
    add_watched_file(tmp_path / "in", "0", table[:2001])
    with run_in_background(tmp_path / "in", tmp_path / "out", _PLAN, _LIVE, watch=True) as wait:
        for start in range(2001, 12_000, 1000):
            add_watched_file(tmp_path / "in", f"{start:05}", table[start : start + 1000])
        status = wait(lambda status: status["read"] == 12_000 and status)
    assert (status["late"], status["rejected"]) == (0, 0)
    assert status["snapshots"] >= 19


@pytest.mark.kafka
@pytest.mark.parametrize("has_own_partition", [False, True])
def test_device_an_hour_ahead_is_rejected_from_kafka(broker, tmp_path, has_own_partition):
    frame, is_wrong = generate_stream(12_000)[0], np.arange(12_000) % 20 == 7
    lines = to_json_lines(to_table(shift_times(frame, 3600 * is_wrong)))
    partitions = np.where(is_wrong & has_own_partition, 3, np.arange(12_000) % 3)
    topic, out = broker.create_topic(4), tmp_path / "out"
    broker.send_messages(topic, lines[:6000], partitions[:6000])
    with run_in_background(broker.get_url(topic), out, _PLAN, _LIVE) as wait_for_status:
        wait_for_status(lambda status: status["snapshots"])
        broker.send_messages(topic, lines[6000:], partitions[6000:])
        # The last wrong row of each partition may await more votes.
        wait_for_status(lambda status: status["rejected"] >= 597 and status["snapshots"] >= 19)
    run = Run(out)
    assert set(run.rejected["reason"].to_pylist()) == {FUTURE_TIME_REASON}
    assert len(run.rejected) <= 600
    assert run.snapshots["time"][-1].as_py().replace(tzinfo=None) <= frame["time"].max()
    assert run.snapshots["clusters"][-1].as_py() == 3


@pytest.mark.kafka
def test_half_of_the_rows_a_day_behind_do_not_outvote_the_other_partition(broker, tmp_path):
    partitions = np.arange(8000) % 2
    frame = shift_times(generate_stream(8000)[0], -DAY * partitions)
    topic, out = broker.create_topic(2), tmp_path / "out"
    broker.send_messages(topic, to_json_lines(to_table(frame)), partitions)
    end_time = frame["time"].max().timestamp() - 30
    with run_in_background(broker.get_url(topic), out, _PLAN, _LIVE) as wait_for_status:
        status = wait_for_status(lambda s: (s["next_snapshot"] or 0) >= end_time and s)
    assert (status["read"], status["rejected"]) == (8000, 0)
