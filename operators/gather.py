"""The operator that clusters the shards' cells and publishes the snapshots."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from pyflink.datastream import KeyedProcessFunction, RuntimeContext

from driftgrid.grid.summary import ShardSummary
from driftgrid.operators.descriptors import (
    describe_list_state,
    describe_map_state,
    describe_value_state,
)
from driftgrid.operators.side_outputs import emit_side_outputs
from driftgrid.pipeline.calibrator import CalibratorState
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.publisher import Publisher
from driftgrid.state.arrow_ipc import deserialize_table
from driftgrid.state.gather import GatherState
from driftgrid.state.messages import (
    GatherMessage,
    RejectedRows,
    RestoreNotice,
    ShardResponse,
    ShardSummaryRecord,
    Trigger,
)
from driftgrid.state.serialization import deserialize, serialize
from driftgrid.storage.maintenance import STOP_TIMEOUT, maintain_directory, maintain_in_background


class GatherFunction(KeyedProcessFunction):  # type: ignore[misc]
    """Buffers each trigger and the shards' responses until the watermark passes the trigger.

    It also maintains the run directory, since a job has exactly one gather.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        # The buffer has a slot for each shard's response to a trigger, then one for the trigger.
        self._slot_count = job.spec.shards + 1
        self._exit_stack = ExitStack()

    def open(self, runtime_context: RuntimeContext) -> None:
        self._state = runtime_context.get_state(describe_value_state("tracker"))
        self._calibrator_state = runtime_context.get_state(describe_value_state("calibrator"))
        self._buffer = runtime_context.get_map_state(describe_map_state("letters"))
        self._label_triggers = runtime_context.get_list_state(describe_list_state("label_triggers"))
        self._writer = self._job.create_writer()
        self._publisher = Publisher(self._job, self._writer)
        self._is_initialized, self._clustering_millis = False, 0
        metrics = runtime_context.get_metrics_group().add_group("driftgrid")
        metrics.gauge("clustering_ms", lambda: self._clustering_millis)
        self._exit_stack.enter_context(maintain_in_background(self._job.directory, self._job.spec))

    def close(self) -> None:
        self._exit_stack.close()
        if self._job.source.is_bounded:  # a detached job has no submitter to do this
            maintain_directory(self._job.directory, self._job.spec, STOP_TIMEOUT)

    def process_element(self, value: bytes, ctx: Any) -> Iterator[Any]:
        match payload := deserialize(value, GatherMessage).payload:
            case RejectedRows(table, row_offset):
                rejected = self._publisher.write_rejected(deserialize_table(table), row_offset)
                yield from emit_side_outputs(self._job, self._writer, {"rejected": rejected})
            case RestoreNotice(spool_names):
                for number in self._list_buffered_numbers():
                    ctx.timer_service().register_event_time_timer(number)
                if spool_names is not None:
                    self._publisher.delete_orphaned_spools([*spool_names, *self._list_spools()])
                yield from emit_side_outputs(self._job, self._writer, {})
            case Trigger(kind="label"):
                yield from self._apply_label_triggers([payload])
            case Trigger(number):
                self._buffer.put(self._get_slots(number)[-1], serialize(payload))
                ctx.timer_service().register_event_time_timer(number)
            case ShardResponse(number, shard_index, summary):
                self._buffer.put(self._get_slots(number)[shard_index], summary)

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Any]:
        messages = []
        for slot in self._get_slots(timestamp):
            if (data := self._buffer.get(slot)) is not None:
                messages.append(data)
                self._buffer.remove(slot)
        trigger = deserialize(messages.pop(), Trigger)
        summaries = [deserialize(data, ShardSummaryRecord).summary for data in messages]
        yield from self._apply_trigger(trigger, summaries)
        if self._job.spec.scores_rows and (waiting := self._read_label_triggers()):
            self._label_triggers.clear()
            yield from self._apply_label_triggers(waiting)

    def _apply_label_triggers(self, triggers: list[Trigger]) -> Iterator[Any]:
        """Each waits for the earlier triggers. Those arrive before it, so they are buffered."""
        next_number = min(self._list_buffered_numbers(), default=math.inf)
        for trigger in triggers:
            if trigger.sequence_number <= next_number:
                yield from self._apply_trigger(trigger, [])
            else:
                self._label_triggers.add(serialize(trigger))

    def _apply_trigger(self, trigger: Trigger, summaries: list[ShardSummary]) -> Iterator[Any]:
        gather, calibrator = self._publisher.gather, self._publisher.calibrator
        if not self._is_initialized and (data := self._state.value()):
            gather.state = deserialize(data, GatherState)
        if not self._is_initialized and (data := self._calibrator_state.value()):
            calibrator.state = deserialize(data, CalibratorState)
        self._is_initialized = True
        start_time = time.perf_counter()
        tables, label_tasks = self._publisher.apply_trigger(trigger, summaries)
        if tables:
            self._clustering_millis = round(1000 * (time.perf_counter() - start_time))
            self._state.update(serialize(gather.state))
        if self._job.spec.scores_rows and (tables or label_tasks):
            self._calibrator_state.update(serialize(calibrator.state))
        yield from map(serialize, label_tasks)
        yield from emit_side_outputs(self._job, self._writer, tables)

    def _list_spools(self) -> list[str]:
        """The names of the spools whose rows the buffered triggers are to label."""
        slots = [slot for slot in self._buffer.keys() if (slot + 1) % self._slot_count == 0]  # noqa: SIM118
        triggers = [deserialize(self._buffer.get(slot), Trigger) for slot in slots]
        triggers += self._read_label_triggers()
        return [spool.name for trigger in triggers for spool in trigger.spool_ranges]

    def _read_label_triggers(self) -> list[Trigger]:
        return [deserialize(data, Trigger) for data in self._label_triggers.get()]

    def _list_buffered_numbers(self) -> set[int]:
        return {slot // self._slot_count for slot in self._buffer.keys()}  # noqa: SIM118

    def _get_slots(self, sequence_number: int) -> range:
        return range(sequence_number * self._slot_count, (sequence_number + 1) * self._slot_count)
