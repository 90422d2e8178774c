"""Each row of a watched directory is read once, or its loss is reported."""

import errno
import gzip
import os
import random
import shutil
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid.jobs.prepare import prepare_job
from driftgrid.planning.options import build_options
from driftgrid.sources.files import unread_files, watched_reading
from driftgrid.state.serialization import deserialize, serialize
from driftgrid.state.splits import EnumeratorState, FileProgress
from driftgrid.storage.run_directory import RunDirectory


class WatchedDirectory:
    """A source that is polled step by step. Row n has the value n in the column `t`."""

    def __init__(self, tmp_path, name="a.csv", **options):
        self.path, self.times, self.row_numbers = tmp_path / "in", [], []
        self.path.mkdir()
        self.write_rows(name, range(100))
        options = {"source": str(self.path), "watch": True, "time": "t", "columns": "x"} | options
        job = prepare_job(build_options(options), RunDirectory(tmp_path / "out"), 1)[0]
        self.source = job.source
        self._polls = self.source.poll_tasks()
        self.read_new_rows()

    def write_rows(self, name, times, *, appends=False, age=60):
        path = self.path / name
        if name.endswith(".parquet"):
            pq.write_table(pa.table({"t": [*times], "x": [t % 7 for t in times]}), path)
            self.set_age(name, age)
        else:
            text = "".join(f"{t},{t % 7}\n" for t in times)
            self.write_text(name, text if appends else f"t,x\n{text}", appends=appends, age=age)

    def write_text(self, name, text, *, appends=False, age=60):
        open_file = gzip.open if name.endswith(".gz") else open
        with open_file(self.path / name, "at" if appends else "wt") as file:
            file.write(text)
        self.set_age(name, age)

    def set_age(self, name, age):
        os.utime(self.path / name, (time.time() - age,) * 2)

    def move_file(self, name, target):
        (self.path / name).replace(self.path / target)

    def copy_file(self, name, target):
        shutil.copy2(self.path / name, self.path / target)

    def poll_tasks(self):
        return next(self._polls)

    def read_new_rows(self, tasks=None):
        for task in self.poll_tasks() if tasks is None else tasks:
            task = deserialize(serialize(task), type(task))
            self.source.find_task_columns(task)
            for batch, get_progress, _ in self.source.read_task(task, ["t", "x"]):
                times = batch.table["t"].cast(pa.float64()).to_numpy()
                self.source.watermark_tracker.record_progress(get_progress(batch.rows, times))
                self.times += times.tolist()
                self.row_numbers += batch.rows.tolist()

    def take_checkpoint(self):
        tracker_state = self.source.watermark_tracker.snapshot_state()
        return serialize(self.source.enumerator_state), tracker_state, len(self.times)

    def restore_checkpoint(self, checkpoint):
        data, tracker_state, row_count = checkpoint
        self.source.enumerator_state = deserialize(data, EnumeratorState)
        self.source.watermark_tracker.restore_state(tracker_state)
        del self.times[row_count:], self.row_numbers[row_count:]
        self._polls = self.source.poll_tasks()

    def assert_result(self, expected_times, expected_losses=()):
        self.read_new_rows()
        self.read_new_rows()
        assert sorted(self.times) == [*expected_times]
        assert self.row_numbers == sorted({*self.row_numbers})
        losses = self.source.get_status()["losses"]
        actual = [(x["kind"], x["location"].rpartition("/")[2], x["count"]) for x in losses]
        assert actual == [*expected_losses]


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setattr(unread_files, "_GRACE_SECONDS", 0.0)
    return WatchedDirectory(tmp_path)


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_rewritten_file_gives_only_its_new_rows(tmp_path, name):
    watched = WatchedDirectory(tmp_path, name)
    for times in (range(150), range(150, 450), range(450, 750), range(750, 760), range(750, 770)):
        watched.write_rows(name, times)
        watched.read_new_rows()
    watched.set_age(name, 30)
    watched.assert_result(range(770))


@pytest.mark.parametrize("has_time", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_random_rotations_and_restarts_read_each_row_once(tmp_path, seed, has_time):
    generator = random.Random(seed)
    watched = WatchedDirectory(tmp_path, time="t" if has_time else None, keep="t")
    row_count, checkpoint = 100, watched.take_checkpoint()
    for step in range(25):
        times = range(row_count, row_count := row_count + generator.choice([20, 70]))
        operation = generator.choice(["append", "rename", "copy", "compress", "add"])
        target = generator.choice([f"a.csv.{step}", f"a.{step}.csv", f"old{step}.csv"])
        if operation == "rename":
            watched.move_file("a.csv", target)
        elif operation == "copy":
            watched.copy_file("a.csv", target)
        elif operation == "compress":
            watched.write_text(f"{target}.gz", (watched.path / "a.csv").read_text())
        name = f"b{step}.csv" if operation == "add" else "a.csv"
        watched.write_rows(name, times, appends=operation == "append")
        if generator.random() < 0.6:
            watched.read_new_rows()
        if generator.random() < 0.3:
            checkpoint = watched.take_checkpoint()
        if generator.random() < 0.2:
            watched.restore_checkpoint(checkpoint)
    watched.assert_result(range(row_count))


def test_copy_is_new_input_unless_it_has_a_rotated_name(watched):
    watched.copy_file("a.csv", "a.csv.1")
    watched.assert_result(range(100))
    watched.copy_file("a.csv", "b.csv")
    watched.assert_result(sorted([*range(100)] * 2))


def test_file_that_is_changed_after_its_first_rows_is_reported(watched):
    watched.write_rows("a.csv", range(80))
    watched.read_new_rows()
    watched.write_rows("a.csv", range(100, 130), appends=True)
    watched.assert_result(range(130), [("rewritten_file", "a.csv", None)])


def test_successor_that_differs_after_its_first_rows_is_reported(watched):
    (watched.path / "a.csv").unlink()
    watched.write_rows("b.csv", [*range(80), *range(500, 520), *range(100, 130)])
    watched.assert_result(range(130), [("rewritten_file", "b.csv", None)])


def test_unfinished_line_is_read_once_it_is_complete(watched):
    watched.write_text("a.csv", "100,2\n10", appends=True, age=3)
    watched.assert_result(range(101))
    watched.write_text("a.csv", "1,3\n102,4", appends=True, age=3)
    watched.assert_result(range(102))
    watched.set_age("a.csv", 60)
    watched.assert_result(range(103))
    watched.copy_file("a.csv", "a.csv.1")
    watched.set_age("a.csv.1", 3)
    watched.assert_result(range(103))
    watched.set_age("a.csv.1", 60)
    watched.write_text("a.csv", "\n103,", appends=True, age=3)
    watched.assert_result(range(103))
    (watched.path / "a.csv").unlink()
    watched.assert_result(range(103), [("lost_file", "a.csv", None)])


def test_deleted_file_is_a_loss_only_if_it_had_unread_rows(watched):
    watched.write_rows("b.csv", range(100, 200), age=0)
    watched.write_rows("c.csv", range(200, 300), age=0)
    watched.read_new_rows()
    (watched.path / "a.csv").unlink()
    watched.write_rows("b.csv", range(100, 200), age=60)
    watched.write_rows("c.csv", range(300, 400))
    watched.assert_result([*range(200), *range(300, 400)], [("lost_file", "c.csv", None)])


def test_file_that_a_restart_cannot_read_again_is_reported_once(watched):
    checkpoint = watched.take_checkpoint()
    watched.write_rows("b.csv", range(100, 200))
    watched.read_new_rows()
    for name in ("a.csv", "b.csv"):
        (watched.path / name).unlink()
    for _ in range(2):
        watched.restore_checkpoint(checkpoint)
        watched.assert_result(range(100), [("lost_file", "b.csv", None)])
    watched.restore_checkpoint(watched.take_checkpoint())
    watched.assert_result(range(100), [("lost_file", "b.csv", None)])


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_file_that_changes_after_listing_is_followed_or_reported(tmp_path, extension):
    watched = WatchedDirectory(tmp_path, f"a.{extension}")
    moved, deleted, replaced = names = [f"{name}.{extension}" for name in "bcd"]
    for index, name in enumerate(names, 1):
        watched.write_rows(name, range(100 * index, 100 * index + 100))
    tasks = watched.poll_tasks()
    watched.move_file(moved, "b.done")
    (watched.path / deleted).unlink()
    watched.write_rows(replaced, range(400, 500))
    watched.read_new_rows(tasks)
    losses = [("lost_file", deleted, 100), ("lost_file", replaced, 100)]
    watched.assert_result([*range(200), *range(400, 500)], losses)


def test_damaged_file_is_reported_once(tmp_path):
    watched = WatchedDirectory(tmp_path, "a.parquet")
    watched.write_text("b.parquet", "PAR1 and no footer", age=3)
    watched.assert_result(range(100))
    watched.set_age("b.parquet", 60)
    watched.assert_result(range(100), [("unreadable_file", "b.parquet", None)])


def test_read_errors_are_retried(watched, monkeypatch):
    monkeypatch.setattr(watched_reading, "_RETRY_DELAYS_SECONDS", (0, 0))
    open_file, errors = pa.OSFile, []

    def open_or_fail(path):
        if errors:
            raise OSError(errors.pop(), "Input/output error")
        return open_file(path)

    monkeypatch.setattr(pa, "OSFile", open_or_fail)
    watched.write_rows("b.csv", range(100, 200))
    errors += [errno.EIO] * 10
    watched.read_new_rows()
    assert watched.source.get_status()["source_error"].endswith("read: Input/output error.")
    errors.clear()
    tasks = watched.poll_tasks()
    errors += [errno.EIO] * 2
    watched.read_new_rows(tasks)
    watched.assert_result(range(200))
    assert watched.source.get_status()["source_error"] is None


def test_directory_that_returns_is_not_read_again(watched):
    moved = watched.path.rename(watched.path.with_name("moved"))
    watched.read_new_rows()
    assert "no file or directory" in watched.source.get_status()["source_error"]
    watched.path.mkdir()
    watched.read_new_rows()
    shutil.copytree(moved, watched.path, dirs_exist_ok=True)
    watched.assert_result(range(100))


def test_state_of_the_first_release_continues(watched):
    state = watched.source.enumerator_state
    watched.write_rows("b.csv", range(100, 200))
    watched.read_new_rows()
    state.files = {path: FileProgress(*file[:2]) for path, file in state.files.items()}
    watched.write_rows("a.csv.1", range(-100, 0))
    watched.write_rows("a.csv", range(200, 250), appends=True)
    watched.move_file("b.csv", "c.csv")
    watched.restore_checkpoint(watched.take_checkpoint())
    watched.assert_result(range(250))
    watched.move_file("a.csv.1", "a.csv.2")
    watched.write_rows("c.csv", range(250, 400))
    watched.assert_result(range(400))
