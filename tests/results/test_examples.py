"""The example rows of a run and of a `Clusterer`."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Clusterer, Run
from driftgrid.grid.weighted_sample import get_sample
from driftgrid.storage.tables import to_json_lines
from tests.support import add_watched_file, generate_blobs, run_in_background, run_job

CENTERS = np.array([(0, 0), (30, 0), (0, 30)])
SETTINGS = {"time": "time", "half_life": 4000, "every": 4000, "keep": "rank,note"}


def generate_rows(size=12_000):
    """The last of `CENTERS` has 1% of the rows. Most notes are one text with another number."""
    points, indices = generate_blobs(size, CENTERS[[0] * 50 + [1] * 49 + [2]])
    notes = [f"disk {'abcdef'[i % 60] if i % 60 < 6 else ''}x is full at {i}" for i in range(size)]
    columns = {"time": np.arange(1.0, size + 1), "rank": np.arange(size), "note": notes}
    frame = pd.DataFrame(points, columns=["x", "y"]).assign(**columns)
    return frame.assign(kind=np.where(indices < 50, "west", "east"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    pq.write_table(pa.table(generate_rows()), directory / "rows.parquet")
    return run_job(directory / "rows.parquet", directory / "run", SETTINGS)


def test_examples_are_input_rows_of_their_cluster(run):
    examples, labels = run.examples.to_pandas(), run.labels["cluster"].to_numpy()
    assert [*examples] == [
        *("time", "cluster", "rank", "row", "row_time"),
        *("x", "y", "kind", "rank_input", "note"),
    ]
    rows = generate_rows().iloc[examples["row"]]
    actual = examples[["x", "y", "row_time", "rank_input", "note", "kind"]]
    assert actual.to_numpy().tolist() == rows.to_numpy().tolist()
    assert (examples["row_time"] <= examples["time"]).all()
    assert (labels[examples["row"]] == examples["cluster"]).all()
    pairs = examples[["time", "cluster"]].drop_duplicates().to_numpy().tolist()
    assert pairs == run.clusters.to_pandas()[["time", "id"]].to_numpy().tolist()


def test_examples_are_central_recent_and_not_copies(run):
    examples = run.read_examples_at().to_pandas()
    best = examples[examples["rank"] == 0]
    distances = np.linalg.norm(best[["x", "y"]].to_numpy()[:, None] - CENTERS, axis=2).min(axis=1)
    assert len(best) == 3 and distances.max() < 0.7
    assert best["row_time"][:2].min() > 11_000
    for _, notes in examples.groupby("cluster")["note"]:
        assert notes.str.rstrip("0123456789").is_unique
    assert examples["rank"].max() == 4


def test_queries_by_time_give_the_published_rows(run):
    examples, clusters = run.examples.to_pandas(), run.clusters.to_pandas()
    for time, expected in ((None, 12_000), (9000, 8000)):
        assert len(actual := run.read_examples_at(time).to_pandas())
        assert actual.equals(examples[examples["time"] == expected].reset_index(drop=True))
        is_selected = pa.array(clusters["time"] == expected)
        assert run.at(time) == run.clusters.filter(is_selected)
    assert json.loads(to_json_lines(run.at())[0])["profile"]["rank"]["kind"] == "number"


def test_window_profiles_only_its_own_rows(run):
    window = run.last(4000)
    assert min(p["rank"]["low"] for p in window.clusters["profile"].to_pylist()) >= 8000
    assert min(window.examples["row"].to_pylist()) >= 8000
    sample = get_sample(window.spec, window.snapshot.summary)
    assert sample.weights.sum() == pytest.approx(window.snapshot.summary.weights.sum(), rel=0.05)


def test_clusterer_has_the_sample_of_a_run_and_saves_it(run, tmp_path):
    model, rows = Clusterer(**SETTINGS), generate_rows()
    model.partial_fit(rows[:10_500]).save(tmp_path / "model")
    model = Clusterer.load(tmp_path / "model")
    for row in rows[10_500:].to_dict("records"):
        model.learn_one(row)
    assert model.plan.columns == ["x", "y", "kind"]
    actual = get_sample(model.plan, model._get_model().get_snapshot().summary)
    expected = get_sample(run.plan, run.latest.summary)
    assert actual.size == 4096
    assert actual.hashes.tolist() == expected.hashes.tolist()
    assert actual.weights.tolist() == expected.weights.tolist()
    examples = model.examples.to_pandas()
    assert examples["note"].tolist() == rows["note"][examples["row"]].tolist()
    assert (model.predict(examples[["x", "y", "kind"]]) == examples["cluster"]).all()


def test_sample_survives_a_new_column_and_a_restart(tmp_path):
    table = pa.table(generate_rows(20_000).drop(columns="kind"))
    later = table[12_000:].append_column("z", pa.array(generate_blobs(8000, [[0]])[0][:, 0]))
    source, out = tmp_path / "input", tmp_path / "run"
    add_watched_file(source, "a", table[:12_000])
    with run_in_background(source, out, SETTINGS, watch=True) as wait_for_status:
        wait_for_status(lambda status: status["read"] == 12_000)
    add_watched_file(source, "b", later)
    with run_in_background(None, out, resume=True) as wait_for_status:
        wait_for_status(lambda status: status["read"] == 20_000)
    run = Run(out)
    sample = get_sample(run.plan, run.latest.summary)
    assert run.plan.columns == ["x", "y", "z"]
    assert sample.size == 4096
    assert np.isnan(sample.rows.numbers[2, sample.rows.times <= 12_000]).all()
    assert sample.weights.sum() == pytest.approx(run.latest.summary.weights.sum(), rel=0.05)
    examples = run.read_examples_at()
    assert len(examples) and examples["row"] == examples["rank_input"]
