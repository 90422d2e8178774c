"""The job on an embedded cluster, against the local engine."""

import ipaddress
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from driftgrid import Run
from driftgrid.datasets import generate_demo_stream
from driftgrid.jobs.flink.checkpoints import find_restore_point
from driftgrid.jobs.flink.rest_client import send_request
from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.jobs.prepare import prepare_job, save_job
from driftgrid.methods.registry import METHODS
from driftgrid.planning.options import build_options
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import spec_to_settings
from tests.formats.variants import SETTINGS, VARIANTS, write_variant
from tests.services.processes import Process, wait_until
from tests.support import (
    COMMAND,
    add_watched_file,
    assert_same_run,
    assert_same_table,
    assert_secret_absent,
    generate_blobs,
    read_job_status,
    run_in_background,
    run_job,
)

pytestmark = pytest.mark.flink


def test_spreadsheet_exports_give_the_local_result_from_any_directory(tmp_path):
    frame = generate_demo_stream(30_000).to_pandas()[::-1].drop(columns="truth")
    frame["kind"] = np.where(frame.x > 50, "east\nside", 'the "west"')
    frame["y"] = frame.y.map("{:.5f}".format).str.replace(".", ",")
    frame.loc[[17, 20_000], "y"] = "broken"
    (tmp_path / "in put").mkdir()
    for part in range(3):
        text = frame[part::3].to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
        (tmp_path / "in put" / f"{part}.csv").write_text(f"\ufeffSurvey\r\n\r\n{text}", newline="")
    # A PATH with Java and what its scripts use, and no Python.
    tools = tmp_path / "bin"
    tools.mkdir()
    for tool in Path(shutil.which("bash")).parent.iterdir():
        if not tool.name.startswith("python") and tool.name != "java":
            (tools / tool.name).symlink_to(tool)
    (tools / "java").symlink_to(shutil.which("java"))

    options = ["--time", "time", "--half-life", "5m", "--every", "5m", "--labels"]
    command = [*COMMAND, "run", "in put", "--out", "on flink", "--parallelism", 4, *options]
    env = {"PATH": str(tools), "A_SECRET": "not-for-the-log"}
    with Process(command, tmp_path / "output.txt", env, cwd=tmp_path) as job:
        job.wait_until(lambda: read_job_status(tmp_path / "on flink"), "the job")
        addresses = [ipaddress.ip_address(address.ip) for address in job.get_listening_addresses()]
        printed = job.wait_for_success()
    assert addresses
    assert all((getattr(a, "ipv4_mapped", None) or a).is_loopback for a in addresses), addresses
    assert "30,000 rows read: 29,998 accepted, 2 rejected" in printed
    assert "Traceback" not in printed
    assert_secret_absent("not-for-the-log", tmp_path / "on flink")

    actual = Run(tmp_path / "on flink")
    expected = run_job(None, tmp_path / "local", spec_to_settings(actual.spec))
    assert actual.spec.roles.categorical == ["kind"]
    assert_same_run(actual, expected)
    assert_same_table(actual.rejected, expected.rejected)


@pytest.mark.parametrize("variant", ["gzip", "utf-16", "json-lines", "directory-in-two-orders"])
def test_workers_read_file_variants_alike(tmp_path, variant):
    clean = run_job(write_variant("clean", tmp_path), tmp_path / "local", SETTINGS)
    settings = SETTINGS, VARIANTS[variant].settings
    actual = run_job(
        write_variant(variant, tmp_path),
        tmp_path / "flink",
        *settings,
        engine="flink",
        parallelism=2,
    )
    for table in ("snapshots", "events", "labels"):
        assert_same_table(getattr(actual, table), getattr(clean, table))


def test_file_run_that_is_killed_resumes_from_its_checkpoint(tmp_path):
    source, out = tmp_path / "rows.parquet", tmp_path / "flink"
    pq.write_table(generate_demo_stream(60_000), source)
    plan = {"columns": "x,y", "half_life": 1000, "every": 1000, "labels": True}
    expected = run_job(source, tmp_path / "local", checkpoint_interval=0.2, **plan)
    # The same run, with its rows in so many split groups that checkpoints fall between them.
    for number in range(40):
        add_watched_file(
            tmp_path / "in", str(number), generate_demo_stream(60_000)[1500 * number :][:1500]
        )
    options = build_options(spec_to_settings(expected.spec), {"source": str(tmp_path / "in")})
    job = prepare_job(options, RunDirectory(out), 2)[0]
    groups = [[split] for group in job.manifest.split_groups for split in group]
    save_job(replace(job, manifest=job.manifest.model_copy(update={"split_groups": groups})))

    resume = [*COMMAND, "run", "--resume", "--out", out, "--parallelism"]
    with Process([*resume, 2], tmp_path / "output.txt") as first:
        first.wait_until(
            lambda: read_job_status(out).get("read") and find_restore_point(job), "a checkpoint"
        )
        next(member for member in first.list_processes() if member.name() == "java").kill()
        assert first.popen.wait(60) == 1
    assert first.log.read_text().endswith("Java process has died. Continue with --resume.\n")
    assert len(Run(out).snapshots) < 60
    assert_same_run(run_job(None, out, resume=True, engine="flink", parallelism=3), expected)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gives_the_local_result_after_a_rescaled_restore(tmp_path, method):
    table, directory, out = generate_demo_stream(24_000), tmp_path / "in", tmp_path / "flink"
    pq.write_table(table, tmp_path / "all.parquet")
    plan = {"columns": "x,y", "time": "time", "half_life": "5m", "every": "5m", "method": method}
    expected = run_job(
        tmp_path / "all.parquet", tmp_path / "local", labels=method == "auto", **plan
    )

    add_watched_file(directory, "1", table[:11_000])
    spec = spec_to_settings(expected.spec)
    with run_in_background(
        directory, out, spec, watch=True, engine="flink", parallelism=1
    ) as wait_for_status:
        wait_for_status(lambda status: status["read"] == 11_000)
    add_watched_file(directory, "2", table[11_000:17_000])
    add_watched_file(directory, "3", table[17_000:])
    with run_in_background(
        None, out, resume=True, engine="flink", parallelism=2
    ) as wait_for_status:
        wait_for_status(lambda status: status["read"] == len(table))
        # Triggers keep their order only if nothing parallel stands between coordinator and shards.
        assert ShardsVertex(
            read_job_metadata(Run(out).directory).remote_job
        ).get_input_parallelisms() == [1, 1]
        # A request must not change later results.
        assert len(Run(out).request())
    assert_same_run(Run(out), expected, is_unbounded=True)


def test_timers_delete_sparse_cells_until_the_shards_hold_nothing(tmp_path):
    directory, out = tmp_path / "in", tmp_path / "out"
    (x, y), times = generate_blobs(20_000, [[0, 0], [20, 0]])[0].T, np.linspace(1, 99, 20_000)
    add_watched_file(directory, "1", pa.table({"x": x, "y": y, "t": times}))
    plan = {
        "time": "t",
        "half_life": 10,
        "every": 100,
        "max_ahead": 1e9,
        "checkpoint_interval": 0.5,
    }
    plan |= {"flink.metrics.fetcher.update-interval": "100 ms", "flink.python.metric.enabled": True}
    plan |= {"flink.state.backend.type": "hashmap"}

    def advance_time(name, time):
        add_watched_file(directory, name, pa.table({"x": [0.0], "y": [0.0], "t": [time]}))

    with run_in_background(directory, out, plan, watch=True, engine="flink") as wait_for_status:
        advance_time("2", 101.0)
        wait_for_status(lambda status: [*out.glob("snapshots/*.parquet")])
        shards = ShardsVertex(read_job_metadata(Run(out).directory).remote_job)
        cells = Run(out).snapshots["cells"][0].as_py()
        assert cells > 100
        wait_for_status(lambda status: shards.read_metric("live_cells") == cells, "the gauge")
        full, deleted = shards.measure_state_size(), shards.read_metric("deleted_cells")

        advance_time("3", 1001.0)
        wait_for_status(lambda status: len([*out.glob("snapshots/*.parquet")]) == 10)
        wait_for_status(lambda status: shards.read_metric("live_cells") == 0, "the cells to go")
        assert shards.read_metric("deleted_cells") >= deleted + cells
        # Only the shards in which the last row and its sample wait have any state, or a timer.
        assert shards.measure_state_size() < full / 8
        wait_for_status(
            lambda status: shards.read_metric("shards_with_state") == 2, "the shards to empty"
        )
    assert Run(out).snapshots["cells"][-1].as_py() == 0


class ShardsVertex:
    """What Flink's REST API reports of the operator that holds the cells."""

    def __init__(self, remote):
        self._address, self._job = remote.address, f"jobs/{remote.id}"
        vertices = send_request(self._address, self._job)["vertices"]
        self._id = next(vertex["id"] for vertex in vertices if "shards" in vertex["name"])

    def get_input_parallelisms(self):
        """The parallelism of each input, if that input holds the coordinator itself."""
        nodes = {
            n["id"]: n for n in send_request(self._address, f"{self._job}/plan")["plan"]["nodes"]
        }
        inputs = [nodes[edge["id"]] for edge in nodes[self._id]["inputs"]]
        return [node["parallelism"] for node in inputs if "clock" in node["description"]]

    def read_metric(self, name):
        path = f"{self._job}/vertices/{self._id}/metrics?get=0.shards.driftgrid.{name}"
        return next((int(metric["value"]) for metric in send_request(self._address, path)), None)

    def measure_state_size(self):
        """The bytes of its state and timers, in a checkpoint that begins after now."""

        def get_latest():
            return send_request(self._address, f"{self._job}/checkpoints")["latest"]["completed"]

        min_id = wait_until(get_latest, "a checkpoint")["id"] + 2
        number = wait_until(lambda: (n := get_latest()["id"]) >= min_id and n, "a later checkpoint")
        details = send_request(self._address, f"{self._job}/checkpoints/details/{number}")
        return details["tasks"][self._id]["state_size"]
