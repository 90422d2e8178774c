"""Where a job runs: selecting the engine, and checking that it can run the job."""

import logging
import os
from typing import get_args

from driftgrid.config.execution import Engine, ExecutionOptions
from driftgrid.errors import ConfigurationError, ServiceUnavailableError
from driftgrid.jobs.flink.checkpoints import check_checkpoint_storage
from driftgrid.jobs.flink.dependencies import (
    check_java,
    check_pyflink,
    get_connector_jars,
    has_pyflink,
    is_under_flink_run,
)
from driftgrid.jobs.flink.rest_client import get_free_slot_count
from driftgrid.pipeline.job import Job

_LOGGER = logging.getLogger(__name__)
_MAX_DEFAULT_PARALLELISM = 4
_MAX_PARALLELISM = 128  # `pipeline.max-parallelism` in job.toml


def resolve_execution_options(
    engine: Engine | None, parallelism: int | None, cluster: str | None, detach: bool
) -> ExecutionOptions:
    """Replace each None with its default, and check the engine's dependencies."""
    if engine is None:
        engine = "flink" if cluster or has_pyflink() else "local"
        if engine == "local":
            _LOGGER.info("PyFlink is not installed, so this runs on the local engine.")
    if engine not in get_args(Engine):
        raise ConfigurationError(f"engine must be 'flink' or 'local', not {engine!r}.")
    if parallelism is not None and parallelism not in range(1, _MAX_PARALLELISM + 1):
        raise ConfigurationError(
            f"parallelism must be from 1 to {_MAX_PARALLELISM}, not {parallelism!r}."
        )
    is_embedded = cluster is None and not is_under_flink_run()
    if engine == "local" and cluster:
        raise ConfigurationError("--cluster runs the job on Flink, so leave out --engine local.")
    if detach and is_embedded:
        raise ConfigurationError("--detach needs a --cluster on which the job can continue.")
    if engine == "flink":
        check_pyflink()
        check_java()
    if parallelism is None:
        parallelism = min(os.cpu_count() or 1, _MAX_DEFAULT_PARALLELISM) if is_embedded else 1
    return ExecutionOptions(engine, parallelism, cluster, detach, is_embedded)


def validate_execution(job: Job, options: ExecutionOptions) -> None:
    """Raise for what cannot work, before anything is written."""
    if options.engine == "local" and any(map(job.kafka.is_transactional, job.sink_addresses)):
        raise ConfigurationError(
            "Writing to Kafka needs --engine flink, for its transactions. The local engine can "
            "send only alerts, with kafka.alerts_delivery=at-least-once."
        )
    for table, sink in job.sinks.items():  # each is checked when it is resolved
        _LOGGER.debug("Sending %s to %s", table, sink.address)
    if options.engine == "local":
        return
    if job.spec.checkpoints is not None:
        check_checkpoint_storage(job)
    get_connector_jars(job)
    if options.cluster and (count := get_free_slot_count(options.cluster)) < options.parallelism:
        raise ServiceUnavailableError(
            f"The cluster at {options.cluster} has {count} free slots, and the job needs "
            f"{options.parallelism}. Lower --parallelism, or add TaskManagers."
        )
