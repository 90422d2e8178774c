"""Client properties, under either client's names: Flink's Java client's, or librdkafka's."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from driftgrid.errors import ConfigurationError

_LOGIN_MODULES = {"PLAIN": "plain.PlainLoginModule", "SCRAM": "scram.ScramLoginModule"}
# The connector's jar holds Kafka's classes under a prefix of its own.
_KAFKA_PACKAGE = "org.apache.kafka."
SHADED_PACKAGE = f"org.apache.flink.kafka.shaded.{_KAFKA_PACKAGE}"
# librdkafka's other names for properties that both clients have.
_ALIASES = {
    "sasl.mechanisms": "sasl.mechanism",
    "compression.codec": "compression.type",
    "queue.buffering.max.ms": "linger.ms",
    "message.send.max.retries": "retries",
    "request.required.acks": "acks",
    "message.timeout.ms": "delivery.timeout.ms",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "max.in.flight": "max.in.flight.requests.per.connection",
}
# Java's name for each of librdkafka's.
_JAVA_NAMES = {
    "fetch.wait.max.ms": "fetch.max.wait.ms",
    "message.max.bytes": "max.request.size",
    "ssl.ca.pem": "ssl.truststore.certificates",
    "ssl.certificate.pem": "ssl.keystore.certificate.chain",
    "ssl.key.pem": "ssl.keystore.key",
}
# Both clients know these names, with other values. Driftgrid selects the partitions itself.
_UNSHARED_PROPERTIES = ("auto.offset.reset", "partition.assignment.strategy")
_KEYTOOL_TIMEOUT = 60  # seconds


def normalize_properties(configured: Mapping[str, str]) -> dict[str, str]:
    """One name for each property, and certificates inlined, so that the workers need no files."""
    names = _ALIASES | {java_name: name for name, java_name in _JAVA_NAMES.items()}
    properties = {names.get(key, key): value for key, value in configured.items()}
    for part in ("ca", "certificate", "key"):
        if (key := f"ssl.{part}.location") in properties:
            properties[f"ssl.{part}.pem"] = _read_pem(key, properties.pop(key))
    store_type = properties.pop("ssl.truststore.type", "")
    password = properties.pop("ssl.truststore.password", "")
    if (path := properties.pop("ssl.truststore.location", "")) and "ssl.ca.pem" not in properties:
        is_pem = store_type.upper() == "PEM"
        properties["ssl.ca.pem"] = (
            _read_pem("ssl.truststore.location", path) if is_pem else _export_store(path, password)
        )
    if properties.get("ssl.keystore.type") == "PEM" and "ssl.keystore.location" in properties:
        pem = _read_pem("ssl.keystore.location", properties.pop("ssl.keystore.location"))
        properties = {"ssl.certificate.pem": pem, "ssl.key.pem": pem} | properties
    return properties


def get_reset_policy(properties: Mapping[str, str]) -> Literal["earliest", "error"]:
    """What a reader does when its offset is gone. "latest" would skip messages that still exist."""
    is_error = properties.get("auto.offset.reset", "").lower() in ("error", "none")
    return "error" if is_error else "earliest"


def to_java_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Takes the result of `normalize_properties`."""
    java = {_JAVA_NAMES.get(key, key): value for key, value in properties.items()}
    for key in _UNSHARED_PROPERTIES:
        java.pop(key, None)
    if "sasl.username" in java:
        module = _LOGIN_MODULES.get(java.get("sasl.mechanism", "PLAIN")[:5].upper(), "")
        user, password = (
            _quote_jaas_value(java.pop(f"sasl.{key}", "")) for key in ("username", "password")
        )
        java["sasl.jaas.config"] = (
            f"{_KAFKA_PACKAGE}common.security.{module} required "
            f"username={user} password={password};"
        )
    if "sasl.jaas.config" in java:
        java["sasl.jaas.config"] = re.sub(
            rf"^\s*{re.escape(_KAFKA_PACKAGE)}", SHADED_PACKAGE, java["sasl.jaas.config"]
        )
    for key, store in (("ssl.ca.pem", "truststore"), ("ssl.key.pem", "keystore")):
        if key in properties:
            java.pop(f"ssl.{store}.location", None)
            java[f"ssl.{store}.type"] = "PEM"
    if java.get("ssl.endpoint.identification.algorithm") == "none":
        java["ssl.endpoint.identification.algorithm"] = ""
    return java


def to_librdkafka_properties(properties: Mapping[str, str]) -> dict[str, str]:
    """Takes the result of `normalize_properties`."""
    python = {k: v for k, v in properties.items() if k not in _UNSHARED_PROPERTIES}
    jaas = python.pop("sasl.jaas.config", "")
    for key, value in re.findall(r'(username|password)\s*=\s*"((?:\\.|[^"\\])*)"', jaas):
        python[f"sasl.{key}"] = re.sub(r"\\(.)", r"\1", value)
    if python.get("ssl.endpoint.identification.algorithm") == "":
        python["ssl.endpoint.identification.algorithm"] = "none"
    return python


def _quote_jaas_value(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def _read_pem(key: str, path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise ConfigurationError(
            f"kafka.{key}: {path} is not a PEM file that can be read."
        ) from error


def _export_store(path: str, password: str) -> str:
    """The certificates of a JKS or PKCS12 trust store, which librdkafka cannot read, as PEM."""
    home = os.environ.get("JAVA_HOME")
    command = [str(Path(home, "bin", "keytool")) if home else "keytool", "-list", "-rfc"]
    command += ["-keystore", path, *(["-storepass:env", "STORE_PASSWORD"] if password else [])]
    try:
        output = subprocess.run(
            command,
            env={**os.environ, "STORE_PASSWORD": password},
            input=b"",
            capture_output=True,
            timeout=_KEYTOOL_TIMEOUT,
            check=False,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.TimeoutExpired):
        output = ""
    if certificates := re.findall(r"-+BEGIN CERTIFICATE-+[^-]+-+END CERTIFICATE-+", output):
        return "\n".join(certificates).replace("\r", "")
    raise ConfigurationError(
        f"kafka.ssl.truststore.location: Java's keytool cannot read {path}. Check "
        "kafka.ssl.truststore.password, or give a PEM file in kafka.ssl.ca.location."
    )
