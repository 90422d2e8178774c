"""Following a job on a cluster that misbehaves."""

from types import SimpleNamespace
from unittest import mock
from urllib.error import HTTPError

import pytest

from driftgrid.errors import JobFailedError, WaitTimeoutError
from driftgrid.jobs.flink import supervision
from driftgrid.jobs.flink.rest_client import JobFailure, RemoteJob
from driftgrid.jobs.flink.submission import Submission
from driftgrid.storage.run_directory import RunDirectory


@pytest.fixture
def remote_job(monkeypatch):
    for name in ("_CHECK_INTERVAL", "_SAVEPOINT_RETRY_DELAY"):
        monkeypatch.setattr(supervision, name, 0.0)
    remote_job = mock.create_autospec(RemoteJob, instance=True)
    remote_job.get_state.return_value = "RUNNING"
    remote_job.list_failures.return_value = []
    return remote_job


def supervise_job(remote_job, directory, *, is_stopping=False, record_restart=None):
    job = SimpleNamespace(directory=RunDirectory(directory))
    submission = Submission(remote_job, None)
    return supervision.supervise_job(job, submission, lambda: is_stopping, record_restart)


def test_unreachable_cluster_times_out(remote_job, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "_UNREACHABLE_TIMEOUT", 0.3)
    remote_job.get_state.side_effect = ConnectionRefusedError
    with pytest.raises(WaitTimeoutError, match="to respond"):
        supervise_job(remote_job, tmp_path)


def test_failing_savepoints_time_out(remote_job, tmp_path, monkeypatch):
    monkeypatch.setattr(supervision, "SAVEPOINT_TIMEOUT", 0.3)
    remote_job.stop_with_savepoint.return_value = False
    with pytest.raises(WaitTimeoutError, match="a savepoint"):
        supervise_job(remote_job, tmp_path, is_stopping=True)


def test_retryable_failure_is_logged_once_and_a_fatal_one_cancels(remote_job, tmp_path, caplog):
    traces = ["OSError: disk full"] * 2 + ["driftgrid.errors.InputError: a.csv changed."]
    failures = [JobFailure(*entry) for entry in enumerate(traces)]
    remote_job.list_failures.side_effect = [failures[:1], failures[:2], failures[:2], failures]
    restarts = []
    with pytest.raises(JobFailedError, match=r"would not help\. a\.csv changed\."):
        supervise_job(remote_job, tmp_path, record_restart=restarts.append)
    assert restarts == failures[:2]
    assert caplog.text.count("restarting the job from its last checkpoint. OSError") == 1
    remote_job.cancel_job.assert_called_once()


@pytest.mark.parametrize("request_name", ["stop_with_savepoint", "trigger_checkpoint"])
def test_refused_request_is_retried_after_a_delay_and_hides_no_failure(
    remote_job, tmp_path, monkeypatch, request_name
):
    events, is_stopping = [], request_name == "stop_with_savepoint"

    def refuse_request(*arguments, **keywords):
        events.append("request")
        raise HTTPError("", 409, "Conflict", None, None)

    getattr(remote_job, request_name).side_effect = refuse_request
    remote_job.list_failures.side_effect = [[], [], [JobFailure(0, "ImportError: numba")]]
    monkeypatch.setattr(supervision, "_SAVEPOINT_RETRY_DELAY", "delay")
    monkeypatch.setattr(supervision.time, "sleep", events.append)
    monkeypatch.setattr(supervision, "_is_last_snapshot_published", lambda job: not is_stopping)
    with pytest.raises(JobFailedError, match="ImportError: numba"):
        supervise_job(remote_job, tmp_path, is_stopping=is_stopping)
    assert events == [0.2, "request", *["delay"] * is_stopping] * 2 + [0.2]
