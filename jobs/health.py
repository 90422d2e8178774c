"""A run's health: what its job reports, and what only an observer outside the job can see."""

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from driftgrid.jobs.flink.failures import find_root_cause
from driftgrid.jobs.flink.rest_client import JobFailure
from driftgrid.jobs.metadata import JobMetadata, is_disk_full_error, read_job_metadata
from driftgrid.jobs.status import get_checkpoint_time, get_job_state
from driftgrid.pipeline.health_rules import Fault
from driftgrid.pipeline.job import Job
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.status import Incident, JobStatus, drop_old_incidents, read_status

# All are in seconds. A job's first report may have to wait for its kernels to compile.
_MAX_REPORT_AGE = 60.0
_MAX_STARTUP_TIME = 300.0
_MAX_CHECKPOINT_DELAY = 300.0  # beyond three checkpoint intervals
# A restart loop is this many failures within the window, of which the last is recent.
_MIN_LOOP_FAILURE_COUNT = 3
_LOOP_WINDOW = 300.0
_LOOP_RECOVERY_TIME = 60.0
_MIN_FREE_BYTES = 1 << 20
_LOST_STATES = ("interrupted", "unreachable")
_ENDED_STATES = ("finished", "stopped", "failed", "canceled", *_LOST_STATES)


@dataclass(frozen=True)
class Health:
    """The health of a run. The attributes are the keys of `driftgrid health --json`.

    Attributes
    ----------
    healthy : bool
        Whether there are no `reasons`.
    state : str
        The run's state, as `driftgrid status` gives it.
    reasons : list of dict
        Each current fault, with a stable `name`, a `message` that gives the remedy, and the columns
        or locations that it concerns as `subject`.
    incidents : list of dict
        The faults that ended in the last day, and events that are no fault. Each also has the Unix
        times `start` and `end`.
    signals : dict
        The values from which the reasons are derived.
    """

    healthy: bool
    state: str
    reasons: list[dict[str, str]]
    incidents: list[Incident]
    signals: dict[str, Any]


def check_job_health(job: Job) -> Health:
    metadata = read_job_metadata(job.directory) or JobMetadata(engine="flink")
    state, status = get_job_state(metadata, job.directory), read_status(job.directory)
    now, checkpoint_time = time.time(), get_checkpoint_time(job)
    incidents, failures = [*metadata.incidents, *status.get("incidents", [])], list[JobFailure]()
    if metadata.remote_job and metadata.state == "started" and state not in _LOST_STATES:
        with suppress(OSError):
            failures = metadata.remote_job.list_failures()
    if state in _ENDED_STATES:
        faults = [*_find_end_faults(job, state, metadata, failures)]
    else:
        faults = [
            *_find_restart_faults(state, failures, checkpoint_time, now),
            *_find_delay_faults(job, metadata, status, checkpoint_time, now),
            *(Fault(i["name"], i["message"], i["subject"]) for i in incidents if i["end"] is None),
        ]
        incidents = [incident for incident in incidents if incident["end"] is not None]
    if state != "finished":
        faults += _find_disk_faults(job, faults)
    incidents += [i for i in map(describe_failure, failures) if i not in incidents]
    incidents = [i | {"end": i["end"] or status["updated"]} for i in incidents]
    incidents = drop_old_incidents(sorted(incidents, key=lambda incident: incident["start"]), now)
    signals = _collect_signals(status, checkpoint_time, len(failures), now)
    return Health(not faults, state, [fault._asdict() for fault in faults], incidents, signals)


def describe_failure(failure: JobFailure) -> Incident:
    cause = find_root_cause(failure.stack_trace)
    message = f"Flink restarted the job from its last checkpoint. {cause}"
    return _create_restart_incident(str(cause), message, failure.time, failure.time)


def list_incidents_on_resume(directory: RunDirectory) -> list[Incident]:
    """The previous job's incidents, and its end unless it was stopped."""
    if (previous := read_job_metadata(directory)) is None:
        return []
    now, incidents = time.time(), [*previous.incidents]
    if previous.state in ("started", "failed"):
        cause = previous.error or "Its process was killed, or its cluster lost it."
        message = f"The run was resumed after its job had died. {cause}"
        report_time = read_status(directory).get("updated", now)
        incidents.append(_create_restart_incident(cause, message, report_time, now))
    return drop_old_incidents(incidents, now)


def _create_restart_incident(cause: str, message: str, start: float, end: float) -> Incident:
    name = "disk_full" if is_disk_full_error(cause) else "job_restarted"
    return Incident(name=name, subject="", message=message, start=start, end=end)


def _find_end_faults(
    job: Job, state: str, metadata: JobMetadata, failures: Sequence[JobFailure]
) -> Iterator[Fault]:
    remedy = f"`driftgrid run --resume --out {job.directory}` continues the run."
    if state == "failed":
        cause = metadata.error or (failures and find_root_cause(failures[-1].stack_trace))
        message = f"The job failed: {str(cause or 'its cause was not recorded').rstrip('.')}."
        yield Fault("job_failed", f"{message} Once the cause is removed, {remedy}")
    elif state == "unreachable":
        message = f"The Flink cluster at {metadata.address} does not respond."
        yield Fault("cluster_unreachable", f"{message} Start it, or restore the connection.")
    elif state == "interrupted":
        message = "The job is dead: its process was killed, or its cluster has lost it."
        yield Fault("job_interrupted", f"{message} {remedy}")
    elif state != "finished":
        yield Fault("job_stopped", f"The job was {state}. {remedy}")


def _find_restart_faults(
    state: str, failures: Sequence[JobFailure], checkpoint_time: float | None, now: float
) -> Iterator[Fault]:
    if not failures:
        return
    cause = f"The last cause: {find_root_cause(failures[-1].stack_trace)}".rstrip(".")
    count = sum(failures[-1].time - failure.time < _LOOP_WINDOW for failure in failures)
    unrecovered_count = sum(failure.time > (checkpoint_time or 0) for failure in failures)
    is_recent = now - failures[-1].time < _LOOP_RECOVERY_TIME
    if max(count * is_recent, unrecovered_count) >= _MIN_LOOP_FAILURE_COUNT:
        message = f"Flink has restarted the job {max(count, unrecovered_count)} times. {cause}."
        yield Fault("restart_loop", f"{message} Remove the cause, and the job continues.")
    elif state != "running":
        message = f"Flink is restarting the job. {cause}."
        yield Fault("job_restarting", f"{message} If this lasts, check the TaskManagers.")


def _find_delay_faults(
    job: Job, metadata: JobMetadata, status: JobStatus, checkpoint_time: float | None, now: float
) -> Iterator[Fault]:
    report_time = max(status.get("updated", 0.0), metadata.start_time)
    max_age = _MAX_REPORT_AGE if report_time > metadata.start_time else _MAX_STARTUP_TIME
    checkpoint_age = now - max(checkpoint_time or 0.0, metadata.start_time)
    max_checkpoint_age = _MAX_CHECKPOINT_DELAY + 3 * job.spec.checkpoint_interval
    if metadata.remote_job is not None and status.get("read", -1) == job.source.row_count:
        return  # Flink fires no timer after the end of the input, while it takes the last snapshots
    if now - report_time > max_age:
        yield Fault(
            "job_unresponsive",
            f"The job has not reported for {now - report_time:,.0f} s. Check whether it is "
            "suspended, lacks task slots, or is blocked by its storage or a sink.",
        )
    elif not job.source.is_replayable and checkpoint_age > max_checkpoint_age:
        yield Fault(
            "checkpoint_overdue",
            f"No checkpoint has completed for {checkpoint_age:,.0f} s, so no output is published. "
            "Check the checkpoint storage, the sinks and Flink's back pressure.",
        )


def _find_disk_faults(job: Job, faults: Sequence[Fault]) -> list[Fault]:
    directory = job.directory
    job_messages = [f.message for f in faults if f.name.startswith(("job_", "restart_"))]
    if directory.is_local and shutil.disk_usage(directory.location).free < _MIN_FREE_BYTES:
        return [Fault("disk_full", f"The disk of {directory} is full. Free some space.")]
    if any(map(is_disk_full_error, job_messages)):
        message = f"The disk was full. Free space for {directory}, checkpoints and temporary files."
        return [Fault("disk_full", message)]
    return []


def _collect_signals(
    status: JobStatus, checkpoint_time: float | None, restart_count: int, now: float
) -> dict[str, Any]:
    times = {
        "report_age": status.get("updated"),
        "snapshot_age": status.get("times", {}).get("snapshot"),
        "checkpoint_age": checkpoint_time,
    }
    return {
        **{name: value and round(max(now - value, 0.0), 3) for name, value in times.items()},
        **{key: status.get(key) for key in ("recent", "slowest_partition", "source_error")},
        **{key: status.get(key, []) for key in ("idle", "behind", "ahead", "losses")},
        "future_rows": status.get("future_rows", 0),
        "restarts": restart_count,
    }
