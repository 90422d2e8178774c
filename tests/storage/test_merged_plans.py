"""A merged file has the columns of several plans, and each snapshot is read with its own."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa

from driftgrid import Run
from driftgrid.report.view_model import build_view_model
from driftgrid.storage import maintenance, merging
from tests.support import add_watched_file, generate_blobs, run_in_background


def test_snapshots_keep_their_own_columns(tmp_path, monkeypatch):
    points, truth = generate_blobs(6000, [[0, 0, 0], [20, 0, 20]])
    kinds, hours = np.array(["a", "b"])[truth], points[:, 1] % 24
    table = pa.table({"x": points[:, 0], "hour": hours, "z": points[:, 2], "kind": kinds})
    add_watched_file(tmp_path / "in", "0", table[:2000].select(["x", "hour"]))
    settings = {"watch": True, "every": 500, "half_life": 500, "cyclic": "hour=24"}
    with run_in_background(tmp_path / "in", tmp_path / "out", settings) as wait_for_status:
        wait_for_status(lambda status: status["read"] == 2000)
        for start in (2000, 4000):
            add_watched_file(tmp_path / "in", start, table[start : start + 2000])
            wait_for_status(lambda status, start=start: status["read"] == start + 2000)
    expected = Run(tmp_path / "out")
    assert sorted(expected.plan.columns) == sorted(table.column_names)

    actual = Run(shutil.copytree(tmp_path / "out", tmp_path / "merged"))
    monkeypatch.setattr(merging, "MAX_SMALL_FILE_COUNT", 2)
    monkeypatch.setattr(maintenance, "_MIN_SNAPSHOT_COUNT", 0)
    maintenance.maintain_directory(actual.directory, actual.spec)
    assert [len(actual.directory.list_names(name)) for name in ("clusters", "cells")] == [2, 2]
    assert (actual.clusters, actual.cells) == (expected.clusters, expected.cells)
    for time in expected.snapshots["time"].to_pylist():
        assert actual.at(time) == expected.at(time)
    assert actual.at(500)["centre"].type.names == ["x", "hour"]
    assert actual.at(5000)["centre"].type.names == ["x", "z", "hour"]
    assert build_view_model(actual) == build_view_model(expected)
    assert len(pd.read_parquet(tmp_path / "merged" / "clusters")) == len(expected.clusters)
