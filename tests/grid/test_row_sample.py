"""The sample of raw rows, through the shards and in a `Clusterer`'s buffer."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftgrid.estimator import sample_buffer
from driftgrid.estimator.sample_buffer import SampleBuffer
from driftgrid.features.rows import Rows
from driftgrid.grid import row_sampler
from driftgrid.grid.kept_values import MAX_VALUE_LENGTH, take_kept_values
from driftgrid.grid.row_hashes import hash_raw_rows
from driftgrid.grid.row_sample import RowOrigins
from driftgrid.grid.summary import merge_shard_summaries
from driftgrid.grid.weighted_sample import compute_entry_weights, get_sample, get_sample_entries
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.combiner import AggregatedBatch, combine_batches
from driftgrid.state.messages import Trigger
from driftgrid.state.plans import aggregate_by_plan, replace_settings
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.state.shard_set import ShardSet, StoredShard
from driftgrid.state.spilling_store import SpillingChunkStore
from tests.state.specs import SPEC

CAPACITY = 60


class ShardSetRecord(Record, tag="shard_set"):
    shards: list[StoredShard]


@pytest.fixture(scope="module", autouse=True)
def reduce_capacity():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_sampler, "_MAX_CAPACITY", CAPACITY)
        patch.setattr(sample_buffer, "_MIN_CAPACITY", CAPACITY)
        yield


def create_spec(half_life, every=4.0):
    changes = {"half_life": half_life, "every": every, "time_kind": "number", "time": "t"}
    return replace_settings(SPEC, changes | {"shards": 2, "method": "auto", "parameters": {}})


def generate_rows(random, size, decimals, is_weighted):
    numbers = random.normal(size=(2, size)).round(decimals)
    times = random.uniform(0, 20, size).round(decimals)
    weights = random.choice([0.0, 1.0, 30.0], size) if is_weighted else None
    kept = pa.table({"kind": random.choice([*"abcdefghijkl"], size)})
    rows = Rows(numbers, np.empty((0, size), np.int64), times, {}, None, weights)
    return rows, RowOrigins(np.arange(size), kept)


def take_summaries(spec, rows, origins, tasks, times=(4.0, 8.0, 12.0, 16.0, 20.0)):
    """Return the summary of each snapshot. A task is a list of batches of row indices."""
    method = create_method(spec)
    shards = ShardSet(method, lambda: SpillingChunkStore(10_000))

    def aggregate_batch(indices):
        part, ticks = rows.take(indices), method.timeline.to_ticks(rows.times[indices])
        aggregates = aggregate_by_plan(method, [], part, ticks, origins.take(indices))
        return AggregatedBatch([], aggregates, pa.table({}))

    for task in tasks:
        for batch in combine_batches(method, map(aggregate_batch, task)):
            shards.add_aggregates(batch.aggregates)
    summaries = []
    for time in times:
        trigger = Trigger(0, "snapshot" if time < 20 else "final", round(time / spec.tick), time)
        summaries.append(merge_shard_summaries([s.apply_trigger(trigger) for s in shards], time))
        data, shards = serialize(ShardSetRecord(shards.snapshot_state())), ShardSet(method)
        shards.restore_state(deserialize(data, ShardSetRecord).shards)
    return summaries


def describe_sample(spec, summary):
    sample, entries = get_sample(spec, summary), get_sample_entries(spec, summary, CAPACITY)
    arrays = [sample.rows.numbers + 0.0, sample.hashes, sample.counts, sample.weights]
    arrays += [entries.row_numbers, compute_entry_weights(spec, entries, summary.time)]
    return [array.tolist() for array in arrays], entries.kept and entries.kept.to_pydict()


@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.sampled_from([0.3, 3.0, math.inf]),
    st.sampled_from([0, 6]),
    st.booleans(),
)
def test_sample_depends_only_on_the_rows_up_to_its_time(seed, half_life, decimals, is_weighted):
    random, spec = np.random.default_rng(seed), create_spec(half_life)
    rows, origins = generate_rows(random, 3000, decimals, is_weighted)
    origins = origins if seed % 2 else origins._replace(kept=None)
    tasks = [np.array_split(task, 3) for task in np.array_split(random.permutation(3000), 2)]
    for summary in take_summaries(spec, rows, origins, tasks, times=(4.0, 8.0, 12.0, 16.0, 20.0)):
        buffer = SampleBuffer(create_method(spec), None)
        for indices in np.array_split(np.flatnonzero(rows.times <= summary.time), 5):
            buffer.add_rows(rows.take(indices), origins.take(indices), "")
            if random.random() < 0.3:
                buffer.get_parts("")
        expected = summary._replace(samples=tuple(buffer.get_parts("")))
        assert describe_sample(spec, summary) == describe_sample(spec, expected)
        sample = get_sample(spec, summary)
        assert sample.size - sample.added_count == CAPACITY


@pytest.mark.parametrize("decimals", [0, 6])
def test_weights_are_unbiased(decimals):
    spec, ratios = create_spec(5.0, every=math.inf), []
    for seed in range(150):
        rows, _ = generate_rows(np.random.default_rng(seed), 1000, decimals, is_weighted=True)
        rows = rows._replace(numbers=rows.numbers + np.array([[0], [seed]]))  # for other hashes
        summary = take_summaries(spec, rows, RowOrigins(), [[np.arange(1000)]], [20.0])[0]
        sample = get_sample(spec, summary)
        weights = rows.weights * 2 ** ((rows.times - 20) / 5)
        parts = [sample, get_sample(spec, summary, 30)]
        totals = [part.weights[part.rows.numbers[0] > 0].sum() for part in parts]
        ratios.append(totals / weights[rows.numbers[0] > 0].sum())
    assert np.mean(ratios, axis=0) == pytest.approx([1, 1], abs=0.07)


def test_identical_rows_are_stored_once_with_the_shares_of_their_kept_values():
    spec, size = create_spec(math.inf), 1000
    rows = Rows(np.ones((2, size)), np.empty((0, size), np.int64), np.ones(size), {})
    origins = RowOrigins(np.arange(size), pa.table({"is_fault": np.arange(size) % 10 == 3}))
    summary = take_summaries(
        spec, rows, origins, [[part] for part in np.split(np.arange(size), 4)]
    )[0]
    assert get_sample(spec, summary).counts.tolist() == [size]
    entries = get_sample_entries(spec, summary, CAPACITY)
    actual = zip(entries.row_numbers, compute_entry_weights(spec, entries, 4.0), strict=True)
    assert sorted(actual) == [(0, 900), (3, 100)]


def test_round_numbers_have_distinct_uniform_hashes():
    numbers = np.indices([10] * 5, dtype=float).reshape(5, -1) - 4
    rows = Rows(numbers[1:].copy(), np.empty((0, 10**5), np.int64), numbers[0], {})
    hashes = hash_raw_rows(rows)
    assert len(np.unique(hashes)) == 10**5
    assert np.bincount(hashes.view(np.uint64) >> 60) == pytest.approx([6250] * 16, rel=0.06)


def test_long_kept_values_are_truncated():
    text = "é" * 5000
    table = pa.table(
        {
            "text": pa.array([None, text]).dictionary_encode(),
            "nested": [None, {"texts": [text] * 500}],
            "map": pa.array([None, [("key", text)]], pa.map_(pa.string(), pa.string())),
            "bytes": [None, text.encode()],
        }
    )
    last, first = take_kept_values(table, np.array([1, 0])).to_pylist()
    assert first == dict.fromkeys(table.column_names)
    assert last["text"] == text[:MAX_VALUE_LENGTH]
    assert last["nested"] == {"texts": [text[:MAX_VALUE_LENGTH]] * 32}
    assert last["map"] == [{"key": "key", "value": text[:MAX_VALUE_LENGTH]}]
    assert len(last["bytes"]) == MAX_VALUE_LENGTH
