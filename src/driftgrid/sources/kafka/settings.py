"""The [kafka] table of a spec, for the two clients that need it: Flink's and Python's."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator

from driftgrid.config.options import validate_settings
from driftgrid.config.secrets import resolve_secrets, validate_secret_references
from driftgrid.config.spec import FrozenModel, SourceSettings
from driftgrid.errors import ConfigurationError
from driftgrid.sources.kafka.properties import normalize_properties

SCHEME = "kafka://"
LOST_OFFSETS_MESSAGE = (
    "The topic no longer has the offset at which the run continues, so unread messages were "
    "deleted, and kafka.auto.offset.reset=error. To count them as lost and continue from the "
    "earliest offset, add --resume --set kafka.auto.offset.reset=earliest."
)
_UNDOTTED_PROPERTIES = ("acks", "retries")
SINK_TABLES = ("alerts", "clusters", "events", "labels", "rejected")
_SINK_PREFIX = "sink."
_SECURITY_PROPERTY = re.compile(r"(^|\.)(security|sasl|ssl)\.")
_LOGIN_PROPERTIES = {"sasl.username", "sasl.password", "sasl.jaas.config"}
# TOML reads the name 2024 as a number.
_TopicName = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]


class KafkaSettings(FrozenModel):
    start: Literal["earliest", "latest", "committed"] | int | datetime = "earliest"
    end: Literal["latest"] | int | datetime | None = None
    alerts_topic: _TopicName | None = None
    alerts_delivery: Literal["exactly-once", "at-least-once"] = "exactly-once"
    clusters_topic: _TopicName | None = None
    events_topic: _TopicName | None = None
    labels_topic: _TopicName | None = None
    rejected_topic: _TopicName | None = None
    sink_servers: str | None = None
    jar: str | list[str] | None = None

    @property
    def sinks(self) -> dict[str, str]:
        """The topic for each table that is sent to Kafka."""
        topics = {name: getattr(self, f"{name}_topic") for name in SINK_TABLES}
        return {name: topic for name, topic in topics.items() if topic}

    def is_transactional(self, table: str) -> bool:
        return table != "alerts" or self.alerts_delivery == "exactly-once"


class Address(NamedTuple):
    servers: str
    topic: str

    def __str__(self) -> str:
        return f"{SCHEME}{self.servers}/{self.topic}"


def parse_address(source: str) -> Address:
    match = re.fullmatch(rf"{SCHEME}([\w.:,\[\]-]+)/([\w.-]+)/?", source, re.ASCII)
    if not match:
        raise ConfigurationError("A Kafka source is written kafka://HOST:PORT/TOPIC.")
    return Address(match[1], match[2])


def _split_table(table: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate Driftgrid's own keys from the client properties."""
    properties = {k: v for k, v in table.items() if "." in k or k in _UNDOTTED_PROPERTIES}
    return {key: value for key, value in table.items() if key not in properties}, properties


def parse_kafka_settings(table: Mapping[str, Any]) -> KafkaSettings:
    settings, properties = _split_table(table)
    validate_secret_references("kafka", properties)
    parsed = validate_settings(KafkaSettings, settings, "kafka.")
    if parsed.start == "committed" and "group.id" not in properties:
        raise ConfigurationError("kafka.start=committed needs a group: --set kafka.group.id=NAME.")
    if "alerts_delivery" in settings and not parsed.alerts_topic:
        raise ConfigurationError("kafka.alerts_delivery needs --set kafka.alerts_topic=NAME.")
    return parsed


def get_sink_addresses(settings: SourceSettings) -> dict[str, Address]:
    """The topic for each table that is sent to Kafka. The brokers default to the source's."""
    kafka, source = parse_kafka_settings(settings.kafka), str(settings.source)
    if not kafka.sinks:
        return {}
    if not kafka.sink_servers and not source.startswith(SCHEME):
        raise ConfigurationError(
            "Name the brokers to write to: --set kafka.sink_servers=HOST:PORT."
        )
    servers = kafka.sink_servers or parse_address(source).servers
    return {table: Address(servers, topic) for table, topic in kafka.sinks.items()}


def resolve_client_properties(table: Mapping[str, Any]) -> dict[str, str]:
    """The source's, with secrets resolved, so that the workers need no environment."""
    properties = _split_table(table)[1]
    own = {key: value for key, value in properties.items() if not key.startswith(_SINK_PREFIX)}
    return normalize_properties(resolve_secrets(own))


def resolve_sink_properties(settings: SourceSettings) -> dict[str, str]:
    """The source's with `kafka.sink.*` over them. Another cluster never gets its credentials."""
    properties, source = resolve_client_properties(settings.kafka), str(settings.source)
    own = {
        key.removeprefix(_SINK_PREFIX): value
        for key, value in settings.kafka.items()
        if key.startswith(_SINK_PREFIX)
    }
    sink_servers = parse_kafka_settings(settings.kafka).sink_servers
    is_other_cluster = (
        sink_servers is not None
        and source.startswith(SCHEME)
        and not {*sink_servers.split(",")} <= {*parse_address(source).servers.split(",")}
    )
    if is_other_cluster:
        properties = {k: v for k, v in properties.items() if not _SECURITY_PROPERTY.search(k)}
    elif own.keys() & _LOGIN_PROPERTIES:
        properties = {k: v for k, v in properties.items() if k not in _LOGIN_PROPERTIES}
    return properties | normalize_properties(resolve_secrets(own))
