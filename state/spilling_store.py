"""A `ChunkStore` in memory, which spills to a temporary file above a limit."""

import os
import tempfile
from typing import IO

from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.state.messages import AggregateChunk
from driftgrid.state.serialization import deserialize, serialize


class SpillingChunkStore:
    def __init__(self, max_memory_bytes: int) -> None:
        self._free_bytes = max_memory_bytes
        self._in_memory: dict[int, PartialAggregate] = {}
        self._spilled: dict[int, tuple[int, int]] = {}  # the offset and length in the file
        self._file: IO[bytes] | None = None

    def __setitem__(self, chunk_id: int, chunk: PartialAggregate, /) -> None:
        if chunk.nbytes <= self._free_bytes:
            self._free_bytes -= chunk.nbytes
            self._in_memory[chunk_id] = chunk
            return
        self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - closed when empty
        offset = self._file.seek(0, os.SEEK_END)
        self._spilled[chunk_id] = offset, self._file.write(serialize(AggregateChunk(chunk)))

    def __getitem__(self, chunk_id: int, /) -> PartialAggregate:
        if chunk_id in self._in_memory or self._file is None:
            return self._in_memory[chunk_id]
        offset, length = self._spilled[chunk_id]
        self._file.seek(offset)
        return deserialize(self._file.read(length), AggregateChunk).aggregate

    def __delitem__(self, chunk_id: int, /) -> None:
        if chunk_id in self._in_memory:
            self._free_bytes += self._in_memory.pop(chunk_id).nbytes
            return
        del self._spilled[chunk_id]
        if self._file is not None and not self._spilled:
            self._file.close()
            self._file = None
