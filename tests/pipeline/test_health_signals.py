"""The faults that a job derives from its counts and its source's reports, on a simulated clock."""

from types import SimpleNamespace

import numpy as np
import pytest

from driftgrid.config.spec import Roles
from driftgrid.pipeline.health_tracker import HealthTracker
from driftgrid.state.messages import BatchMetadata
from driftgrid.state.row_quality import FUTURE_TIME_REASON, RowQuality


class SimulatedJob:
    """A topic of two partitions, with a snapshot due at the time 100."""

    def __init__(self):
        self.now, self.watermark, self.status = 1e9, 0.0, {}
        self.state = SimpleNamespace(quality=RowQuality(), max_time=0.0)
        tracker = SimpleNamespace(get_watermark=lambda: self.watermark)
        durations = {"every": 60.0, "lateness": 0.0, "idle_timeout": 10.0}
        self._job = SimpleNamespace(
            spec=SimpleNamespace(time="t", time_kind="timestamp", columns=["x"], **durations),
            source=SimpleNamespace(is_bounded=False, watermark_tracker=tracker),
            manifest=SimpleNamespace(start_offsets={0: 0, 1: 0}),
        )
        self.restart()

    def restart(self):
        self._tracker = HealthTracker(self._job, self.status)

    def record_rows(self, count, missing_count=0, **rejected_counts):
        reasons, rejected_count = rejected_counts, sum(rejected_counts.values())
        totals = np.array([[count - rejected_count]])
        batch = BatchMetadata([], True, count, 0.0, None, totals, [(0, rejected_count)], None)
        batch.rejection_reasons, batch.missing_counts = reasons, {"x": int(missing_count)}
        self.state.quality.record_batch(batch, 0, Roles(numeric=["x"]))

    def poll_faults(self, seconds, **keys):
        self.now += seconds
        status = {"updated": self.now, "snapshots": 1, "waiting": 0, "next_snapshot": 100.0} | keys
        self.status = self._tracker.add_signals(status, self.state)
        return {i["name"]: i["message"] for i in self.status["incidents"] if i["end"] is None}


@pytest.mark.parametrize("fraction", [0.0, 0.05, 0.5, 0.9])
@pytest.mark.parametrize("max_batch_size", [5, 300, 50_000])
def test_sparse_column_is_a_fault_only_while_it_is_absent(fraction, max_batch_size):
    job, random = SimulatedJob(), np.random.default_rng(0)

    def poll_batches(missing_fraction):
        for size in random.integers(1, max_batch_size, 600).tolist():
            rejected_count = int(random.binomial(size, 0.01))
            missing_count = random.binomial(size - rejected_count, missing_fraction)
            job.record_rows(size, missing_count, invalid=rejected_count)
            yield job.poll_faults(1)

    assert not any(poll_batches(fraction))
    assert "'x' (100%" in [*poll_batches(1.0)][-1]["missing_values"]
    assert job.poll_faults(3600).keys() == {"missing_values"}
    assert not [*poll_batches(fraction)][-1]
    assert [incident["name"] for incident in job.status["incidents"]] == ["missing_values"]


def test_one_wrong_clock_is_named_for_a_minute():
    job = SimulatedJob()
    job.record_rows(1_000_000, **{FUTURE_TIME_REASON: 1})
    assert FUTURE_TIME_REASON in job.poll_faults(0)["wrong_clocks"]
    assert job.poll_faults(59)
    assert not job.poll_faults(2)
    assert job.status["recent"]["rejected_fractions"] == {"t": 1e-6}


def test_loss_is_a_fault_for_an_hour_and_an_incident_for_a_day():
    job = SimulatedJob()
    losses = [{"kind": "lost_offsets", "location": "partition 1", "count": 1200, "detected": 1e9}]
    message = job.poll_faults(1, losses=losses)["lost_offsets"]
    assert message.startswith("1,200 records can never be read (lost offsets: partition 1).")
    job.restart()
    assert job.poll_faults(3500, losses=losses)
    assert not job.poll_faults(200, losses=losses)
    assert len(job.status["incidents"]) == 1
    job.poll_faults(86_400, losses=losses)
    assert not job.status["incidents"]


def test_added_partition_is_one_incident_and_no_fault():
    job = SimulatedJob()
    for partitions in ("01", "012", "01", "012"):
        assert not job.poll_faults(1, offsets=dict.fromkeys(partitions, 0))
        job.restart()
    assert [(i["name"], i["subject"]) for i in job.status["incidents"]] == [
        ("partition_added", "2")
    ]


def test_slowest_partition_is_a_fault_only_if_it_stops_while_a_snapshot_is_due():
    job = SimulatedJob()
    assert not any(job.poll_faults(60, slowest_partition=1) for _ in range(20))
    job.state.max_time = 500.0
    for job.watermark in range(1, 20):
        assert not job.poll_faults(60, slowest_partition=1)
    faults = [job.poll_faults(20, slowest_partition=1) for _ in range(3)]
    assert faults[:2] == [{}, {}]
    assert faults[2]["time_stalled"].startswith("Partition 1 has held back a snapshot for 40 s.")
    job.watermark = 200.0
    assert not job.poll_faults(1, slowest_partition=1)


def test_snapshot_is_overdue_only_while_rows_keep_arriving():
    job = SimulatedJob()
    assert not any(job.poll_faults(3600, waiting=count) for count in range(5))
    faults = [job.poll_faults(10, waiting=count) for count in range(5, 60)]
    assert faults[-1].keys() == {"snapshot_overdue"}
    assert not job.poll_faults(1, snapshots=2)


def test_source_reports_are_faults_while_they_last():
    job = SimulatedJob()
    faults = job.poll_faults(1, source_error="The topic is deleted.", behind=[0], ahead=[1])
    assert faults.keys() == {"source_error", "partition_behind", "partition_ahead"}
    assert "The topic is deleted." in faults["source_error"]
    assert not job.poll_faults(1)
