"""Shards, driven without an engine."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from driftgrid.features.rows import Rows
from driftgrid.grid.summary import merge_shard_summaries
from driftgrid.methods.registry import create_method
from driftgrid.state.plans import aggregate_by_plan
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.state.shard_set import ShardSet, StoredShard
from driftgrid.state.spilling_store import SpillingChunkStore
from tests.state.specs import SPEC

METHOD = create_method(SPEC)


class ShardSetRecord(Record, tag="shard_set"):
    shards: list[StoredShard]


def add_rows(shards, rows):
    shards.add_aggregates(aggregate_by_plan(METHOD, [], rows, METHOD.timeline.to_ticks(rows.times)))


def summarize_at(shards, tick):
    for shard in shards:
        shard.close_ticks(tick, is_snapshot=True)
    return merge_shard_summaries([shard.state.summary for shard in shards], tick)


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([0, 5000, 10**9]))
def test_batching_spilling_previews_and_restores_do_not_change_cells(seed, batch_count, memory):
    random = np.random.default_rng(seed)
    numbers, times = random.normal(0, 4, (2, 1500)), np.sort(random.uniform(0, 40, 1500))
    rows = Rows(numbers, np.empty((0, 1500), np.int64), times, {})
    reference, shards = ShardSet(METHOD), ShardSet(METHOD, lambda: SpillingChunkStore(memory))
    add_rows(reference, rows)
    for indices in np.array_split(np.arange(1500), batch_count):
        add_rows(shards, rows.take(indices))
        for shard in shards:
            shard.preview_summary(times[indices[-1]])
            shard.close_ticks(math.ceil(times[indices[-1]]) - random.integers(1, 5))
        if random.random() < 0.3:
            data, shards = serialize(ShardSetRecord(shards.snapshot_state())), ShardSet(METHOD)
            shards.restore_state(deserialize(data, ShardSetRecord).shards)
    actual, expected = summarize_at(shards, 40), summarize_at(reference, 40)
    assert (actual.keys == expected.keys).all()
    np.testing.assert_allclose(actual.weights, expected.weights, rtol=1e-9)
    np.testing.assert_allclose(actual.centroids, expected.centroids, atol=1e-5)


def test_shard_is_empty_once_its_cells_have_decayed():
    shards = ShardSet(METHOD)
    add_rows(shards, Rows(np.ones((2, 50)), np.empty((0, 50), np.int64), np.ones(50), {}))
    # 50 × 2^(-36/3) is just above min_weight.
    assert [summarize_at(shards, tick).size for tick in (37, 38)] == [1, 0]
    assert not any(shard.pending.entries for shard in shards)
