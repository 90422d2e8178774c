"""The Flink functions on a fake runtime, connected as in `jobs.flink.graph`."""

import random
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Run
from driftgrid.datasets import generate_demo_stream
from driftgrid.errors import StorageError
from driftgrid.jobs.prepare import prepare_job, save_job
from driftgrid.operators.cell_state import CellStateFunction
from driftgrid.operators.coordinator import CoordinatorFunction
from driftgrid.operators.descriptors import END_OF_INPUT, JOURNAL_OUTPUT
from driftgrid.operators.gather import GatherFunction
from driftgrid.operators.labeling import LabelingFunction
from driftgrid.operators.reader import FileMonitorFunction, SplitReaderFunction
from driftgrid.planning.options import build_options
from driftgrid.storage.commit_log import commit_files
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import spec_to_settings
from tests.changing_streams import (
    HALF_LIFE,
    REASONS,
    assert_clusters_found,
    compute_expected_weight,
    generate_stream,
    split_stream,
)
from tests.operators.harness import OperatorHarness
from tests.support import add_watched_file, assert_same_run, run_job

TABLE = generate_demo_stream(6000)
SETTINGS = {"columns": "x,y", "time": "time", "half_life": "2m", "every": "5m", "labels": True}
SETTINGS["alert_rate"] = 0.02


class FakeJob:
    def __init__(self, out, *layers):
        self.job = job = prepare_job(build_options(*layers), RunDirectory(out), 1)[0]
        save_job(job)
        self.monitor = OperatorHarness(FileMonitorFunction(job))
        self.reader = OperatorHarness(SplitReaderFunction(job))
        self.coordinator = OperatorHarness(CoordinatorFunction(job))
        self.shards = OperatorHarness(CellStateFunction(job.spec))
        self.gather = OperatorHarness(GatherFunction(job))
        self.labeling = OperatorHarness(LabelingFunction(job))
        self._max_timestamp = -1

    def restart_operators(self):
        for name in ("monitor", "reader", "coordinator", "shards", "gather", "labeling"):
            setattr(self, name, getattr(self, name).restart())
        self._max_timestamp = -1

    def read_task(self, task, **options):
        for _, output in self.reader.process_element(task):
            self.forward_outputs(self.coordinator.process_element(output), **options)

    def read_new_files(self, **options):
        for task in self.monitor.process_element(b""):
            self.read_task(task, **options)

    def forward_outputs(self, outputs, *, shard_watermark=True, gather_watermark=True):
        """Pass the coordinator's outputs downstream. Either watermark may be delayed."""
        responses = []
        for (key, value), timestamp in outputs:
            responses += self.shards.process_element(value, key, timestamp)
            self._max_timestamp = max(self._max_timestamp, timestamp)
        for value, timestamp in self.coordinator.side_outputs.pop("triggers", []):
            self.shards.process_broadcast_element(value, timestamp)
        if shard_watermark:
            responses += self.shards.advance_watermark(self._max_timestamp - 1)
        tasks = [task for _, data in responses for task in self.gather.process_element(data)]
        if shard_watermark and gather_watermark:
            tasks += self.gather.advance_watermark(self._max_timestamp - 1)
        for task in tasks:
            self.labeling.process_element(task)
        for operator in (self.gather, self.labeling):
            commit_files(self.job.directory, operator.side_outputs.pop(JOURNAL_OUTPUT, []))

    def poll_once(self):
        self.forward_outputs(self.coordinator.fire_processing_timer())


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    directory = tmp_path_factory.mktemp("operators")
    pq.write_table(TABLE, directory / "rows.parquet")
    return run_job(directory / "rows.parquet", directory / "out", SETTINGS)


@pytest.fixture
def watch_job(expected, tmp_path):
    """Its input directory has the first 1,000 rows."""
    add_watched_file(tmp_path / "in", "0", TABLE[:1000])
    source = {"source": tmp_path / "in", "watch": True}
    return FakeJob(tmp_path / "out", spec_to_settings(expected.spec), source)


def test_bounded_input_gives_the_local_result(expected, tmp_path):
    job = FakeJob(tmp_path / "out", spec_to_settings(expected.spec))
    job.read_task(0)
    job.forward_outputs(job.coordinator.advance_watermark(END_OF_INPUT))
    assert_same_run(Run(tmp_path / "out"), expected)


@pytest.mark.parametrize("seed", range(6))
def test_restarts_and_delayed_watermarks_do_not_change_the_result(
    watch_job, expected, tmp_path, seed
):
    generator = random.Random(seed)
    for start in range(1000, len(TABLE), 250):
        names = ("shard_watermark", "gather_watermark")
        watch_job.read_new_files(**{name: generator.random() < 0.5 for name in names})
        if generator.random() < 0.4:
            watch_job.restart_operators()
        add_watched_file(tmp_path / "in", str(start), TABLE[start : start + 250])
    watch_job.read_new_files()
    assert_same_run(Run(tmp_path / "out"), expected, is_unbounded=True)


@pytest.mark.parametrize("change", ["shrink", "category"])
def test_new_plan_survives_restarts_and_stale_readers(change, tmp_path):
    table, truth = generate_stream(change)
    batches, generator = split_stream(table, 2000), random.Random(0)
    add_watched_file(tmp_path / "in", "00", batches[0])
    settings = {"half_life": HALF_LIFE, "every": 4000, "min_weight": 0}
    job = FakeJob(tmp_path / "out", settings, {"source": tmp_path / "in", "watch": True})
    job.read_new_files()
    plans_file = tmp_path / "out/.work/plans.state"
    first_plans = plans_file.read_bytes()
    for index, batch in enumerate(batches[1:], 1):
        add_watched_file(
            tmp_path / "in", f"{index:02}", batch.select(["x", "y"]) if index == 11 else batch
        )
        if index == 11:
            plans_file.write_bytes(first_plans)
        job.read_new_files(shard_watermark=generator.random() < 0.6)
        if generator.random() < 0.4:
            job.poll_once()
            job.restart_operators()
    add_watched_file(tmp_path / "in", "99", table[-1:])
    job.read_new_files()
    run = Run(tmp_path / "out")
    assert run.plans["reason"].to_pylist() == [REASONS[change]]
    assert run.latest.summary.weights.sum() == pytest.approx(compute_expected_weight(len(table)))
    assert_clusters_found(run, table, truth)


def test_metrics_count_rows_and_cells(watch_job, tmp_path):
    late_rows = TABLE[:7].set_column(1, "x", pa.array([1.0] * 4 + [float("inf")] * 3))
    add_watched_file(tmp_path / "in", "1", late_rows)
    watch_job.read_new_files()
    watch_job.restart_operators()
    add_watched_file(tmp_path / "in", "2", TABLE[1000:5000])
    watch_job.read_new_files()
    snapshot = Run(tmp_path / "out").snapshots.to_pylist()[-1]
    assert (
        watch_job.coordinator.read_metrics().items()
        >= {
            "rows": 5007,
            "rejected_rows": 3,
            "late_rows": 4,
            "waiting_rows": 5004 - snapshot["rows"],
        }.items()
    )
    assert Run(tmp_path / "out").rejected["row"].to_pylist() == [1004, 1005, 1006]
    metrics = watch_job.shards.read_metrics()
    assert (metrics["live_cells"], metrics["shards_with_state"]) == (snapshot["cells"], 8)
    assert metrics["deleted_cells"] > 0
    assert watch_job.gather.read_metrics()["clustering_ms"] > 0


def test_request_gets_one_response_and_changes_no_state(watch_job, tmp_path):
    watch_job.read_new_files()
    directory, state = watch_job.job.directory, dict(watch_job.gather.state["tracker"])
    directory.write_json("requests/a.json", {"settings": {"detail": 2.0}})
    watch_job.poll_once()
    assert directory.list_names("answers") == ["answers/a.parquet"]
    directory.delete_file("answers/a.parquet")
    watch_job.poll_once()
    assert directory.list_names("answers") == []
    assert watch_job.gather.state["tracker"] == state


def test_consumed_messages_leave_no_state(watch_job, tmp_path):
    for start in range(1000, 4000, 500):
        add_watched_file(tmp_path / "in", str(start), TABLE[start : start + 500])
        watch_job.read_new_files()
    assert not watch_job.gather.state["letters"]
    assert not watch_job.coordinator.state["notes"]
    assert not watch_job.gather.state["label_triggers"]
    assert len(watch_job.shards.state["triggers"]["broadcast"]) == 1


def test_reader_that_cannot_see_the_run_directory_fails(watch_job, tmp_path):
    shutil.rmtree(tmp_path / "out")
    with pytest.raises(StorageError, match="The workers cannot see"):
        watch_job.reader.restart()
