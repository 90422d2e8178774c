"""The operator that holds the cells, keyed by shard."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pyflink.common import Row
from pyflink.datastream import RuntimeContext
from pyflink.datastream.functions import KeyedBroadcastProcessFunction

from driftgrid.config.spec import ModelSpec
from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.grid.keys import group_keys
from driftgrid.grid.summary import ShardSummary
from driftgrid.methods.registry import create_method
from driftgrid.operators.descriptors import (
    CONTROL_KEY,
    EMPTY_MESSAGE,
    END_OF_INPUT,
    SINGLETON_KEY,
    describe_list_state,
    describe_map_state,
    describe_triggers_state,
    describe_value_state,
)
from driftgrid.state.messages import (
    AggregateChunk,
    GatherMessage,
    ShardResponse,
    ShardSummaryRecord,
    Trigger,
)
from driftgrid.state.pending_buffer import ChunkEntry, PendingBuffer
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.state.shard import Shard, ShardState

_MAX_CACHED_BYTES = 32 << 20  # for all shards


class KeyedShardState(Record, tag="keyed_shard"):
    shard: ShardState
    next_sequence_number: int


class ChunkIndex(Record, tag="chunk_index"):
    entries: list[ChunkEntry]


class _ManagedChunkStore:
    """One shard's chunks. Some are cached too, since each read of the state is a call to Java."""

    def __init__(self, map_state: Any, max_cached_bytes: int) -> None:
        self._map_state, self._free_bytes = map_state, max_cached_bytes
        self._cache: dict[int, bytes] = {}

    def __setitem__(self, chunk_id: int, chunk: PartialAggregate, /) -> None:
        self._map_state.put(chunk_id, data := serialize(AggregateChunk(chunk)))
        self._free_bytes += len(self._cache.pop(chunk_id, b""))
        if len(data) <= self._free_bytes:
            self._cache[chunk_id] = data
            self._free_bytes -= len(data)

    def __getitem__(self, chunk_id: int, /) -> PartialAggregate:
        data = self._cache.get(chunk_id) or self._map_state.get(chunk_id)
        return deserialize(data, AggregateChunk).aggregate

    def __delitem__(self, chunk_id: int, /) -> None:
        self._map_state.remove(chunk_id)
        self._free_bytes += len(self._cache.pop(chunk_id, b""))


class CellStateFunction(KeyedBroadcastProcessFunction):  # type: ignore[misc]
    """A shard has a timer for the next trigger while it has cells, and otherwise no state."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec

    def open(self, runtime_context: RuntimeContext) -> None:
        self._method = create_method(self._spec)
        self._shard_state = runtime_context.get_state(describe_value_state("table"))
        self._chunk_index = runtime_context.get_list_state(describe_list_state("index"))
        self._chunks = runtime_context.get_map_state(describe_map_state("waiting"))
        self._triggers_descriptor = describe_triggers_state()
        self._cell_counts: dict[int, int] = {}
        self._buffers: dict[int, PendingBuffer] = {}
        self._oldest_trigger: int | None = None
        metrics = runtime_context.get_metrics_group().add_group("driftgrid")
        metrics.gauge("live_cells", lambda: sum(self._cell_counts.values()))
        metrics.gauge("shards_with_state", lambda: len(self._cell_counts))
        self._deleted_cells = metrics.counter("deleted_cells")

    def process_element(self, value: bytes, ctx: Any) -> Iterator[Row]:
        """Buffer an aggregate. A shard gets `EMPTY_MESSAGE` after a restore."""
        key = ctx.get_current_key()
        if key == CONTROL_KEY:
            if value != EMPTY_MESSAGE:
                yield Row(SINGLETON_KEY, value)
            return
        buffer = self._get_buffer(key)
        if value != EMPTY_MESSAGE:
            aggregate = deserialize(value, AggregateChunk).aggregate
            entries = buffer.add_aggregate(aggregate, ctx.timestamp())
            self._chunk_index.add(serialize(ChunkIndex(entries)))
            timer = ctx.timestamp()
        elif data := self._shard_state.value():
            timer = deserialize(data, KeyedShardState).next_sequence_number
        else:
            timer = min((entry.sequence_number for entry in buffer.entries), default=None)
        if timer is not None:
            self._cell_counts.setdefault(key, 0)
            ctx.timer_service().register_event_time_timer(timer)

    def process_broadcast_element(self, value: bytes, ctx: Any) -> None:
        if value == EMPTY_MESSAGE:
            return
        triggers, number = ctx.get_broadcast_state(self._triggers_descriptor), ctx.timestamp() - 1
        triggers.put(number, value)
        if self._oldest_trigger is None:
            self._oldest_trigger = min(triggers.keys())
        # The timers up to the watermark have fired, so no shard needs those triggers again.
        while self._oldest_trigger <= min(ctx.current_watermark(), number - 1):
            triggers.remove(self._oldest_trigger)
            self._oldest_trigger += 1

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Row]:
        """Apply every trigger that the watermark has passed."""
        key, watermark = ctx.get_current_key(), ctx.current_watermark()
        shard, number = Shard(self._method, self._get_buffer(key)), timestamp
        if data := self._shard_state.value():
            stored = deserialize(data, KeyedShardState)
            shard.state, number = stored.shard, stored.next_sequence_number
        if number > watermark:
            return
        initial_summary = shard.state.summary
        triggers = ctx.get_broadcast_state(self._triggers_descriptor)
        while number <= watermark and (data := triggers.get(number)) is not None:
            summary = shard.apply_trigger(deserialize(data, Trigger))
            if summary is not None and _has_state(summary):
                response = ShardResponse(number, key, serialize(ShardSummaryRecord(summary)))
                yield Row(SINGLETON_KEY, serialize(GatherMessage(response)))
            number += 1
        if number <= watermark < END_OF_INPUT:
            raise RuntimeError(f"The watermark has passed trigger {number}, which never arrived.")
        self._count_deleted_cells(initial_summary, shard.state.summary)
        if self._write_state(key, shard, number) and number > watermark:
            ctx.timer_service().register_event_time_timer(number)

    def _write_state(self, key: int, shard: Shard, next_sequence_number: int) -> bool:
        """Return whether the shard has any state."""
        shard.pending.flush_remainders()
        if not (_has_state(shard.state.summary) or shard.state.sample or shard.pending.entries):
            self._cell_counts.pop(key, None)
            self._shard_state.clear()
            self._chunk_index.clear()
            return False
        self._cell_counts[key] = shard.state.summary.cells.size
        self._shard_state.update(serialize(KeyedShardState(shard.state, next_sequence_number)))
        self._chunk_index.update([serialize(ChunkIndex(shard.pending.entries))])
        return True

    def _count_deleted_cells(self, before: ShardSummary, after: ShardSummary) -> None:
        if before.level == after.level:
            first_indices = group_keys(np.concatenate([before.cells.keys, after.cells.keys]))[1]
            self._deleted_cells.inc(len(first_indices) - after.cells.size)

    def _get_buffer(self, key: int) -> PendingBuffer:
        """The index is read only once, so that adding to a long buffer stays cheap."""
        if key not in self._buffers:
            indexes = (deserialize(data, ChunkIndex) for data in self._chunk_index.get())
            entries = [entry for index in indexes for entry in index.entries]
            store = _ManagedChunkStore(self._chunks, _MAX_CACHED_BYTES // self._spec.shards)
            self._buffers[key] = PendingBuffer(store, entries)
        return self._buffers[key]


def _has_state(summary: ShardSummary) -> bool:
    return bool(summary.cells.size or summary.level or summary.sample)
