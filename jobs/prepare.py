"""Building a `Job`, for a new run or a resumed one, before an engine starts."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from driftgrid.config.options import validate_settings
from driftgrid.config.quantities import parse_duration
from driftgrid.config.secrets import validate_no_credentials, validate_secret_references
from driftgrid.config.spec import DURATION_KEYS, Options, Spec
from driftgrid.errors import ConfigurationError, InputError, RunStateError, StorageError
from driftgrid.formats.input_format import InputFormat
from driftgrid.jobs.given_settings import save_given_settings, select_changed_settings
from driftgrid.pipeline.job import Job
from driftgrid.planning.adaptive_plan import create_adaptive_plan
from driftgrid.planning.options import build_options
from driftgrid.planning.planner import Plan
from driftgrid.planning.replanning import ReplannerState
from driftgrid.planning.schedule import get_time_scale
from driftgrid.sources.files.file_source import group_splits
from driftgrid.sources.kafka.settings import (
    SINK_TABLES,
    get_sink_addresses,
    parse_kafka_settings,
    resolve_client_properties,
)
from driftgrid.sources.registry import SOURCES, select_source_name
from driftgrid.state.serialization import deserialize, serialize
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import SPEC_FILE, load_spec, save_spec, spec_to_settings

_LOGGER = logging.getLogger(__name__)
# The spec that the state was built with, since users may edit the other.
_STARTED_SPEC_FILE = f"{WORK_DIRECTORY}/{SPEC_FILE}"
_REPLANNER_FILE = f"{WORK_DIRECTORY}/replanner.state"  # as of the first plan
# The keys that may change on a resume: always, and where the source is not replayable.
_MUTABLE_KEYS = {"idle_timeout", "first_input_timeout", "checkpoint_interval", "lateness"}
_MUTABLE_KEYS |= {"max_ahead", "max_clock_skew", "retention", "flink", "kafka", "version"}
_MUTABLE_MODEL_KEYS = {"detail", "min_cluster_size", "target_clusters", "max_cells"}
_IMMUTABLE_KAFKA_KEYS = ("start", "end", "alerts_delivery", *(f"{t}_topic" for t in SINK_TABLES))


def prepare_job(options: Options, directory: RunDirectory, parallelism: int) -> tuple[Job, Plan]:
    """Sample the source and plan a new run. Nothing is written."""
    if options.source is None:
        raise ConfigurationError(
            "Name a source: a file, a directory, a glob or kafka://HOST:PORT/TOPIC."
        )
    kafka_properties = _validate_connections(options)
    source_name = select_source_name(options)
    source_class = SOURCES[source_name]
    needs_labels = options.label_at_once or options.keep or "labels" in get_sink_addresses(options)
    changes = {
        "source": source_class.normalize_address(options.source),
        "checkpoints": options.checkpoints and RunDirectory(options.checkpoints).location,
        "labels": options.labels or bool(needs_labels),
    }
    options = options.model_copy(update=changes)

    sample = source_class.sample_input(options)
    _LOGGER.debug("Sampled %d rows of %s", sample.batch.size, options.source)
    if options.label_at_once and sample.extent.kind == "bounded":
        raise ConfigurationError(
            "label_at_once is for unbounded sources. For this one, use --labels."
        )
    input_settings = sample.input_format.model_dump(exclude_none=True)
    options = options.model_copy(update={"input": input_settings})
    plan, state = create_adaptive_plan(
        options, sample.batch, sample.extent, source_class.time_column
    )
    manifest = Manifest(
        source_name=source_name,
        initial_time=plan.initial_time,
        time_range=plan.time_range,
        split_groups=group_splits(sample.splits, plan.spec, parallelism),
        reader_parallelism=parallelism,
        **sample.manifest_fields,
    )
    _LOGGER.debug("Planned %d columns, and a tick of %g", len(plan.spec.columns), plan.spec.tick)
    replanner_state = None if state is None else serialize(state)
    return Job(plan.spec, manifest, directory, kafka_properties, replanner_state), plan


def prepare_resumed_job(directory: RunDirectory, *changes: Mapping[str, Any]) -> Job:
    """Load a run, with those changes to its spec that leave its state valid."""
    saved_settings = spec_to_settings(load_spec(directory))
    options = build_options(saved_settings, select_changed_settings(directory, changes))
    started_spec, manifest = load_spec(directory, _STARTED_SPEC_FILE), Manifest.load(directory)
    source_class = SOURCES[manifest.source_name]
    time_unit = InputFormat(**started_spec.input).time_unit
    units_per_second = get_time_scale(started_spec.time_kind, np.array([manifest.initial_time]))
    settings = dict(options)
    settings["source"] = source_class.normalize_address(str(options.source))
    for key in DURATION_KEYS:
        settings[key] = parse_duration(settings[key], key, time_unit, units_per_second, minimum=0)
    spec = validate_settings(Spec, settings)
    mutable_keys = _MUTABLE_KEYS | (set() if source_class.is_replayable else _MUTABLE_MODEL_KEYS)
    if started_spec.scores_rows and not source_class.is_replayable:
        mutable_keys.add("alert_rate")
    for key in Spec.model_fields:
        if key not in mutable_keys and getattr(spec, key) != getattr(started_spec, key):
            raise RunStateError(
                f"'{key}' differs from the spec that the run's state was built with, so the run "
                f"cannot resume. Restore '{key}', or start a new run in another directory."
            )
    replanner_state = None
    if directory.exists(_REPLANNER_FILE):
        replanner_state = directory.read_bytes(_REPLANNER_FILE)
        deserialize(replanner_state, ReplannerState, f"{directory}/{_REPLANNER_FILE}")
    job = Job(spec, manifest, directory, _validate_connections(options), replanner_state)
    started_kafka = parse_kafka_settings(started_spec.kafka)
    for key in _IMMUTABLE_KAFKA_KEYS:
        if getattr(job.kafka, key) != getattr(started_kafka, key):
            raise RunStateError(f"'kafka.{key}' cannot change when a run is resumed.")
    if name := job.source.find_changed_input():
        raise InputError(f"{name} has changed since the run began, so the run cannot resume.")
    return job


def save_job(job: Job, layers: Sequence[Mapping[str, Any]] | None = None) -> None:
    """`layers` are the settings from which a new run was planned."""
    try:
        if layers is not None:
            # These apply on every resume. Some of them may name secrets.
            excluded_keys = {*_MUTABLE_KEYS, *_MUTABLE_MODEL_KEYS, "source"}
            save_given_settings(job.directory, layers, excluded_keys)
        job.manifest.save(job.directory)
        if job.replanner_state is not None:
            job.directory.write_bytes(_REPLANNER_FILE, job.replanner_state)
        save_spec(job.directory, job.spec, _STARTED_SPEC_FILE)
        save_spec(job.directory, job.spec)
    except OSError as error:
        cause = error.strerror or "the storage rejected the write"
        raise StorageError(f"{job.directory} cannot be written to: {cause}.") from error


def _validate_connections(options: Options) -> dict[str, str]:
    """Check that no setting holds a secret. Return Kafka's client properties."""
    validate_no_credentials(options.source or "")
    validate_no_credentials(options.checkpoints or "")
    validate_secret_references("flink", options.flink)
    if "alerts" in get_sink_addresses(options) and options.alert_rate is None:
        raise ConfigurationError("kafka.alerts_topic needs --alert-rate, such as 0.001.")
    return resolve_client_properties(options.kafka)
