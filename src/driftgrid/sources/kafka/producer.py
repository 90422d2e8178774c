"""Producing rows to Kafka at a fixed rate, for testing a deployment."""

import time
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from driftgrid.errors import WaitTimeoutError
from driftgrid.sources.kafka.client import REQUEST_TIMEOUT
from driftgrid.sources.kafka.settings import Address
from driftgrid.storage.tables import to_json_lines
from driftgrid.waiting import wait_until

_PARTITION_COUNT = 4
_BURSTS_PER_SECOND = 10
# Above the client's own delivery timeout of 300 s, after which it drops a message and goes on.
_FLUSH_TIMEOUT = 360.0


def create_topics(servers: str, names: Iterable[str]) -> None:
    """Errors are ignored: the topic may exist, and its first user reports it if it does not."""
    admin = AdminClient({"bootstrap.servers": servers, "log_level": 0})
    topics = [NewTopic(name, _PARTITION_COUNT) for name in names]
    created: set[str] = set()
    for name, future in admin.create_topics(topics, request_timeout=REQUEST_TIMEOUT).items():
        with suppress(KafkaException, TimeoutError):
            future.result(2 * REQUEST_TIMEOUT)
            created.add(name)

    def are_topics_visible() -> bool:
        return not created or created <= admin.list_topics(timeout=REQUEST_TIMEOUT).topics.keys()

    # The brokers learn of a topic shortly after the controller.
    with suppress(KafkaException):
        wait_until(are_topics_visible, "the new topics", 60)


def produce_rows(address: Address, tables: Iterable[pa.Table], rate: int) -> None:
    """Send `rate` rows a second as JSON, with the time of sending in the `time` column."""
    producer = Producer({"bootstrap.servers": address.servers, "sticky.partitioning.linger.ms": 0})
    due_time, burst_size = time.time(), max(rate // _BURSTS_PER_SECOND, 1)
    for table in tables:
        for start in range(0, len(table), burst_size):
            burst = table.slice(start, burst_size).drop_columns("time")
            seconds = due_time + np.arange(len(burst)) / rate
            due_time += len(burst) / rate
            time.sleep(max(due_time - time.time(), 0))
            times = pa.array(np.rint(seconds * 1e6).astype(np.int64), pa.timestamp("us", "UTC"))
            for line in to_json_lines(burst.add_column(0, "time", times)):
                producer.produce(address.topic, line.encode())
            if producer.flush(_FLUSH_TIMEOUT):
                raise WaitTimeoutError(f"Kafka at {address.servers}", _FLUSH_TIMEOUT)
