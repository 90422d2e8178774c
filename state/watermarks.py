"""The stream's watermark, from the readers' progress: a lower bound on the times still to come."""

from collections.abc import Sequence
from typing import Protocol

from driftgrid.state.partition_watermarks import PartitionProgress, PartitionWatermarkState
from driftgrid.state.split_watermarks import SplitProgress, SplitWatermarkState

Progress = SplitProgress | PartitionProgress
WatermarkState = SplitWatermarkState | PartitionWatermarkState


class WatermarkTracker[Report, State](Protocol):
    def record_progress(self, reports: Sequence[Report]) -> None: ...
    def advance_time(self, partition: int, time: float, row_count: int) -> None:
        """Record that `row_count` held rows took `partition` to `time`. Files are partition 0."""

    def get_watermark(self) -> float: ...
    def snapshot_state(self) -> State: ...
    def restore_state(self, state: State) -> None: ...
