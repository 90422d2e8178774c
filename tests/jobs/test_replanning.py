"""Runs whose stream changes its scale or its columns, on both engines."""

import json
import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Run
from driftgrid.errors import ConfigurationError
from driftgrid.planning.new_columns import COLLECTED_ROW_COUNT
from driftgrid.planning.options import build_options
from driftgrid.storage.spec_file import spec_to_settings
from tests.changing_streams import (
    CHANGE_ROW,
    HALF_LIFE,
    REASONS,
    ROW_COUNT,
    assert_clusters_found,
    compute_expected_weight,
    generate_stream,
    split_stream,
)
from tests.support import assert_same_run, run_cli, run_in_background, run_job

SETTINGS = {"half_life": HALF_LIFE, "every": 2000, "labels": True, "min_weight": 0}
WATCH_SETTINGS = {**SETTINGS, "watch": True, "checkpoint_interval": 0.2}
LAST_SNAPSHOT_ROW = ROW_COUNT - 2000  # of an unbounded run


def write_file(directory, index, table, extension):
    """Add a file that is read at once. CSV has decimal commas, and JSON nests `z` in `extra`."""
    directory.mkdir(exist_ok=True)
    path = directory / f".{index}"
    if extension == "parquet":
        pq.write_table(table, path)
    elif extension == "csv":
        table.to_pandas().to_csv(path, sep=";", decimal=",", index=False)
    else:
        records = (
            {"extra": {"z": record.pop("z")}} | record if "z" in record else record
            for record in table.to_pylist()
        )
        path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    os.utime(path, (1e9 + index, 1e9 + index))
    path.rename(directory / f"{index:03}.{extension}")


def watch_files(directory, stages, extension="parquet", engine="local", **settings):
    """Each stage is a list of tables. The run is stopped and resumed between stages."""
    out, row_count, index = directory / "out", 0, 0
    for stage_index, tables in enumerate(stages):
        options = {"engine": engine, "parallelism": 1 + (engine == "flink")}
        if stage_index:
            context = run_in_background(None, out, resume=True, **options)
        else:
            write_file(directory / "in", index, tables[0], extension)
            tables, row_count, index = tables[1:], len(tables[0]), 1
            context = run_in_background(directory / "in", out, WATCH_SETTINGS, settings, **options)
        with context as wait_for_status:
            wait_for_status(lambda status, count=row_count: status["read"] == count)
            for table in tables:
                write_file(directory / "in", index, table, extension)
                row_count, index = row_count + len(table), index + 1
            wait_for_status(lambda status, count=row_count: status["read"] == count)
    return Run(out)


def assert_run_followed(run, table, truth, row_count):
    """The run's last snapshot is at `row_count`."""
    assert run.snapshots["rows"][-1].as_py() == row_count
    assert run.latest.summary.weights.sum() == pytest.approx(compute_expected_weight(row_count))
    assert run.plan.columns == table.column_names
    assert_clusters_found(run, table, truth)
    labels = run.labels["cluster"].to_numpy()
    assert len(labels) == row_count
    assert adjusted_rand_score(truth[row_count - 2000 : row_count], labels[-2000:]) > 0.95


@pytest.fixture(scope="module")
def bounded_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bounded")
    pq.write_table(generate_stream("shrink")[0], directory / "rows.parquet", row_group_size=5000)
    return run_job(directory / "rows.parquet", directory / "out", SETTINGS)


def test_bounded_input_has_a_grid_for_each_scale(bounded_run):
    table, truth = generate_stream("shrink")
    assert_run_followed(bounded_run, table, truth, ROW_COUNT)
    assert bounded_run.plans["reason"].to_pylist() == [REASONS["shrink"]]
    labels = bounded_run.labels["cluster"].to_numpy()
    assert adjusted_rand_score(truth[4000:CHANGE_ROW], labels[4000:CHANGE_ROW]) > 0.95
    status = json.loads(run_cli("status", bounded_run.directory, "--json").stdout)
    assert (status["plan_changes"], status["plan_change"]["reason"]) == (1, REASONS["shrink"])


@pytest.mark.parametrize("engine", ["local", pytest.param("flink", marks=pytest.mark.flink)])
def test_saved_spec_repeats_the_plans_of_a_bounded_run(bounded_run, engine, tmp_path):
    settings = spec_to_settings(bounded_run.spec)
    run = run_job(None, tmp_path / "out", settings, engine=engine, parallelism=2)
    assert_same_run(run, bounded_run)
    assert run.plans == bounded_run.plans


def test_later_grids_must_match_the_grid(bounded_run, tmp_path):
    settings = spec_to_settings(bounded_run.spec)
    del settings["later_grids"][0]["grid"]["axes"][1]
    with pytest.raises(ConfigurationError, match="later_grids"):
        run_job(None, tmp_path / "out", settings)


@pytest.mark.parametrize("change", ["shrink", "growth", "number"])
def test_window_across_a_new_plan_has_the_weight_of_its_rows(change, tmp_path):
    table = generate_stream(change)[0][:22_001]
    run = watch_files(tmp_path, [split_stream(table, CHANGE_ROW)], half_life=3000)
    window = run.last(10_000)
    assert window.start < run.plans["time"][0].as_py()
    expected = (2 ** (-np.arange(window.rows) / 3000)).sum()
    assert window.snapshot.summary.weights.sum() == pytest.approx(expected, rel=0.02)
    totals = run.totals(10_000).to_pylist()
    assert [total["column"] for total in totals] == table.column_names
    for total in totals:
        # The totals of an added column start with its plan.
        count = 8000 - COLLECTED_ROW_COUNT if total["column"] == "z" else window.rows
        values = table[total["column"]][22_000 - count : 22_000].to_numpy()
        assert (total["count"], total["sum"]) == (count, pytest.approx(values.sum()))


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_column_of_the_later_files_of_a_bounded_input_is_clustered(extension, tmp_path):
    table, truth = generate_stream("number")
    for index, batch in enumerate(split_stream(table, CHANGE_ROW)):
        write_file(tmp_path / "in", index, batch, extension)
    run = run_job(tmp_path / "in", tmp_path / "out", SETTINGS)
    assert_run_followed(run, table, truth, ROW_COUNT)
    assert len(run.plans) == 0


@pytest.mark.parametrize(
    ("change", "extension"),
    [("constant", "parquet"), ("number", "csv"), ("category", "parquet")],
)
def test_watched_directory_follows_a_change_across_restarts(change, extension, tmp_path):
    table, truth = generate_stream(change)
    first, rest = split_stream(table[:CHANGE_ROW], CHANGE_ROW), table[CHANGE_ROW:]
    stages = [[*first, rest[:700]], [rest[700:12_000]], [rest[12_000:]]]
    run = watch_files(tmp_path, stages, extension)
    assert run.plans["reason"].to_pylist() == [REASONS[change]]
    assert_run_followed(run, table, truth, LAST_SNAPSHOT_ROW)
    if "z" in table.column_names:
        assert pc.max(run.events["time"]).as_py() < CHANGE_ROW
        assert len(run.clusters) and len(run.cells) and len(run.at(CHANGE_ROW)) == 3


def test_added_column_may_have_another_type_in_each_file(tmp_path):
    table = generate_stream("number")[0]
    first, rest = table[:2000].drop_columns("z"), table[CHANGE_ROW:]
    as_text = rest[1500:1800].set_column(2, "z", rest["z"][1500:1800].cast(pa.string()))
    run = watch_files(tmp_path, [[first, rest[:1500], as_text, rest[1800:2001]]])
    assert run.plans["reason"].to_pylist() == [REASONS["number"]]
    assert (len(run.labels), len(run.rejected)) == (4000, 0)


def test_key_of_a_clustered_column_with_another_shape_is_not_a_new_column(tmp_path):
    table = generate_stream("number")[0][CHANGE_ROW:]
    as_scalar = table[2000:4001].rename_columns(["x", "y", "extra"])
    run = watch_files(tmp_path, [[table[:2000], as_scalar]], "jsonl")
    assert run.plan.columns == ["extra.z", "x", "y"]
    assert (len(run.labels), len(run.rejected)) == (4000, 0)


def test_saved_spec_adapts_unless_a_later_layer_sets_the_key(tmp_path):
    table = generate_stream("number")[0][:20_000]
    run = watch_files(tmp_path, [split_stream(table, CHANGE_ROW)], columns="x,y")
    assert (run.spec.adapt, len(run.plans)) == (["grid"], 0)
    grid = {"grid": run.spec.grid.model_dump()}
    assert build_options(spec_to_settings(run.spec)).adapt == ["grid"]
    assert build_options(spec_to_settings(run.spec), grid).adapt == []


@pytest.mark.parametrize("engine", ["local", pytest.param("flink", marks=pytest.mark.flink)])
def test_nested_field_appears_and_then_the_scale_shrinks(engine, tmp_path):
    table, truth = generate_stream("number")
    scales = np.where(np.arange(ROW_COUNT) < 20_000, 1, 0.01)
    table = table.set_column(1, "y", pc.multiply(table["y"], scales))
    batches = split_stream(table, 7000)
    run = watch_files(tmp_path, [batches[:3], batches[3:]], "jsonl", engine)
    assert run.plans["reason"].to_pylist() == ["'extra.z' appeared", REASONS["one_column"]]
    assert_run_followed(run, table.rename_columns(["x", "y", "extra.z"]), truth, LAST_SNAPSHOT_ROW)
    if engine == "local":
        assert "'y' shrank" in run_cli("status", run.directory).stdout
        run_cli("report", run.directory)
        assert len(run.plot("x", "extra.z").frames) == len(run.snapshots)
