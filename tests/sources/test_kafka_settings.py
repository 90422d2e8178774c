"""Client properties, secrets and sink messages, without a broker."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftgrid.config.secrets import validate_secret_references
from driftgrid.errors import ConfigurationError
from driftgrid.sources.kafka.properties import to_java_properties, to_librdkafka_properties
from driftgrid.sources.kafka.settings import (
    Address,
    resolve_client_properties,
    resolve_sink_properties,
)
from driftgrid.sources.kafka.sink import Sink, resolve_sinks
from tests.state.specs import SPEC

LOGIN = {"security.protocol": "SASL_SSL", "sasl.username": "source", "sasl.password": "${SECRET}"}


@pytest.mark.parametrize(
    ("source", "sink_servers", "is_shared"),
    [
        ("kafka://a:1,b:1/t", None, True),
        ("kafka://a:1,b:1/t", "b:1", True),
        ("rows.csv", "c:1", True),
        ("kafka://a:1,b:1/t", "c:1", False),
        ("kafka://a:1,b:1/t", "a:1,c:1", False),
    ],
)
def test_other_cluster_never_gets_the_sources_login(source, sink_servers, is_shared, monkeypatch):
    monkeypatch.setenv("SECRET", "text")
    kafka = LOGIN | {"sink_servers": sink_servers, "linger.ms": 5, "sink.acks": "all"}
    properties = resolve_sink_properties(SPEC.model_copy(update={"source": source, "kafka": kafka}))
    login = LOGIN | {"sasl.password": "text"}
    assert properties == {"linger.ms": "5", "acks": "all"} | (login if is_shared else {})
    assert resolve_client_properties(kafka) == login | {"linger.ms": "5"}


def test_each_client_gets_its_own_names():
    properties = resolve_client_properties(
        {
            "compression.codec": "zstd",
            "fetch.max.wait.ms": 50,
            "ssl.truststore.certificates": "PEM",
            "partition.assignment.strategy": "range",
        }
    )
    shared = {"compression.type": "zstd"}
    expected = shared | {"fetch.wait.max.ms": "50", "ssl.ca.pem": "PEM"}
    assert to_librdkafka_properties(properties) == expected
    expected = shared | {"fetch.max.wait.ms": "50", "ssl.truststore.certificates": "PEM"}
    assert to_java_properties(properties) == expected | {"ssl.truststore.type": "PEM"}


@pytest.mark.parametrize(
    "settings",
    [{"checkpoint_interval": 840}, {"flink": {"execution.checkpointing.interval": "14 min"}}],
)
def test_checkpoint_interval_near_the_transaction_timeout_is_refused(settings):
    source = {"source": "kafka://a:1/t", "kafka": {"events_topic": "events"}}
    with pytest.raises(ConfigurationError, match=r"\(840 s\) exceeds half .* \(900 s\)"):
        resolve_sinks(SPEC.model_copy(update=source | settings))


@given(st.lists(st.tuples(st.text(min_size=1, max_size=3), st.integers(0, 400)), max_size=5))
def test_message_fits_the_limit_and_says_if_it_is_truncated(columns):
    record = {"row": 7} | {f"c{n}": text * count for n, (text, count) in enumerate(columns)}
    sink = Sink(Address("a:1", "t"), {}, max_message_bytes=1000)
    ((key, value),) = sink.encode_rows(pa.Table.from_pylist([record]))
    assert (key, len(value) <= 1000 - 256) == (b"7", True)
    sent = json.loads(value)
    assert sent.pop("truncated", False) == (sent != record)
    assert {("row", 7)} <= sent.items() <= record.items()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[(key, "%s") for key in ("gs.private.key", "ssl.passphrase", "x.apikey", "x.api_key")],
        *[(key, "%s") for key in ("x.accessKey", "x.auth-params", "x.credentials.json")],
        ("fs.azure.account.key.name.blob.core.windows.net", "%s"),
        ("fs.azure.sas.container.name.blob.core.windows.net", "%s"),
        ("x.connection", "AccountName=name;AccountKey=%s"),
        ("x.url", "https://user:%s@host/path"),
        ("x.url", "https://host/path?sv=1&sig=%s"),
        ("x.http-headers", "Authorization: Bearer %s"),
    ],
)
def test_literal_secret_is_refused(key, value):
    validate_secret_references("flink", {key: value % "${SECRET}"})
    with pytest.raises(ConfigurationError, match="holds a secret"):
        validate_secret_references("flink", {key: value % "text"})


def test_settings_that_only_mention_secrets_are_accepted():
    keys = ["ssl.key.location", "sasl.oauthbearer.token.endpoint.url", "s3.credentials.provider"]
    keys += ["security.delegation.tokens.enabled", "fs.azure.sas.token.provider.type"]
    assert [validate_secret_references("flink", {key: "https://host:1/a"}) for key in keys] == [
        None
    ] * 5
