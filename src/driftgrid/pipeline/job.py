"""All that an engine needs to know of a run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from driftgrid.config.spec import Spec
from driftgrid.sources.base import Source
from driftgrid.sources.kafka.settings import (
    Address,
    KafkaSettings,
    get_sink_addresses,
    parse_kafka_settings,
)
from driftgrid.sources.kafka.sink import Sink, resolve_sinks
from driftgrid.sources.registry import SOURCES
from driftgrid.state.coordinator import Coordinator
from driftgrid.storage.commit_log import StagingWriter
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory


@dataclass(frozen=True)
class Job:
    """Flink gives each operator its own copy."""

    spec: Spec
    manifest: Manifest
    directory: RunDirectory
    # With their secrets, which only the submitter's environment has.
    kafka_properties: dict[str, str] = field(default_factory=dict, repr=False)
    # The serialized state from which an unbounded input is planned again; None with a fixed plan.
    replanner_state: bytes | None = field(default=None, repr=False)

    @cached_property
    def source(self) -> Source[Any]:
        source = SOURCES[self.manifest.source_name](self.spec, self.manifest, self.kafka_properties)
        source.directory = self.directory
        return source

    @cached_property
    def kafka(self) -> KafkaSettings:
        return parse_kafka_settings(self.spec.kafka)

    @cached_property
    def sink_addresses(self) -> dict[str, Address]:
        return get_sink_addresses(self.spec)

    def create_coordinator(self) -> Coordinator:
        tracker, manifest = self.source.watermark_tracker, self.manifest
        times = manifest.initial_time, manifest.time_range
        return Coordinator(self.spec, tracker, *times, is_bounded=self.source.is_bounded)

    @cached_property
    def sinks(self) -> dict[str, Sink]:
        """The submitter resolves these, and each operator's copy of the job includes them."""
        return resolve_sinks(self.spec)

    @property
    def needs_low_latency(self) -> bool:
        """Whether alerts are sent without awaiting a checkpoint."""
        return not all(map(self.kafka.is_transactional, self.sink_addresses))

    def create_writer(self) -> StagingWriter:
        return StagingWriter(self.directory, staged=not self.source.is_replayable)
