"""The messages between the stages. A period is identified by the tick that ends it."""

from typing import Any, Literal, NamedTuple

import msgspec

from driftgrid.analysis.outlier_scores import OutlierModel
from driftgrid.analysis.score_histogram import ScoreHistogram
from driftgrid.analysis.snapshot import Snapshot
from driftgrid.arrays import Floats, Ints
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.grid.summary import ShardSummary
from driftgrid.state.held_rows import HeldRows
from driftgrid.state.plans import PlanChange
from driftgrid.state.serialization import Record
from driftgrid.state.spools import SpoolRange
from driftgrid.state.votes import PartitionVotes
from driftgrid.state.watermarks import Progress

TriggerKind = Literal["close", "snapshot", "final", "request", "label"]


class BatchMetadata(msgspec.Struct):
    """What a reader reports to the coordinator for each batch."""

    progress: list[Progress]
    has_row_numbers: bool  # otherwise its rows count from 0, and the coordinator offsets them
    row_count: int  # accepted, rejected and held
    max_time: float
    periods: Ints
    totals: Floats  # one row for each of `periods`
    rejected_counts: list[tuple[int, int]]  # (period, count)
    spool_name: str | None  # the file in which the rows await their labels
    plan: str = ""  # whose columns `totals` has
    rejection_reasons: dict[str, int] = {}  # the count of rejected rows with each reason
    missing_counts: dict[str, int] = {}  # of the accepted rows, by column
    votes: list[PartitionVotes] = []  # on the stream's time


class Probe(NamedTuple):
    """A few of `row_count` rows that suit the reader's latest `plan`, whose columns they have."""

    rows: Rows
    row_count: int
    plan: str


class DeferredRows(NamedTuple):
    """Accepted rows that may need a new plan, which the coordinator therefore aggregates."""

    table: bytes  # Arrow IPC
    row_numbers: Ints
    times: Floats  # which differ from the table's where a clock was ahead


class ReaderOutput(Record, tag="reader_output"):
    """From a reader to the coordinator, which forwards the bytes without deserializing them."""

    batches: list[BatchMetadata]
    aggregates: list[tuple[int, bytes]]  # each a shard index and a serialized `AggregateChunk`
    rejected_table: bytes | None  # Arrow IPC
    probes: list[Probe] = msgspec.field(default_factory=list)
    deferred: DeferredRows | None = None  # of the last batch
    held: HeldRows | None = None  # of the last batch


class AggregateChunk(Record, tag="aggregate_chunk"):
    """From the coordinator to a shard, which keeps it in this form until its ticks close."""

    aggregate: PartialAggregate


class SnapshotCounts(msgspec.Struct):
    totals: Floats  # of all accepted rows so far, in the layout of `analysis.totals`
    rejected_count: int


class ClusteringRequest(msgspec.Struct):
    file_name: str
    settings: dict[str, Any]
    row_count: int


class Trigger(Record, tag="trigger"):
    """From the coordinator to the shards and the gather. The shards use only `plans` of the
    optional fields.

    close: the ticks up to `tick` get no more rows.
    snapshot: the same, and the scheduled snapshot at `time` is published.
    final: the last snapshot of a bounded input is published, including the open ticks.
    request: the cells, including the open ticks, are clustered without changing any state.
    label: the rows in `spool_ranges` are labeled or scored by the latest snapshot. This needs no
        cells, so it bypasses the shards, and has the `sequence_number` of the trigger after it.
    """

    sequence_number: int
    kind: TriggerKind
    tick: int
    time: float
    snapshot_number: int = 0
    counts: SnapshotCounts | None = None
    spool_ranges: list[SpoolRange] = msgspec.field(default_factory=list)
    request: ClusteringRequest | None = None
    plans: list[PlanChange] = msgspec.field(default_factory=list)  # those that start before `time`


class ShardSummaryRecord(Record, tag="shard_summary"):
    summary: ShardSummary


class ShardResponse(msgspec.Struct, tag="shard_response"):
    sequence_number: int
    shard_index: int
    summary: bytes  # a serialized `ShardSummaryRecord`, which the gather stores as it is


class RejectedRows(msgspec.Struct, tag="rejected_rows"):
    table: bytes  # Arrow IPC
    row_offset: int


class RestoreNotice(msgspec.Struct, tag="restore_notice"):
    """Makes the gather register its timers again, and delete the spools that nothing names."""

    spool_names: list[str] | None = None  # all that the coordinator's state names


class GatherMessage(Record, tag="gather_message"):
    payload: Trigger | ShardResponse | RejectedRows | RestoreNotice


class ScoringModel(msgspec.Struct):
    """What gives a period's rows their outlier scores and p-values."""

    model: OutlierModel
    plan: str
    reference: ScoreHistogram
    is_learned: bool  # whether both include the rows, as the first snapshot's do


class LabelTask(Record, tag="label_task"):
    """From the gather to a labeling worker. All its ranges are labeled, or none; so for scoring."""

    snapshot: Snapshot | None  # None unless the rows are labeled
    snapshot_number: int
    spool_ranges: list[SpoolRange]
    plan: str = ""
    scoring: ScoringModel | None = None  # None if the scoring snapshot is empty
    is_after_snapshot: bool = False  # whether the next snapshot is the first to hold the rows
