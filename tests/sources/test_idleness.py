"""Which partitions time waits for, on a simulated clock."""

import math

import pytest

from driftgrid.sources.kafka.idleness import IdlenessDetector
from driftgrid.state.partition_watermarks import PartitionWatermarkTracker
from tests.state.specs import SPEC
from tests.state.test_watermarks import report_rows


class Simulation:
    def __init__(self):
        self.tracker = PartitionWatermarkTracker({0: 0, 1: 0}, lateness=0.0, max_skew=60.0)
        settings = {"idle_timeout": 10, "every": 6, "max_ahead": 600, "time_kind": "timestamp"}
        self.detector = IdlenessDetector(self.tracker, SPEC.model_copy(update=settings))
        self.now = 0

    def advance(self, duration, clock_errors, backlogs=(0, 0)):
        """Each second, a partition whose clock error is not None gets rows: 90 or 10 of them."""
        for _ in range(duration):
            self.now += 1
            for partition, error in enumerate(clock_errors):
                if error is not None:
                    report_rows(self.tracker, partition, self.now + error, (90, 10)[partition])
            positions = self.tracker.ledger.positions
            end_offsets = {p: positions[p] + backlogs[p] for p in positions}
            self.detector.record_end_offsets(end_offsets, self.now)
            self.detector.classify_partitions(self.now)
            watermark = self.tracker.get_watermark()
        return watermark


@pytest.mark.parametrize("clock_error", [-math.inf, -86400], ids=["no times", "a day behind"])
def test_caught_up_partition_holds_time_back_for_one_timeout(clock_error):
    simulation = Simulation()
    assert simulation.advance(9, (0, clock_error)) == 9 + clock_error
    assert simulation.tracker.get_slowest_partition() == 1
    assert simulation.advance(3, (0, clock_error)) == 12
    assert simulation.tracker.behind_partitions == {1}
    assert simulation.advance(1, (0, -5)) == 8
    assert simulation.tracker.behind_partitions == set()


def test_partition_that_is_slightly_behind_is_waited_for():
    assert Simulation().advance(100, (0, -30)) == 70


@pytest.mark.parametrize("clock_error", [None, -86400], ids=["no messages", "a day behind"])
def test_partition_with_a_backlog_is_waited_for(clock_error):
    assert Simulation().advance(100, (0, clock_error), backlogs=(0, 5000)) < 0


def test_idle_partition_is_waited_for_once_it_has_a_backlog():
    simulation = Simulation()
    assert simulation.advance(20, (0, None)) == 20
    assert simulation.tracker.idle_partitions == {1}
    assert simulation.advance(1, (0, None), backlogs=(0, 1)) == -math.inf


def test_timeout_starts_again_after_an_outage():
    simulation = Simulation()
    simulation.advance(20, (0, None))
    simulation.detector.restart_timeouts(simulation.now)
    assert simulation.advance(9, (0, None)) == -math.inf
    assert simulation.advance(1, (0, None)) == 30


def test_minority_is_ahead_only_of_a_majority_that_is_caught_up():
    simulation = Simulation()
    simulation.advance(30, (0, 3600), backlogs=(5000, 0))
    assert simulation.tracker.ahead_partitions == set()
    assert not simulation.detector.is_caught_up(simulation.now)
    assert simulation.advance(30, (None, 3600)) == 30
    assert simulation.tracker.ahead_partitions == {1}
    assert simulation.detector.is_caught_up(simulation.now)
    assert simulation.advance(2, (0, 0)) == 62
    assert simulation.tracker.ahead_partitions == set()


def test_minority_whose_clock_ran_during_a_silence_is_not_ahead():
    simulation = Simulation()
    simulation.advance(100, (0, 0))
    simulation.advance(700, (None, None))
    simulation.advance(1, (None, 0))
    assert simulation.advance(20, (None, None)) == 801
    assert simulation.tracker.ahead_partitions == set()
