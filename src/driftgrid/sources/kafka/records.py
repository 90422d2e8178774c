"""Kafka messages as records, with the partition, offset and timestamp of each."""

import math

import numpy as np
import pyarrow as pa

from driftgrid.formats.batch import Batch, add_rejected, build_rejected_table
from driftgrid.formats.buffers import combine_chunks, from_numpy, to_ints
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.messages import parse_messages
from driftgrid.state.partition_watermarks import PartitionProgress

MESSAGES_SCHEMA = pa.schema(
    {"value": pa.binary(), "partition": pa.int64(), "offset": pa.int64(), "millis": pa.int64()}
)
TIME_COLUMN = "kafka_time"
POSITION_COLUMNS = ("kafka_partition", "kafka_offset")
_NO_TIMESTAMP = -1
_MAX_MILLIS = 253_402_300_800_000  # the year 10000, which a `datetime` cannot hold
# A loss leaves one gap in a batch. Transactions and compaction may leave thousands.
_MAX_GAP_COUNT = 8


def parse_records(
    messages: pa.Table, input_format: InputFormat, columns: list[str], *, needs_time: bool
) -> Batch:
    """`messages` has `MESSAGES_SCHEMA`. The batch's row numbers are indices into it.

    An invalid timestamp rejects its message if `needs_time`, and is otherwise null.
    """
    batch = parse_messages(messages["value"], input_format, columns)
    partitions, offsets, millis = (
        to_ints(combine_chunks(messages[name]))[batch.rows]
        for name in ("partition", "offset", "millis")
    )
    has_time = (millis >= 0) & (millis < _MAX_MILLIS)
    times = from_numpy(millis, has_time).cast(pa.timestamp("ms", "UTC"))
    positions = dict(zip(POSITION_COLUMNS, map(from_numpy, (partitions, offsets)), strict=True))
    parsed = dict(zip(batch.table.column_names, batch.table.columns, strict=True))
    batch = batch._replace(table=pa.table({**parsed, **positions, TIME_COLUMN: times}))
    if not needs_time or has_time.all():
        return batch
    is_invalid = ~has_time & (millis != _NO_TIMESTAMP)
    rows = batch.rows[is_invalid]
    reasons = ["the record's timestamp is not in milliseconds since 1970"] * len(rows)
    rejected = build_rejected_table(rows, reasons, messages["value"].take(rows).to_pylist())
    remaining = Batch(batch.table.filter(~is_invalid), batch.rows[~is_invalid], batch.rejected)
    return add_rejected(remaining, rejected)


def add_positions(rejected: pa.Table, messages: pa.Table) -> pa.Table:
    """Append each row's partition and offset. The rows' numbers are indices into `messages`."""
    if not len(rejected):
        return rejected
    for name, source_name in zip(POSITION_COLUMNS, ("partition", "offset"), strict=True):
        rejected = rejected.append_column(name, messages[source_name].take(rejected["row"]))
    return rejected


def describe_offsets(messages: pa.Table) -> list[PartitionProgress]:
    """A report for each partition of `messages`, without a time."""
    partitions, offsets = (to_ints(combine_chunks(messages[n])) for n in ("partition", "offset"))
    # Messages arrive in long runs of one partition, which a stable sort merges quickly.
    order = np.argsort(partitions, kind="stable")
    counts, reports = np.bincount(partitions), []
    present = np.flatnonzero(counts)
    groups = np.split(offsets[order], np.cumsum(counts[present])[:-1])
    for partition, group in zip(present.tolist(), groups, strict=True):
        skipped_counts = np.diff(group) - 1
        indices = np.flatnonzero(skipped_counts)
        longest = indices[np.argsort(-np.abs(skipped_counts[indices]))[:_MAX_GAP_COUNT]]
        gaps = [(int(group[index]) + 1, int(group[index + 1])) for index in sorted(longest)]
        first_offset, next_offset = int(group[0]), int(group[-1]) + 1
        reports.append(
            PartitionProgress(partition, -math.inf, next_offset, first_offset, len(group), gaps)
        )
    return reports
