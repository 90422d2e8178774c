"""The health of real runs on the local engine, as their input and their process fail."""

import json
import logging
import resource
import time

import numpy as np
import pyarrow as pa
import pytest

import driftgrid
from driftgrid import errors
from driftgrid.jobs import health, health_log
from driftgrid.jobs.flink.rest_client import JobFailure, RemoteJob
from driftgrid.jobs.locking import lock_directory
from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.state import row_quality
from driftgrid.storage.run_directory import RunDirectory
from tests.services.processes import Process, find_free_port, wait_until
from tests.support import (
    COMMAND,
    add_watched_file,
    generate_blobs,
    read_job_status,
    run_cli,
    run_in_background,
)

PLAN = {"watch": True, "time": "t", "half_life": 2000, "every": 500, "checkpoint_interval": 0.2}


def generate_rows(index):
    """File `index` of a stream. Nine in ten values of `sparse` are missing."""
    x, y = generate_blobs(2000, [[0, 0], [12, 0], [0, 12]], seed=index)[0].T
    random = np.random.default_rng(index)
    sparse = pa.array(random.normal(size=2000), mask=random.random(2000) < 0.9)
    return pa.table({"t": 2000.0 * index + np.arange(2000), "x": x, "y": y, "sparse": sparse})


def get_reasons(out):
    return {reason["name"]: reason["message"] for reason in driftgrid.check_health(out).reasons}


@pytest.fixture
def stopped_run(tmp_path):
    add_watched_file(tmp_path / "in", "0", generate_rows(0))
    with run_in_background(tmp_path / "in", tmp_path / "out", PLAN) as wait_for_status:
        wait_for_status(lambda status: status["read"])
    return tmp_path / "out"


def test_each_fault_of_the_rows_is_named_logged_once_and_ends(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(row_quality, "RECENT_SECONDS", 0.0)
    monkeypatch.setattr(health_log, "_CHECK_INTERVAL_SECONDS", 0.0)
    caplog.set_level(logging.INFO, "driftgrid")
    source, out, indices = tmp_path / "in", tmp_path / "out", iter(range(100))
    add_watched_file(source, "0", generate_rows(next(indices)))

    def read_file(change=lambda table: table):
        index = next(indices)
        add_watched_file(source, str(index), change(generate_rows(index)))
        wait_for_status(lambda status: status["read"] == 2000 * (index + 1))
        report_time = read_job_status(out)["updated"]
        wait_for_status(lambda status: status["updated"] > report_time + 0.2)
        return get_reasons(out)

    with run_in_background(
        source, out, PLAN, columns="x,y,sparse", max_ahead=1e6
    ) as wait_for_status:
        assert read_file() == {}
        signals = driftgrid.check_health(out).signals
        assert signals["recent"]["missing_fractions"] == {"sparse": pytest.approx(0.9, abs=0.03)}
        assert 0 <= signals["report_age"] <= signals["snapshot_age"]

        for _ in range(2):
            reasons = read_file(
                lambda table: table.set_column(2, "y", pa.nulls(2000, pa.float64()))
            )
            assert [*reasons] == ["missing_values"]
            assert "'y' (100%, usually 0%)" in reasons["missing_values"]
        assert read_file() == {}

        reasons = read_file(lambda table: table.set_column(1, "x", pa.array(["?!"] * 2000)))
        assert "'x' is not a number (100%)" in reasons["rejected_rows"]
        assert driftgrid.check_health(out).signals["recent"]["rejected_fractions"] == {"x": 1}
        reasons = read_file(lambda table: table.rename_columns({"y": "y_new"}))
        assert "its file has no column 'y'" in reasons["rejected_rows"]
        assert [*read_file(lambda table: generate_rows(0))] == ["late_rows"]
        assert read_file() == {}

        offsets = np.where(np.arange(2000) == 700, 1e9, 0)
        read_file(lambda table: table.set_column(0, "t", [table["t"].to_numpy() + offsets]))
        wait_until(lambda: "wrong_clocks" in caplog.text, "the row's rejection", 30)
    names = [incident["name"] for incident in driftgrid.check_health(out).incidents]
    assert names == ["missing_values", "rejected_rows", "late_rows", "wrong_clocks"]
    assert [message.partition(":")[0] for message in caplog.messages] == [
        "Unhealthy (missing_values)",
        "Healthy again",
        "Unhealthy (rejected_rows)",
        "Unhealthy (late_rows)",
        "Recovered",
        "Healthy again",
        "Unhealthy (wrong_clocks)",
    ]
    assert [*get_reasons(out)] == ["job_stopped"]


def test_full_disk_and_killed_process_are_reasons_and_then_incidents(stopped_run, tmp_path):
    command = [*COMMAND, "run", "--resume", "--out", stopped_run]

    def wait_for_report(process):
        start_time = time.time()
        process.wait_until(lambda: read_job_status(stopped_run)["updated"] > start_time, "a report")

    with Process(command, tmp_path / "output.txt") as process:
        wait_for_report(process)
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (0, 0))
        assert process.popen.wait(60)
    result = run_cli("health", stopped_run, "--json", check=False)
    assert result.returncode == 1
    assert [r["name"] for r in json.loads(result.stdout)["reasons"]] == ["job_failed", "disk_full"]
    assert "No space left on device" in run_cli("status", stopped_run).stdout

    with Process(command, tmp_path / "output.txt") as process:
        wait_for_report(process)
    assert [*get_reasons(stopped_run)] == ["job_interrupted"]
    with run_in_background(None, stopped_run, resume=True):
        wait_until(lambda: not get_reasons(stopped_run), "the resumed job")
        lines = run_cli("health", stopped_run).stdout.splitlines()
    assert lines[0] == "Healthy (running)."
    assert [line.split()[3] for line in lines[2:]] == ["disk_full:", "job_restarted:"]


@pytest.mark.parametrize(
    ("seconds", "report_age", "expected"),
    [(30, 30, []), (90, 90, ["job_unresponsive"]), (400, 0, ["checkpoint_overdue"])],
)
def test_job_that_hangs_is_unhealthy(stopped_run, monkeypatch, seconds, report_age, expected):
    directory, now = RunDirectory(stopped_run), time.time() + seconds
    read_job_metadata(directory).save(directory, state="started")
    directory.write_json(
        "status.json", read_job_status(stopped_run) | {"updated": now - report_age}
    )
    monkeypatch.setattr(health.time, "time", lambda: now)
    with lock_directory(directory):
        assert [*get_reasons(stopped_run)] == expected


@pytest.mark.parametrize(
    ("state", "ages", "expected"),
    [
        ("RUNNING", [20], []),
        ("RESTARTING", [1], ["job_restarting"]),
        ("RUNNING", [50, 30, 10], ["restart_loop"]),
        ("RUNNING", [150, 130, 110], []),
        ("FAILED", [1], ["job_failed"]),
        (None, [], ["job_interrupted"]),
    ],
)
def test_failures_on_a_cluster_have_their_cause(stopped_run, monkeypatch, state, ages, expected):
    directory = RunDirectory(stopped_run)
    remote = {"state": "started", "embedded": False, "address": "127.0.0.1:1", "job_id": "a"}
    read_job_metadata(directory).save(directory, **remote)
    failures = [JobFailure(time.time() - age, "MemoryError: 8 GiB") for age in ages]
    monkeypatch.setattr(RemoteJob, "get_state", lambda self: state)
    monkeypatch.setattr(RemoteJob, "list_failures", lambda self: failures)
    result = driftgrid.check_health(stopped_run)
    assert [reason["name"] for reason in result.reasons] == expected
    assert len(result.incidents) == result.signals["restarts"] == len(ages)
    assert not ages or all("8 GiB" in r["message"] for r in [*result.reasons, *result.incidents])


def test_resume_is_refused_until_an_unreachable_job_is_known_to_be_dead(stopped_run):
    directory, address = RunDirectory(stopped_run), f"127.0.0.1:{find_free_port()}"
    remote = {"state": "started", "embedded": False, "address": address, "job_id": "a"}
    read_job_metadata(directory).save(directory, **remote)
    assert [*get_reasons(stopped_run)] == ["cluster_unreachable"]
    with pytest.raises(errors.ServiceUnavailableError, match="may still be running"):
        driftgrid.run(None, stopped_run, resume=True)
    assert read_job_metadata(directory).address == address
    driftgrid.stop(stopped_run, force=True)
    with run_in_background(None, stopped_run, resume=True):
        wait_until(lambda: not get_reasons(stopped_run), "the resumed job")


@pytest.mark.parametrize("name", ["input.json", "job.json"])
def test_newer_or_damaged_file_is_refused_by_name(stopped_run, name):
    text = (stopped_run / name).read_text()
    newer = json.dumps(json.loads(text) | {"version": 99, "new_key": 1})
    for content, error in (
        (newer, errors.FormatVersionError),
        (text[:30], errors.CorruptDataError),
    ):
        (stopped_run / name).write_text(content)
        with pytest.raises(error, match=name):
            driftgrid.run(None, stopped_run, resume=True)
        with pytest.raises(error, match=name):
            driftgrid.check_health(stopped_run)
