"""The watermark of numbered splits, and what their readers report."""

import math
from collections.abc import Sequence
from itertools import accumulate

import msgspec

from driftgrid.state.splits import FileLoss

_MAX_LOSS_COUNT = 100


class SplitProgress(msgspec.Struct, tag="split_progress"):
    split_index: int
    max_time: float
    is_finished: bool
    ends_file: bool
    loss: FileLoss | None = None
    source_error: str | None = None


class SplitWatermarkState(msgspec.Struct, tag="split_watermarks"):
    finished_count: int  # the splits with a lower index are all finished
    pending: list[SplitProgress]
    max_time: float  # in the finished splits
    max_file_time: float  # in the finished files
    losses: list[FileLoss] = []
    source_error: str | None = None


class SplitWatermarkTracker:
    """For numbered splits, which finish in any order."""

    def __init__(self, min_times: list[float] | None, lateness: float) -> None:
        """`min_times` bounds each split of a bounded input, and is None for an unbounded one."""
        self._lower_bounds = [*accumulate(reversed(min_times or []), min, initial=math.inf)][::-1]
        self._is_bounded = min_times is not None
        self._lateness = lateness
        self._finished_count = 0
        self._pending: dict[int, SplitProgress] = {}
        self._max_time = self._max_file_time = -math.inf
        self.losses: list[FileLoss] = []
        self.source_error: str | None = None

    def record_progress(self, reports: Sequence[SplitProgress]) -> None:
        for report in reports:
            max_time = max(report.max_time, self._pending.get(report.split_index, report).max_time)
            self._pending[report.split_index] = msgspec.structs.replace(report, max_time=max_time)
        while (split := self._pending.get(self._finished_count)) and split.is_finished:
            del self._pending[self._finished_count]
            self._finished_count += 1
            self._max_time = max(self._max_time, split.max_time)
            self.source_error = split.source_error
            if split.loss is not None:
                self.losses = _add_loss(self.losses, split.loss)
            if split.ends_file:
                self._max_file_time = self._max_time

    def advance_time(self, partition: int, time: float, row_count: int) -> None:
        """This takes effect once the splits that have reported are finished."""
        if self._pending:
            last_split = self._pending[max(self._pending)]
            last_split.max_time = max(last_split.max_time, time)
        else:
            self._max_time = max(self._max_time, time)
            self._max_file_time = max(self._max_file_time, time)

    def get_watermark(self) -> float:
        if self._is_bounded:
            return self._lower_bounds[self._finished_count]
        return self._max_file_time - self._lateness

    def snapshot_state(self) -> SplitWatermarkState:
        pending = [*self._pending.values()]
        return SplitWatermarkState(
            self._finished_count,
            pending,
            self._max_time,
            self._max_file_time,
            self.losses,
            self.source_error,
        )

    def restore_state(self, state: SplitWatermarkState) -> None:
        self._finished_count = state.finished_count
        self._pending = {split.split_index: split for split in state.pending}
        self._max_time, self._max_file_time = state.max_time, state.max_file_time
        self.losses, self.source_error = state.losses, state.source_error


def _add_loss(losses: list[FileLoss], loss: FileLoss) -> list[FileLoss]:
    """Past `_MAX_LOSS_COUNT` entries, the oldest two become one."""
    if len(losses) < _MAX_LOSS_COUNT:
        return [*losses, loss]
    first, second, *others = losses
    count = (first.count or 0) + (second.count or 0) or None
    return [FileLoss(second.kind, "earlier files", count, second.detected), *others, loss]
