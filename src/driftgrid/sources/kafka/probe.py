"""Administrative requests about a topic: its id, bounds and settings, and offset commits."""

from typing import Any, NamedTuple

from confluent_kafka import ConsumerGroupTopicPartitions, IsolationLevel, TopicCollection, admin

from driftgrid.sources.kafka.client import REQUEST_TIMEOUT
from driftgrid.sources.kafka.topic import Offsets, Topic
from driftgrid.state.partition_offsets import PartitionBounds

_COMMIT_TIMEOUT = 2.0  # seconds
_OFFSET_SPEC: Any = admin.OffsetSpec  # type: ignore[attr-defined]
_CONFIG_RESOURCE: Any = admin.ConfigResource  # type: ignore[attr-defined]


class TopicState(NamedTuple):
    topic_id: str
    bounds: dict[int, PartitionBounds]


class TopicProbe:
    """Keeps one connection open. librdkafka ends each request at its `request_timeout`."""

    def __init__(self, topic: Topic) -> None:
        self._topic, self._client = topic, topic.client
        self._client_errors: list[Any] = []
        self._admin = self._client.create_admin(self._client_errors)

    def describe_topic(self) -> tuple[str, list[int]]:
        """Return the topic's id, which differs once it is created again, and its partitions."""
        name = self._client.address.topic
        with self._client.translate_errors(self._admin, self._client_errors):
            topics = TopicCollection([name])
            futures = self._admin.describe_topics(topics, request_timeout=REQUEST_TIMEOUT)
            description = futures[name].result()
        return str(description.topic_id), [partition.id for partition in description.partitions]

    def fetch_state(self, stalled_positions: Offsets, max_offsets: Offsets | None) -> TopicState:
        """Look up the next message after each of `stalled_positions`.

        With `max_offsets`, describe only the range of a bounded replay.
        """
        topic_id, partitions = self.describe_topic()
        partitions = [p for p in partitions if max_offsets is None or p in max_offsets]
        start = self._list_offsets(partitions, _OFFSET_SPEC.earliest())
        end = self._list_offsets(partitions, _OFFSET_SPEC.latest())
        if max_offsets is not None:
            start, end = ({p: min(o[p], max_offsets[p]) for p in o} for o in (start, end))
        positions = {p: max(stalled_positions.get(p, end[p]), start[p]) for p in partitions}
        found = self._topic.find_next_messages({p: o for p, o in positions.items() if o < end[p]})
        next_offsets = {partition: min(found[partition], end[partition]) for partition in found}
        bounds = {p: PartitionBounds(start[p], end[p], next_offsets.get(p)) for p in partitions}
        return TopicState(topic_id, bounds)

    def list_end_offsets(self) -> Offsets:
        """These include the messages of open transactions."""
        return self._list_offsets(self.describe_topic()[1], _OFFSET_SPEC.latest())

    def fetch_max_message_bytes(self) -> int:
        """Raises `AuthenticationError` without the permission to describe the topic's settings."""
        resource = _CONFIG_RESOURCE("topic", self._client.address.topic)
        with self._client.translate_errors(self._admin, self._client_errors):
            futures = self._admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT)
            return int(futures[resource].result()["max.message.bytes"].value)

    def commit_offsets(self, group_id: str, offsets: Offsets) -> None:
        positions = [self._client.to_position(p, offset) for p, offset in offsets.items()]
        request = ConsumerGroupTopicPartitions(group_id, positions)
        with self._client.translate_errors(self._admin, self._client_errors):
            futures = self._admin.alter_consumer_group_offsets(
                [request], request_timeout=_COMMIT_TIMEOUT
            )
            for position in futures[group_id].result().topic_partitions:
                self._client.raise_for_error(position.error)

    def _list_offsets(self, partitions: list[int], offset_spec: Any) -> Offsets:
        with self._client.translate_errors(self._admin, self._client_errors):
            futures = self._admin.list_offsets(
                {self._client.to_position(partition): offset_spec for partition in partitions},
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=REQUEST_TIMEOUT,
            )
            return {key.partition: future.result().offset for key, future in futures.items()}
