"""How the rows of one partition vote on its earlier rows that are ahead of the stream."""

import bisect
import math
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from driftgrid.arrays import Bools, Ints
from driftgrid.state.partition_watermarks import PartitionProgress
from driftgrid.state.time_breaks import MIN_VOTE_MARGIN
from driftgrid.state.watermarks import Progress


class PartitionVotes(NamedTuple):
    """One partition's rows in one batch. A source without partitions has only 0."""

    partition: int
    first_row: int
    time: float  # that the accepted rows have reached
    accepted_count: int
    held_count: int
    support: int  # of the held rows


class HeldRun(msgspec.Struct, array_like=True):
    """The held rows from `first_row` up to the next run."""

    first_row: int
    margin: int  # of all held rows since `first_row`, over the accepted ones


class PartitionTally(msgspec.Struct):
    time: float = -math.inf  # that the accepted rows have reached
    support: int = 0  # the largest margin of the held rows in any suffix
    runs: list[HeldRun] = []

    def add_votes(self, votes: PartitionVotes) -> None:
        """The batch's accepted rows count as preceding its held ones, on which they have voted."""
        self.time = max(self.time, votes.time)
        # Parallel readers may report an earlier file after a later one.
        index = bisect.bisect(self.runs, votes.first_row, key=attrgetter("first_row"))
        if index == len(self.runs):
            margin = votes.held_count - votes.accepted_count
            self.support = max(self.support + margin if self.runs else 0, votes.support)
        else:
            self.support += votes.support
        starts_run = not index or self.runs[index - 1].margin <= votes.accepted_count
        for run in self.runs[:index]:
            run.margin += votes.held_count - votes.accepted_count
        if votes.held_count and starts_run:
            self.runs.insert(index, HeldRun(votes.first_row, votes.held_count))

    def find_outvoted_rows(self, row_numbers: Ints, other_vote_count: float) -> Bools:
        """`other_vote_count` rows of other partitions also vote against the held rows."""
        margins = np.array([run.margin for run in self.runs]) - other_vote_count
        return np.asarray(margins[self._find_runs(row_numbers)] <= -MIN_VOTE_MARGIN)

    def retain_rows(self, row_numbers: Ints) -> None:
        """Remove the votes of all held rows but these."""
        counts = np.bincount(self._find_runs(row_numbers), minlength=len(self.runs)).tolist()
        for index, run in enumerate(self.runs):
            run.margin = min(run.margin, sum(counts[index:]))
        self.runs = [run for run, count in zip(self.runs, counts, strict=True) if count]
        self.support = min(self.support, len(row_numbers))

    def _find_runs(self, row_numbers: Ints) -> Ints:
        first_rows = [run.first_row for run in self.runs]
        return np.asarray(np.searchsorted(first_rows, row_numbers, "right") - 1)


def limit_progress(report: Progress, votes: Sequence[PartitionVotes]) -> Progress:
    """Lower the time to that of the partition, which ignores rows that are a little ahead."""
    partition = report.partition if isinstance(report, PartitionProgress) else 0
    time = next((vote.time for vote in votes if vote.partition == partition), math.inf)
    return msgspec.structs.replace(report, max_time=min(report.max_time, time))
