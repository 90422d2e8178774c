"""Merging loses no row and repeats none, whatever runs beside it and wherever it crashes."""

import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid.config.spec import Spec
from driftgrid.storage import maintenance, merging
from driftgrid.storage.commit_log import (
    JOURNAL_DIRECTORY,
    CommittedView,
    StagingWriter,
    publish_committed,
)
from driftgrid.storage.maintenance import maintain_directory, maintain_in_background
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_queries import read_table, read_top_outliers
from driftgrid.storage.tables import get_file_name
from tests.services.processes import wait_until
from tests.storage.interleaving import Scheduler

SPEC = Spec.model_construct(label_at_once=True, time_kind="row")


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "MAX_SMALL_FILE_COUNT", 4)
    (tmp_path / ".work").mkdir()
    return RunDirectory(tmp_path)


def write_row(writer, row, table="labels", **columns):
    """Two rows share a snapshot, each in a file of its own."""
    number = row // 2 + 1
    rows = pa.table({"time": [float(number)], "row": [row], **columns})
    writer.write_table(get_file_name(table, number, f"{row:015}"), rows)


def read_row_numbers(directory):
    return [] if (rows := read_table(directory, "labels")) is None else rows["row"].to_pylist()


def assert_unique(rows):
    assert len(rows) == len({*rows}), sorted(rows)


@pytest.mark.parametrize("is_staged", [False, True], ids=["bounded", "unbounded"])
@pytest.mark.parametrize("seed", range(4))
def test_rows_are_read_once_in_any_interleaving_with_crashes(
    directory, seed, is_staged, monkeypatch
):
    # The merging actor then spends none of its turns on empty tables.
    monkeypatch.setattr("driftgrid.storage.maintenance.TABLE_NAMES", ["labels"])
    scheduler, published, is_done, path = Scheduler(seed), set(), False, directory.location
    rows = sorted(range(30), key=lambda row: row + 10 * scheduler.random.random())
    job_directory = scheduler.intercept(RunDirectory(path), 0.015)
    merge_directory = scheduler.intercept(RunDirectory(path), 0.05)
    view = scheduler.intercept(CommittedView(path))
    scheduler.intercept(view._unresolved)

    def run_job():
        """A bounded job starts over after a crash, and another continues from its journal."""
        nonlocal is_done
        writer = StagingWriter(job_directory, staged=is_staged)
        for row in [row for row in rows if not is_staged or row not in published]:
            write_row(writer, row)
            journal = "\n".join(writer.drain_entries()).encode()
            job_directory.write_bytes(f"{JOURNAL_DIRECTORY}/part-{row}", journal)
            published.add(row)
            publish_committed(job_directory)
        is_done = True

    def run_merges():
        while not is_done:
            maintain_directory(merge_directory, SPEC)

    def run_commands():
        while not is_done:
            expected = {*published}
            assert_unique(actual := read_row_numbers(view))
            assert expected <= {*actual}
            publish_committed(merge_directory)

    def read_plainly():
        """The listing is not atomic either: it has the names of two moments."""
        while not is_done:
            names = {*directory.list_names("labels")}
            scheduler.switch_actor()
            names, actual = [*names.union(directory.list_names("labels"))], []
            for name in scheduler.random.sample(sorted(names), len(names)):
                scheduler.switch_actor()
                with suppress(FileNotFoundError):
                    actual += directory.read_table(name)["row"].to_pylist()
            assert_unique(actual)

    scheduler.run_actors(run_job, run_merges, run_commands, read_plainly)
    assert scheduler.crash_count > 0
    assert any("_" in name for name in directory.list_names("labels"))
    publish_committed(directory)
    maintain_directory(directory, SPEC)
    assert sorted(pd.read_parquet(f"{path}/labels")["row"]) == sorted(rows)
    assert len(directory.list_names("labels")) <= 6
    assert os.listdir(f"{path}/.work/merges") == ["labels.json"]  # noqa: PTH208


def test_pandas_and_duckdb_see_no_row_twice_during_merges(directory):
    writer, done = StagingWriter(directory, staged=False), threading.Event()
    write_row(writer, 0)
    query = f"select row from '{directory}/labels/*.parquet'"
    readers = [
        lambda: pd.read_parquet(f"{directory}/labels")["row"].tolist(),
        lambda: duckdb.connect().sql(query).fetchall(),
    ]

    def read_until_done(read):
        while not done.is_set():
            with suppress(FileNotFoundError, duckdb.IOException):
                assert_unique(read())
        return len(read())

    with ThreadPoolExecutor() as executor:
        counts = executor.map(read_until_done, readers)
        try:
            for row in range(1, 60):
                write_row(writer, row)
                maintain_directory(directory, SPEC)
        finally:
            done.set()
        assert [*counts] == [60, 60]


def test_thread_of_an_earlier_attempt_ends(directory, monkeypatch):
    monkeypatch.setattr(maintenance, "_PASS_INTERVAL", 0.01)
    other_threads = {*threading.enumerate()}
    with maintain_in_background(directory, SPEC):
        (abandoned,) = {*threading.enumerate()} - other_threads
        with maintain_in_background(directory, SPEC):
            wait_until(lambda: not abandoned.is_alive(), "the first thread to end")
            for row in range(5):
                write_row(StagingWriter(directory, staged=False), row)
            wait_until(lambda: len(directory.list_names("labels")) == 2, "a merge")


@pytest.mark.parametrize("sigma", [0, 2])
def test_files_are_few_and_rows_are_rewritten_logarithmically_often(sigma):
    sizes, written_bytes, max_count = [], 0, 0
    new_sizes = np.random.default_rng(0).lognormal(9, sigma, 5000).astype(int).tolist()
    for size in new_sizes:
        sizes.append(size)
        while selected := merging.select_merge_range(sizes):
            written_bytes += sum(sizes[selected])
            sizes[selected] = [sum(sizes[selected])]
        max_count = max(max_count, len(sizes))
    assert max_count <= 32
    assert written_bytes < math.log(len(new_sizes), 4) * sum(new_sizes)


def test_large_files_are_not_merged():
    assert merging.select_merge_range([600 << 20, 1000] * 100) is None
    assert merging.select_merge_range([400 << 20] * 100) == slice(0, 2)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([None, 1, 2.5], [None, 1.0, 2.5]),
        ([1, "a", [1.5]], ["1", "a", "[1.5]"]),
        ([2**53 + 1, 0.5, None], ["9007199254740993", "0.5", None]),
        (
            [None, {"x": 1.0}, {"v": [2.0], "x": 3.0}],
            [None, {"x": 1.0, "v": None}, {"x": 3.0, "v": [2.0]}],
        ),
    ],
)
def test_files_with_different_columns_are_merged(directory, values, expected):
    writer = StagingWriter(directory, staged=False)
    write_row(writer, 0)
    for row, value in enumerate(values, 1):
        write_row(writer, row, kept=[value])
    write_row(writer, 4)
    before = read_table(directory, "labels")
    maintain_directory(directory, SPEC)
    assert len(directory.list_names("labels")) == 2
    assert before["kept"].to_pylist() == [None, *expected, None]
    assert read_table(directory, "labels") == before


def test_damaged_file_is_named_and_stops_only_its_own_table(directory, caplog):
    writer = StagingWriter(directory, staged=False)
    for row in range(6):
        write_row(writer, row)
        write_row(writer, row, "outliers")
    name = directory.list_names("labels")[1]
    directory.write_bytes(name, directory.read_bytes(name)[:-20])
    maintain_directory(directory, SPEC)
    assert f"{directory}/{name} is truncated" in caplog.text
    assert [len(directory.list_names(table)) for table in ("labels", "outliers")] == [6, 2]


@pytest.mark.parametrize("distinct_count", [1, 30, 10**9])
def test_top_outliers_equal_those_of_a_full_sort(directory, monkeypatch, distinct_count):
    monkeypatch.setattr(merging, "_MAX_ROW_GROUP_BYTES", 1000)
    random, tables = np.random.default_rng(0), []
    for number, rows in enumerate(np.split(random.permutation(1100), 11), 1):
        scores = random.integers(distinct_count, size=100) + 1.0
        tables.append(pa.table({"time": [1.0] * 100, "row": rows, "outlier_score": scores}))
        directory.write_table(get_file_name("outliers", number), tables[-1])
        maintain_directory(directory, SPEC)
    with directory.open_file(directory.list_names("outliers")[0]) as file:
        assert pq.ParquetFile(file).num_row_groups > 4
    ranked = pa.concat_tables(tables).sort_by(
        [("outlier_score", "descending"), ("row", "ascending")]
    )
    for count in (0, 1, 20, 2000):
        assert read_top_outliers(directory, count) == ranked[:count]
