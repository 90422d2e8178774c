"""A run whose files are merged or expire gives the same results as one that keeps them all."""

import shutil
import tarfile
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from driftgrid import Run
from driftgrid.errors import ConfigurationError, NoResultError
from driftgrid.report.view_model import build_view_model
from driftgrid.storage import maintenance, merging
from driftgrid.storage.maintenance import maintain_directory
from driftgrid.storage.table_queries import read_table
from driftgrid.storage.tables import TABLE_NAMES
from tests.support import add_watched_file, generate_blobs, run_cli, run_in_background, run_job

START = pd.Timestamp("2025-01-01", tz="UTC")
ROW_COUNT = 2400  # one a second, and a snapshot each minute
SETTINGS = {"time": "t", "every": "1m", "half_life": "2m", "method": "tdca", "keep": "truth"}
SETTINGS |= {"columns": "x,y", "cell_size": 2, "shards": 1, "alert_rate": 0.05}


def generate_rows():
    """The second half has other clusters, and every 100th row is rejected."""
    points, truth = generate_blobs(ROW_COUNT, [[0, 0], [20, 0]])
    points[ROW_COUNT // 2 :, 1] += 30
    points[50::100] = np.inf
    times = START + pd.to_timedelta(np.arange(1, ROW_COUNT + 1), "s")
    return pa.table({"t": times, "x": points[:, 0], "y": points[:, 1], "truth": truth})


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    directory = tmp_path_factory.mktemp("long")
    pq.write_table(generate_rows(), directory / "rows.parquet")
    run = run_job(directory / "rows.parquet", directory / "out", SETTINGS)
    assert len(run.directory.list_names("snapshots")) == 40
    return run


@pytest.fixture(autouse=True)
def _merge_early(expected, monkeypatch):
    monkeypatch.setattr(merging, "MAX_SMALL_FILE_COUNT", 4)
    monkeypatch.setattr(merging, "_MAX_ROW_GROUP_BYTES", 200)
    monkeypatch.setattr(maintenance, "_MIN_SNAPSHOT_COUNT", 0)
    monkeypatch.setattr(maintenance, "_PASS_INTERVAL", 0.05)


def assert_same_tables(actual, expected, start=START):
    for table in {*TABLE_NAMES} - {"rejected"}:
        # An alert has its row's time, which is in the minute up to its snapshot.
        min_time = start - timedelta(seconds=59 * (table == "alerts"))
        rows = read_table(expected.directory, table).filter(pc.field("time") >= min_time)
        assert read_table(actual.directory, table) == rows, table
        assert len(pd.read_parquet(f"{actual.directory}/{table}")) == len(rows)
        assert len(actual.directory.list_names(table)) <= 5


def test_merged_run_answers_every_query_alike_after_a_restart(expected, tmp_path):
    run = run_job(expected.spec.source, tmp_path / "out", SETTINGS)
    (tmp_path / "out" / "job.json").unlink()  # as if it had not finished
    run = run_job(None, tmp_path / "out", resume=True)
    assert_same_tables(run, expected)
    assert run.rejected == expected.rejected
    for minutes in (1, 1.5, 17, 39, 40, 99):
        assert run.at(time := START + timedelta(minutes=minutes)) == expected.at(time)
    assert run.read_latest_events(3) == expected.events[-3:]
    assert run.evaluate("truth") == expected.evaluate("truth")
    assert build_view_model(run) == build_view_model(expected)


def test_retention_deletes_the_older_output_and_queries_say_so(expected, tmp_path):
    out = tmp_path / "out"
    run_job(expected.spec.source, out, SETTINGS, retention="10m")
    (out / "job.json").unlink()
    run = run_job(None, out, resume=True)
    assert_same_tables(run, expected, start := START + timedelta(minutes=30))
    assert min(run.directory.list_names("history")) >= "history/000000030"
    assert run.at(start) == expected.at(start)
    assert run.totals() == run.totals("2h") == expected.totals()
    assert run.last("4m").clusters == expected.last("4m").clusters
    assert run.last("10m").start >= start
    assert len(build_view_model(run)["frames"]) == 11
    for query in (lambda: run.at(start - timedelta(seconds=1)), lambda: run.totals("15m")):
        with pytest.raises(NoResultError, match=r"retention has deleted .* 2025-01-01 00:29:00"):
            query()


def test_retention_below_the_interval_keeps_the_latest_snapshot(expected, tmp_path):
    run = Run(shutil.copytree(expected.directory.location, tmp_path / "out"))
    maintain_directory(run.directory, run.spec.model_copy(update={"retention": 1.0}))
    assert_same_tables(run, expected, START + timedelta(minutes=40))
    assert run.at() == expected.at()
    assert not len(run.events)
    # The ids of the deleted events are not used again.
    assert run.last("inf", detail=2).clusters == expected.last("inf", detail=2).clusters
    assert "2 clusters" in run_cli("show", run.directory).stdout


@pytest.mark.parametrize("retention", ["0", "-5", "soon"])
def test_invalid_retention_is_refused(expected, tmp_path, retention):
    with pytest.raises(ConfigurationError, match="retention"):
        run_job(expected.spec.source, tmp_path / "out", SETTINGS, retention=retention)


def test_resumed_run_takes_a_retention_and_clears_what_a_crash_left(expected, tmp_path):
    rows, out = generate_rows(), tmp_path / "out"

    def run_until(row_count, source, *layers, **options):
        with run_in_background(source, out, *layers, **options) as wait_for_status:
            wait_for_status(lambda status: status["read"] == row_count)

    for start in range(0, 1230, 410):
        add_watched_file(tmp_path / "in", f"{start:04}", rows[start : start + 410])
    run_until(1230, tmp_path / "in", SETTINGS, watch=True)
    assert [*out.glob(".work/spool/*")]  # the rows after the last snapshot
    leftovers = [".work/staged/a", ".work/spool/b", ".work/journal/.part-0.inprogress.c"]
    leftovers += ["labels/.d.unfinished", "checkpoints/.e.unfinished", ".work/merges/f.parquet"]
    leftovers += ["requests/g.json", "answers/h.parquet", "savepoints/savepoint-i/j"]
    for path in (Path(out, name) for name in leftovers):
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_bytes(b"partial")
    add_watched_file(tmp_path / "in", "1230", rows[1230:])
    run_until(ROW_COUNT, None, resume=True, retention="25m")
    assert [name for name in leftovers if Path(out, name).exists()] == []
    run = Run(out)
    assert len(run.snapshots) == 26
    labeled_rows = expected.labels.filter((pc.field("row") >= 780) & (pc.field("row") < 2340))
    assert run.labels["row"] == labeled_rows["row"]
    rejected_rows = run.rejected["row"].to_pylist()
    assert rejected_rows == [*range(850, ROW_COUNT, 100)]


def test_directory_of_the_first_release_is_merged_whole(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored" / "0.1.0.tar.xz") as archive:
        members = [member for member in archive if "finished-tdca/run/" in member.name]
        archive.extractall(tmp_path, members, filter="data")
    run = Run(next(tmp_path.rglob("run")))

    def query_run():
        tables = [read_table(run.directory, table) for table in TABLE_NAMES]
        return tables, run.last("inf").clusters, build_view_model(run)

    expected = query_run()
    maintain_directory(run.directory, run.spec)
    assert any("_" in name for name in run.directory.list_names("labels"))
    assert query_run() == expected


def test_run_of_the_first_release_that_starts_over_replaces_its_output(expected, tmp_path):
    out = shutil.copytree(expected.directory.location, tmp_path / "out")
    (out / "job.json").unlink()
    for path in out.rglob("spec.toml"):
        path.write_text(path.read_text().replace("version = 2", "version = 1"))
    shutil.copy(out / "clusters" / "000000001.parquet", out / "clusters" / "000000002.parquet")
    assert_same_tables(run_job(None, out, resume=True), expected)
