"""Running a job on either engine, until its input ends or it is stopped."""

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from driftgrid.config.execution import ExecutionOptions
from driftgrid.config.spec import SPEC_VERSION
from driftgrid.errors import JobFailedError, RunStateError, describe_error
from driftgrid.jobs.control import STOP_FILE, is_running
from driftgrid.jobs.execution import validate_execution
from driftgrid.jobs.flink.checkpoints import delete_checkpoints, find_restore_point
from driftgrid.jobs.flink.rest_client import JobFailure
from driftgrid.jobs.health import describe_failure, list_incidents_on_resume
from driftgrid.jobs.health_log import HealthLog
from driftgrid.jobs.local import LOCAL_CHECKPOINT, LocalEngine
from driftgrid.jobs.locking import lock_directory
from driftgrid.jobs.metadata import JobMetadata, read_job_metadata
from driftgrid.jobs.plan_log import PlanLog
from driftgrid.jobs.prepare import prepare_job, prepare_resumed_job, save_job
from driftgrid.pipeline.job import Job
from driftgrid.planning.options import build_options
from driftgrid.planning.planner import check_rejected_fraction
from driftgrid.storage.commit_log import SPOOL_DIRECTORY, STAGING_DIRECTORY, publish_committed
from driftgrid.storage.leftovers import clear_before_launch, delete_output
from driftgrid.storage.maintenance import STOP_TIMEOUT, maintain_directory, maintain_in_background
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import SPEC_FILE
from driftgrid.storage.status import drop_old_incidents, read_status
from driftgrid.storage.table_queries import read_table
from driftgrid.storage.tables import read_latest_snapshot_row

_LOGGER = logging.getLogger(__name__)

# Takes the planned job, and why each excluded column is not clustered. The job runs in the context.
Observer = Callable[[Job, Mapping[str, str]], AbstractContextManager[object]]


def execute_run(
    directory: RunDirectory,
    layers: Sequence[Mapping[str, Any]],
    execution: ExecutionOptions,
    stop_event: threading.Event,
    observer: Observer,
    *,
    resume: bool,
) -> JobMetadata:
    """Prepare a job from the `layers` of settings, and run it with the directory locked."""
    if resume:
        job, excluded_columns = prepare_resumed_job(directory, *layers), dict[str, str]()
    else:
        options = build_options(*layers)
        _validate_unused(directory)
        job, plan = prepare_job(options, directory, execution.parallelism)
        excluded_columns = plan.excluded_columns
    validate_execution(job, execution)
    with lock_directory(directory):
        if resume:
            _validate_resumable(job, execution)
        else:
            _validate_unused(directory)
        save_job(job, None if resume else layers)
        with observer(job, excluded_columns):
            return launch_job(job, execution, stop_event)


def launch_job(job: Job, execution: ExecutionOptions, stop_event: threading.Event) -> JobMetadata:
    """Run a job that has been saved. Return its metadata, whose `state` tells how it ended."""
    directory, is_embedded = job.directory, execution.is_embedded
    directory.delete_file(STOP_FILE)
    _clear_leftovers(job)
    metadata = JobMetadata(
        engine=execution.engine,
        embedded=is_embedded,
        start_time=time.time(),
        incidents=tuple(list_incidents_on_resume(directory)),
    ).save(directory)
    _LOGGER.debug("Starting on %s at parallelism %d", execution.engine, execution.parallelism)

    plan_log, health_log = PlanLog(directory), HealthLog(job)

    def is_stop_requested() -> bool:
        plan_log.log_new_plans()
        health_log.log_changes()
        return stop_event.is_set() or (is_embedded and directory.exists(STOP_FILE))

    def record_restart(failure: JobFailure) -> None:
        nonlocal metadata
        incidents = drop_old_incidents(
            [*metadata.incidents, describe_failure(failure)], time.time()
        )
        metadata = metadata.model_copy(update={"incidents": tuple(incidents)})
        with suppress(OSError):  # the failure may be a full disk
            metadata.save(directory)

    try:
        if execution.engine == "local":
            with maintain_in_background(directory, job.spec):
                is_finished = LocalEngine(job, execution.parallelism).run_job(is_stop_requested)
        else:
            from driftgrid.jobs.flink.submission import submit_job
            from driftgrid.jobs.flink.supervision import supervise_job

            with submit_job(job, execution) as submission:
                address, job_id = submission.remote_job
                metadata = metadata.save(directory, address=address, job_id=job_id)
                if execution.detach:
                    return metadata
                is_finished = supervise_job(job, submission, is_stop_requested, record_restart)
        publish_committed(directory)
        plan_log.log_new_plans()
        maintain_directory(directory, job.spec, math.inf if is_finished else STOP_TIMEOUT)
        if is_finished:
            _finalize_run(job)
        metadata = metadata.save(directory, state="finished" if is_finished else "stopped")
    except Exception as error:
        # After a timeout or a failure of this process, a job on a cluster may still be running.
        if is_embedded or not getattr(error, "is_retryable", True):
            metadata.save_failure(directory, describe_error(error))
        raise
    health_log.log_changes(is_final=True)
    return metadata


def _clear_leftovers(job: Job) -> None:
    has_checkpoint = find_restore_point(job) is not None or job.directory.exists(LOCAL_CHECKPOINT)
    clear_before_launch(job.directory, has_checkpoint=has_checkpoint)
    # A run that starts over keeps its files, but not those of a release that clusters otherwise.
    if job.source.is_replayable and not has_checkpoint and job.spec.version < SPEC_VERSION:
        delete_output(job.directory)


def _validate_unused(directory: RunDirectory) -> None:
    if directory.is_file():
        raise RunStateError(f"{directory} is a file. --out names a directory.")
    if directory.list_names():
        hint = ", or continue its run with --resume" if directory.exists(SPEC_FILE) else ""
        raise RunStateError(f"The directory {directory} is in use. Choose another --out{hint}.")


def _validate_resumable(job: Job, execution: ExecutionOptions) -> None:
    directory, metadata = job.directory, read_job_metadata(job.directory)
    if metadata is not None and not metadata.embedded and is_running(directory):
        raise RunStateError(f"The job in {directory} is still running.")
    if metadata is not None and metadata.state == "finished":
        raise RunStateError(f"The run in {directory} is complete, so there is nothing to resume.")
    if execution.engine == "flink":
        has_checkpoint = find_restore_point(job) is not None
    else:
        has_checkpoint = directory.exists(LOCAL_CHECKPOINT)
    if not has_checkpoint and not job.source.is_replayable and directory.list_names("snapshots"):
        raise RunStateError(
            f"{directory} has no checkpoint of the {execution.engine} engine to resume from."
        )


def _finalize_run(job: Job) -> None:
    """Check that every row is accounted for, and delete what only a restart needs."""
    directory, status = job.directory, read_status(job.directory)
    delete_checkpoints(job)
    row_count = job.source.row_count if job.source.is_replayable else status["read"]
    if read_latest_snapshot_row(directory).get("rows", 0) + status["rejected"] != row_count:
        raise JobFailedError("The job ended before its last snapshot. Run it again with --resume.")
    for name in (SPOOL_DIRECTORY, STAGING_DIRECTORY):
        directory.delete_directory(name)
    if 2 * status["rejected"] > status["read"] and (rejected := read_table(directory, "rejected")):
        check_rejected_fraction(status["read"] - status["rejected"], rejected["reason"].to_pylist())
