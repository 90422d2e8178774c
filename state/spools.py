"""Which spooled rows are due to be labeled, and which to be scored."""

from collections import defaultdict
from enum import IntFlag
from typing import NamedTuple

import msgspec

from driftgrid.arrays import Ints


class Purpose(IntFlag):
    """The values are a stored format."""

    LABEL = 1  # the rows are written to `labels`
    SCORE = 2  # their scores raise alerts, and calibrate later p-values
    RETAIN = 4  # a later trigger needs the file


class SpoolRange(NamedTuple):
    """Some record batches of a spool file, which has one for each period."""

    name: str
    row_offset: int
    start: int
    stop: int
    purposes: int = Purpose.LABEL | Purpose.SCORE


class PendingSpool(msgspec.Struct):
    """A spool file with rows that are yet to be labeled or scored."""

    name: str
    row_offset: int
    periods: Ints
    labeled_count: int = 0  # of `periods`
    scored_count: int = 0

    @property
    def is_complete(self) -> bool:
        return min(self.labeled_count, self.scored_count) == len(self.periods)

    def release_ranges(self, last_labeled: int, last_scored: int) -> list[SpoolRange]:
        """Return the rows that have become due, given the last period for each purpose."""
        purposes: defaultdict[tuple[int, int], int] = defaultdict(int)
        if (stop := self._advance(self.labeled_count, last_labeled)) > self.labeled_count:
            purposes[self.labeled_count, stop] |= Purpose.LABEL
            self.labeled_count = stop
        if (stop := self._advance(self.scored_count, last_scored)) > self.scored_count:
            purposes[self.scored_count, stop] |= Purpose.SCORE
            self.scored_count = stop
        return [
            SpoolRange(self.name, self.row_offset, *bounds, flags | self._get_retention())
            for bounds, flags in purposes.items()
        ]

    def _advance(self, count: int, last_period: int) -> int:
        if count == len(self.periods) or self.periods[count] > last_period:
            return count
        return int(self.periods.searchsorted(last_period, "right"))

    def _get_retention(self) -> int:
        return 0 if self.is_complete else Purpose.RETAIN
