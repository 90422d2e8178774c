"""Controlling a job from another process or thread: querying it and stopping it."""

import time
import uuid
from typing import Any

from driftgrid.errors import (
    ConfigurationError,
    JobFailedError,
    RunStateError,
    ServiceUnavailableError,
    WaitTimeoutError,
)
from driftgrid.jobs.flink.checkpoints import SAVEPOINTS_DIRECTORY
from driftgrid.jobs.flink.rest_client import TERMINAL_STATES
from driftgrid.jobs.locking import is_locked
from driftgrid.jobs.metadata import JobMetadata, read_job_metadata
from driftgrid.storage.commit_log import WORK_DIRECTORY, publish_committed
from driftgrid.storage.maintenance import STOP_TIMEOUT, maintain_directory
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import load_spec
from driftgrid.storage.status import (
    REQUESTS_DIRECTORY,
    STATUS_FILE,
    get_refusal_name,
    get_response_name,
)
from driftgrid.waiting import wait_until

STOP_FILE = f"{WORK_DIRECTORY}/stop"
# Without a lock, a job counts as running for this many seconds after it last wrote its status.
_MAX_STATUS_AGE = 60


def is_running(directory: RunDirectory) -> bool:
    """Raises `ServiceUnavailableError` if only a cluster that does not respond could tell."""
    metadata = read_job_metadata(directory)
    if metadata is None or metadata.state != "started":
        return False
    if metadata.remote_job is not None and not metadata.embedded:
        try:
            return metadata.remote_job.get_state() not in (*TERMINAL_STATES, None)
        except OSError as error:
            raise ServiceUnavailableError(
                f"The Flink cluster at {metadata.address} does not respond, so the job in "
                f"{directory} may still be running. Start that cluster, or if it is gone for good, "
                f"run `driftgrid stop --force {directory}`."
            ) from error
    if directory.is_local:
        return is_locked(directory)
    return time.time() - (directory.get_modification_time(STATUS_FILE) or 0.0) < _MAX_STATUS_AGE


def request_clustering(directory: RunDirectory, settings: dict[str, Any], timeout: float) -> str:
    """Request a clustering from the running job. Return the name of the response file."""
    _get_running_job(directory)
    request_id = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"
    request_name = f"{REQUESTS_DIRECTORY}/{request_id}.json"
    response_name, refusal_name = get_response_name(request_name), get_refusal_name(request_name)
    names = response_name, refusal_name
    directory.write_json(request_name, {"settings": settings})
    try:
        wait_until(lambda: any(map(directory.exists, names)), "the job's response", timeout, 0.02)
    except WaitTimeoutError:
        _get_running_job(directory)
        raise
    finally:
        directory.delete_file(request_name)
    if (reason := directory.read_json(refusal_name)) is not None:
        directory.delete_file(refusal_name)
        raise ConfigurationError(f"The job refused the request. {reason}")
    return response_name


def stop_run(directory: RunDirectory, timeout: float, *, force: bool) -> None:
    """Stop the job so that it can be resumed, and wait until it has stopped."""
    try:
        metadata = _get_running_job(directory)
    except ServiceUnavailableError:
        if not force or (abandoned := read_job_metadata(directory)) is None:
            raise
        abandoned.save(directory, state="stopped")
        return
    directory.write_bytes(STOP_FILE, b"")
    if metadata.remote_job is not None and not metadata.embedded:
        savepoints_uri = directory.get_uri(SAVEPOINTS_DIRECTORY)
        if not metadata.remote_job.stop_with_savepoint(savepoints_uri, timeout):
            directory.delete_file(STOP_FILE)
            raise JobFailedError("The savepoint failed, and the job is still running. Try again.")
        metadata.save(directory, state="stopped")
    wait_until(lambda: not is_running(directory), f"the job in {directory} to stop", timeout)
    publish_committed(directory)
    if not metadata.embedded:
        maintain_directory(directory, load_spec(directory), STOP_TIMEOUT)


def _get_running_job(directory: RunDirectory) -> JobMetadata:
    if not is_running(directory) or (metadata := read_job_metadata(directory)) is None:
        raise RunStateError(
            f"No job is running in {directory}. `driftgrid show` gives its clusters."
        )
    return metadata
