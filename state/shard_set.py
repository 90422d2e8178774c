"""All shards in one process."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.grid.timeline import MAX_TICK
from driftgrid.methods.base import Method
from driftgrid.state.pending_buffer import ChunkStore, PendingBuffer
from driftgrid.state.shard import Shard, ShardState


class StoredShard(NamedTuple):
    state: ShardState
    pending: list[PartialAggregate]


class ShardSet:
    def __init__(self, method: Method, create_store: Callable[[], ChunkStore] = dict) -> None:
        self._shards = [
            Shard(method, PendingBuffer(create_store())) for _ in range(method.spec.shards)
        ]

    def __iter__(self) -> Iterator[Shard]:
        return iter(self._shards)

    def add_aggregates(self, aggregates: Iterable[tuple[int, PartialAggregate]]) -> None:
        for shard_index, aggregate in aggregates:
            self._shards[shard_index].pending.add_aggregate(aggregate)

    def get_first_pending_tick(self) -> int:
        entries = (shard.pending.entries for shard in self._shards)
        return min((heap[0].first_tick for heap in entries if heap), default=MAX_TICK)

    def snapshot_state(self) -> list[StoredShard]:
        return [StoredShard(shard.state, [*shard.pending.peek_ticks()]) for shard in self._shards]

    def restore_state(self, stored_shards: list[StoredShard]) -> None:
        for shard, stored in zip(self._shards, stored_shards, strict=True):
            shard.state = stored.state
            for aggregate in stored.pending:
                shard.pending.add_aggregate(aggregate)
