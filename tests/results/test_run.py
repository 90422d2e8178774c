"""`Run` before and after its first snapshot."""

import shutil
from unittest import mock

import pandas as pd
import pytest

from driftgrid import Run
from driftgrid.errors import NoResultError
from tests.support import generate_blobs, run_job


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("finished")
    frame = pd.DataFrame(generate_blobs(500, [[0, 0], [20, 0]])[0], columns=["x", "y"])
    frame.assign(kind="a").to_parquet(directory / "rows.parquet")
    return run_job(directory / "rows.parquet", directory / "run")


@pytest.fixture
def empty_run(finished_run, tmp_path):
    shutil.copy(f"{finished_run.directory}/spec.toml", tmp_path)
    return Run(directory=tmp_path)


@pytest.mark.parametrize("table_name", ["snapshots", "clusters", "events", "cells"])
def test_empty_table_has_same_schema_as_populated_table(empty_run, finished_run, table_name):
    table = getattr(empty_run, table_name)
    assert len(table) == 0
    assert table.schema == getattr(finished_run, table_name).schema


def test_reading_populated_tables_runs_no_clustering(finished_run):
    with mock.patch("driftgrid.results.run_tables.create_method") as create_method:
        assert len(finished_run.clusters) and len(finished_run.cells)
    create_method.assert_not_called()


@pytest.mark.parametrize(
    ("method_name", "arguments"),
    [
        ("at", []),
        ("at", [100]),
        ("last", [100]),
        ("totals", []),
        ("predict", [[{"x": 0.0, "y": 0.0, "kind": "a"}]]),
        ("outlier_score", [[{"x": 0.0, "y": 0.0, "kind": "a"}]]),
        ("evaluate", ["kind"]),
        ("plot", []),
    ],
)
def test_query_before_first_snapshot_raises_no_result_error(empty_run, method_name, arguments):
    with pytest.raises(NoResultError):
        getattr(empty_run, method_name)(*arguments)
