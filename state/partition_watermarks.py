"""The watermark of a partitioned log, and what its readers report."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from driftgrid.state.partition_offsets import Gap, LedgerState, OffsetLedger

# Just under a half, so that of two equal groups the later one gives the majority's time.
_MAJORITY_FRACTION = 0.49


class PartitionProgress(msgspec.Struct, tag="partition_progress"):
    partition: int
    max_time: float
    next_offset: int
    first_offset: int | None = None
    message_count: int = 0
    gaps: list[Gap] = msgspec.field(default_factory=list)  # the longest between its messages


class PartitionWatermarkState(msgspec.Struct, tag="partition_watermarks"):
    partitions: list[PartitionProgress]
    ledger: LedgerState | None = None
    weights: dict[int, float] = msgspec.field(default_factory=dict)
    reached_time: float = -math.inf


class PartitionWatermarkTracker:
    """The watermark is that of the slowest partition that is waited for.

    It never follows a partition whose time exceeds the majority's by more than `max_skew`.
    """

    def __init__(
        self, offsets: dict[int, int], lateness: float, max_skew: float = math.inf
    ) -> None:
        self.ledger = OffsetLedger(offsets)
        self.max_times = dict.fromkeys(offsets, -math.inf)
        self._max_skew = max_skew
        # How far the majority's clocks have run since their latest rows, as far as that is known.
        self.silent_duration = 0.0
        # Until the broker has listed them, a partition that was added meanwhile may have a backlog.
        self.are_partitions_known = True
        # `IdlenessDetector` maintains these three. The first two are not waited for.
        self.idle_partitions: set[int] = set()
        self.behind_partitions: set[int] = set()
        self.ahead_partitions: set[int] = set()
        self._weights = defaultdict[int, float](float)  # each partition's recent rows, decayed
        self._reached_time = -math.inf  # the highest watermark so far, before `lateness`
        self._lateness = lateness

    def record_progress(self, reports: Sequence[PartitionProgress]) -> None:
        max_trusted_time = self.get_majority_time() + self.silent_duration + self._max_skew
        for report in reports:
            partition, time = report.partition, report.max_time
            self.ledger.record_read(partition, report.first_offset, report.next_offset, report.gaps)
            previous_time = self.max_times.setdefault(partition, -math.inf)
            is_disputed = previous_time > max_trusted_time
            # Rows that do not advance their partition's time say nothing of the stream's.
            if time > previous_time or is_disputed:
                self._weights[partition] += report.message_count
            if is_disputed and -math.inf < time < previous_time - self._max_skew:
                self.max_times[partition] = time  # its clock has been corrected
            self.advance_time(partition, time)

    def advance_time(self, partition: int, time: float, row_count: int = 0) -> None:
        self._weights[partition] += row_count
        if time > self.max_times.setdefault(partition, -math.inf):
            self.max_times[partition] = time
            # When one idle partition gets rows, the others may be about to get some too.
            if partition in self.idle_partitions:
                self.idle_partitions.clear()

    def decay_weights(self, factor: float) -> None:
        """Make the rows so far count less than later ones, but never so little as to underflow."""
        if max(self._weights.values(), default=0.0) > 1:
            for partition in self._weights:
                self._weights[partition] *= factor

    def get_majority_time(self) -> float:
        """The latest time that the partitions with half of the recent rows have reached."""
        remaining_weight = _MAJORITY_FRACTION * sum(self._weights.values())
        for partition in sorted(self.max_times, key=self.max_times.__getitem__, reverse=True):
            remaining_weight -= self._weights[partition]
            if remaining_weight <= 0:
                return max(self.max_times[partition], self._reached_time)
        return self._reached_time

    def get_slowest_partition(self) -> int | None:
        """The partition that is waited for and has the earliest time, if there is one."""
        awaited = self.max_times.keys() - self.idle_partitions - self.behind_partitions
        return min(sorted(awaited), key=self.max_times.__getitem__, default=None)

    def get_watermark(self) -> float:
        if math.isinf(self._lateness) or not self.are_partitions_known:
            return -math.inf
        majority_time = self.get_majority_time()
        max_trusted_time = majority_time + self.silent_duration + self._max_skew
        trusted_times = (time for time in self.max_times.values() if time <= max_trusted_time)
        time = max(trusted_times, default=majority_time)
        if (slowest := self.get_slowest_partition()) is not None:
            time = min(time, self.max_times[slowest])
        self._reached_time = max(self._reached_time, time)
        if time > majority_time:
            self.silent_duration = 0.0
        return time - self._lateness

    def snapshot_state(self) -> PartitionWatermarkState:
        positions = self.ledger.positions
        reports = [
            PartitionProgress(p, self.max_times.get(p, -math.inf), positions[p]) for p in positions
        ]
        ledger = copy.deepcopy(self.ledger.state)
        return PartitionWatermarkState(reports, ledger, dict(self._weights), self._reached_time)

    def restore_state(self, state: PartitionWatermarkState) -> None:
        """Every partition is waited for after a restart, since rows may have arrived meanwhile."""
        positions = {report.partition: report.next_offset for report in state.partitions}
        self.ledger.state = copy.deepcopy(state.ledger) or OffsetLedger(positions).state
        self.max_times = {report.partition: report.max_time for report in state.partitions}
        self._weights, self._reached_time = defaultdict(float, state.weights), state.reached_time
