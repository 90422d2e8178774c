"""A Flink job merges its files, and clears what its crash left, without its submitter's help."""

import signal

import pandas as pd
import pyarrow as pa
import pytest

from driftgrid import Run
from tests.services.processes import Process
from tests.support import COMMAND, add_watched_file, generate_blobs

pytestmark = pytest.mark.flink


def test_killed_job_resumes_with_few_files_and_each_label_once(tmp_path):
    out, table = tmp_path / "out", pa.table([*generate_blobs(1200, [[0, 0]])[0].T], ["x", "y"])
    command = [*COMMAND, "run", "--out", out, "--engine", "flink", "--parallelism", 1]
    options = [tmp_path / "in", "--watch", "--every", 20, "--method", "tdca", "--set", "shards=1"]
    options += ["--set", "label_at_once=true", "--set", "checkpoint_interval=0.5"]

    def list_files(pattern):
        return {path for path in out.glob(pattern) if path.is_file()}

    def add_files(start, stop):
        for row in range(start, stop, 20):
            add_watched_file(tmp_path / "in", f"{row:04}", table[row : row + 20])

    add_files(0, 800)
    with Process([*command, *options], tmp_path / "first.txt") as process:
        process.wait_until(lambda: list_files("labels/*_*"), "a merge")
        add_files(800, 1200)
        process.wait_until(lambda: list_files(".work/staged/*"), "a staged file")
    (out / ".work" / "spool" / "orphan").touch()
    (out / ".work" / "staged" / "orphan").touch()
    leftovers = list_files(".work/staged/*") | list_files(".work/journal/.*")
    with Process([*command, "--resume"], tmp_path / "second.txt") as process:
        process.wait_until(lambda: len(Run(out).labels) == 1200, "the labels")
        process.wait_until(lambda: len(list_files("labels/*")) <= 32, "the merges")
        process.send_signal(signal.SIGINT)
        process.wait_for_success()
    assert sorted(pd.read_parquet(out / "labels")["row"]) == [*range(1200)]
    assert pd.read_parquet(out / "snapshots")["rows"].tolist() == [*range(20, 1200, 20)]
    assert not [path for path in leftovers if path.exists()]
    assert not list_files(".work/spool/*")
