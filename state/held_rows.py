"""Rows that are ahead of the stream, until the rows that follow reject them or confirm the gap."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.config.spec import Spec
from driftgrid.state.arrow_ipc import deserialize_table, serialize_table
from driftgrid.state.time_breaks import (
    MAX_VOTE_MARGIN,
    MIN_VOTE_MARGIN,
    TimeBreak,
    compute_min_support,
    count_support,
    find_outvoted_rows,
    find_unconfirmed_break,
    get_finite_half_life,
)
from driftgrid.state.votes import PartitionTally, PartitionVotes

_CONTEXT_SIZE = 128
# Only a tied vote holds more rows than this. They are then rejected, so that memory is bounded.
_MAX_HELD_ROWS = 10 * MAX_VOTE_MARGIN
# A gap that takes timestamps past the wall clock needs this many times the support.
_FUTURE_SUPPORT_FACTOR = 10
# Below 1, so that of two equal groups of partitions the later one is accepted.
_OTHER_PARTITION_VOTE = 0.5


class HeldRows(NamedTuple):
    table: bytes  # Arrow IPC
    row_numbers: Ints
    times: Floats
    partitions: Ints

    def select_rows(self, mask: Bools) -> "HeldRows":
        if mask.all():
            return self
        table = serialize_table(deserialize_table(self.table).filter(mask))
        return HeldRows(table, self.row_numbers[mask], self.times[mask], self.partitions[mask])


class ReleasedRows(NamedTuple):
    rows: HeldRows
    is_ahead: Bools  # the others are accepted
    stream_time: float


class ReleaseConditions(NamedTuple):
    settled_partitions: Collection[int] = ()  # in which no more votes are awaited
    is_caught_up: bool = False  # only then do partitions vote against each other's rows
    is_final: bool = False  # whether the input has ended, so that no row may stay
    elapsed_time: float = 0.0  # by which the stream's time may have advanced without rows
    wall_time: float = math.inf  # the current Unix time


class HoldState(msgspec.Struct):
    time: float = -math.inf  # the stream's
    weight: float = 0.0  # its decayed row count
    accepted_count: int = 0
    tallies: dict[int, PartitionTally] = {}
    chunks: list[HeldRows] = []
    context: Floats = msgspec.field(default_factory=lambda: np.empty(0))  # of released rows

    @property
    def row_count(self) -> int:
        return sum(len(chunk.times) for chunk in self.chunks)


class HeldRowBuffer:
    def __init__(self, spec: Spec, state: HoldState) -> None:
        self.state = state
        self._tolerance, self._has_timestamps = spec.max_ahead, spec.time_kind == "timestamp"
        self._half_life = get_finite_half_life(spec.half_life, spec.max_ahead)

    def record_votes(self, votes: Sequence[PartitionVotes], row_offset: int = 0) -> None:
        is_full = self.state.row_count > _MAX_HELD_ROWS
        for vote in votes:
            tally = self.state.tallies.setdefault(vote.partition, PartitionTally())
            tally.add_votes(vote._replace(first_row=vote.first_row + row_offset))
            for run in tally.runs if is_full else ():
                run.margin = -MIN_VOTE_MARGIN
        if row_count := sum(vote.accepted_count for vote in votes):
            self._advance_time(max(vote.time for vote in votes), row_count)

    def add_rows(self, rows: HeldRows) -> None:
        """Chunks of similar size are merged, so that there are few however small the batches."""
        chunks = self.state.chunks
        chunks.append(rows)
        while len(chunks) > 1 and len(chunks[-2].times) <= 2 * len(chunks[-1].times):
            tables = [deserialize_table(chunk.table) for chunk in chunks[-2:]]
            if tables[0].schema != tables[1].schema:
                break
            table = serialize_table(pa.concat_tables(tables))
            chunks[-2:] = [HeldRows(table, *_concat_arrays(chunks[-2:]))]

    def release_rows(self, conditions: ReleaseConditions) -> list[ReleasedRows]:
        """Remove and return the rows that can be decided."""
        state = self.state
        if not state.chunks:
            return []
        row_numbers, times, partitions = _concat_arrays(state.chunks)
        is_ahead = times > self._find_limit(times, conditions)
        is_released = ~is_ahead | conditions.is_final
        for partition, tally in state.tallies.items():
            if tally.runs:
                mask = partitions == partition
                is_contested = (
                    conditions.is_caught_up and partition in conditions.settled_partitions
                )
                vote_count = self._count_other_votes(tally) if is_contested else 0
                is_released[mask] |= tally.find_outvoted_rows(row_numbers[mask], vote_count)
                if not is_ahead[mask].all():
                    is_released[mask] |= find_outvoted_rows(is_ahead[mask])
                    tally.time = max(tally.time, float(times[mask & ~is_ahead].max()))
                    tally.support = min(tally.support, count_support(is_ahead[mask]))
                tally.retain_rows(row_numbers[mask & ~is_released])
        if len(accepted := times[~is_ahead]):
            state.context = np.concatenate([state.context, accepted])[-_CONTEXT_SIZE:]
            self._advance_time(float(accepted.min()), 0)
            self._advance_time(float(accepted.max()), len(accepted))
        return self._remove_rows(is_released, is_ahead) if is_released.any() else []

    def _find_limit(self, times: Floats, conditions: ReleaseConditions) -> float:
        state = self.state
        support = sum(tally.support for tally in state.tallies.values())
        settled_support = sum(
            max(tally.support - self._count_other_votes(tally), 0)
            for partition, tally in state.tallies.items()
            if partition in conditions.settled_partitions
        )
        weight = 0.0 if conditions.is_final else state.weight
        max_real_time = conditions.wall_time + self._tolerance

        def get_min_support(time_break: TimeBreak) -> float:
            time, _, length = time_break
            is_future = self._has_timestamps and time <= max_real_time < time + length
            factor = _FUTURE_SUPPORT_FACTOR if is_future else 1
            min_support = compute_min_support(factor * weight, length, self._half_life)
            if settled_support >= min_support:
                return min_support
            return MAX_VOTE_MARGIN if support >= MAX_VOTE_MARGIN else math.inf

        tolerance = self._tolerance + conditions.elapsed_time
        return find_unconfirmed_break(
            state.context, times, state.time, tolerance, get_min_support
        ).limit

    def _count_other_votes(self, tally: PartitionTally) -> float:
        """Estimate the other partitions' rows since this one's last accepted row, as votes."""
        state = self.state
        row_count = float(state.accepted_count)
        if tally.time > -math.inf:
            row_rate = state.weight * math.log(2) / self._half_life
            row_count = min(row_count, row_rate * max(state.time - tally.time, 0.0))
        return _OTHER_PARTITION_VOTE * row_count

    def _advance_time(self, time: float, row_count: int) -> None:
        """The rows are taken to be spread evenly since the previous time."""
        state = self.state
        exponent = max(time - state.time, 0.0) * math.log(2) / self._half_life
        mean_decay = -math.expm1(-exponent) / exponent if exponent else 1.0
        state.weight = state.weight * math.exp(-exponent) + row_count * mean_decay
        state.time, state.accepted_count = max(state.time, time), state.accepted_count + row_count

    def _remove_rows(self, is_released: Bools, is_ahead: Bools) -> list[ReleasedRows]:
        state, start = self.state, 0
        chunks, state.chunks, released = state.chunks, [], []
        for chunk in chunks:
            rows = slice(start, start + len(chunk.times))
            mask, start = is_released[rows], rows.stop
            if mask.any():
                released.append(
                    ReleasedRows(chunk.select_rows(mask), is_ahead[rows][mask], state.time)
                )
            if not mask.all():
                state.chunks.append(chunk.select_rows(~mask))
        return released


def _concat_arrays(chunks: Sequence[HeldRows]) -> tuple[Ints, Floats, Ints]:
    _, row_numbers, times, partitions = zip(*chunks, strict=True)
    return np.concatenate(row_numbers), np.concatenate(times), np.concatenate(partitions)
