"""Accounts for each offset of a partitioned log: it was read, it has no message, or it is lost.

Readers report the gaps between the offsets that they have read. Compaction, transaction markers and
aborted records leave gaps too, so a gap is a loss only where it is below the log's start offset.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

Gap = tuple[int, int]  # the offset that was expected, and the one that was read


class PartitionBounds(NamedTuple):
    """A partition as the broker reports it."""

    start_offset: int
    end_offset: int  # including the messages of open transactions
    # If it was looked up: the first readable message from the reader's position on, or else the
    # offset at which the readable messages end.
    next_message_offset: int | None = None


class PartitionOffsets(msgspec.Struct):
    next_offset: int = 0  # after the last message that was read
    position: int = 0  # before which no message remains to be read
    gaps: list[Gap] = msgspec.field(default_factory=list)  # not yet compared with the log's start
    lost_count: int = 0
    # The part of `lost_count` that a reader may yet deliver, as from its buffers.
    unconfirmed_count: int = 0
    detection_time: float = 0.0
    verified_offset: int = 0  # `next_offset` when the topic's id was last verified
    # After the topic was created again: the offset in the old one, at which a reader may continue.
    stale_offset: int = 0


class LedgerState(msgspec.Struct):
    partitions: dict[int, PartitionOffsets]
    topic_id: str | None = None
    reset_time: float | None = None  # when offsets were last found to have started again
    max_empty_gap: int = 0  # the longest gap that was no loss


class OffsetLedger:
    def __init__(self, offsets: Mapping[int, int]) -> None:
        self.state = LedgerState({p: PartitionOffsets(o, o) for p, o in offsets.items()})
        # Whether the reader seeks to `positions` when the topic's id changes. Flink's cannot.
        self.can_reader_seek = False

    @property
    def positions(self) -> dict[int, int]:
        return {p: offsets.position for p, offsets in self.state.partitions.items()}

    def record_read(
        self, partition: int, first_offset: int | None, next_offset: int, gaps: Sequence[Gap]
    ) -> None:
        """`first_offset` is None in the reports that release 0.1.0 has stored."""
        offsets = self.state.partitions.setdefault(partition, PartitionOffsets())
        if first_offset is None:
            first_offset = offsets.position
        elif first_offset < offsets.position:
            offsets.lost_count -= offsets.unconfirmed_count
            offsets.position = offsets.next_offset
        if first_offset < offsets.stale_offset:
            offsets.stale_offset = 0
        for start, stop in [(offsets.position, first_offset), *gaps]:
            if stop < start:
                self.state.reset_time, offsets.verified_offset = time.time(), 0
            elif stop > start:
                offsets.gaps.append((start, stop))
        offsets.next_offset = offsets.position = next_offset
        offsets.unconfirmed_count = 0

    def record_topic_id(self, topic_id: str, bounds: Mapping[int, PartitionBounds]) -> bool:
        """Return whether the topic was deleted and created again, in which case it is restarted."""
        state, previous_id = self.state, self.state.topic_id
        state.topic_id = topic_id
        if previous_id in (None, topic_id):
            return False
        state.reset_time = time.time()
        for partition, offsets in state.partitions.items():
            end_offset = bounds[partition].end_offset if partition in bounds else 0
            if self.can_reader_seek:
                self._restart_partition(offsets, stale_offset=0)
            elif 0 < offsets.verified_offset < offsets.next_offset <= end_offset:
                # It has continued in the new topic, unless it has yet to start that from 0.
                self._add_loss(offsets, offsets.verified_offset)
                offsets.unconfirmed_count += offsets.verified_offset
            elif offsets.verified_offset:
                self._restart_partition(offsets, stale_offset=offsets.next_offset)
        return True

    def record_bounds(
        self, partition: int, bounds: PartitionBounds, before: PartitionOffsets, is_stalled: bool
    ) -> None:
        """`before` is a copy from before `bounds` were requested.

        `is_stalled` says that the reader has delivered nothing of the partition for a while.
        """
        offsets = self.state.partitions.setdefault(partition, PartitionOffsets())
        start_offset = max(bounds.start_offset, min(offsets.stale_offset, bounds.end_offset))
        for gap in before.gaps:
            self._add_loss(offsets, self._count_lost_offsets(gap, start_offset))
        del offsets.gaps[: len(before.gaps)]
        offsets.verified_offset = min(before.next_offset, offsets.next_offset)
        if not is_stalled or offsets.position != before.position:
            return
        position = max(start_offset, bounds.next_message_offset or 0)
        if position > offsets.position:
            lost_count = self._count_lost_offsets((offsets.position, position), start_offset)
            self._add_loss(offsets, lost_count)
            offsets.unconfirmed_count += lost_count
            offsets.position = position

    def _count_lost_offsets(self, gap: Gap, start_offset: int) -> int:
        (start, stop), max_empty_gap = gap, self.state.max_empty_gap
        if start >= start_offset:
            self.state.max_empty_gap = max(max_empty_gap, stop - start)
            return 0
        # The log's start may have passed an empty gap since the reader did.
        if stop < start_offset:
            return stop - start if stop - start > max(max_empty_gap, 1) else 0
        is_transaction_marker = stop - start == 1 and max_empty_gap > 0
        return 0 if is_transaction_marker else start_offset - start

    @staticmethod
    def _add_loss(offsets: PartitionOffsets, count: int) -> None:
        if count:
            offsets.lost_count += count
            offsets.detection_time = time.time()

    @staticmethod
    def _restart_partition(offsets: PartitionOffsets, stale_offset: int) -> None:
        offsets.next_offset = offsets.position = offsets.verified_offset = 0
        offsets.gaps, offsets.unconfirmed_count, offsets.stale_offset = [], 0, stale_offset
