"""A topic to which a table is sent, and the messages for that table's rows."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.config.quantities import parse_duration
from driftgrid.config.spec import Spec
from driftgrid.errors import AuthenticationError, ConfigurationError, ServiceUnavailableError
from driftgrid.sources.kafka.records import POSITION_COLUMNS
from driftgrid.sources.kafka.settings import (
    Address,
    get_sink_addresses,
    parse_kafka_settings,
    resolve_sink_properties,
)
from driftgrid.storage.tables import to_json_lines

# The maximum that a broker allows by default. The connector's own default is above it.
_TRANSACTION_TIMEOUT_MILLIS = 15 * 60 * 1000
_DEFAULT_MAX_BYTES = 1 << 20  # of both a producer and a broker
_DEFAULT_BATCH_BYTES = 1 << 14
_OVERHEAD_BYTES = 256  # for a message's key and the header of its batch
_IDENTIFYING_FIELDS = {"time", "row", "id", "kind", "cluster", *POSITION_COLUMNS}


@dataclass(frozen=True)
class Sink:
    address: Address
    properties: dict[str, str] = field(repr=False)  # with their secrets
    max_message_bytes: int
    is_transactional: bool = True

    @property
    def transaction_timeout(self) -> float:
        return int(self.properties["transaction.timeout.ms"]) / 1000

    def encode_rows(self, table: pa.Table) -> list[tuple[bytes, bytes]]:
        """A key and a JSON value for each row."""
        max_bytes = self.max_message_bytes - _OVERHEAD_BYTES
        values = [line.encode() for line in to_json_lines(table)]
        values = [v if len(v) <= max_bytes else _truncate_message(v, max_bytes) for v in values]
        return [*zip(build_keys(table), values, strict=True)]

    @contextmanager
    def open_sender(self) -> Iterator[Callable[[pa.Table], None]]:
        """Yield a function that sends a table's rows, and returns once the broker has them."""
        from driftgrid.sources.kafka.client import Client

        with Client(self.address, self.properties).open_sender() as send_messages:
            yield lambda table: send_messages(self.encode_rows(table))


def build_keys(table: pa.Table) -> list[bytes]:
    """A cluster's id, or a row's PARTITION-OFFSET in the source topic, or else its number."""
    names = table.column_names
    keys = table["row" if "row" in names else "id"].cast(pa.string())
    if "row" in names and {*POSITION_COLUMNS} <= {*names}:
        positions = [table[name].cast(pa.string()) for name in POSITION_COLUMNS]
        keys = pc.coalesce(pc.binary_join_element_wise(*positions, "-"), keys)
    return list(keys.cast(pa.binary()).to_numpy().tolist())


def resolve_sinks(spec: Spec) -> dict[str, Sink]:
    """The sink of each table that has one. Raises unless it can be written to without loss."""
    if not (addresses := get_sink_addresses(spec)):
        return {}
    properties = {"transaction.timeout.ms": str(_TRANSACTION_TIMEOUT_MILLIS)}
    properties |= resolve_sink_properties(spec)
    kafka = parse_kafka_settings(spec.kafka)
    if any(map(kafka.is_transactional, addresses)):
        _check_transaction_timeout(spec, _parse_count(properties, "transaction.timeout.ms") / 1000)
    return {
        table: _connect_sink(address, properties, is_transactional=kafka.is_transactional(table))
        for table, address in addresses.items()
    }


def get_checkpoint_interval(spec: Spec) -> float:
    """In seconds. Flink's own key overrides the spec's."""
    key = "execution.checkpointing.interval"
    if (value := spec.flink.get(key)) is None:
        return spec.checkpoint_interval
    return parse_duration(f"{value}ms" if str(value).isdigit() else str(value), f"flink.{key}")


def _connect_sink(address: Address, properties: dict[str, str], *, is_transactional: bool) -> Sink:
    from driftgrid.sources.kafka.probe import TopicProbe
    from driftgrid.sources.kafka.topic import Topic

    topic, topic_limit = Topic(str(address), properties), _DEFAULT_MAX_BYTES
    try:
        topic.resolve_offsets("latest")
    except ServiceUnavailableError as error:
        hint = "Sinks on another cluster take their security settings from kafka.sink.*."
        raise ServiceUnavailableError(f"{error} {hint}") from None
    with suppress(AuthenticationError):
        topic_limit = TopicProbe(topic).fetch_max_message_bytes()
    properties = {"message.max.bytes": str(_DEFAULT_MAX_BYTES), **properties}
    limit = min(topic_limit, _parse_count(properties, "message.max.bytes"))
    properties.setdefault("batch.size", str(min(limit, _DEFAULT_BATCH_BYTES)))
    return Sink(address, properties, limit, is_transactional)


def _parse_count(properties: dict[str, str], key: str) -> int:
    if not properties[key].isdigit():
        raise ConfigurationError(f"kafka.{key} must be a positive integer.")
    return int(properties[key])


def _check_transaction_timeout(spec: Spec, timeout: float) -> None:
    """A transaction stays open for an interval, and then until its checkpoint is complete."""
    if 2 * (interval := get_checkpoint_interval(spec)) > timeout:
        raise ConfigurationError(
            f"checkpoint_interval ({interval:g} s) exceeds half of the sinks' "
            f"transaction timeout ({timeout:g} s), so the broker could abort their "
            "rows. Lower it, or raise kafka.transaction.timeout.ms and the broker's "
            "transaction.max.timeout.ms."
        )


def _truncate_message(value: bytes, max_bytes: int) -> bytes:
    """Omit the longest fields. The run directory has the entire row."""

    def encode_json(content: object) -> bytes:
        return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode()

    record = json.loads(value)
    sizes = {name: len(encode_json({name: record[name]})) - 1 for name in record}
    size = len(encode_json(record | {"truncated": True}))
    for name in sorted(sorted(sizes.keys() - _IDENTIFYING_FIELDS), key=lambda name: -sizes[name]):
        if size > max_bytes:
            del record[name]
            size -= sizes[name]
    return encode_json(record | {"truncated": True})
