"""Noticing that a savepoint waits behind a long series of snapshots.

A savepoint's barrier cannot overtake the triggers that were sent before it. Canceling the job
instead loses only the work since its last checkpoint, which a resume repeats.
"""

import time

from driftgrid.pipeline.job import Job
from driftgrid.storage.status import read_status
from driftgrid.storage.tables import get_snapshot_number

_GRACE_SECONDS = 4.0
_CHECK_INTERVAL_SECONDS = 0.5
# The output of a source that is not replayable is worth waiting for, up to this many snapshots.
_MAX_AWAITED_SNAPSHOT_COUNT = 500


class SnapshotBacklog:
    def __init__(self, job: Job) -> None:
        """Create this when the stop is requested."""
        self._job = job
        self._check_time = time.time() + _GRACE_SECONDS
        self._published_count = self._count_published()
        self._is_blocking = False

    def is_blocking(self) -> bool:
        """Once true, this stays true."""
        now = time.time()
        if not self._is_blocking and now >= self._check_time:
            self._check_time, count = now + _CHECK_INTERVAL_SECONDS, self._count_published()
            status = read_status(self._job.directory)
            self._is_blocking = (
                # Back pressure keeps the coordinator from reporting while it has triggers to send.
                now - status.get("updated", 0.0) > _GRACE_SECONDS
                or status["snapshots"] - count > _MAX_AWAITED_SNAPSHOT_COUNT
                or (self._job.source.is_replayable and count > self._published_count + 1)
            )
        return self._is_blocking

    def _count_published(self) -> int:
        return max(map(get_snapshot_number, self._job.directory.list_names("history")), default=0)
