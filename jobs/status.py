"""A run's status, from its metadata, its job's reports and its latest snapshot."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from driftgrid.config.spec import Spec
from driftgrid.jobs.control import is_running
from driftgrid.jobs.flink.checkpoints import find_restore_point
from driftgrid.jobs.local import LOCAL_CHECKPOINT
from driftgrid.jobs.metadata import JobMetadata, read_job_metadata
from driftgrid.pipeline.job import Job
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.status import read_status
from driftgrid.storage.table_queries import read_plans
from driftgrid.storage.tables import build_time_column, read_latest_snapshot_row


def get_run_status(spec: Spec, directory: RunDirectory) -> dict[str, Any]:
    """The keys are those of `driftgrid status --json`."""
    job = Job(spec, Manifest.load(directory), directory)
    metadata = read_job_metadata(directory) or JobMetadata(engine="flink")
    state, status = get_job_state(metadata, directory), read_status(directory)
    snapshot = read_latest_snapshot_row(directory)
    plans = [{"time": plan["time"], "reason": plan["reason"]} for plan in read_plans(directory)]
    checkpoint_time = get_checkpoint_time(job)

    def convert_time(time: float | None) -> Any:
        return None if time is None else build_time_column(spec, np.array([time]))[0].as_py()

    return {
        "state": state,
        "error": metadata.error,
        "engine": metadata.engine,
        "web": f"http://{metadata.address}" if metadata.address and state == "running" else None,
        **{key: status.get(key, 0) for key in ("read", "rejected", "late", "waiting")},
        "lag": job.source.measure_lag(status),
        "latest": convert_time(status.get("latest")),
        "next_snapshot": None if state == "finished" else convert_time(status.get("next_snapshot")),
        **{key: status.get(key, []) for key in ("idle", "behind", "ahead", "losses")},
        **{key: status.get(key) for key in ("slowest_partition", "source_error")},
        "snapshot": snapshot.get("time"),
        **{key: snapshot.get(key, 0) for key in ("cells", "clusters", "level")},
        "plan_changes": len(plans),
        "plan_change": plans[-1] if plans else None,
        "checkpoint": checkpoint_time and datetime.fromtimestamp(round(checkpoint_time), UTC),
    }


def get_checkpoint_time(job: Job) -> float | None:
    if restore_point := find_restore_point(job):
        return restore_point.modification_time
    return job.directory.get_modification_time(LOCAL_CHECKPOINT)


def get_job_state(metadata: JobMetadata, directory: RunDirectory) -> str:
    if metadata.state != "started":
        return metadata.state
    # The port of an embedded cluster that has died may belong to another process by now.
    is_dead = metadata.embedded and directory.is_local and not is_running(directory)
    if metadata.remote_job is not None and not is_dead:
        try:
            return (metadata.remote_job.get_state() or "interrupted").lower()
        except OSError:
            if not metadata.embedded:
                return "unreachable"
    return "running" if is_running(directory) else "interrupted"
