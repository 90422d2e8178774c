"""The coordinator's periodic work: detecting idleness, taking requests and reporting progress."""

import math
import time
from collections.abc import Callable, Iterator

from driftgrid.pipeline.health_tracker import HealthTracker
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.requests import read_request, refuse_on_error
from driftgrid.state.coordinator import Coordinator
from driftgrid.state.messages import Trigger
from driftgrid.storage.commit_log import publish_committed
from driftgrid.storage.status import REQUESTS_DIRECTORY, STATUS_FILE, JobStatus, read_status

POLL_SECONDS = 0.2


class JobMonitor:
    def __init__(self, job: Job, coordinator: Coordinator) -> None:
        self.job, self.coordinator = job, coordinator
        self.listeners: list[Callable[[JobStatus], None]] = []  # each gets every status
        self._health_tracker = HealthTracker(job, read_status(job.directory))

    def poll_job(self) -> Iterator[Trigger]:
        job, coordinator = self.job, self.coordinator
        job.source.detect_idleness()
        yield from coordinator.advance_watermark()
        state, names = coordinator.state, job.directory.list_names(REQUESTS_DIRECTORY)
        state.forwarded_requests = [name for name in state.forwarded_requests if name in names]
        for name in names:
            if name not in state.forwarded_requests:
                yield from self._forward_request(name)
        publish_committed(job.directory)
        self.write_status()

    def _forward_request(self, name: str) -> Iterator[Trigger]:
        settings = None
        with refuse_on_error(self.job.directory, name):
            settings = read_request(self.job.directory, name, self.job.spec)
        if settings is None:
            self.coordinator.state.forwarded_requests.append(name)
        else:
            yield self.coordinator.forward_request(name, settings)

    def write_status(self) -> None:
        state = self.coordinator.state
        status = JobStatus(
            updated=time.time(),
            read=state.read_count,
            rejected=state.rejected_count,
            late=state.late_count,
            waiting=state.pending_count,
            snapshots=state.snapshot_count,
            latest=state.max_time if math.isfinite(state.max_time) else None,
            stream_time=state.hold.time,
            next_snapshot=self.coordinator.get_next_snapshot_time(),
        )
        status = self._health_tracker.add_signals(status | self.job.source.get_status(), state)
        for listener in self.listeners:
            listener(status)
        self.job.directory.write_json(STATUS_FILE, status)
