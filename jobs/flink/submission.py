"""Submitting the job: to an embedded cluster, to a session cluster, or under `flink run`."""

import logging
import os
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from py4j.protocol import Py4JError
from pyflink.util.exceptions import JavaException

from driftgrid.config.execution import ExecutionOptions
from driftgrid.config.secrets import list_secret_keys, resolve_secrets
from driftgrid.errors import JobFailedError
from driftgrid.jobs.flink import compat
from driftgrid.jobs.flink.checkpoints import (
    delete_checkpoints,
    find_restore_point,
    get_checkpoint_directory,
)
from driftgrid.jobs.flink.dependencies import get_connector_jars
from driftgrid.jobs.flink.failures import find_root_cause
from driftgrid.jobs.flink.graph import build_stream_graph
from driftgrid.jobs.flink.rest_client import RemoteJob
from driftgrid.jobs.flink.sources import prepare_source_restart
from driftgrid.pipeline.job import Job
from driftgrid.storage.run_directory import RunDirectory

_LOGGER = logging.getLogger(__name__)
# Embedded workers share one interpreter, and each call to Java waits for several thread switches.
_THREAD_SWITCH_SECONDS = 0.0005
_REDACTION_KEY = "security.redaction.additional-keys"
_CONFIGURATION_DIRECTORY = resources.files("driftgrid.flink_conf")


class Submission(NamedTuple):
    remote_job: RemoteJob
    # For an embedded cluster, whose REST API shuts down when the job ends.
    result: compat.JobResult | None


def get_log_path(directory: RunDirectory) -> Path:
    if directory.is_local:
        return Path(directory.location, "flink.log")
    return Path(tempfile.gettempdir(), f"driftgrid-{os.getpid()}.log")


@contextmanager
def submit_job(job: Job, execution: ExecutionOptions) -> Iterator[Submission]:
    """Submit from the newest restore point. An embedded job does not outlive the block."""
    with ExitStack() as stack:
        stack.enter_context(compat.preserve_process_state())
        _start_jvm(job)
        if job.sinks and not job.source.is_replayable and (point := find_restore_point(job)):
            from driftgrid.jobs.flink.sink_recovery import resend_aborted_rows

            resend_aborted_rows(job, point)
        settings = _build_settings(job, execution)
        try:
            if execution.is_embedded:
                if job.needs_low_latency:
                    stack.callback(sys.setswitchinterval, sys.getswitchinterval())
                    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
                uris = [job.directory.get_uri(""), get_checkpoint_directory(job).get_uri("")]
                settings |= stack.enter_context(compat.host_embedded_cluster(uris))
            submission = _execute_graph(job, execution, settings)
        except (Py4JError, JavaException) as error:
            cause = find_root_cause(str(error))
            raise JobFailedError(f"Flink rejected the job: {cause}") from error
        _LOGGER.debug("Submitted job %s to %s", *reversed(submission.remote_job))
        try:
            yield submission
        except (Py4JError, ConnectionError) as error:
            raise JobFailedError(
                "Flink's Java process has died. Continue with --resume."
            ) from error
        except BaseException:
            if execution.is_embedded:
                with suppress(OSError):
                    submission.remote_job.cancel_job()
            raise


def _start_jvm(job: Job) -> None:
    # The JVM's optimizing compiler pays off only where Java handles each record.
    compiler_flag = "" if job.source.flink_connector else "-XX:TieredStopAtLevel=1"
    compat.override_environment({"DRIFTGRID_LOG": str(get_log_path(job.directory))})
    compat.start_jvm(
        f"-XX:+UseSerialGC -Xmn256m -Xmx4g {compiler_flag}",
        str(_CONFIGURATION_DIRECTORY / "log4j-embedded.properties"),
    )


def _build_settings(job: Job, execution: ExecutionOptions) -> dict[str, str]:
    tables = tomllib.loads((_CONFIGURATION_DIRECTORY / "job.toml").read_text(encoding="utf-8"))
    settings: dict[str, str] = {
        **tables["job"],
        **(tables["bounded"] if job.source.is_bounded else {}),
        **(tables["embedded"] if execution.is_embedded else {}),
        "parallelism.default": str(execution.parallelism),
        "python.executable": sys.executable,
        "execution.checkpointing.interval": f"{round(1000 * job.spec.checkpoint_interval)} ms",
        "execution.checkpointing.dir": get_checkpoint_directory(job).get_uri(""),
    }
    if restore_point := find_restore_point(job):
        _LOGGER.debug("Restoring from %s", restore_point.uri)
        settings["execution.state-recovery.path"] = restore_point.uri
    delete_checkpoints(job, retained=restore_point)
    if restore_point and prepare_source_restart(job):
        settings["execution.state-recovery.ignore-unclaimed-state"] = "true"
    settings |= resolve_secrets(job.spec.flink)
    # An embedded cluster shows these settings in its REST API, and hides only some by their names.
    if keys := [*list_secret_keys(job.spec.flink), *filter(None, [settings.get(_REDACTION_KEY)])]:
        settings[_REDACTION_KEY] = ";".join(keys)
    if execution.cluster is not None:
        host, _, port = execution.cluster.rpartition(":")
        settings |= {"execution.target": "remote", "rest.address": host, "rest.port": port}
    return settings


def _execute_graph(job: Job, execution: ExecutionOptions, settings: dict[str, str]) -> Submission:
    env = compat.create_environment(settings, is_remote=execution.cluster is not None)
    if jars := get_connector_jars(job):
        env.add_jars(*[jar.as_uri() for jar in jars])
    client = compat.execute_graph(env, build_stream_graph(env, job))
    job_id = compat.get_job_id(client)
    if execution.is_embedded:
        address = compat.get_embedded_rest_address(client)
        return Submission(RemoteJob(address, job_id), compat.JobResult(client))
    return Submission(RemoteJob(compat.get_configured_rest_address(env), job_id), None)
