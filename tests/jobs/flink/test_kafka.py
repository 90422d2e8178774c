"""Kafka as a source and a sink, with a real broker."""

import itertools
import json
import signal
import subprocess
import time
from pathlib import Path
from uuid import uuid4

import numpy as np
import pytest

from driftgrid import DriftgridError, Run
from driftgrid.errors import WaitTimeoutError
from driftgrid.jobs.flink.checkpoints import find_restore_point
from driftgrid.jobs.flink.rest_client import send_request
from driftgrid.jobs.flink.sink_recovery import resend_aborted_rows
from driftgrid.jobs.metadata import read_job_metadata
from driftgrid.jobs.prepare import prepare_resumed_job
from driftgrid.storage.commit_log import JOURNAL_DIRECTORY
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.tables import to_json_lines
from tests.changing_streams import REASONS, ROW_COUNT, assert_clusters_found, generate_stream
from tests.services.broker import PASSWORD, USER
from tests.services.fault_scenario import FaultScenario
from tests.services.processes import Process, find_free_port
from tests.support import (
    COMMAND,
    assert_same_run,
    assert_secret_absent,
    generate_blobs,
    run_cli,
    run_in_background,
    run_job,
)

pytestmark = pytest.mark.kafka
ENGINES = ["local", pytest.param("flink", marks=pytest.mark.flink)]
START = 1_735_689_600  # 2025-01-01


def generate_messages(rows, start, stop, centres=((0, 0), (20, 0))):
    points, times = (
        generate_blobs(rows, centres)[0].tolist(),
        np.linspace(start, stop, rows).tolist(),
    )
    return [json.dumps({"x": x, "y": y, "t": t}) for (x, y), t in zip(points, times, strict=True)]


def get_tls_settings(broker):
    """The password is in $KAFKA_PASSWORD."""
    settings = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(broker.certificate)}
    settings |= {"sasl.mechanisms": "PLAIN", "sasl.username": USER}
    return settings | {"sasl.password": "${KAFKA_PASSWORD}"}


@pytest.mark.flink
def test_embedded_run_that_is_killed_resumes_with_the_same_result(broker, tmp_path):
    with FaultScenario(broker, tmp_path) as scenario:
        scenario.send_rows(0.4)
        client = scenario.start_client("--parallelism", 2)
        scenario.wait_until_published()
        scenario.send_rows(0.8)
        scenario.wait_until_read()
        client.kill()
        assert "interrupted" in run_cli("status", scenario.out).stdout

        result = run_cli(*scenario.get_arguments("--half-life", "1h"), check=False)
        assert "'half_life' differs" in result.stderr
        scenario.send_rows(1.0)
        client = scenario.start_client("--parallelism", 1)
        scenario.wait_until_published()
        client.send_signal(signal.SIGINT)
        client.wait_for_success()
        scenario.assert_output()


@pytest.mark.parametrize("engine", ENGINES)
def test_bounded_replay_over_tls_gives_the_result_of_the_file(broker, tmp_path, engine):
    scenario = FaultScenario(broker, tmp_path)
    scenario.send_rows(1.0)
    store = tmp_path / "store.jks"
    keytool = ["keytool", "-importcert", "-noprompt", "-file", broker.certificate]
    options = ["-keystore", store, "-storetype", "JKS", "-storepass", PASSWORD]
    subprocess.run([*keytool, *options], check=True, capture_output=True)
    settings = get_tls_settings(broker) | {"end": "latest", "max.request.size": 2_000_000}
    del settings["ssl.ca.location"]
    settings |= {"ssl.truststore.location": store, "ssl.truststore.type": "JKS"}
    settings |= {"ssl.truststore.password": "${KAFKA_PASSWORD}", "fetch.wait.max.ms": 100}
    arguments = ["run", f"kafka://{broker.tls_servers}/{scenario.topic}", "--out", scenario.out]
    arguments += ["--spec", tmp_path / "file" / "spec.toml", "--engine", engine]
    arguments += [f"--set=kafka.{key}={value}" for key, value in settings.items()]
    result = run_cli(*arguments, env={"KAFKA_PASSWORD": PASSWORD})
    assert_same_run(Run(scenario.out), scenario.expected, by="id")
    assert PASSWORD not in result.stdout + result.stderr
    assert_secret_absent(PASSWORD, scenario.out)


@pytest.mark.parametrize("engine", ENGINES)
def test_unbounded_topic_with_one_partition(broker, tmp_path, engine):
    """Malformed messages, a future date, a late row, and a burst, all in zstd."""
    topic, out = broker.create_topic(compression="zstd"), tmp_path / "out"
    future_message = json.dumps({"x": 0, "y": 0, "t": START + 50 * 365 * 86400})
    good = generate_messages(3000, START + 1, START + 70)
    broker.send_messages(
        topic, [*good[:1000], b"{not json", None, future_message, b"\xff\xfe", *good[1000:]]
    )
    plan = {"time": "t", "half_life": "10m", "every": "1m", "checkpoint_interval": 0.5}
    with run_in_background(
        broker.get_url(topic), out, plan, engine=engine, parallelism=4
    ) as wait_for_status:
        wait_for_status(
            lambda _: [*out.glob("snapshots/*.parquet")] and [*out.glob("rejected/*.parquet")]
        )
        first = Run(out).snapshots
        reasons = Run(out).rejected["reason"].to_pylist()
        assert len(reasons) == 4
        assert {"the message is a tombstone", "the time is far in the future"} < set(reasons)
        assert first["rows"].to_pylist() == [sum(json.loads(m)["t"] <= START + 60 for m in good)]

        late = json.dumps({"x": 0, "y": 0, "t": START + 30})
        broker.send_messages(
            topic, [late, *generate_messages(1500, START + 71, START + 72, [[0, 40]])]
        )
        wait_for_status(lambda status: status["read"] == 4505)
        clusters = Run(out).request()
        assert sorted(round(centre["y"] / 40) for centre in clusters["centre"].to_pylist()) == [
            0,
            0,
            1,
        ]
        status = json.loads(run_cli("status", out, "--json").stdout)
        assert (status["late"], status["lag"]) == (1, 0)
        assert status["waiting"] == 4501 - first["rows"][0].as_py()
        assert Run(out).snapshots == first

        broker.send_messages(topic, generate_messages(1, START + 121, START + 121))
        wait_for_status(lambda _: len([*out.glob("snapshots/*.parquet")]) == 2)
    assert Run(out).snapshots["rows"][1].as_py() == 4501
    assert Run(out).events["kind"].to_pylist()[-1] == "born"


@pytest.mark.flink
def test_csv_messages_with_record_time_reach_the_sinks(broker, tmp_path, monkeypatch):
    """Labels at once, dead letters, keys and the size limit, with sinks on another listener."""
    topic = broker.create_topic(config={"message.timestamp.after.max.ms": 2**63 - 1})
    out = tmp_path / "out"
    alerts = broker.create_topic(config={"max.message.bytes": 600_000})
    clusters, dead_letters = broker.create_topic(), broker.create_topic(name="2024")
    lines = [f"{x:.3f};{y:.3f};a" for x, y in generate_blobs(3000, [[0, 0], [20, 0]])[0]]
    millis = [*1000 * np.linspace(START + 1, START + 70, len(lines))]
    broker.send_messages(topic, ["0;0;a", *lines], millis=[1_000_000 * START, *millis])
    plan = {"half_life": "10m", "every": "1m", "checkpoint_interval": 0.5, "label_at_once": True}
    plan |= {"input.columns": "x,y,note", "columns": "x,y", "keep": "note"}
    kafka = {"labels_topic": alerts, "clusters_topic": clusters, "rejected_topic": 2024}
    kafka |= {"sink_servers": broker.tls_servers, "max.request.size": 2_000_000}
    kafka |= {f"sink.{key}": value for key, value in get_tls_settings(broker).items()}
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    flink = {"store.private.key": "${KAFKA_PASSWORD}", "any.name": "${KAFKA_PASSWORD}"}
    start_millis = 1000 * time.time()
    with run_in_background(
        broker.get_url(topic), out, plan, engine="flink", kafka=kafka, flink=flink
    ) as wait_for_status:
        wait_for_status(lambda _: len(broker.read_committed(alerts)) == 3000)
        notes = ["é" * 200_000, "é" * 400_000]
        broker.send_messages(
            topic,
            [f"20;0;{notes[0]}", f"500;500;{notes[1]}", "1;one;a", "0;0;a", "0;0;a"],
            millis=[*[1000 * (START + 71)] * 3, 2**63 - 1, 1000 * (START + 30 * 86400)],
        )
        wait_for_status(lambda status: status["read"] == 3006)
        broker.send_messages(topic, lines[:200], millis=[1000 * (START + 72)] * 200)
        wait_for_status(lambda _: len(broker.read_committed(dead_letters)) == 4)
        wait_for_status(lambda _: len(broker.read_committed(alerts)) == 3202)
        address = read_job_metadata(RunDirectory(out)).address
        configuration = json.dumps(send_request(address, "jobmanager/config"))
    assert "any.name" in configuration
    assert PASSWORD not in configuration
    assert_secret_absent(PASSWORD, out)

    labels = {label["kafka_offset"]: label for label in broker.read_committed(alerts)}
    run, typical, outlier = Run(out), labels[3001], labels[3002]
    assert len(run.snapshots) == 1
    assert (typical["cluster"] >= 0, outlier["cluster"]) == (True, -1)
    assert outlier["outlier_score"] > typical["outlier_score"]
    assert (typical["note"], "note" in outlier, outlier["truncated"]) == (notes[0], False, True)
    assert run.labels.sort_by("row")["note"][3000:3002].to_pylist() == notes

    letters = broker.read_committed(dead_letters)
    assert [(m.pop("kafka_partition"), m.pop("kafka_offset")) for m in letters] == [
        (0, offset) for offset in (0, 3003, 3004, 3005)
    ]
    assert letters == run.rejected.to_pylist()
    assert [m["row"] for m in letters if "not in milliseconds" in m["reason"]] == [0, 3004]

    messages = {name: broker.read_messages(name) for name in (alerts, clusters, dead_letters)}
    assert {name: {m.key().decode() for m in messages[name]} for name in messages} == {
        alerts: {f"0-{offset}" for offset in (*range(1, 3003), *range(3006, 3206))},
        clusters: {*map(str, run.clusters["id"].to_pylist())},
        dead_letters: {"0-0", "0-3003", "0-3004", "0-3005"},
    }
    assert min(m.timestamp()[1] for group in messages.values() for m in group) > start_millis
    prefix = f"driftgrid-{Manifest.load(RunDirectory(out)).run_id}-labels"
    assert f"{prefix}-0-0" in broker.list_transactional_ids(prefix)
    assert len(broker.list_transactional_ids(prefix)) <= 3
    assert_aborted_rows_are_sent_once(broker, out, messages)


def assert_aborted_rows_are_sent_once(broker, out, messages):
    """Write each topic again as a crash leaves it: the last rows aborted, beside unsaved ones."""
    for topic, group in messages.items():
        broker.delete_records(topic, 0)
        values = [message.value() for message in group]
        unsaved = json.loads(values[0]) | {"time": "2025-01-02T00:00:00.000000Z"}
        unsaved |= {"row": 9999} if "row" in unsaved else {}
        for batch in itertools.batched(values[:-2], 1000, strict=False):  # within the size limit
            broker.send_messages(topic, batch)
        broker.begin_transaction(topic, [*values[-2:], json.dumps(unsaved)]).abort_transaction(60)
        assert len(broker.read_messages(topic)) == len(group) - 2
    job = prepare_resumed_job(RunDirectory(out))
    # The journal has not been committed either, so only the checkpoint names the rejected rows.
    point, journal_name = find_restore_point(job), f".part-{uuid4()}-0.inprogress.{uuid4()}"
    writer = job.create_writer()
    for name in job.directory.list_names("rejected"):
        writer.write_table(name, job.directory.read_table(name))
        job.directory.delete_file(name)
    (out / JOURNAL_DIRECTORY / journal_name).write_text("\n".join(writer.drain_entries()))
    with Path(point.uri.removeprefix("file://"), "_metadata").open("ab") as metadata:
        metadata.write(journal_name.encode())
    for _ in range(2):
        resend_aborted_rows(job, point)
    for topic, group in messages.items():
        actual = broker.read_messages(topic)
        assert [message.value() for message in actual] == [message.value() for message in group]
        assert actual[-1].key() == group[-1].key()


def test_local_engine_resumes_after_a_kill(broker, tmp_path):
    scenario = FaultScenario(broker, tmp_path)
    settings = ["--set=idle_timeout=1", "--set=checkpoint_interval=0.2", "--engine=local"]
    first = [broker.get_url(scenario.topic), "--spec", tmp_path / "file" / "spec.toml", *settings]
    for fraction, arguments in ((0.5, first), (1.0, ["--resume"])):
        scenario.send_rows(fraction)
        command = [*COMMAND, "run", "--out", scenario.out, *arguments]
        with Process(command, tmp_path / "client.txt") as scenario.client:
            scenario.wait_until_published()
    assert_same_run(Run(scenario.out), scenario.expected, is_unbounded=True, by="id")


def test_replay_can_start_at_an_offset_and_end_at_a_date(broker, tmp_path):
    topic = broker.create_topic()
    broker.send_messages(
        topic, generate_messages(3000, 1, 3000), millis=1000 * (START + np.arange(3000))
    )
    bounds = {"kafka.start": 600, "kafka.end": "2025-01-01T00:40:00Z"}
    replay = run_job(broker.get_url(topic), tmp_path / "out", bounds, columns="x,y", labels=True)
    assert replay.labels["kafka_offset"].to_pylist() == [*range(600, 2400)]


def test_configuration_errors_are_raised_before_the_job_starts(broker, tmp_path, monkeypatch):
    topic = broker.create_topic()
    broker.send_messages(topic, generate_messages(2000, 1, 100))
    monkeypatch.setenv("KAFKA_PASSWORD", "wrong-password")
    for source, kafka, cause in [
        (broker.get_url("no-such"), {}, "has no topic 'no-such'"),
        (f"kafka://127.0.0.1:{find_free_port()}/{topic}", {}, "does not respond"),
        (
            f"kafka://{broker.tls_servers}/{topic}",
            get_tls_settings(broker),
            "rejected the user name or password",
        ),
        (broker.get_url(topic), {"sasl.password": "wrong-password"}, "holds a secret"),
        (broker.get_url(topic), {"sasl.password": "${NOT_SET}"}, "NOT_SET is not set"),
        (broker.get_url(topic), {"jar": "absent.jar"}, "there is no file absent.jar"),
        (broker.get_url(topic), {"events_topic": "absent"}, "has no topic 'absent'"),
        (
            broker.get_url(topic),
            {"events_topic": topic, "transaction.timeout.ms": 15_000},
            r"checkpoint_interval \(10 s\) exceeds half",
        ),
    ]:
        with pytest.raises(DriftgridError, match=cause) as error:
            run_job(source, tmp_path / "out", engine="flink", kafka=kafka)
        assert "wrong-password" not in str(error.value)
        assert not (tmp_path / "out").exists()


def test_wait_for_the_first_messages_times_out(broker, tmp_path):
    with pytest.raises(WaitTimeoutError, match="the first messages"):
        run_job(broker.get_url(broker.create_topic()), tmp_path / "out", first_input_timeout=0.5)


@pytest.mark.parametrize("engine", ENGINES)
def test_topic_is_planned_again_for_a_new_field_and_a_new_scale(broker, tmp_path, engine):
    """Its alerts are sent at least once, which needs neither a snapshot nor a checkpoint."""
    table, truth = generate_stream("number")
    scales = np.where(np.arange(ROW_COUNT) < 20_000, 1, 0.01)
    table = table.set_column(1, "y", [table["y"].to_numpy() * scales])
    records = ({k: v for k, v in row.items() if v is not None} for row in table.to_pylist())
    messages, topic = [*map(json.dumps, records)], broker.create_topic()
    broker.send_messages(topic, messages, millis=[1000 * START + n for n in range(ROW_COUNT)])
    settings = {"half_life": "2s", "every": "2s", "labels": True, "checkpoint_interval": 3600}
    alerts_topic = broker.create_topic()
    settings["kafka"] = {"alerts_topic": alerts_topic, "alerts_delivery": "at-least-once"}
    source = broker.get_url(topic)
    with run_in_background(source, tmp_path, settings, engine=engine, alert_rate=0.01) as wait:
        wait(lambda status: status["read"] == ROW_COUNT)
        outlier = json.dumps({"x": 1e6, "y": 0, "z": 0})
        broker.send_messages(topic, [outlier], millis=[1000 * START + ROW_COUNT - 1])
        wait(lambda _: ROW_COUNT in {m["row"] for m in broker.read_committed(alerts_topic)})
    run, alerts = Run(tmp_path), broker.read_committed(alerts_topic)
    assert sorted(alerts, key=lambda m: m["row"]) == [*map(json.loads, to_json_lines(run.alerts))]
    assert run.alerts["columns"][-1].as_py() == ["x"]
    assert run.plans["reason"].to_pylist() == ["'z' appeared", REASONS["one_column"]]
    assert run.plan.columns == ["x", "y", "z"]
    assert len(run.labels) == run.snapshots["rows"][-1].as_py()
    assert_clusters_found(run, table, truth)
