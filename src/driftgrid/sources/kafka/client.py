"""The Python clients of one topic: their properties, and their errors as Driftgrid's."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from driftgrid.errors import (
    AuthenticationError,
    ConfigurationError,
    DriftgridError,
    InputError,
    ServiceUnavailableError,
)
from driftgrid.sources.kafka.properties import to_librdkafka_properties
from driftgrid.sources.kafka.settings import LOST_OFFSETS_MESSAGE, Address

REQUEST_TIMEOUT = 8.0  # seconds
_COMMIT_TIMEOUT = 300
_MESSAGES_PER_FLUSH = 10_000  # well within the producer's queue
# The client's own log may hold its properties, and so their secrets.
_DISABLED_LOGGER = logging.getLogger(f"{__name__}.librdkafka")
_DISABLED_LOGGER.disabled = True


class Client:
    def __init__(self, address: Address, properties: Mapping[str, str]) -> None:
        self.address = address
        configured = to_librdkafka_properties(properties)
        self._properties = {
            **{key: value for key, value in configured.items() if _is_librdkafka_property(key)},
            "bootstrap.servers": address.servers,
            "allow.auto.create.topics": "false",
        }

    def to_position(self, partition: int, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self.address.topic, partition, offset)

    def create_admin(self, client_errors: list[KafkaError]) -> Any:
        with self.translate_errors(None, client_errors):
            return AdminClient(self._get_properties(client_errors))

    @contextmanager
    def open_transaction(self, transactional_id: str) -> Iterator[Any]:
        """Yield a producer, whose messages are committed if the block ends without an error."""
        client_errors: list[KafkaError] = []
        properties = self._get_properties(client_errors) | {"transactional.id": transactional_id}
        properties |= {"message.max.bytes": 10**9, "transaction.timeout.ms": 1000 * _COMMIT_TIMEOUT}
        properties.pop("delivery.timeout.ms", None)  # which must not exceed the transaction's
        with self.translate_errors(None, client_errors):
            producer = Producer(properties)
        with self.translate_errors(producer, client_errors):
            producer.init_transactions(_COMMIT_TIMEOUT)
            producer.begin_transaction()
            yield producer
            producer.commit_transaction(_COMMIT_TIMEOUT)

    @contextmanager
    def open_sender(self) -> Iterator[Callable[[Sequence[tuple[bytes, bytes]]], None]]:
        """Yield a thread-safe function that sends keys and values, and raises unless all arrive."""
        client_errors: list[KafkaError] = []
        # Keys are partitioned as by Flink's Java client.
        properties = {"partitioner": "murmur2_random", **self._get_properties(client_errors)}
        with self.translate_errors(None, client_errors):
            producer, lock = Producer(properties), threading.Lock()

        def send_messages(messages: Sequence[tuple[bytes, bytes]]) -> None:
            results: list[KafkaError | None] = []
            with lock, self.translate_errors(producer, client_errors):
                for batch in batched(messages, _MESSAGES_PER_FLUSH, strict=False):
                    for key, value in batch:
                        producer.produce(
                            self.address.topic,
                            value,
                            key,
                            on_delivery=lambda error, _: results.append(error),
                        )
                    producer.flush()  # which `delivery.timeout.ms` limits
                    self.raise_for_error(next(filter(None, results), None))

        with closing(producer):
            yield send_messages

    @contextmanager
    def open_consumer(self, overrides: Mapping[str, str] = {}) -> Iterator[Any]:
        client_errors: list[KafkaError] = []
        properties = {
            "group.id": "driftgrid",
            "fetch.queue.backoff.ms": "10",
            **self._get_properties(client_errors),
            "enable.auto.commit": "false",
            "enable.partition.eof": "true",
            "auto.offset.reset": "earliest",
            **overrides,
        }
        with self.translate_errors(None, client_errors):
            consumer = Consumer(properties)
        with closing(consumer), self.translate_errors(consumer, client_errors):
            yield consumer

    @contextmanager
    def translate_errors(self, client: Any, client_errors: list[KafkaError]) -> Iterator[None]:
        """`client_errors` is the list with which `client` was created."""
        try:
            yield
        except KafkaException as exception:
            if client is not None:
                client.poll(0)  # runs `error_cb`
            codes = {error.code() for error in client_errors}
            client_errors.clear()
            raise self._translate_error(exception.args[0], codes) from None

    @staticmethod
    def raise_for_error(error: KafkaError | None) -> None:
        if error is not None:
            raise KafkaException(error)

    def _get_properties(self, client_errors: list[KafkaError]) -> dict[str, Any]:
        return {**self._properties, "logger": _DISABLED_LOGGER, "error_cb": client_errors.append}

    def _translate_error(self, error: KafkaError, client_codes: set[int]) -> DriftgridError:
        broker, topic = f"Kafka at {self.address.servers}", self.address.topic
        match error.code():
            case KafkaError._AUTO_OFFSET_RESET:
                return InputError(LOST_OFFSETS_MESSAGE)
            case KafkaError.UNKNOWN_TOPIC_OR_PART:
                return InputError(f"{broker} has no topic '{topic}'.")
            case KafkaError.TOPIC_AUTHORIZATION_FAILED:
                return AuthenticationError(f"{broker} denies access to the topic '{topic}'.")
            case KafkaError.GROUP_AUTHORIZATION_FAILED:
                return AuthenticationError(f"{broker} denies access to the group of group.id.")
            case KafkaError._INVALID_ARG:
                return ConfigurationError(
                    f"{broker} cannot be reached with these properties ({error.str()})."
                )
            case _ if KafkaError._AUTHENTICATION in client_codes:
                return AuthenticationError(f"{broker} rejected the user name or password.")
            case _ if KafkaError._SSL in client_codes:
                return AuthenticationError(
                    f"{broker} failed the TLS handshake; check kafka.ssl.ca.location."
                )
            case code if code > 0:  # librdkafka's own codes are negative
                return ServiceUnavailableError(f"{broker} refused a request: {error.name()}.")
        return ServiceUnavailableError(
            f"{broker} does not respond. Check the address, and that the broker is running."
        )


def _is_librdkafka_property(key: str) -> bool:
    """The other properties are for Flink's Java client alone."""
    try:
        Consumer({key: "?", "logger": _DISABLED_LOGGER})
    except ValueError:
        pass  # it has no group.id, so it never starts
    except KafkaException as exception:
        message = exception.args[0].str()
        return "No such configuration property" not in message and "Java" not in message
    return True
