"""A shard's partial aggregates whose ticks have not closed yet."""

import heapq
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from driftgrid.grid.aggregation import PartialAggregate

_CHUNK_BYTES = 1 << 18


class ChunkStore(Protocol):
    """Where the chunks are kept: Flink's managed state, or memory that spills to disk."""

    def __setitem__(self, chunk_id: int, chunk: PartialAggregate, /) -> None: ...
    def __getitem__(self, chunk_id: int, /) -> PartialAggregate: ...
    def __delitem__(self, chunk_id: int, /) -> None: ...


class ChunkEntry(NamedTuple):
    first_tick: int
    chunk_id: int
    # That of the next trigger when the chunk arrived. No earlier trigger sees the chunk, so a late
    # row cannot enter a snapshot that does not count it.
    sequence_number: int


class PendingBuffer:
    """Holds chunks of a few ticks each, so that closing one tick loads little else."""

    def __init__(self, store: ChunkStore, entries: Iterable[ChunkEntry] = ()) -> None:
        self._store = store
        self.entries = sorted(entries)  # a heap
        self._next_chunk_id = max((entry.chunk_id for entry in self.entries), default=-1) + 1
        self._remainders: dict[int, PartialAggregate] = {}  # of the partly consumed chunks

    def add_aggregate(
        self, aggregate: PartialAggregate, sequence_number: int = 0
    ) -> list[ChunkEntry]:
        """Return the new entries."""
        size, ticks = len(aggregate.ticks), aggregate.ticks
        chunk_size = _CHUNK_BYTES * size // aggregate.nbytes + 1
        start, entries = 0, []
        while start < size:
            last_tick = ticks[min(start + chunk_size, size) - 1]
            stop = int(ticks.searchsorted(last_tick, side="right"))
            chunk = aggregate if stop - start == size else aggregate.slice_with_names(start, stop)
            self._store[self._next_chunk_id] = chunk
            entries.append(ChunkEntry(int(ticks[start]), self._next_chunk_id, sequence_number))
            heapq.heappush(self.entries, entries[-1])
            self._next_chunk_id += 1
            start = stop
        return entries

    def pop_ticks(
        self, last_tick: int, sequence_number: int = 0
    ) -> Iterator[tuple[int, list[PartialAggregate]]]:
        """Remove and yield the aggregates of each tick up to `last_tick`, in order."""
        skipped_entries = []
        while self.entries and self.entries[0].first_tick <= last_tick:
            tick, aggregates = self.entries[0].first_tick, []
            while self.entries and self.entries[0].first_tick == tick:
                entry = heapq.heappop(self.entries)
                if entry.sequence_number > sequence_number:
                    skipped_entries.append(entry)
                else:
                    aggregates.append(self._pop_first_tick(entry))
            if aggregates:
                yield tick, aggregates
        for entry in skipped_entries:
            heapq.heappush(self.entries, entry)

    def peek_ticks(self, sequence_number: int = 0) -> Iterator[PartialAggregate]:
        """Yield all aggregates, one tick at a time, without removing them."""
        for entry in sorted(self.entries):
            if entry.sequence_number <= sequence_number:
                chunk = self._remainders.get(entry.chunk_id) or self._store[entry.chunk_id]
                edges = [0, *(np.flatnonzero(np.diff(chunk.ticks)) + 1).tolist(), len(chunk.ticks)]
                yield from map(chunk.slice_with_names, edges, edges[1:])

    def flush_remainders(self) -> None:
        """Write the partly consumed chunks to the store. Call this before saving `entries`."""
        for chunk_id, chunk in self._remainders.items():
            self._store[chunk_id] = chunk
        self._remainders.clear()

    def _pop_first_tick(self, entry: ChunkEntry) -> PartialAggregate:
        chunk = self._remainders.pop(entry.chunk_id, None)
        if chunk is None:
            chunk = self._store[entry.chunk_id]
            del self._store[entry.chunk_id]
        ticks = chunk.ticks
        if ticks[0] == ticks[-1]:
            return chunk
        stop = int(ticks.searchsorted(ticks[0], side="right"))
        self._remainders[entry.chunk_id] = chunk.slice_entries(stop, len(ticks))
        heapq.heappush(self.entries, entry._replace(first_tick=int(ticks[stop])))
        return chunk.slice_entries(0, stop)
