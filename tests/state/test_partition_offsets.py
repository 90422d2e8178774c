"""The ledger of offsets, against a simulated partition."""

import copy

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from driftgrid.sources.kafka.monitor import list_losses
from driftgrid.sources.kafka.records import describe_offsets
from driftgrid.state.partition_offsets import OffsetLedger, PartitionBounds


def read_offsets(ledger, offsets):
    (report,) = describe_offsets(pa.table({"partition": [0] * len(offsets), "offset": offsets}))
    ledger.record_read(0, report.first_offset, report.next_offset, report.gaps)


def probe_bounds(ledger, *bounds, is_stalled=True):
    before = copy.deepcopy(ledger.state.partitions[0])
    ledger.record_bounds(0, PartitionBounds(*bounds), before, is_stalled)


def get_losses(ledger):
    return {loss["kind"]: loss["count"] for loss in list_losses(ledger.state, "topic")}


@given(st.lists(st.tuples(st.sampled_from([0, 0, 10, 500]), st.integers(1, 50), st.booleans())))
def test_only_deleted_offsets_are_lost_and_each_once(steps):
    """Each step may delete unread offsets, and then reads messages with markers between them."""
    ledger, start_offset, offset, expected_count = OffsetLedger({0: 0}), 0, 0, 0
    for deleted_count, message_count, is_probed_first in steps:
        if deleted_count:
            start_offset = offset = offset + deleted_count
            expected_count += deleted_count
        offsets = [offset + index + index // 3 for index in range(message_count)]
        offset = offsets[-1] + 1
        if is_probed_first:
            probe_bounds(ledger, start_offset, offset, offsets[0])
        read_offsets(ledger, offsets)
        probe_bounds(ledger, start_offset, offset)
        assert get_losses(ledger).get("lost_offsets", 0) == expected_count


def test_loss_within_a_batch_is_found_among_markers():
    ledger = OffsetLedger({0: 0})
    read_offsets(ledger, [*range(0, 101, 2), *range(300, 400, 2)])
    probe_bounds(ledger, 300, 400)
    assert get_losses(ledger) == {"lost_offsets": 199}


def test_deleted_messages_that_were_already_fetched_are_no_loss():
    ledger = OffsetLedger({0: 0})
    probe_bounds(ledger, 100, 100)
    assert get_losses(ledger) == {"lost_offsets": 100}
    read_offsets(ledger, [*range(60)])
    probe_bounds(ledger, 100, 100)
    assert get_losses(ledger) == {"lost_offsets": 40}


@given(st.booleans(), st.booleans())
def test_reader_that_cannot_seek_loses_what_it_skips_of_a_new_topic(is_reset, is_read_first):
    ledger, offsets = OffsetLedger({0: 0}), [*range(0 if is_reset else 100, 300)]
    ledger.record_topic_id("old", {})
    read_offsets(ledger, [*range(100)])
    probe_bounds(ledger, 0, 100)
    if is_read_first:
        read_offsets(ledger, offsets)
    assert ledger.record_topic_id("new", {0: PartitionBounds(0, 300)})
    if not is_read_first:
        probe_bounds(ledger, 0, 300, 0)
        read_offsets(ledger, offsets)
    probe_bounds(ledger, 0, 300)
    expected = {"topic_recreated": None} | ({} if is_reset else {"lost_offsets": 100})
    assert (get_losses(ledger), ledger.positions) == (expected, {0: 300})
