"""Removing from a batch the rows that are ahead of the stream, which would decay every cluster."""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.config.spec import Spec
from driftgrid.formats.batch import Batch
from driftgrid.pipeline.validation import ValidatedBatch, reject_rows
from driftgrid.state.arrow_ipc import deserialize_table, serialize_table
from driftgrid.state.held_rows import HeldRows, ReleasedRows
from driftgrid.state.partition_clock import (
    PartitionClock,
    Verdicts,
    advance_clock,
    create_clock,
    judge_rows,
)
from driftgrid.state.row_quality import FUTURE_TIME_REASON
from driftgrid.state.time_range import TimeRange
from driftgrid.state.votes import PartitionVotes


class ScreenedBatch(NamedTuple):
    accepted: ValidatedBatch
    votes: list[PartitionVotes]
    held: HeldRows | None  # the rows that `state.held_rows` has to decide


class FutureTimestampFilter:
    """For an input that is read as a stream."""

    def __init__(self, spec: Spec, clocks: dict[int, PartitionClock]) -> None:
        self._spec, self._clocks = spec, clocks

    def screen_batch(
        self,
        validated: ValidatedBatch,
        stream_time: float,
        partitions: Ints | None = None,
        ahead_partitions: Collection[int] = (),
    ) -> ScreenedBatch:
        """`stream_time` is one that the stream has reached. `partitions` has each row's.

        In `ahead_partitions`, the other partitions have outvoted all later times.
        """
        (rows, batch), votes, tolerance = validated, [], self._spec.max_ahead
        is_outvoted, is_held = np.zeros((2, rows.size), np.bool_)
        stream_times = np.empty(rows.size)  # at each outvoted row
        for partition, indices in _group_rows(partitions, rows.size):
            clock, times = self._clocks.get(partition) or create_clock(), rows.times[indices]
            if partition in ahead_partitions:
                clock, is_ahead = create_clock(stream_time), times > stream_time + tolerance
                verdicts: Verdicts | None = Verdicts(is_ahead, np.zeros_like(is_ahead), 0)
            else:
                verdicts = judge_rows(clock, times, stream_time, tolerance)
            held_count = support = 0
            if verdicts is not None:
                is_outvoted[indices], is_held[indices], support = verdicts
                is_ahead, held_count = (
                    verdicts.is_outvoted | verdicts.is_held,
                    verdicts.is_held.sum(),
                )
                earlier_times = np.maximum.accumulate(np.where(is_ahead, clock.time, times))
                stream_times[indices] = np.where(
                    np.isinf(earlier_times), stream_time, earlier_times
                )
                times = times[~is_ahead]
            self._clocks[partition] = clock = advance_clock(clock, times)
            first_row, counts = int(batch.rows[indices][0]), (len(times), int(held_count), support)
            votes.append(PartitionVotes(partition, first_row, clock.time, *counts))
        held = None
        if is_held.any():
            held, is_kept = _hold_rows(validated, partitions, is_held), ~is_held
            batch = batch._replace(table=batch.table.filter(is_kept), rows=batch.rows[is_kept])
            validated = ValidatedBatch(rows.take(is_kept), batch)
            is_outvoted, stream_times = is_outvoted[is_kept], stream_times[is_kept]
        accepted = _resolve_future_rows(self._spec, validated, is_outvoted, stream_times)
        return ScreenedBatch(accepted, votes, held)


def limit_times(
    spec: Spec, validated: ValidatedBatch, time_range: TimeRange | None
) -> ValidatedBatch:
    """Screen a batch of a bounded input, whose `time_range` is known."""
    if time_range is None:
        return validated
    is_ahead = validated.rows.times > time_range.limit
    return _resolve_future_rows(spec, validated, is_ahead, time_range.end)


def read_released_rows(
    spec: Spec, released: ReleasedRows, validate_batch: Callable[[Batch], ValidatedBatch]
) -> ValidatedBatch:
    """The rows are validated again, since the plan may have changed while they were held."""
    held = released.rows
    order = np.argsort(held.row_numbers)
    row_numbers, table = held.row_numbers[order], deserialize_table(held.table)
    validated = validate_batch(Batch(table.take(pa.array(order)), row_numbers))
    is_ahead = released.is_ahead[order][row_numbers.searchsorted(validated.batch.rows)]
    return _resolve_future_rows(spec, validated, is_ahead, released.stream_time)


def _resolve_future_rows(
    spec: Spec, validated: ValidatedBatch, is_ahead: Bools, stream_times: Floats | float
) -> ValidatedBatch:
    """Reject the rows that are ahead. Those within `max_clock_skew` get the stream's time."""
    if not is_ahead.any():
        return validated
    times = np.where(is_ahead, stream_times, validated.rows.times)
    is_rejected = validated.rows.times > times + spec.max_clock_skew
    validated = validated._replace(rows=validated.rows._replace(times=times))
    return reject_rows(validated, [(is_rejected, FUTURE_TIME_REASON)])


def _hold_rows(validated: ValidatedBatch, partitions: Ints | None, is_held: Bools) -> HeldRows:
    rows, batch = validated
    partitions = np.zeros(rows.size, np.int64) if partitions is None else partitions
    table = serialize_table(batch.table.filter(is_held))
    return HeldRows(table, batch.rows[is_held], rows.times[is_held], partitions[is_held])


def _group_rows(partitions: Ints | None, row_count: int) -> Iterator[tuple[int, Ints | slice]]:
    if row_count and partitions is None:
        yield 0, slice(None)
    elif row_count and partitions is not None:
        order = np.argsort(partitions, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(partitions[order])) + 1):
            yield int(partitions[indices[0]]), indices
