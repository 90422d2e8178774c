"""A real Apache Kafka broker: one KRaft node on loopback."""

import json
import re
import socket
import subprocess
import uuid

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AclBinding, AdminClient, NewPartitions, NewTopic

from tests.services.maven import fetch_jars
from tests.services.processes import Process, find_free_port, wait_until

USER, PASSWORD = "reader", "pass-4f9a17c3"


class Broker:
    """`servers` is open to all. `tls_servers` requires TLS, with `certificate`, and SASL/PLAIN."""

    def __init__(self, directory):
        self.directory = directory
        self.port, tls_port, controller = find_free_port(), find_free_port(), find_free_port()
        self.servers, self.tls_servers = f"127.0.0.1:{self.port}", f"127.0.0.1:{tls_port}"
        self.certificate, key = directory / "certificate.pem", directory / "key.pem"
        subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", key, "-out", self.certificate]
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files]
        subprocess.run(request, check=True, capture_output=True)
        (directory / "store.pem").write_text(key.read_text() + self.certificate.read_text())
        listeners = f"PLAINTEXT://{self.servers},SASL_SSL://{self.tls_servers}"
        login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
        settings = {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"{listeners},CONTROLLER://127.0.0.1:{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT"
            ),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "log.dirs": directory / "log",
            "log.retention.ms": -1,
            "auto.create.topics.enable": "false",
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": directory / "store.pem",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
            "log.cleaner.backoff.ms": 200,
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": f'{login} user_{USER}="{PASSWORD}";',
        }
        self._settings = directory / "server.properties"
        self._settings.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{fetch_jars('pom.xml')}/*"]
        storage = ["kafka.tools.StorageTool", "format", "-t", "d" * 21 + "A", "-c", self._settings]
        subprocess.run([*self._java, *storage], check=True, capture_output=True)
        self.start()

    def start(self):
        command = [*self._java, "kafka.Kafka", self._settings]
        self.process = Process(command, self.directory / "broker.log")
        wait_until(lambda: not socket.create_connection(("127.0.0.1", self.port)).close(), "Kafka")
        self._create_admin_client().list_topics(timeout=120)

    def restart(self):
        self.process.kill()
        self.start()

    def create_topic(self, partitions=1, name=None, compression="producer", config=None):
        """Create a topic, and return its name."""
        name, admin = name or uuid.uuid4().hex[:8], self._create_admin_client()
        topic = NewTopic(
            name, partitions, config={"compression.type": compression, **(config or {})}
        )
        admin.create_topics([topic])[name].result()
        wait_until(lambda: name in admin.list_topics(timeout=30).topics, "the topic")
        return name

    def delete_topic(self, topic):
        admin = self._create_admin_client()
        admin.delete_topics([topic])[topic].result()
        wait_until(lambda: topic not in admin.list_topics(timeout=30).topics, "the deletion")

    def add_partitions(self, topic, total_count):
        admin = self._create_admin_client()
        admin.create_partitions([NewPartitions(topic, total_count)])[topic].result()
        wait_until(
            lambda: len(admin.list_topics(topic, 30).topics[topic].partitions) == total_count,
            "the partitions",
        )

    def delete_records(self, topic, partition, before_offset=OFFSET_END):
        """Do what retention does. Return the partition's new start offset."""
        admin = self._create_admin_client()
        (future,) = admin.delete_records([TopicPartition(topic, partition, before_offset)]).values()
        return future.result().low_watermark

    def deny_reading(self, topic):
        """`USER` may then only describe the topic."""
        admin, resource = self._create_admin_client(), ("TOPIC", topic, "LITERAL")
        binding = AclBinding(*resource, f"User:{USER}", "*", "DESCRIBE", "ALLOW")
        admin.create_acls([binding])[binding].result()

    def get_group_offsets(self, group_id):
        admin = self._create_admin_client()
        futures = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group_id)])
        return {p.partition: p.offset for p in futures[group_id].result().topic_partitions}

    def list_transactional_ids(self, prefix):
        """Those of a Flink sink, from the broker's log: the Python client has no such request."""
        segments = (self.directory / "log" / "__transaction_state-0").glob("*.log")
        data = b"".join(path.read_bytes() for path in segments)
        # Each is stored after its length.
        matches = re.finditer(re.escape(prefix.encode()), data)
        return {data[m.start() :][: data[m.start() - 1]].decode() for m in matches}

    def get_url(self, topic):
        return f"kafka://{self.servers}/{topic}"

    def create_producer(self, **overrides):
        # Reconnects well within the tests' idle timeout, when the broker restarts.
        settings = {"enable.idempotence": True, "linger.ms": 50, "reconnect.backoff.max.ms": 200}
        settings |= {"retry.backoff.max.ms": 200, **overrides}
        return Producer({**self._get_client_settings(), **settings})

    def begin_transaction(self, topic, messages, partition=0):
        """Send the messages, and return the producer, which can commit or abort them."""
        producer = self.create_producer(**{"transactional.id": uuid.uuid4().hex})
        producer.init_transactions(60)
        producer.begin_transaction()
        for message in messages:
            producer.produce(topic, message, partition=partition)
        assert producer.flush(120) == 0
        return producer

    def send_messages(self, topic, messages, partitions=None, millis=None):
        errors = []
        reports = {"delivery.report.only.error": True, "on_delivery": lambda e, _: errors.append(e)}
        producer = self.create_producer(**reports)
        for index, message in enumerate(messages):
            timestamp = 0 if millis is None else int(millis[index])
            partition = 0 if partitions is None else int(partitions[index])
            producer.produce(topic, message, partition=partition, timestamp=timestamp)
            if index % 50_000 == 49_999:
                producer.flush()
        assert (producer.flush(120), errors[:1]) == (0, [])

    def read_committed(self, topic):
        """The JSON values of a topic, without those of open or aborted transactions."""
        return [json.loads(message.value()) for message in self.read_messages(topic)]

    def read_messages(self, topic):
        settings = {"group.id": "tests", "enable.partition.eof": True, "enable.auto.commit": False}
        consumer = Consumer({**self._get_client_settings(), **settings})
        partitions = set(consumer.list_topics(topic, 30).topics[topic].partitions)
        consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
        messages = []
        while partitions:
            for message in consumer.consume(10_000, 0.2):
                if message.error() is None:
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    partitions.discard(message.partition())
        consumer.close()
        return messages

    def _get_client_settings(self):
        return {"bootstrap.servers": self.servers, "log_level": 0}

    def _create_admin_client(self):
        return AdminClient(self._get_client_settings())

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
