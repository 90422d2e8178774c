"""Following a submitted job until it finishes, fails or is stopped."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.error import HTTPError

from driftgrid.errors import JobFailedError, WaitTimeoutError
from driftgrid.jobs.flink.checkpoints import SAVEPOINTS_DIRECTORY, find_restore_point
from driftgrid.jobs.flink.failures import find_root_cause
from driftgrid.jobs.flink.rest_client import (
    SAVEPOINT_TIMEOUT,
    TERMINAL_STATES,
    JobFailure,
    RemoteJob,
)
from driftgrid.jobs.flink.snapshot_backlog import SnapshotBacklog
from driftgrid.jobs.flink.submission import Submission, get_log_path
from driftgrid.pipeline.job import Job
from driftgrid.storage.status import read_status
from driftgrid.storage.tables import get_file_name
from driftgrid.waiting import wait_until

_LOGGER = logging.getLogger(__name__)
# All are in seconds.
_CHECK_INTERVAL = 1.0
_SAVEPOINT_RETRY_DELAY = 1.0
_UNREACHABLE_TIMEOUT = 3600.0


def supervise_job(
    job: Job,
    submission: Submission,
    is_stop_requested: Callable[[], bool],
    record_restart: Callable[[JobFailure], None],
) -> bool:
    """Return whether the job reached the end of its input."""
    remote_job, result = submission
    start_time = time.time()
    check_time = response_time = time.monotonic()
    latest_failure: JobFailure | None = None
    backlog: SnapshotBacklog | None = None
    stop_deadline = math.inf
    while result is None or not result.is_done():
        time.sleep(0.02 if result else 0.2)
        if is_stopping := is_stop_requested():
            stop_deadline = min(stop_deadline, time.monotonic() + SAVEPOINT_TIMEOUT)
            if time.monotonic() > stop_deadline:
                raise WaitTimeoutError("a savepoint to succeed", SAVEPOINT_TIMEOUT)
        try:
            if result is None and _has_finished(job, remote_job):
                break
            # This comes first, since Flink refuses the requests below while the job fails.
            if is_check_due := time.monotonic() - check_time > _CHECK_INTERVAL:
                check_time = time.monotonic()
                latest_failure = _check_failures(remote_job, latest_failure, record_restart)
                response_time = time.monotonic()
            if is_stopping:
                backlog = backlog or SnapshotBacklog(job)
                if _stop_or_cancel(job, remote_job, backlog):
                    return False
            # A job ends with a checkpoint, and waits an entire interval if the first fails.
            if is_check_due and _is_last_snapshot_published(job):
                with suppress(HTTPError):
                    remote_job.trigger_checkpoint()
        except OSError as error:
            # A cluster may be down for a while, and an embedded one shuts down with its job.
            if time.monotonic() - response_time > _UNREACHABLE_TIMEOUT:
                description = f"the Flink cluster at {remote_job.address} to respond"
                raise WaitTimeoutError(description, _UNREACHABLE_TIMEOUT) from error
    if result is not None and (stack_trace := result.get_stack_trace()):
        raise _create_failure(job, str(find_root_cause(stack_trace)))
    point = find_restore_point(job)
    was_stopped = point is not None and point.is_savepoint and point.modification_time > start_time
    return job.source.is_bounded and not was_stopped


def _has_finished(job: Job, remote_job: RemoteJob) -> bool:
    """Raises if the job has ended in any other way."""
    state = remote_job.get_state()
    if state == "FAILED":
        stack_trace = "".join(failure.stack_trace for failure in remote_job.list_failures()[-1:])
        raise _create_failure(job, str(find_root_cause(stack_trace)))
    if state != "FINISHED" and state in (*TERMINAL_STATES, None):
        raise _create_failure(job, "It was canceled, or its cluster has lost it.")
    return state == "FINISHED"


def _is_last_snapshot_published(job: Job) -> bool:
    status = read_status(job.directory)
    if not status or status["read"] != job.source.row_count or status["waiting"]:
        return False
    return job.directory.exists(get_file_name("snapshots", status["snapshots"]))


def _stop_or_cancel(job: Job, remote_job: RemoteJob, backlog: SnapshotBacklog) -> bool:
    """Try a savepoint once. Return whether the job was canceled instead."""
    savepoints_uri = job.directory.get_uri(SAVEPOINTS_DIRECTORY)
    with suppress(HTTPError):
        if remote_job.stop_with_savepoint(savepoints_uri, is_abandoned=backlog.is_blocking):
            return False
    if not backlog.is_blocking():
        time.sleep(_SAVEPOINT_RETRY_DELAY)
        return False
    _LOGGER.info("A savepoint would wait for many snapshots, so a resume uses the last checkpoint.")
    remote_job.cancel_job()
    with suppress(OSError):  # an embedded cluster shuts down with its job
        states = (*TERMINAL_STATES, None)
        wait_until(lambda: remote_job.get_state() in states, "the job's end", SAVEPOINT_TIMEOUT)
    return True


def _check_failures(
    remote_job: RemoteJob, latest: JobFailure | None, record_restart: Callable[[JobFailure], None]
) -> JobFailure | None:
    """Handle the failures after `latest`, and return the last. A repeated cause is logged once."""
    for failure in remote_job.list_failures():
        if latest is not None and failure.time <= latest.time:
            continue
        cause = find_root_cause(failure.stack_trace)
        if not cause.is_retryable:
            remote_job.cancel_job()
            raise JobFailedError(f"The job failed, and a restart would not help. {cause}")
        if latest is None or cause != find_root_cause(latest.stack_trace):
            _LOGGER.warning("Flink is restarting the job from its last checkpoint. %s", cause)
        record_restart(latest := failure)
    return latest


def _create_failure(job: Job, cause: str) -> JobFailedError:
    log_path = get_log_path(job.directory)
    hint = f" See {log_path}." if log_path.exists() else ""
    return JobFailedError(f"The Flink job failed. {cause}{hint}")
