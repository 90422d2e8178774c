"""What a release stored opens whole, and continues with the same rows and clusters."""

import tarfile
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from driftgrid import Clusterer, Run
from driftgrid.grid.weighted_sample import get_sample
from tests.stored import scenarios
from tests.stored.comparison import assert_equivalent_tables, assert_stored_table
from tests.stored.scenarios import ROOT
from tests.support import run_cli

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
METHOD_NAMES = ["auto", "mixed", "tdca", "fractal", "uncertain"]
ENGINES = ["local", pytest.param("flink", marks=pytest.mark.flink)]


@pytest.fixture(scope="module", autouse=True, params=ARCHIVES, ids=lambda path: path.name[:-7])
def _extract_archive(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extractall(directory, filter="data")
    with scenarios.link_root(directory):
        yield


def read_expected_tables(scenario):
    return {path.stem: pq.read_table(path) for path in (scenario / "expected").iterdir()}


def assert_sample_has_the_weight(spec, summary):
    """The rows that a release stored without a sample are represented too."""
    total = get_sample(spec, summary).weights.sum()
    assert total == pytest.approx(summary.weights.sum(), rel=0.05)


def assert_run_continues(scenario, broker=None):
    run, expected = Run(scenario / "run"), read_expected_tables(scenario)
    stored_times = run.snapshots["time"]
    scenarios.continue_run(scenario, broker)
    tables = scenarios.read_tables(run)
    if run.spec.method == "auto":
        assert_sample_has_the_weight(run.plan, run.latest.summary)
    assert len(run.examples)
    assert_equivalent_tables(tables, expected, is_exact=run.spec.method != "auto")
    for name in tables.keys() & {"snapshots", "clusters", "events", "labels", "cells"}:
        is_stored = pc.field("time").isin(stored_times)
        assert_stored_table(tables[name].filter(is_stored), expected[name].filter(is_stored))


@pytest.mark.parametrize("name", [*METHOD_NAMES, "spreadsheet"])
def test_finished_run_gives_the_same_results(name):
    scenario = ROOT / f"finished-{name}"
    run, expected = Run(scenario / "run"), read_expected_tables(scenario)
    tables = scenarios.query_run(run)
    assert_equivalent_tables(tables, expected, is_exact=run.spec.method != "auto")
    # The text of the latest snapshot is derived from its stored cells.
    tables["latest"] = tables["latest"].drop_columns(["distinctive", "description", "profile"])
    expected["latest"] = expected["latest"].drop_columns("distinctive")
    assert_sample_has_the_weight(run.plan, run.latest.summary)
    assert len(run.examples) == len(run.read_examples_at()) == 0
    for table_name in tables.keys() - {"span", "predictions"}:  # those two are computed
        assert_stored_table(tables[table_name], expected[table_name])
    assert tables["predictions"]["cluster"] == expected["predictions"]["cluster"]
    run_cli("report", scenario / "run")
    assert (scenario / "run" / "report.html").stat().st_size > 10_000


@pytest.mark.parametrize("name", [*METHOD_NAMES, "spreadsheet"])
@pytest.mark.parametrize("spec_name", ["spec.toml", "run/spec.toml"], ids=["written", "saved"])
def test_spec_repeats_its_run(name, spec_name, tmp_path):
    scenario = ROOT / f"finished-{name}"
    source = Run(scenario / "run").spec.source
    options = ["--spec", scenario / spec_name, "--engine", "local"]
    run_cli("run", source, "--out", tmp_path / "run", *options)
    run, expected = Run(tmp_path / "run"), read_expected_tables(scenario)
    has_same_grid = spec_name == "run/spec.toml"
    assert_equivalent_tables(
        scenarios.query_run(run),
        expected,
        is_exact=has_same_grid and run.spec.method != "auto",
        has_same_grid=has_same_grid,
    )


@pytest.mark.parametrize("name", [*METHOD_NAMES, "provisional"])
def test_saved_model_continues(name):
    scenario = ROOT / f"model-{name}"
    model = Clusterer.load(scenario / "model.driftgrid")
    tables, expected = scenarios.continue_model(model), read_expected_tables(scenario)
    assert_equivalent_tables(tables, expected, is_exact=model.plan.method != "auto")
    if model.plan.method == "auto":
        assert_sample_has_the_weight(model.plan, model._get_model().get_snapshot().summary)
    assert len(model.examples) and model.examples["row"].null_count == 0


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize("engine", ENGINES)
def test_stopped_directory_run_continues(engine, method):
    assert_run_continues(ROOT / f"{engine}-watch-{method}")


@pytest.mark.flink
@pytest.mark.parametrize("name", ["flink-watch-checkpoint", "flink-file-savepoint"])
def test_killed_run_and_stopped_file_run_continue(name):
    assert_run_continues(ROOT / name)


@pytest.mark.kafka
@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.parametrize("engine", ENGINES)
def test_stopped_kafka_run_continues(broker, engine, method):
    scenario = ROOT / f"{engine}-kafka-{method}"
    stored_label_count = len(Run(scenario / "run").labels)
    scenarios.create_topics(broker, scenario)
    assert_run_continues(scenario, broker)
    if engine == "flink":
        # This broker is new, so it has only the labels that were sent after the restore.
        sent_ids = sorted(label["id"] for label in broker.read_committed(f"{scenario.name}-labels"))
        label_ids = sorted(Run(scenario / "run").labels["id"].to_pylist())
        assert sent_ids == label_ids[stored_label_count:]
