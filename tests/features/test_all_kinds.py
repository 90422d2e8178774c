"""Vector, cyclic and weighted columns together, through each interface."""

import json

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from driftgrid import Clusterer, Run
from driftgrid.cli.summaries import print_result
from driftgrid.methods.registry import METHODS
from driftgrid.report.view_model import build_view_model
from tests.features.generators import MIXED_OPTIONS, generate_mixed_frame
from tests.support import (
    add_watched_file,
    assert_same_run,
    assert_same_table,
    run_in_background,
    run_job,
)

FRAME, GROUPS = generate_mixed_frame()


@pytest.mark.parametrize("method", METHODS)
def test_each_method_finds_the_groups_and_continues_after_loading(method, tmp_path):
    model = Clusterer(method=method, **MIXED_OPTIONS).partial_fit(FRAME[:1000])
    model.save(tmp_path / "model")
    loaded = Clusterer.load(tmp_path / "model")
    for row in FRAME[1000:].to_dict("records"):
        loaded.learn_one(row)
    assert_same_table(loaded.clusters, model.partial_fit(FRAME[1000:]).clusters)
    queries = FRAME.drop(columns="count")
    labels = loaded.predict(queries)
    assert adjusted_rand_score(GROUPS, labels) > 0.9
    records = queries[:50].to_dict("records")
    assert [*map(loaded.predict_one, records)] == labels[:50].tolist()
    np.testing.assert_allclose([*map(loaded.score_one, records)], loaded.outlier_score(records))


def test_long_vector_is_abbreviated_in_every_view(tmp_path, capsys):
    frame = generate_mixed_frame(300, 1536)[0]
    frame.at[7, "embedding"] = [1.0] * 1536
    frame.to_parquet(tmp_path / "rows.parquet")
    run = run_job(tmp_path / "rows.parquet", tmp_path / "out", labels=True, **MIXED_OPTIONS)
    print_result(run)
    printed = capsys.readouterr().out
    assert ("1,536 in all" in printed, len(printed) < 2500) == (True, True)
    assert run.outlier_rows(1).select(["row", "columns"]).to_pylist() == [
        {"row": 7, "columns": ["embedding"]}
    ]
    assert run.totals()["column"].to_pylist() == ["x", "hour"]
    view = build_view_model(run)
    assert len(view["scene"]["axes"]) == 6
    tables = [view["frames"], view["outlierRows"], view["outlierGroups"], view["settings"]]
    assert len(json.dumps(tables)) < 6000
    assert run.plot("x", "embedding").layout.yaxis.title.text == "embedding, direction 2"
    assert run.plot("embedding").layout.xaxis.title.text == "embedding, direction 1"


def test_resumed_run_equals_an_uninterrupted_one(tmp_path):
    tables = [pa.Table.from_pandas(part) for part in (FRAME[:1000], FRAME[1000:])]
    options = {**MIXED_OPTIONS, "watch": True, "every": 400, "checkpoint_interval": 0.1}
    options["feature_weights"] = "x=0"
    for index, table in enumerate(tables):
        add_watched_file(tmp_path / "in", str(index), table)
        with run_in_background(
            tmp_path / "in", tmp_path / "out", resume=index > 0, idle_timeout=0.2, **options
        ) as wait_for_status:
            wait_for_status(lambda status, index=index: status["snapshots"] >= 2 + index)
    actual = Run(tmp_path / "out")
    expected = run_job(
        tmp_path / "in", tmp_path / "expected", spec=tmp_path / "out/spec.toml", watch=False
    )
    assert_same_run(actual, expected, is_unbounded=True)


@pytest.mark.flink
def test_flink_gives_the_result_of_the_local_engine(tmp_path):
    frame = FRAME.assign(code=np.arange(len(FRAME)) % 400)
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    options = {**MIXED_OPTIONS, "categorical": "code", "max_cells": 800, "every": 500}
    options |= {"min_cluster_size": 0.05, "labels": True}
    runs = [
        run_job(tmp_path / "rows.jsonl", tmp_path / engine, engine=engine, parallelism=2, **options)
        for engine in ("flink", "local")
    ]
    assert_same_run(*runs)
