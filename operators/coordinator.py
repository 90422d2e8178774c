"""The operator that turns the readers' progress into triggers."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec.structs import replace
from pyflink.common import Row
from pyflink.datastream import KeyedProcessFunction, RuntimeContext, TimeDomain

from driftgrid.operators.descriptors import (
    BEFORE_FIRST_TRIGGER,
    CONTROL_KEY,
    EMPTY_MESSAGE,
    END_OF_INPUT,
    create_triggers_tag,
    describe_list_state,
    describe_value_state,
)
from driftgrid.operators.metrics import register_metrics
from driftgrid.operators.reader import to_reader_output
from driftgrid.pipeline.combiner import AggregatedBatch
from driftgrid.pipeline.held_row_release import HeldRowReleaser
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.monitor import POLL_SECONDS, JobMonitor
from driftgrid.planning.job_replanner import JobReplanner
from driftgrid.planning.replanning import ReplannerState
from driftgrid.state.coordinator import CoordinatorState
from driftgrid.state.held_rows import HeldRows
from driftgrid.state.messages import (
    AggregateChunk,
    BatchMetadata,
    GatherMessage,
    ReaderOutput,
    RejectedRows,
    RestoreNotice,
    Trigger,
)
from driftgrid.state.serialization import Record, deserialize, serialize

_BACKUP_TIMER_SECONDS = 5.0
_MAX_BATCH_LOG_LENGTH = 1000


class BatchLog(Record, tag="batch_log"):
    batches: list[BatchMetadata]
    held: HeldRows | None = None
    releases_open_rows: bool = False  # in place of any batch


class CoordinatorFunction(KeyedProcessFunction):  # type: ignore[misc]
    """All aggregates pass through here, so that each reaches its shard before its trigger.

    Each output is a pair of an element and its timestamp.
    """

    def __init__(self, job: Job) -> None:
        self._job = job

    def open(self, runtime_context: RuntimeContext) -> None:
        self._state = runtime_context.get_state(describe_value_state("clock"))
        # The batches since `_state` was written, which is mostly when a trigger is sent.
        self._batch_log = runtime_context.get_list_state(describe_list_state("notes"))
        self._batch_log_length = 0
        self._replanner_state = runtime_context.get_state(describe_value_state("replanner"))
        self._replanner: JobReplanner | None = None
        self._is_replanner_saved = True
        self._triggers_tag = create_triggers_tag()
        self._coordinator, self._is_initialized = self._job.create_coordinator(), False
        self._monitor = JobMonitor(self._job, self._coordinator)
        self._releaser = HeldRowReleaser(self._job, self._coordinator)
        register_metrics(runtime_context, self._monitor)

    def process_element(self, value: bytes, ctx: Any) -> Iterator[Any]:
        yield from self._initialize_once(ctx)
        yield from self._record_output(deserialize(value, ReaderOutput))
        yield from self._record_released(self._releaser.release_batches(has_new_rows=True))
        yield from self._emit_triggers(self._coordinator.advance_watermark())

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Any]:
        yield from self._initialize_once(ctx)
        if ctx.time_domain() == TimeDomain.EVENT_TIME:
            self._job.source.finish_reading()
            yield from self._record_released(self._releaser.release_batches(is_final=True))
            yield from self._emit_triggers(self._coordinator.finish_input())
            self._monitor.write_status()
        else:
            yield from self._record_released(self._releaser.release_batches())
            yield from self._emit_triggers(self._monitor.poll_job())
            is_log_full = self._batch_log_length > _MAX_BATCH_LOG_LENGTH
            if self._job.source.pop_unsaved_changes() or is_log_full:
                self._write_state()
            self._write_replanner_state()
            self._register_poll_timers(ctx)

    def _record_output(self, output: ReaderOutput) -> Iterator[Any]:
        timestamp = self._coordinator.state.next_sequence_number
        for shard_index, aggregate in [*output.aggregates, *self._plan_again(output)]:
            yield Row(shard_index, aggregate), timestamp
        row_offset = self._coordinator.record_batches(output.batches, output.held)
        self._log_entry(BatchLog(output.batches, output.held))
        if output.rejected_table is not None:
            message = GatherMessage(RejectedRows(output.rejected_table, row_offset))
            yield Row(CONTROL_KEY, serialize(message)), timestamp

    def _record_released(self, batches: Iterable[AggregatedBatch]) -> Iterator[Any]:
        """The state is written, since replaying the log would not repeat a release."""
        batch = None
        for batch in batches:
            yield from self._record_output(to_reader_output(batch))
        if batch is not None:
            self._write_state()

    def _plan_again(self, output: ReaderOutput) -> list[tuple[int, bytes]]:
        """Return the aggregates of the rows that the reader has deferred."""
        if self._replanner is None:
            return []
        plan_count, self._is_replanner_saved = len(self._coordinator.state.plans), False
        aggregates = self._replanner.process_batches(output.batches, output.probes, output.deferred)
        if len(self._coordinator.state.plans) > plan_count:
            self._write_state()
            self._write_replanner_state()
        return [(index, serialize(AggregateChunk(aggregate))) for index, aggregate in aggregates]

    def _write_replanner_state(self) -> None:
        """Between plans this is done at each poll, since losing a few probes is harmless."""
        if self._replanner is not None and not self._is_replanner_saved:
            self._replanner_state.update(serialize(self._replanner.snapshot_state()))
            self._is_replanner_saved = True

    def _emit_triggers(self, triggers: Iterable[Trigger]) -> Iterator[Any]:
        kinds = set()
        for trigger in triggers:
            kinds.add(trigger.kind)
            if trigger.kind == "label":
                yield Row(CONTROL_KEY, serialize(GatherMessage(trigger))), trigger.sequence_number
                continue
            timestamp = trigger.sequence_number + 1
            for_shards = replace(trigger, counts=None, spool_ranges=[], request=None)
            yield self._triggers_tag, (serialize(for_shards), timestamp)
            is_for_gather = trigger.kind != "close"
            message = serialize(GatherMessage(trigger)) if is_for_gather else EMPTY_MESSAGE
            yield Row(CONTROL_KEY, message), timestamp
        if kinds == {"label"}:  # which may follow every batch, while the state grows with each
            self._log_entry(BatchLog([], releases_open_rows=True))
        elif kinds:
            self._write_state()

    def _log_entry(self, entry: BatchLog) -> None:
        self._batch_log.add(serialize(entry))
        self._batch_log_length += 1

    def _write_state(self) -> None:
        self._state.update(serialize(self._coordinator.snapshot_state()))
        self._batch_log.clear()
        self._batch_log_length = 0

    def _initialize_once(self, ctx: Any) -> Iterator[Any]:
        """Keyed state cannot be read in `open`."""
        if self._is_initialized:
            return
        self._is_initialized = True
        if data := self._state.value():
            yield from self._restore_state(deserialize(data, CoordinatorState))
        else:
            self._write_state()
        if self._job.replanner_state is not None:
            data = self._replanner_state.value()
            state = deserialize(data, ReplannerState) if data else None
            self._replanner = JobReplanner(self._job, self._coordinator, state)
        ctx.timer_service().register_event_time_timer(END_OF_INPUT)
        self._register_poll_timers(ctx)

    def _restore_state(self, state: CoordinatorState) -> Iterator[Any]:
        self._coordinator.restore_state(state)
        for data in self._batch_log.get():
            entry = deserialize(data, BatchLog)
            if entry.releases_open_rows:
                self._coordinator.release_open_rows()
            else:
                self._coordinator.record_batches(entry.batches, entry.held)
        for shard_index in range(self._job.spec.shards):
            yield Row(shard_index, EMPTY_MESSAGE), BEFORE_FIRST_TRIGGER
        notice = RestoreNotice([spool.name for spool in state.spools])
        yield Row(CONTROL_KEY, serialize(GatherMessage(notice))), BEFORE_FIRST_TRIGGER
        # Watermarks are not checkpointed, so repeat the latest on both outputs.
        yield Row(CONTROL_KEY, EMPTY_MESSAGE), state.next_sequence_number
        yield self._triggers_tag, (EMPTY_MESSAGE, state.next_sequence_number)

    def _register_poll_timers(self, ctx: Any) -> None:
        """The backup timer resumes polling on an idle stream whose checkpoint lacks the other."""
        for interval, count in ((POLL_SECONDS, 1), (_BACKUP_TIMER_SECONDS, 2)):
            seconds = (time.time() // interval + count) * interval
            ctx.timer_service().register_processing_time_timer(round(1000 * seconds))
