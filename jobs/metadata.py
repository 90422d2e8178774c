"""`job.json`: how a run was last started, and how that ended."""

import errno
import os
from contextlib import suppress
from typing import Any, Literal, Self

from driftgrid.config.execution import Engine
from driftgrid.config.spec import FrozenModel
from driftgrid.jobs.flink.rest_client import RemoteJob
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.manifest import read_versioned_json
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.status import Incident

_FILE_NAME = "job.json"
_VERSION = 2
# Becomes `job.json` if the disk is full, since renaming a file needs no space.
_DISK_FULL_FILE = f"{WORK_DIRECTORY}/job-disk-full.json"
_DISK_FULL_MESSAGES = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


class JobMetadata(FrozenModel):
    version: int = _VERSION
    engine: Engine
    state: Literal["started", "finished", "stopped", "failed"] = "started"
    address: str | None = None
    job_id: str | None = None
    embedded: bool = True  # whether the job ends with the process that started it
    start_time: float = 0.0  # Unix time
    error: str | None = None  # why it failed
    incidents: tuple[Incident, ...] = ()  # the failures from which the run has continued

    @property
    def remote_job(self) -> RemoteJob | None:
        return RemoteJob(self.address, self.job_id) if self.address and self.job_id else None

    def save(self, directory: RunDirectory, **changes: Any) -> Self:
        changed = self.model_copy(update=changes)
        if changed.state == "started":
            error = f"{directory} cannot be written to: {_DISK_FULL_MESSAGES[0]}."
            failed = changed.model_dump() | {"state": "failed", "error": error}
            directory.write_json(_DISK_FULL_FILE, failed)
        directory.write_json(_FILE_NAME, changed.model_dump())
        return changed

    def save_failure(self, directory: RunDirectory, error: str) -> None:
        """This raises no `OSError`, which would hide the failure itself."""
        try:
            self.save(directory, state="failed", error=error)
        except OSError as write_error:
            if is_disk_full_error(str(write_error)):
                with suppress(OSError):
                    directory.move_file(_DISK_FULL_FILE, _FILE_NAME)


def is_disk_full_error(message: str) -> bool:
    """A failure on Flink arrives as text, so the operating system's message identifies it."""
    return any(text in message for text in _DISK_FULL_MESSAGES)


def read_job_metadata(directory: RunDirectory) -> JobMetadata | None:
    return read_versioned_json(directory, _FILE_NAME, JobMetadata, _VERSION)
