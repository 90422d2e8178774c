"""Combining a reader's batches before they are sent, like the combiner of MapReduce."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from driftgrid.grid.aggregation import combine_aggregates
from driftgrid.methods.base import Method
from driftgrid.state.held_rows import HeldRows
from driftgrid.state.messages import BatchMetadata, DeferredRows, Probe
from driftgrid.state.plans import ShardAggregates
from driftgrid.state.shard_sample import combine_sample_aggregates

_MAX_BUFFER_BYTES = 48 << 20


class AggregatedBatch(NamedTuple):
    metadata: list[BatchMetadata]
    aggregates: ShardAggregates
    rejected: pa.Table
    probes: Sequence[Probe] = ()
    deferred: DeferredRows | None = None  # of the last of `metadata`
    held: HeldRows | None = None  # the same

    @property
    def nbytes(self) -> int:
        return sum(aggregate.nbytes for _, aggregate in self.aggregates) + int(self.rejected.nbytes)


def combine_batches(
    method: Method, batches: Iterable[AggregatedBatch]
) -> Iterator[AggregatedBatch]:
    """Rows in random time order share few cells within one batch, and many across several."""
    buffer: list[AggregatedBatch] = []
    buffer_bytes = 0
    for batch in batches:
        buffer.append(batch)
        buffer_bytes += batch.nbytes
        if batch.deferred is not None or batch.held is not None:
            # The next batches may depend on the plan or the time that these rows lead to.
            yield _merge_batches(method, buffer)
            buffer, buffer_bytes = [], 0
        elif buffer_bytes > _MAX_BUFFER_BYTES:
            buffer = [_merge_batches(method, buffer)]
            buffer_bytes = buffer[0].nbytes
            if buffer_bytes > _MAX_BUFFER_BYTES * 2 // 3:
                yield buffer.pop()
                buffer_bytes = 0
    if buffer:
        yield _merge_batches(method, buffer)


def _merge_batches(method: Method, batches: list[AggregatedBatch]) -> AggregatedBatch:
    groups = defaultdict(list)
    for batch in batches:
        for shard_index, aggregate in batch.aggregates:
            groups[shard_index, aggregate.plan, aggregate.sample is not None].append(aggregate)
    return AggregatedBatch(
        [metadata for batch in batches for metadata in batch.metadata],
        [
            (
                index,
                combine_sample_aggregates(method, group)
                if is_sample
                else combine_aggregates(group),
            )
            for (index, _, is_sample), group in groups.items()
        ],
        pa.concat_tables([batch.rejected for batch in batches]),
        [probe for batch in batches for probe in batch.probes],
        batches[-1].deferred,
        batches[-1].held,
    )
