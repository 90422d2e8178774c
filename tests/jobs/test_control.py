"""Requests, stops and resumes that must neither end a run nor change its result."""

import json
import os
import signal
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import driftgrid
from driftgrid import Run, errors
from driftgrid.jobs import local
from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.sources.files import file_source, fingerprints
from driftgrid.storage.run_directory import RunDirectory
from tests.services.processes import ENVIRONMENT, Process
from tests.support import (
    COMMAND,
    add_watched_file,
    assert_same_run,
    generate_blobs,
    read_job_status,
    run_in_background,
    run_job,
)


def generate_rows(count=3000, start=0.0, step=1.0):
    x, y = generate_blobs(count, [[0, 0], [12, 0], [0, 12]])[0].T
    return pa.table({"Time": start + step * np.arange(count), "x": x, "y": y, "k": x > 6})


def run_until_read(source, out, row_count=3000, **options):
    with run_in_background(source, out, **options) as wait_for_status:
        wait_for_status(lambda status: status["read"] == row_count)


def test_invalid_requests_are_refused_and_the_job_continues(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    add_watched_file(source, "0", generate_rows())
    settings = [{"detail": -1}, {"shards": 2}, {"parameters": {"$blob": 1}}, [1], None]
    texts = [*(json.dumps({"settings": value}) for value in settings), "", "{", "[]", "[" * 10**5]
    plan = {"watch": True, "method": "tdca", "time": "Time", "columns": "x,y", "every": 1000}
    with run_in_background(source, out, plan) as wait_for_status:
        wait_for_status(lambda status: status["read"])
        (out / "requests" / "directory.json").mkdir(parents=True)
        for index, text in enumerate(texts):
            RunDirectory(out).write_bytes(f"requests/{index}.json", text.encode())
        with pytest.raises(errors.ConfigurationError, match="'10mins2' is not a duration"):
            Run(out).request(memory="10mins2")
        assert len(Run(out).request()) == 3
        assert len([*out.glob("requests/.*.refused")]) == len(texts) + 1


def test_same_options_resume_however_planning_respells_them(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    add_watched_file(source, "0", generate_rows())
    options = {"watch": True, "time": "time", "columns": "X,y", "categorical": "K", "detail": 1}
    options |= {"cell_size": "X=0.5,y=0.5", "half_life": "1000", "input.missing": "n/a,?"}
    run_until_read(source, out, **options)
    add_watched_file(source, "1", generate_rows(start=3000))
    run_until_read(source, out, 6000, resume=True, **options | {"detail": 2})
    assert Run(out).spec.detail == 2
    add_watched_file(source, "2", generate_rows(start=6000))
    run_until_read(source, out, 9000, resume=True, **options)
    assert Run(out).spec.detail == 1
    with pytest.raises(errors.RunStateError, match="'half_life' differs"):
        run_job(source, out, resume=True, **options | {"half_life": 500})


@pytest.mark.parametrize(("epoch", "expected"), [("none", 30_000), ("ms", 30)])
def test_lateness_on_resume_is_that_of_a_new_run(tmp_path, epoch, expected):
    source, plan = tmp_path / "in", {"watch": True, "time": "Time", "input.epoch": epoch}
    add_watched_file(source, "0", generate_rows(start=1.7e12, step=100))
    run_until_read(source, tmp_path / "new", lateness="30s", **plan)
    run_until_read(source, tmp_path / "resumed", **plan)
    run_until_read(None, tmp_path / "resumed", resume=True, lateness="30s")
    assert (
        Run(tmp_path / "resumed").spec.lateness == Run(tmp_path / "new").spec.lateness == expected
    )


@pytest.mark.parametrize("is_large", [False, True])
def test_input_that_is_rewritten_at_the_same_size_cannot_resume(tmp_path, monkeypatch, is_large):
    for module in (file_source, fingerprints) if is_large else ():
        monkeypatch.setattr(module, "MAX_FULLY_HASHED_BYTES", 1000)
        monkeypatch.setattr(fingerprints, "_BLOCK_BYTES", 8)
    path = tmp_path / "rows.csv"
    pyarrow.csv.write_csv(generate_rows(), path)
    directory = run_job(path, tmp_path / "out").directory
    read_job_metadata(directory).save(directory, state="stopped")
    text, status = path.read_text(), path.stat()
    path.write_text(text.replace("\n1500,", "\n1501,"))
    if not is_large:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(errors.InputError, match=r"rows\.csv has changed"):
        run_job(None, tmp_path / "out", resume=True)
    path.write_text(text)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + (not is_large)))
    assert len(run_job(None, tmp_path / "out", resume=True).snapshots) == 1


def test_stop_within_a_series_of_snapshots_resumes_to_the_same_result(tmp_path, monkeypatch):
    source, out = tmp_path / "in", tmp_path / "out"
    add_watched_file(source, "0", generate_rows(start=1))
    plan = {"time": "Time", "columns": "x,y", "half_life": 1000, "every": 100, "labels": True}
    expected = run_job(source, tmp_path / "expected", plan)
    with monkeypatch.context() as patch:
        patch.setattr(local, "_REPORT_SECONDS", 0.0)
        patch.setattr(local, "_STOP_SECONDS", 0.0)
        with run_in_background(
            source, out, spec=tmp_path / "expected" / "spec.toml", watch=True
        ) as wait_for_status:
            wait_for_status(lambda status: status["snapshots"])
    assert 0 < len(Run(out).snapshots) < 29
    with run_in_background(None, out, resume=True) as wait_for_status:
        wait_for_status(lambda status: status["snapshots"] == 29)
    assert_same_run(Run(out), expected, is_unbounded=True)


@pytest.mark.parametrize("engine", ["local", pytest.param("flink", marks=pytest.mark.flink)])
def test_sigterm_does_not_wait_for_thousands_of_snapshots(tmp_path, engine):
    source, out = tmp_path / "rows.csv", tmp_path / "out"
    pyarrow.csv.write_csv(generate_rows(step=2), source)
    options = ["--time", "Time", "--every", 1, "--engine", engine, "--parallelism", 1]
    with Process([*COMMAND, "run", source, "--out", out, *options], tmp_path / "log.txt") as job:
        job.wait_until(lambda: read_job_status(out).get("snapshots"), "a snapshot")
        job.popen.send_signal(signal.SIGTERM)
        printed = job.wait_for_success()
    assert "Stopped." in printed
    assert "Traceback" not in printed
    assert driftgrid.check_health(out).state == "stopped"
    assert len(Run(out).snapshots) < 5000


def test_run_whose_output_is_closed_writes_its_report(tmp_path):
    pyarrow.csv.write_csv(generate_rows(), tmp_path / "rows.csv")
    command = [*COMMAND, "run", "rows.csv", "--out", "out", "--engine", "local"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=tmp_path, env=ENVIRONMENT, **pipes) as process:
        process.stdout.close()
        assert process.wait(120) == 0
    assert (tmp_path / "out" / "report.html").exists()
