import math

from hypothesis import given
from hypothesis import strategies as st

from driftgrid.state.partition_watermarks import PartitionProgress, PartitionWatermarkTracker
from driftgrid.state.split_watermarks import SplitProgress, SplitWatermarkTracker


@given(st.permutations(range(6)))
def test_watermark_never_passes_an_unfinished_split(order):
    min_times = [5.0, 1.0, 7.0, 20.0, 15.0, 30.0]
    tracker = SplitWatermarkTracker(min_times, 0.0)
    for finished_count, index in enumerate(order, 1):
        tracker.record_progress([SplitProgress(index, 99.0, True, True)])
        unfinished_times = (min_times[other] for other in order[finished_count:])
        assert tracker.get_watermark() <= min(unfinished_times, default=math.inf)
    assert tracker.get_watermark() == math.inf


def test_watermark_is_that_of_the_slowest_active_partition():
    tracker = PartitionWatermarkTracker({0: 0, 1: 0, 2: 0}, lateness=1.0)
    tracker.record_progress([PartitionProgress(0, 50.0, 9), PartitionProgress(1, 20.0, 3)])
    assert tracker.get_watermark() == -math.inf
    tracker.idle_partitions |= {2}
    assert tracker.get_watermark() == 19
    tracker.idle_partitions |= {0, 1}
    assert tracker.get_watermark() == 49
    # The first partition of a burst must not make the rows of the others late.
    tracker.record_progress([PartitionProgress(0, 90.0, 12)])
    assert tracker.get_watermark() == -math.inf


def report_rows(tracker, partition, time, row_count):
    offset = tracker.ledger.positions[partition]
    report = PartitionProgress(partition, time, offset + row_count, offset, row_count)
    tracker.record_progress([report])


@given(st.permutations(range(4)), st.sets(st.integers(0, 3)), st.integers(1, 900))
def test_minority_that_is_far_ahead_never_becomes_the_watermark(order, idle_partitions, row_count):
    tracker = PartitionWatermarkTracker(dict.fromkeys(range(4), 0), lateness=0.0, max_skew=10.0)
    for partition in order:
        report_rows(tracker, partition, *((3600, row_count) if partition == 3 else (100, 334)))
        assert tracker.get_watermark() <= 100
    restored = PartitionWatermarkTracker({}, lateness=0.0, max_skew=10.0)
    restored.restore_state(tracker.snapshot_state())
    restored.idle_partitions = idle_partitions
    assert restored.get_watermark() == restored.get_majority_time() == 100


def test_gap_moves_time_once_most_recent_rows_agree():
    tracker = PartitionWatermarkTracker({0: 0, 1: 0}, lateness=0.0, max_skew=10.0)
    report_rows(tracker, 0, 100, 900)
    report_rows(tracker, 1, 100, 100)
    tracker.idle_partitions = {0}
    report_rows(tracker, 1, 3600, 100)
    assert tracker.get_watermark() == 100
    tracker.decay_weights(0.1)
    report_rows(tracker, 1, 3601, 100)
    assert tracker.get_watermark() == 3601


def test_minority_that_continues_alone_is_followed():
    tracker = PartitionWatermarkTracker({0: 0, 1: 0}, lateness=0.0, max_skew=10.0)
    report_rows(tracker, 0, 100, 10_000)
    tracker.idle_partitions = {0}
    for time in range(105, 200, 5):
        report_rows(tracker, 1, time, 1)
        assert tracker.get_watermark() == time
