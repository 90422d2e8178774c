"""A Kafka topic through the Python client: offsets, samples, and reading without Flink."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import pyarrow as pa
from confluent_kafka import KafkaError, KafkaException, Message

from driftgrid.errors import InputError, ServiceUnavailableError
from driftgrid.sources.kafka.client import REQUEST_TIMEOUT, Client
from driftgrid.sources.kafka.properties import get_reset_policy
from driftgrid.sources.kafka.records import MESSAGES_SCHEMA
from driftgrid.sources.kafka.settings import parse_address

Offsets = dict[int, int]
_PROBE_TIMEOUT = 1.5  # seconds
_MAX_OFFSET = 2**63
_SAMPLE_BATCH_SIZE = 10_000


class MessageSample(NamedTuple):
    messages: pa.Table
    # Of the entire range, in which offsets may have no message. Exact if all were sampled.
    estimated_count: int


class Topic:
    def __init__(self, source: str, properties: Mapping[str, str]) -> None:
        self.address = parse_address(source)
        self.client = Client(self.address, properties)
        self._reset_policy = get_reset_policy(properties)

    def resolve_offsets(self, position: str | int | datetime) -> Offsets:
        """Each partition's offset at "earliest", "latest", "committed", a number or a date."""
        to_position = self.client.to_position
        with self.client.open_consumer() as consumer:
            bounds = {p: self._get_bounds(consumer, p) for p in self._list_partitions(consumer)}
            if isinstance(position, datetime):
                timestamp = position if position.tzinfo else position.replace(tzinfo=UTC)
                millis = int(timestamp.timestamp() * 1000)
                queries = [to_position(partition, millis) for partition in bounds]
                results = consumer.offsets_for_times(queries, REQUEST_TIMEOUT)
                offsets = {r.partition: r.offset if r.offset >= 0 else _MAX_OFFSET for r in results}
            elif position == "committed":
                results = consumer.committed([*map(to_position, bounds)], REQUEST_TIMEOUT)
                offsets = {result.partition: result.offset for result in results}
            else:
                offset = {"earliest": 0, "latest": _MAX_OFFSET}.get(str(position), position)
                offsets = dict.fromkeys(bounds, int(offset))
        return {p: min(max(offsets[p], low), high) for p, (low, high) in bounds.items()}

    def sample_messages(
        self, start: Offsets, end: Offsets, size: int, slice_count: int = 1
    ) -> MessageSample:
        """All messages between the offsets, or about `size` of them.

        Those are the first of each of `slice_count` ranges, and the same fraction of each
        partition, so that the order in which the broker delivers them cannot matter.
        """
        lengths = {p: end[p] - offset for p, offset in start.items() if end.get(p, 0) > offset}
        offset_count = sum(lengths.values())
        slice_count = 1 if offset_count <= size else slice_count
        fraction = min(size / max(offset_count, 1), 1.0) / slice_count
        limits = {p: max(round(length * fraction), 1) for p, length in lengths.items()}
        tables, estimated_count = [MESSAGES_SCHEMA.empty_table()], 0.0
        with self.client.open_consumer() as consumer:
            for index in range(slice_count):
                first, last = (
                    {p: start[p] + length * edge // slice_count for p, length in lengths.items()}
                    for edge in (index, index + 1)
                )
                batches = self._consume_range(
                    consumer, first, last, _SAMPLE_BATCH_SIZE, dict(limits)
                )
                table = pa.concat_tables([tables[0], *batches])
                tables.append(table)
                for partition, (count, next_offset) in summarize_partitions(table).items():
                    read_fraction = (next_offset - first[partition]) / (
                        last[partition] - first[partition]
                    )
                    estimated_count += count / (read_fraction if count == limits[partition] else 1)
        return MessageSample(pa.concat_tables(tables), round(estimated_count))

    def read_messages(self, start: Offsets, end: Offsets | None, size: int) -> Iterator[pa.Table]:
        """Yield tables of up to `size` messages, and an empty one whenever a poll times out."""
        with self.client.open_consumer({"auto.offset.reset": self._reset_policy}) as consumer:
            yield from self._consume_range(consumer, start, end, size)

    def find_next_messages(self, offsets: Offsets) -> Offsets:
        """The offset of each partition's next message, or of its end if there is none.

        Partitions with no response are left out.
        """
        found: Offsets = {}
        if not offsets:
            return found
        with self.client.open_consumer({"fetch.wait.max.ms": "10"}) as consumer:
            consumer.assign([self.client.to_position(p, offset) for p, offset in offsets.items()])
            deadline = time.monotonic() + _PROBE_TIMEOUT
            while len(found) < len(offsets) and time.monotonic() < deadline:
                if (event := consumer.poll(0.05)) is None:
                    continue
                if event.error() is None or has_error(event, KafkaError._PARTITION_EOF):
                    found.setdefault(event.partition(), event.offset())
                    consumer.pause([self.client.to_position(event.partition())])
                elif has_error(event, KafkaError.TOPIC_AUTHORIZATION_FAILED):
                    self.client.raise_for_error(event.error())
        return found

    def _consume_range(
        self,
        consumer: Any,
        start: Offsets,
        end: Offsets | None,
        size: int,
        limits: dict[int, int] | None = None,
    ) -> Iterator[pa.Table]:
        """`limits` counts down the messages of a sample, which does not wait out an outage."""
        unfinished = {p for p, offset in start.items() if end is None or offset < end[p]}
        consumer.assign([self.client.to_position(p, start[p]) for p in unfinished])
        last_activity_time = time.monotonic()
        while unfinished:
            events = consumer.consume(size, 0.1)
            messages = [event for event in events if event.error() is None]
            errors = [e for e in events if e.error()] if len(messages) < len(events) else []
            for event in errors:
                is_denied = has_error(event, KafkaError.TOPIC_AUTHORIZATION_FAILED)
                if has_error(event, KafkaError._AUTO_OFFSET_RESET) or (limits and is_denied):
                    self.client.raise_for_error(event.error())
            if events:
                last_activity_time = time.monotonic()
            elif limits and time.monotonic() - last_activity_time > REQUEST_TIMEOUT:
                servers = self.address.servers
                raise ServiceUnavailableError(f"Kafka at {servers} has stopped responding.")
            if end is not None:
                ended = {e.partition() for e in errors if has_error(e, KafkaError._PARTITION_EOF)}
                ended |= {m.partition() for m in messages if m.offset() + 1 >= end[m.partition()]}
                messages = [m for m in messages if m.offset() < end[m.partition()]]
                if limits:
                    messages = [*_limit_messages(messages, limits)]
                    ended |= {partition for partition, limit in limits.items() if not limit}
                if ended := ended & unfinished:
                    unfinished -= ended
                    consumer.incremental_unassign([*map(self.client.to_position, ended)])
            columns = [
                [message.value() for message in messages],
                [message.partition() for message in messages],
                [message.offset() for message in messages],
                [message.timestamp()[1] for message in messages],
            ]
            yield pa.table(columns, schema=MESSAGES_SCHEMA)

    def _get_bounds(self, consumer: Any, partition: int) -> tuple[int, int]:
        """Retries, since a partition has no leader while it is created or its broker restarts."""
        position, deadline = self.client.to_position(partition), time.monotonic() + REQUEST_TIMEOUT
        while True:
            try:
                low, high = consumer.get_watermark_offsets(position, REQUEST_TIMEOUT)
                return low, high
            except KafkaException:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def _list_partitions(self, consumer: Any) -> list[int]:
        servers, name = self.address
        topic = consumer.list_topics(name, REQUEST_TIMEOUT).topics[name]
        if topic.error is not None:
            names = sorted(consumer.list_topics(timeout=REQUEST_TIMEOUT).topics)
            others = ", ".join(other for other in names[:20] if not other.startswith("__"))
            raise InputError(
                f"Kafka at {servers} has no topic '{name}' that may be read. "
                f"Its topics are: {others or 'none'}."
            )
        return sorted(topic.partitions)


def summarize_partitions(messages: pa.Table) -> dict[int, tuple[int, int]]:
    """Each partition's number of messages, and the offset after its last."""
    groups = messages.group_by("partition").aggregate([("offset", "count"), ("offset", "max")])
    return {
        group["partition"]: (group["offset_count"], group["offset_max"] + 1)
        for group in groups.to_pylist()
    }


def has_error(event: Message, code: int) -> bool:
    error = event.error()
    return error is not None and bool(error.code() == code)


def _limit_messages(messages: list[Any], limits: dict[int, int]) -> Iterator[Any]:
    for message in messages:
        if limits[message.partition()]:
            limits[message.partition()] -= 1
            yield message
