"""Accounting for a topic's offsets, and time across its partitions, with a real broker."""

import itertools
import time
from contextlib import nullcontext

import numpy as np
import pytest

import driftgrid
from driftgrid import DriftgridError, Run
from driftgrid.jobs.status import get_run_status
from driftgrid.sources.kafka.topic import Topic
from driftgrid.storage.run_directory import RunDirectory
from tests.jobs.flink.test_kafka import ENGINES, START, generate_messages, get_tls_settings
from tests.services.broker import PASSWORD
from tests.services.processes import wait_until
from tests.support import read_job_status, run_in_background, run_job

pytestmark = pytest.mark.kafka
PLAN = {"time": "t", "half_life": "10m", "every": "1m", "checkpoint_interval": 0.5}
PLAN |= {"idle_timeout": 1}


def send_rows(broker, topic, row_count, start, stop, partitions=(0,)):
    messages = generate_messages(row_count, START + start, START + stop)
    broker.send_messages(topic, messages, np.resize(partitions, row_count))


def get_losses(status):
    return {loss["location"]: loss["count"] for loss in status["losses"]}


def get_lag(out):
    return get_run_status(Run(out).spec, RunDirectory(out))["lag"]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_offset_is_accounted_for(broker, tmp_path, engine):
    """Transactions, retention, an added partition and a recreated topic, across a restart."""
    topic, out = broker.create_topic(2), tmp_path / "out"
    url, group_id = broker.get_url(topic), f"group-{topic}"
    send_rows(broker, topic, 2000, 1, 50, partitions=(0, 1))
    messages = generate_messages(100, START + 50, START + 55)
    broker.begin_transaction(topic, messages, partition=1).abort_transaction(60)
    broker.begin_transaction(topic, messages, partition=1).commit_transaction(60)
    with run_in_background(url, out, PLAN, {"kafka.group.id": group_id}, engine=engine) as wait:
        wait(lambda status: status["offsets"] == {"0": 1000, "1": 1202})
        assert (get_lag(out), read_job_status(out)["read"]) == (0, 2100)
        wait(lambda _: broker.get_group_offsets(group_id) == {0: 1000, 1: 1202})

        # An open transaction is waited for, long past `idle_timeout`.
        producer = broker.begin_transaction(topic, messages, partition=1)
        send_rows(broker, topic, 1000, 55, 70)
        wait(lambda status: status["read"] == 3100 and status["idle"] == [0])
        time.sleep(1)
        status = read_job_status(out)
        assert (status["snapshots"], status["slowest_partition"], status["losses"]) == (0, 1, [])
        producer.commit_transaction(60)
        wait(lambda status: status["snapshots"] == 1 and status["offsets"]["1"] == 1303)
        assert read_job_status(out)["late"] == 0

    # Partition 0 loses some of its unread messages, and partition 1 all of them.
    send_rows(broker, topic, 1000, 70, 80, partitions=(0, 1))
    broker.delete_records(topic, 0, 2300)
    broker.delete_records(topic, 1)
    assert get_lag(out) == 200
    with pytest.raises(DriftgridError, match="unread messages were deleted"):
        run_job(None, out, {"kafka.auto.offset.reset": "error"}, engine=engine, resume=True)

    losses = {"partition 0": 300, "partition 1": 500}
    policy = {"kafka.auto.offset.reset": "earliest"}
    with run_in_background(None, out, policy, engine=engine, resume=True) as wait:
        wait(lambda status: status["read"] == 3400 and get_losses(status) == losses)
        broker.add_partitions(topic, 3)
        send_rows(broker, topic, 300, 80, 130, partitions=(0, 1, 2))
        wait(lambda status: status["read"] == 3700 and status["snapshots"] == 2)
        assert read_job_status(out)["late"] == 0

        broker.delete_topic(topic)
        wait(lambda status: f"has no topic '{topic}'" in (status["source_error"] or ""))
        broker.create_topic(3, topic)
        send_rows(broker, topic, 150, 130, 190, partitions=(0, 1, 2))
        wait(lambda status: status["read"] == 3850 and status["snapshots"] == 3)
    status = read_job_status(out)
    assert (get_losses(status), status["source_error"]) == (losses | {f"topic {topic}": None}, None)

    # This topic is longer than the offsets at which the run has stopped.
    broker.delete_topic(topic)
    broker.create_topic(2, topic)
    send_rows(broker, topic, 400, 190, 250, partitions=(0, 1))
    with run_in_background(None, out, engine=engine, resume=True) as wait:
        wait(lambda status: status["read"] == 4250 and status["snapshots"] == 4)
    assert get_losses(read_job_status(out)) == get_losses(status)


def test_partition_that_was_added_during_a_stop_is_waited_for(broker, tmp_path):
    topic, out = broker.create_topic(), tmp_path / "out"
    send_rows(broker, topic, 2000, 1, 50)
    with run_in_background(broker.get_url(topic), out, PLAN) as wait:
        wait(lambda status: status["read"] == 2000)
    broker.add_partitions(topic, 2)
    send_rows(broker, topic, 2000, 50, 130, partitions=(0, 1))
    with run_in_background(None, out, resume=True) as wait:
        wait(lambda status: status["read"] == 4000 and status["snapshots"] == 2)
    assert read_job_status(out)["late"] == 0


def test_reader_that_retention_overtakes_counts_the_loss_once(broker, tmp_path):
    """An open transaction holds the reader back, since offsets after it cannot be read."""
    topic, out = broker.create_topic(), tmp_path / "out"
    send_rows(broker, topic, 2000, 1, 50)
    with run_in_background(broker.get_url(topic), out, PLAN) as wait:
        wait(lambda status: status["read"] == 2000)
        producer = broker.begin_transaction(topic, [b"{}"])
        send_rows(broker, topic, 500, 50, 70)
        broker.delete_records(topic, 0, 2401)
        producer.abort_transaction(60)
        wait(lambda status: status["read"] == 2100 and status["offsets"] == {"0": 2502})
    send_rows(broker, topic, 1, 70, 70)
    with run_in_background(None, out, resume=True) as wait:
        wait(lambda status: status["read"] == 2101)
    assert get_losses(read_job_status(out)) == {"partition 0": 401}


@pytest.mark.parametrize("engine", ENGINES)
def test_bounded_replay_counts_its_lost_offsets(broker, tmp_path, engine):
    topic, out = broker.create_topic(2), tmp_path / "out"
    send_rows(broker, topic, 3000, 1, 300, partitions=(0, 1))

    def delete_records(job, excluded_columns):
        broker.delete_records(topic, 0, 400)
        broker.delete_records(topic, 1)
        return nullcontext()

    settings = {"kafka": {"end": "latest"}, "time": "t"}
    driftgrid.run(
        broker.get_url(topic), out, settings=settings, engine=engine, observer=delete_records
    )
    status = read_job_status(out)
    assert (status["read"], get_losses(status)) == (1100, {"partition 0": 400, "partition 1": 1500})


def test_partitions_without_current_rows_do_not_hold_time_back(broker, tmp_path):
    """Partition 1 gets only tombstones, and partition 2 only rows that are a day behind."""
    topic, out = broker.create_topic(3), tmp_path / "out"
    send_rows(broker, topic, 2000, 1, 130)
    with run_in_background(broker.get_url(topic), out, PLAN) as wait:
        seconds = itertools.count(130)

        def send_and_check(status):
            second = next(seconds)
            send_rows(broker, topic, 5, second, second)
            broker.send_messages(topic, [None] * 20, [1] * 20)
            send_rows(broker, topic, 1, second - 86400, second - 86400, partitions=[2])
            return status["behind"] == [1, 2] and status["snapshots"] >= 2

        wait(send_and_check)


def test_minority_partition_that_is_ahead_never_moves_time(broker, tmp_path):
    topic, out = broker.create_topic(3), tmp_path / "out"
    send_rows(broker, topic, 3000, 1, 130, partitions=(0, 1))
    send_rows(broker, topic, 150, 3601, 3730, partitions=[2])
    with run_in_background(broker.get_url(topic), out, PLAN) as wait:
        wait(lambda status: status["idle"] == [0, 1, 2] and status["snapshots"])
        send_rows(broker, topic, 1500, 130, 190, partitions=(0, 1))
        wait(lambda status: status["read"] == 4650 and status["snapshots"] >= 3)
    status = read_job_status(out)
    assert (status["snapshots"], status["late"], len(Run(out).at())) == (3, 0, 2)


def test_lost_permission_is_reported(broker, tmp_path, monkeypatch):
    topic, out = broker.create_topic(), tmp_path / "out"
    send_rows(broker, topic, 2000, 1, 50)
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    kafka = get_tls_settings(broker)
    with run_in_background(f"kafka://{broker.tls_servers}/{topic}", out, PLAN, kafka=kafka) as wait:
        wait(lambda status: status["read"] == 2000)
        broker.deny_reading(topic)

        def send_and_check(status):
            send_rows(broker, topic, 1, 50, 50)
            return "denies access to the topic" in (status["source_error"] or "")

        wait(send_and_check)


def test_sparse_compacted_topic_is_sampled_and_read(broker, tmp_path):
    config = {"cleanup.policy": "compact", "segment.ms": 100, "min.cleanable.dirty.ratio": 0}
    topic = broker.create_topic(config=config)
    producer, messages = broker.create_producer(), generate_messages(1500, START + 1, START + 70)
    for index in range(150_000):
        is_kept = index % 100 == 99
        key, value = (str(index), messages[index // 100]) if is_kept else ("replaced", "{}")
        producer.produce(topic, value, key)
        if index % 50_000 == 0:
            producer.flush(60)
    keys = itertools.count()

    def is_compacted():
        producer.produce(topic, messages[-1], f"roll-{next(keys)}")
        producer.flush(60)
        sample = Topic(broker.get_url(topic), {}).sample_messages({0: 0}, {0: 150_000}, 2000)
        return len(sample.messages) == sample.estimated_count == 1501

    wait_until(is_compacted, "compaction")
    message_count = 1501 + next(keys)
    run_job(broker.get_url(topic), tmp_path / "replay", {"kafka.end": "latest"}, time="t")
    with run_in_background(broker.get_url(topic), tmp_path / "live", PLAN) as wait:
        wait(lambda status: status["read"] == message_count and status["idle"] == [0])
    for out in (tmp_path / "replay", tmp_path / "live"):
        status = read_job_status(out)
        assert (status["read"], status["losses"], get_lag(out)) == (message_count, [], 0)
        assert len(Run(out).at()) == 2
