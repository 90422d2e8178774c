"""How many of the recent rows were rejected, late or incomplete."""

import math
from collections import Counter
from collections.abc import Sequence

import msgspec

from driftgrid.config.spec import Roles
from driftgrid.state.messages import BatchMetadata

FUTURE_TIME_REASON = "the time is far in the future"
# The recent rows are those of this many seconds, and at least this many.
RECENT_SECONDS = 10.0
MIN_RECENT_ROWS = 500
_MIN_WINDOW_ROWS = 100
_MAX_WINDOW_COUNT = 32
_MAX_REASON_COUNT = 16
# A missing fraction is unusual if it rises this much, and by this many standard errors.
_MIN_MISSING_INCREASE = 0.25
_MIN_MISSING_Z_SCORE = 5.0
# A window is small, so it is left out of the baseline on less evidence.
_MIN_EXCLUDED_Z_SCORE = 2.0


class RowCounts(msgspec.Struct):
    """The counts of some consecutive batches."""

    read: int = 0
    rejected: int = 0
    late: int = 0
    rejection_reasons: dict[str, int] = {}
    missing: dict[str, int] = {}  # of the accepted rows, by column
    time: float | None = None  # the Unix time of the first poll after the last batch

    @property
    def accepted(self) -> int:
        return self.read - self.rejected


class MissingBaseline(msgspec.Struct, array_like=True):
    """A column's counts over the windows in which its missing fraction was usual."""

    missing_count: int = 0
    row_count: int = 0

    @property
    def fraction(self) -> float:
        return self.missing_count / max(self.row_count, 1)

    def is_exceeded(
        self, missing_count: int, row_count: int, z_score: float = _MIN_MISSING_Z_SCORE
    ) -> bool:
        """Whether `missing_count` of `row_count` is far above `fraction`."""
        if not (missing_count and self.row_count):
            return False
        increase = missing_count / row_count - self.fraction
        pooled = (missing_count + self.missing_count) / (row_count + self.row_count)
        standard_error = math.sqrt(pooled * (1 - pooled) * (1 / row_count + 1 / self.row_count))
        # A very sparse column cannot rise by `_MIN_MISSING_INCREASE`, but it can disappear.
        min_increase = min(_MIN_MISSING_INCREASE, 0.95 * (1 - self.fraction))
        return increase >= min_increase and increase > z_score * standard_error


class RowQuality(msgspec.Struct):
    """Recording reads no clock, so that batches can be replayed after a restore."""

    windows: list[RowCounts] = []  # oldest first; batches are added to the last
    baselines: dict[str, MissingBaseline] = {}
    future_count: int = 0  # of all rows that were rejected with `FUTURE_TIME_REASON`

    def record_batch(self, batch: BatchMetadata, late_count: int, roles: Roles) -> None:
        rejected_count = sum(count for _, count in batch.rejected_counts)
        # Rows that are held count in the batch that accepts or rejects them.
        if not (row_count := int(batch.totals[:, 0].sum()) + rejected_count):
            return
        reasons, missing = batch.rejection_reasons, batch.missing_counts
        self.future_count += reasons.get(FUTURE_TIME_REASON, 0)
        parts = [RowCounts(row_count, rejected_count, late_count, reasons, missing)]
        if self.windows and self.windows[-1].read < _MIN_WINDOW_ROWS:
            parts.append(self.windows.pop())
        self.windows.append(window := _add_counts(parts))
        if window.read >= _MIN_WINDOW_ROWS:
            self._update_baselines(window, roles)
        if len(self.windows) > _MAX_WINDOW_COUNT:
            self._merge_smallest_windows()

    def get_recent_counts(self, now: float) -> RowCounts:
        """Drop the windows that are no longer recent at the Unix time `now`, and add the rest."""
        for window in self.windows:
            window.time = window.time or now
        row_count = sum(window.read for window in self.windows)
        while self.windows and row_count - self.windows[0].read >= MIN_RECENT_ROWS:
            if now - (self.windows[0].time or now) < RECENT_SECONDS:
                break
            row_count -= self.windows.pop(0).read
        return _add_counts(self.windows)

    def _update_baselines(self, window: RowCounts, roles: Roles) -> None:
        for name in {*roles.columns, *self.baselines, *window.missing} if window.accepted else ():
            baseline = self.baselines.setdefault(name, MissingBaseline())
            missing_count = window.missing.get(name, 0)
            if not baseline.is_exceeded(missing_count, window.accepted, _MIN_EXCLUDED_Z_SCORE):
                baseline.missing_count += missing_count
                baseline.row_count += window.accepted

    def _merge_smallest_windows(self) -> None:
        windows = self.windows
        index = min(range(len(windows) - 2), key=lambda i: windows[i].read + windows[i + 1].read)
        merged = _add_counts(windows[index : index + 2])
        merged.time = windows[index + 1].time
        windows[index : index + 2] = [merged]


def _add_counts(parts: Sequence[RowCounts]) -> RowCounts:
    reasons, missing = Counter[str](), Counter[str]()
    for part in parts:
        reasons.update(part.rejection_reasons)
        missing.update(part.missing)
    return RowCounts(
        sum(part.read for part in parts),
        sum(part.rejected for part in parts),
        sum(part.late for part in parts),
        dict(reasons.most_common(_MAX_REASON_COUNT)),
        dict(missing),
    )
