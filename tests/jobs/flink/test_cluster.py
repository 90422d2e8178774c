"""A standalone cluster with two TaskManagers, and what happens when its components fail."""

import json
import os
import re
import signal
import sys
import urllib.request
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Run, check_health
from driftgrid.datasets import generate_demo_stream
from driftgrid.errors import ConfigurationError
from driftgrid.storage.spec_file import spec_to_settings
from tests.services.cluster import SERVICES, get_compose_command, get_flink_bin_directory
from tests.services.fault_scenario import FaultScenario
from tests.services.processes import Process, wait_until
from tests.support import add_watched_file, assert_same_run, read_job_status, run_cli, run_job

pytestmark = [pytest.mark.flink, pytest.mark.kafka]


def test_nothing_is_lost_or_repeated_when_components_fail(broker, cluster, tmp_path):
    with FaultScenario(broker, tmp_path) as scenario:
        scenario.has_wrong_clocks = True
        scenario.send_rows(0.2)
        client = scenario.start_client("--cluster", cluster.address, "--parallelism", 1)
        scenario.wait_until_published()

        scenario.send_rows(0.35)
        for worker in cluster.list_python_workers():
            worker.kill()
        scenario.wait_until_published()

        scenario.send_rows(0.5)
        broker.restart()
        scenario.wait_until_published()

        scenario.send_rows(0.6)
        run_cli("stop", scenario.out)
        assert "Stopped." in client.wait_for_success()
        scenario.send_rows(0.75)
        client = scenario.start_client("--cluster", cluster.address, "--parallelism", 3)
        scenario.wait_until_published()

        scenario.send_rows(1.0)
        cluster.taskmanagers[0].kill()
        scenario.wait_until_published()
        scenario.wait_until_read()
        client.send_signal(signal.SIGINT)
        client.wait_for_success()
        scenario.assert_output()
        assert "job_restarted" in {entry["name"] for entry in check_health(scenario.out).incidents}


def test_flink_run_takes_the_command_line_and_a_directory_uri(cluster, tmp_path):
    pq.write_table(generate_demo_stream(20_000), tmp_path / "rows.parquet")
    flink = [get_flink_bin_directory() / "flink", "run", "-m", cluster.address]
    flink += ["-pyclientexec", sys.executable, "-pym", "driftgrid"]
    arguments = ["run", tmp_path / "rows.parquet", "--out", (tmp_path / "flink").as_uri()]
    arguments += ["--time", "time", "--keep", "truth"]
    Process([*flink, *arguments], tmp_path / "output.txt", cluster.env, tmp_path).wait_for_success()
    actual = Run(tmp_path / "flink")
    # Else no checkpoint could be taken until all of a file is read.
    logs = "".join(manager.log.read_text() for manager in cluster.taskmanagers)
    assert "The maximum bundle size is configured to 1.\n" in logs
    assert_same_run(actual, run_job(None, tmp_path / "local", spec_to_settings(actual.spec)))


def test_detached_job_survives_bad_files_and_requests_until_it_is_stopped(cluster, tmp_path):
    source, out, table = tmp_path / "in", tmp_path / "out", generate_demo_stream(8_000)
    add_watched_file(source, "latest", table[:2_000])
    options = ["--watch", "--time", "time", "--columns", "x,y", "--method", "tdca"]
    options += ["--cluster", cluster.address, "--detach", "--set", "checkpoint_interval=1"]
    assert "Submitted as job" in run_cli("run", source, "--out", out, *options).stdout
    wait_until(lambda: read_job_status(out).get("read") == 2_000, "the rows")
    assert check_health(out).healthy
    with pytest.raises(ConfigurationError, match="not a duration"):
        Run(out).request(memory="10mins2")

    add_watched_file(source, "latest", table[2_000:4_000])
    wait_until(lambda: read_job_status(out)["read"] == 4_000, "the file's replacement")
    (source / "latest.parquet").rename(source / "first.parquet")
    (source / "broken.parquet").write_text("PAR1")
    os.utime(source / "broken.parquet", (1e9, 1e9))
    missing_values = pa.nulls(4_000, pa.float64())
    index = table.column_names.index("y")
    add_watched_file(source, "latest", table[4_000:].set_column(index, "y", missing_values))
    wait_until(lambda: read_job_status(out)["read"] == 8_001, "the rotation")
    health = check_health(out)
    assert {reason["name"] for reason in health.reasons} == {"unreadable_file", "missing_values"}
    assert health.signals["restarts"] == 0
    patterns = [
        r"_driftgrid_healthy\{.*\} 0",
        r"_driftgrid_input_losses\{.*\} 1",
        r'_driftgrid_column_missing_ppm\{.*column="y".*\} [1-9]',
        r'_driftgrid_reason_unhealthy\{.*reason="missing_values".*\} 1',
    ]
    for pattern in patterns:
        wait_until(lambda: re.search(pattern, _scrape_metrics(cluster)), pattern, 30)  # noqa: B023
    assert "Stopped." in run_cli("stop", out).stdout
    assert json.loads(run_cli("status", out, "--json").stdout)["state"] == "stopped"
    assert read_job_status(out)["read"] == 8_001


def test_error_that_no_restart_cures_ends_the_run(cluster, tmp_path):
    add_watched_file(tmp_path / "in", "1", generate_demo_stream(2_000))
    arguments = ["run", tmp_path / "in", "--watch", "--out", tmp_path / "out"]
    # The workers get this interpreter without its site-packages.
    python = Path(sys.executable).resolve()
    arguments += ["--cluster", cluster.address, f"--set=flink.python.executable={python}"]
    result = run_cli(*arguments, check=False)
    assert "The job failed, and a restart would not help. ModuleNotFoundError" in result.stderr
    assert json.loads(run_cli("status", tmp_path / "out", "--json").stdout)["state"] == "failed"
    (reason,) = check_health(tmp_path / "out").reasons
    assert "ModuleNotFoundError" in reason["message"]


def test_compose_services_work_as_plain_processes(broker, cluster, tmp_path):
    out = tmp_path / "run"
    addresses = {"kafka:9092": broker.servers, "jobmanager:8081": cluster.address, "/data/run": out}
    addresses |= {"--parallelism=4": "--parallelism=2", "=10s": "=2s"}
    feeder, job = (get_compose_command(name, addresses) for name in ("feeder", "job"))
    with Process(feeder, tmp_path / "feeder.txt") as feeding:
        feeding.wait_until(lambda: "Sending" in feeding.log.read_text(), "the feeder")
        with Process(job, tmp_path / "job.txt") as client:
            client.wait_until(lambda: broker.read_committed("clusters"), "clusters")
            assert json.loads(run_cli("request", out, "--json").stdout)
            names = ("rows", "rejected_rows", "late_rows", "live_cells", "deleted_cells")
            for name in (*names, "clustering_ms"):
                wait_until(lambda: f"_driftgrid_{name}{{" in _scrape_metrics(cluster), name, 30)  # noqa: B023
            row_count = read_job_status(out)["read"]
            wait_until(lambda: _read_row_metric(cluster) >= row_count > 0, "the row count", 30)
            client.send_signal(signal.SIGTERM)
            assert "Stopped." in client.wait_for_success()
    assert read_job_status(out)["rejected"] == 0


def test_compose_publishes_ports_on_loopback_only():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)


def test_cluster_without_free_slots_is_rejected_before_anything_is_written(cluster, tmp_path):
    pq.write_table(generate_demo_stream(2_000), tmp_path / "rows.parquet")
    location = ["--cluster", cluster.address, "--parallelism", 5]
    result = run_cli(
        "run", tmp_path / "rows.parquet", "--out", tmp_path / "o", *location, check=False
    )
    assert "has 4 free slots, and the job needs 5" in result.stderr
    assert not (tmp_path / "o").exists()


def _read_row_metric(cluster):
    values = re.findall(r"_driftgrid_rows\{.*\} (\S+)", _scrape_metrics(cluster))
    return max(map(float, values), default=0)


def _scrape_metrics(cluster):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = [opener.open(f"http://127.0.0.1:{port}/").read() for port in cluster.metrics_ports]
    return b"".join(pages).decode()
