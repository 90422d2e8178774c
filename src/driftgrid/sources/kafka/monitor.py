"""Compares what has been read with what the broker holds, without blocking the job."""

import copy
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from driftgrid.config.spec import Spec
from driftgrid.errors import DriftgridError
from driftgrid.sources.kafka.idleness import IdlenessDetector
from driftgrid.sources.kafka.probe import TopicProbe, TopicState
from driftgrid.sources.kafka.topic import Offsets
from driftgrid.state.partition_offsets import LedgerState, PartitionOffsets
from driftgrid.state.partition_watermarks import PartitionWatermarkTracker
from driftgrid.storage.status import InputLoss

_MAX_PROBE_INTERVAL, _FIRST_PROBE_TIMEOUT = 1.0, 5.0  # seconds


class _Request(NamedTuple):
    time: float  # monotonic
    ledger: LedgerState  # a copy
    stalled_positions: Offsets  # those that are the same as at the previous request
    response: Future[TopicState]


class TopicMonitor:
    def __init__(
        self,
        probe: TopicProbe,
        tracker: PartitionWatermarkTracker,
        spec: Spec,
        end_offsets: Offsets | None,
    ) -> None:
        self.error: str | None = None  # why the latest probe failed
        self.has_unsaved_changes = False
        self._probe, self._ledger, self._end_offsets = probe, tracker.ledger, end_offsets
        self._detector = IdlenessDetector(tracker, spec)
        self._interval = min(spec.idle_timeout / 4, _MAX_PROBE_INTERVAL)
        self._executor = ThreadPoolExecutor(1)
        self._request: _Request | None = None
        self._request_time = -math.inf
        self._previous_positions: Offsets = {}

    def poll_broker(self) -> None:
        """Only the first call waits for the broker, since time stands until it has responded."""
        if math.isinf(self._request_time):
            self._request = self._send_request()
            wait([self._request.response], _FIRST_PROBE_TIMEOUT)
        if self._request is not None and self._request.response.done():
            try:
                self._apply_response(self._request)
            except DriftgridError as error:
                self.error = str(error)
            self._request = None
        if self._request is None and time.monotonic() - self._request_time >= self._interval:
            self._request = self._send_request()
        if self._end_offsets is None:
            self._detector.classify_partitions(time.monotonic())

    def is_caught_up(self) -> bool:
        return self._detector.is_caught_up(time.monotonic())

    def finish_reading(self) -> None:
        """Account for the last gaps of a bounded input, and for the offsets after its messages."""
        self._previous_positions = self._ledger.positions
        self._apply_response(self._send_request())
        self._request = None

    def _send_request(self) -> _Request:
        positions = self._ledger.positions
        stalled = dict(positions.items() & self._previous_positions.items())
        self._previous_positions, self._request_time = positions, time.monotonic()
        response = self._executor.submit(self._probe.fetch_state, stalled, self._end_offsets)
        return _Request(self._request_time, copy.deepcopy(self._ledger.state), stalled, response)

    def _apply_response(self, request: _Request) -> None:
        (topic_id, bounds), ledger = request.response.result(), self._ledger
        if self.error is not None:
            self.error = None
            self._detector.restart_timeouts(time.monotonic())
        if request.ledger.topic_id not in (None, ledger.state.topic_id):
            return  # the reader has found the topic recreated meanwhile
        previous_state = copy.deepcopy(ledger.state)
        if not ledger.record_topic_id(topic_id, bounds):
            for partition, partition_bounds in bounds.items():
                before = request.ledger.partitions.get(partition, PartitionOffsets())
                is_stalled = partition in request.stalled_positions
                ledger.record_bounds(partition, partition_bounds, before, is_stalled)
        for partition in bounds:
            ledger.state.partitions.setdefault(partition, PartitionOffsets())
        self.has_unsaved_changes |= ledger.state != previous_state
        end_offsets = {partition: bounds[partition].end_offset for partition in bounds}
        self._detector.record_end_offsets(end_offsets, request.time)


def list_losses(ledger: LedgerState, topic_name: str) -> list[InputLoss]:
    """One entry for each partition, with its total, so that the list cannot grow."""
    losses = [
        InputLoss(
            kind="lost_offsets",
            location=f"partition {partition}",
            count=offsets.lost_count,
            detected=offsets.detection_time,
        )
        for partition, offsets in sorted(ledger.partitions.items())
        if offsets.lost_count
    ]
    if (detected := ledger.reset_time) is not None:
        location = f"topic {topic_name}"
        losses.append(
            InputLoss(kind="topic_recreated", location=location, count=None, detected=detected)
        )
    return losses
