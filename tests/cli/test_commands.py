"""The command line, and the run directory that it leaves."""

import json
import logging
import subprocess
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import duckdb
import pandas as pd
import pytest
import typer

from driftgrid import Run
from driftgrid.cli.main import app, main
from driftgrid.jobs.metadata import JobMetadata
from driftgrid.storage.run_directory import RunDirectory
from tests.support import generate_blobs, run_cli, run_job

CENTRES = [[0, 0], [15, 0], [0, 15]]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds rows.csv, and its run in out/."""
    directory = tmp_path_factory.mktemp("commands")
    rows, truth = generate_blobs(6000, CENTRES)
    rows[5900] = [0, 90]
    frame = pd.DataFrame(rows, columns=["x", "[red]y\x1b"]).assign(truth=truth)
    frame["at"] = pd.date_range("2025-01-01 00:00:01", periods=len(frame), freq="s")
    frame.to_csv(directory / "rows.csv", index=False)
    options = ["--time", "AT", "--half-life", "30m", "--every", "20m", "--keep", "truth"]
    result = run_cli(
        "run", "rows.csv", "--out", "out", "--engine", "local", *options, cwd=directory
    )
    (directory / "printed.txt").write_text(result.stdout)
    return directory


@pytest.fixture
def command(directory, capsys, monkeypatch):
    """Calls the entry point in this process. Returns what it printed, or its error."""
    monkeypatch.chdir(directory)
    monkeypatch.setattr("driftgrid.cli.main.pause_garbage_collection", lambda: None)
    # The entry point configures this logger for the whole process.
    for name in ("handlers", "propagate", "level"):
        logger = logging.getLogger("driftgrid")
        monkeypatch.setattr(logger, name, getattr(logger, name))

    def call_main(line):
        monkeypatch.setattr(sys, "argv", ["driftgrid", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or capsys.readouterr().out

    return call_main


def test_run_prints_its_plan_and_its_clusters_as_plain_text(directory):
    printed = (directory / "printed.txt").read_text()
    assert "at; half-life 30m; a snapshot every 20m" in printed
    assert "3 clusters at 2025-01-01 01:40:00 UTC" in printed
    assert "6,000 rows read: 6,000 accepted, 0 rejected" in printed
    assert "[red]y" in printed
    assert "\x1b" not in printed


def test_pandas_and_duckdb_read_the_directory_directly(directory):
    out = directory / "out"
    assert pd.read_parquet(out / "snapshots")["rows"].tolist() == [1200, 2400, 3600, 4800, 6000]
    assert len(pd.read_parquet(out / "clusters")) == 15
    query = f"select count(*), count(distinct truth) from '{out}/labels/*.parquet'"
    assert duckdb.sql(query).fetchall() == [(6000, 3)]


def test_run_labels_new_rows_as_it_labelled_its_own(directory, tmp_path):
    run, rows = Run(directory / "out"), pd.read_csv(directory / "rows.csv")[4800:]
    labels = run.labels[4800:]
    assert run.predict(rows).tolist() == labels["cluster"].to_pylist()
    # The labels' scores come from the snapshot before their rows.
    pd.read_csv(directory / "rows.csv")[:4800].to_csv(tmp_path / "rows.csv", index=False)
    earlier = run_job(tmp_path / "rows.csv", tmp_path / "out", spec=directory / "out/spec.toml")
    assert earlier.outlier_score(rows) == pytest.approx(labels["outlier_score"].to_numpy())


def test_show_gives_the_centres_in_the_users_units(command):
    clusters = json.loads(command("show out --json"))
    assert sorted([round(value) for value in c["centre"].values()] for c in clusters) == sorted(
        CENTRES
    )
    assert "3 clusters at 2025-01-01 00:40:00" in command("show out --at 2025-01-01T00:50")
    assert "3 clusters in the rows from 2025-01-01 01:20:00" in command("show out --last 20m")


def test_show_clusters_the_latest_cells_again_with_another_detail(command):
    assert len(json.loads(command("show out --detail 0.01 --json"))) < 3


def test_outliers_names_the_top_outlier_row_and_its_column(command):
    top_outlier = json.loads(command("outliers out --json"))["rows"][0]
    assert (top_outlier["row"], top_outlier["columns"]) == (5900, Run("out").spec.columns[1:])
    assert "5900" in command("outliers out")


def test_tables_have_the_digits_of_the_grid_and_every_column_has_a_role(command, tmp_path):
    rows, truth = generate_blobs(2_000, [[29.7123, -95.5432], [29.8, -95.4]], spread=0.004)
    frame = pd.DataFrame(rows, columns=["lat", "lon"]).assign(Year=1969.0 + 30 * truth)
    frame.to_parquet(tmp_path / "city.parquet")
    options = "--geo lat,lon --cell-size geo=400m --engine local"
    printed = command(f"run {tmp_path}/city.parquet --out {tmp_path}/city {options}")
    assert "lat=29.712, lon=-95.543, Year=1969 " in printed
    assert "location" not in printed
    names = [*"abcdefghijkl", *(f"e{index}" for index in range(30))]
    frame = pd.DataFrame(generate_blobs(200, [[0] * len(names)])[0], columns=names)
    frame.to_parquet(tmp_path / "wide.parquet")
    printed = command(f"run {tmp_path}/wide.parquet --out {tmp_path}/wide --engine local")
    assert "numeric: a, b, c, d, e, f, g, h, i, j, k, l, e0 to e29\n" in printed


def test_evaluate_scores_each_snapshot(command):
    scores = json.loads(command("evaluate out --truth truth --json"))
    assert [score["clusters"] for score in scores] == [3] * 5
    assert min(min(score["ari"], score["nmi"], score["purity"]) for score in scores) > 0.95


def test_status_of_a_finished_run(command):
    assert "finished, on the local engine" in command("status out")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.csv --out new", "There is no file or directory"),
        ("run rows.csv --out new --columns x,z", "'z'"),
        ("run rows.csv --out new --time at --half-life soon", "'soon' is not a duration"),
        ("run rows.csv --out new --half-life 0", "must be above zero"),
        ("run rows.csv --out new --time at --every 1ms", "Give a longer --every"),
        ("run rows.csv --out new --set latenes=1", "Did you mean 'lateness'"),
        ("run rows.csv --out new --spec absent.toml", "cannot be read"),
        ("run rows.csv --out out", "is in use"),
        ("run rows.csv --out rows.csv", "is a file"),
        ("run rows.csv --out s3://me:secret@bucket/run", "cannot hold a user name"),
        pytest.param(
            "run rows.csv --out new --set checkpoints=rows.csv/in",
            "cannot be written to",
            marks=pytest.mark.flink,
        ),
        pytest.param(
            "run rows.csv --out new --set checkpoints=nosuch://here",
            "storage cannot be opened",
            marks=pytest.mark.flink,
        ),
        ("run kafka://nowhere --out new", "kafka://HOST:PORT/TOPIC"),
        ("run --out out --resume", "is complete"),
        ("run --out out --resume --columns x", "differs"),
        ("show rows.csv", "not a run directory"),
        ("request out", "No job is running"),
        ("stop out", "No job is running"),
        ("evaluate out --truth absent", "'absent'"),
    ],
)
def test_invalid_command_gets_one_line_error_before_flink_starts(command, directory, line, message):
    error = command(line)
    assert error.startswith("Error: ")
    assert message in error
    assert "\n" not in error
    assert "secret@" not in error
    assert not (directory / "new").exists()


@pytest.mark.flink
@pytest.mark.parametrize(
    ("java_script", "cause"),
    [
        (None, "there is none on the PATH"),
        ("""echo 'openjdk version "17.0.9" 2023-10-17' >&2""", "is version 17.0.9"),
        ("exit 1", "does not run"),
    ],
)
def test_unusable_java_is_named_with_the_local_engine(directory, tmp_path, java_script, cause):
    if java_script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{java_script}\n")
        (tmp_path / "java").chmod(0o755)
    env = {"JAVA_HOME": "", "PATH": str(tmp_path)}
    result = run_cli("run", "rows.csv", "--out", "new", cwd=directory, env=env, check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Flink needs Java")
    assert cause in result.stderr
    assert "Install Java 25, or add --engine local" in result.stderr


@pytest.fixture(params=["never installed", "uninstalled"])
def _without_pyflink(request, monkeypatch):
    namespace = module_from_spec(ModuleSpec("pyflink", None, is_package=True))
    monkeypatch.setitem(
        sys.modules, "pyflink", namespace if request.param == "uninstalled" else None
    )


@pytest.mark.usefixtures("_without_pyflink")
def test_default_engine_without_pyflink_is_local(command, tmp_path):
    notice = "PyFlink is not installed, so this runs on the local engine."
    assert command(f"run rows.csv --out {tmp_path}/default").splitlines().count(notice) == 1
    assert len(Run(tmp_path / "default").snapshots) == 1
    assert notice not in command(f"run rows.csv --out {tmp_path}/explicit --engine local")


@pytest.mark.usefixtures("_without_pyflink")
@pytest.mark.parametrize(
    "line",
    [
        "run rows.csv --out new --engine flink",
        "run rows.csv --out new --cluster 127.0.0.1:1",
        "demo --out new --rows 1000 --engine flink",
        "run --resume --out {stopped}",
    ],
)
def test_flink_without_pyflink_gives_the_install_command(command, directory, tmp_path, line):
    JobMetadata(engine="flink", state="stopped").save(RunDirectory(tmp_path))
    (error,) = command(line.format(stopped=tmp_path)).splitlines()
    assert 'pip install ".[flink]"' in error
    assert not (directory / "new").exists()


def test_json_has_every_digit_and_a_finished_run_is_healthy(command, tmp_path):
    rows = generate_blobs(600, CENTRES)[0] * 1.23456789e-12
    pd.DataFrame(rows, columns=["x", "y"]).to_parquet(tmp_path / "rows.parquet")
    command(f"run {tmp_path}/rows.parquet --out {tmp_path}/out --engine local")
    clusters = json.loads(command(f"show {tmp_path}/out --json"))
    expected = Run(tmp_path / "out").at()["centre"].to_pylist()
    assert [cluster["centre"] for cluster in clusters] == expected != []
    health = json.loads(command(f"health {tmp_path}/out --json"))
    assert (health["healthy"], health["state"], health["reasons"]) == (True, "finished", [])


def test_text_outside_the_terminals_encoding_is_escaped(tmp_path):
    pd.DataFrame({"größe": generate_blobs(500, CENTRES)[0][:, 0]}).to_csv(
        tmp_path / "rows.csv", index=False
    )
    arguments = ["run", "rows.csv", "--out", "out", "--engine", "local"]
    result = run_cli(*arguments, cwd=tmp_path, env={"PYTHONIOENCODING": "ascii"})
    assert r"gr\xf6\xdfe" in result.stdout
    assert (tmp_path / "out" / "report.html").exists()


def test_verbose_logs_each_step_to_standard_error(directory, tmp_path):
    arguments = ["run", "rows.csv", "--engine", "local", "--out"]
    assert run_cli(*arguments, tmp_path / "quiet", cwd=directory).stderr == ""
    result = run_cli(*arguments, tmp_path / "verbose", "--verbose", cwd=directory)
    assert "driftgrid.jobs.prepare: Sampled 6000 rows" in result.stderr
    assert "driftgrid.pipeline.publisher: Snapshot 1:" in result.stderr
    assert "Sampled" not in result.stdout


def test_every_command_takes_verbose():
    for command in typer.main.get_command(app).commands.values():
        assert "verbose" in [parameter.name for parameter in command.params]


def test_help_loads_no_numerical_library():
    program = (
        "import sys, driftgrid.cli.main; assert not {'numpy', 'pydantic'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_events_are_listed_with_their_evidence(command):
    assert command("events out").split()[:6] == Run("out").events.column_names
    events = json.loads(command("events out --json --top 2"))
    assert [event["id"] for event in events] == Run("out").events["id"].to_pylist()[-2:]
    assert {"weight", "significance"} <= events[0].keys()


def test_size_settings_apply_to_one_query(command):
    assert len(json.loads(command("show out --target-clusters 2 --json"))) == 2
    assert len(json.loads(command("show out --min-cluster-size 1e6 --json"))) <= 1
    assert len(json.loads(command("show out --json"))) == 3
