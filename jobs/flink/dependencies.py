"""What the Flink engine needs besides Driftgrid: PyFlink, Java and the Kafka connector."""

import logging
import os
import re
import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from driftgrid.cache_directory import get_cache_directory
from driftgrid.errors import ConfigurationError, DependencyError, WaitTimeoutError
from driftgrid.pipeline.job import Job

_LOGGER = logging.getLogger(__name__)
# The connector omits the codec that reads and writes zstd-compressed topics.
KAFKA_ARTIFACTS = (
    "org.apache.flink:flink-sql-connector-kafka:5.1.0-2.3",
    "com.github.luben:zstd-jni:1.6.0-3",
)
JAVA_VERSION = 25
_JAVA_TIMEOUT, _MAVEN_TIMEOUT = 60, 1800  # seconds


def has_pyflink() -> bool:
    """Uninstalling PyFlink leaves a directory of jars, which imports as a namespace package."""
    spec = find_spec("pyflink")
    return spec is not None and spec.origin is not None


def check_pyflink() -> None:
    if not has_pyflink():
        raise DependencyError(
            "The Flink engine needs PyFlink, which is not installed. In a clone of Driftgrid, run "
            '`pip install ".[flink]"` with Python 3.13, or `scripts/install` with Python 3.14.'
        )


def is_under_flink_run() -> bool:
    return "PYFLINK_GATEWAY_PORT" in os.environ


def check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(home, "bin")) if home else None)
    location = f"in JAVA_HOME ({home})" if home else "on the PATH"
    remedy = f"Install Java {JAVA_VERSION}, or add --engine local, which needs none."
    if java is None:
        raise DependencyError(f"Flink needs Java, and there is none {location}. {remedy}")
    output = _run_command([java, "-version"], _JAVA_TIMEOUT).stderr
    version = re.search(r'version "((\d+)[^"]*)"', output)
    if version is None or int(version[2]) < JAVA_VERSION:
        actual = f"is version {version[1]}" if version else "does not run"
        raise DependencyError(
            f"Flink needs Java {JAVA_VERSION} or later, and the one {location} {actual}. {remedy}"
        )


def get_connector_jars(job: Job) -> list[Path]:
    needs_kafka = job.source.flink_connector == "kafka" or job.sink_addresses
    return get_kafka_jars(job.kafka.jar) if needs_kafka else []


def get_kafka_jars(configured: str | list[str] | None) -> list[Path]:
    """The jars that `kafka.jar` names, or else those of `KAFKA_ARTIFACTS`."""
    if configured is None:
        return [*map(_fetch_jar, KAFKA_ARTIFACTS)]
    jars = [Path(configured)] if isinstance(configured, str) else [*map(Path, configured)]
    for jar in jars:
        if not jar.is_file():
            raise ConfigurationError(f"kafka.jar: there is no file {jar}.")
    return [jar.absolute() for jar in jars]


def _fetch_jar(artifact: str) -> Path:
    """The cached jar, which Maven fetches on first use."""
    jar = get_cache_directory() / f"{'-'.join(artifact.split(':')[1:])}.jar"
    if jar.is_file():
        return jar
    artifacts = " and ".join(KAFKA_ARTIFACTS)
    remedy = f"""download {artifacts}, and add --set 'kafka.jar=["PATH", "PATH"]'."""
    maven = shutil.which("mvn")
    if maven is None:
        raise DependencyError(f"Flink's Kafka connector is missing. Install Maven, or {remedy}")
    _LOGGER.debug("Fetching %s", artifact)
    jar.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=jar.parent) as directory:
        command = [maven, "-q", "-B", "dependency:copy", f"-Dartifact={artifact}"]
        command.append(f"-DoutputDirectory={directory}")
        if not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
            command.append(f"-Dmaven.repo.local={jar.parent / 'maven'}")
        if _run_command(command, _MAVEN_TIMEOUT, directory).returncode:
            raise DependencyError(f"Maven could not fetch {artifact}. Retry, or {remedy}")
        Path(directory, jar.name).replace(jar)
    return jar


def _run_command(
    command: list[str], timeout: float, cwd: str | None = None
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, cwd=cwd, capture_output=True, errors="replace", timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise WaitTimeoutError(command[0], timeout) from None
