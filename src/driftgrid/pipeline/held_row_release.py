"""When a running job stops waiting for votes on its held rows."""

import math
import time
from collections.abc import Iterator

from driftgrid.pipeline.combiner import AggregatedBatch
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.reader import Reader
from driftgrid.state.coordinator import Coordinator
from driftgrid.state.held_rows import ReleaseConditions

_MAX_VOTING_SECONDS = 10.0


class HeldRowReleaser:
    def __init__(self, job: Job, coordinator: Coordinator) -> None:
        self._job, self._coordinator, self._reader = job, coordinator, Reader(job)
        # All monotonic: when each partition's held rows got support, and the last rows arrived.
        self._support_times: dict[int, float] = {}
        self._acceptance_time = math.inf
        self._accepted_count: int | None = None

    def release_batches(
        self, *, has_new_rows: bool = False, is_final: bool = False
    ) -> Iterator[AggregatedBatch]:
        """Call this after each batch and at each poll, before the watermark advances."""
        job, buffer, now = self._job, self._coordinator.held_rows, time.monotonic()
        status = {} if has_new_rows else job.source.get_status()
        if status.get("ahead") and (majority_time := status.get("majority_time")) is not None:
            buffer.state.time = majority_time
        self._note_acceptance(now)
        self._support_times = {
            partition: self._support_times.get(partition, now)
            for partition, tally in buffer.state.tallies.items()
            if tally.support
        }
        # A stream that was silent for some time may resume that much later.
        is_timed = has_new_rows and job.spec.time_kind == "timestamp"
        timeout = 0.0 if is_final else min(job.spec.idle_timeout, _MAX_VOTING_SECONDS)
        conditions = ReleaseConditions(
            [p for p, since in self._support_times.items() if now - since >= timeout],
            is_caught_up=status.get("is_caught_up", False),
            is_final=is_final,
            elapsed_time=max(now - self._acceptance_time, 0.0) if is_timed else 0.0,
            wall_time=time.time(),
        )
        released = self._coordinator.release_rows(conditions)
        self._note_acceptance(now)
        return map(self._reader.read_released_rows, released)

    def _note_acceptance(self, now: float) -> None:
        accepted_count = self._coordinator.held_rows.state.accepted_count
        if self._accepted_count not in (None, accepted_count):
            self._acceptance_time = now
        self._accepted_count = accepted_count
