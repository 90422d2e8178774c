"""A Kafka topic as a source, which is bounded if `kafka.end` is set."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import Options, Spec
from driftgrid.errors import DriftgridError, InputError
from driftgrid.formats.base import MessageFormat, get_format
from driftgrid.formats.input_format import InputFormat
from driftgrid.sources.base import Source, SourceBatch, SourceSample
from driftgrid.sources.kafka.idleness import get_max_lag
from driftgrid.sources.kafka.properties import get_reset_policy
from driftgrid.sources.kafka.records import (
    POSITION_COLUMNS,
    TIME_COLUMN,
    describe_offsets,
    parse_records,
)
from driftgrid.sources.kafka.settings import (
    LOST_OFFSETS_MESSAGE,
    SCHEME,
    resolve_client_properties,
)
from driftgrid.state.partition_watermarks import PartitionWatermarkTracker
from driftgrid.state.watermarks import Progress
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.status import JobStatus

# Modules that import the Kafka client are imported on first use, since other runs never need it.
if TYPE_CHECKING:
    from driftgrid.sources.kafka.monitor import TopicMonitor
    from driftgrid.sources.kafka.probe import TopicProbe
    from driftgrid.sources.kafka.topic import Topic

_LOGGER = logging.getLogger(__name__)
_MESSAGES_PER_TASK = 50_000
_LAG_SAMPLE_SIZE = 10_000
_INSPECTED_MESSAGE_COUNT = 32


class KafkaSource(Source[pa.Table]):
    """A task is a table of messages, with `MESSAGES_SCHEMA`."""

    time_column = TIME_COLUMN
    time_description = "Kafka's record time"
    metadata_columns = POSITION_COLUMNS
    partition_column = POSITION_COLUMNS[0]
    flink_connector = "kafka"

    def __init__(
        self, spec: Spec, manifest: Manifest, client_properties: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(spec, manifest)
        self._client_properties = client_properties
        self._input_format = InputFormat(**spec.input)
        self._has_commit_failed = False

    @classmethod
    def accepts_options(cls, options: Options) -> bool:
        return str(options.source).startswith(SCHEME)

    @classmethod
    def sample_input(cls, options: Options) -> SourceSample:
        from driftgrid.sources.kafka.sampling import sample_topic

        return sample_topic(options)

    @cached_property
    def row_count(self) -> int | None:
        start, end = self.manifest.start_offsets, self.manifest.end_offsets
        return None if end is None else sum(end[p] - offset for p, offset in start.items())

    @cached_property
    def watermark_tracker(self) -> PartitionWatermarkTracker:
        # A bounded replay has no late rows, so its ticks stay open until it ends.
        lateness = math.inf if self.is_bounded else self.spec.lateness
        max_skew = min(get_max_lag(self.spec), self.spec.max_ahead)
        tracker = PartitionWatermarkTracker(self.manifest.start_offsets, lateness, max_skew)
        tracker.are_partitions_known = False
        return tracker

    def poll_tasks(self) -> Iterator[list[pa.Table]]:
        """The caller reports each task's progress before it takes the next."""
        ledger, end_offsets = self.watermark_tracker.ledger, self.manifest.end_offsets
        ledger.can_reader_seek = True
        topic_id = ledger.state.topic_id
        ledger.record_topic_id(self._probe.describe_topic()[0], {})
        while True:
            self._check_reset_policy(topic_id)
            offsets, topic_id = ledger.positions, ledger.state.topic_id
            for messages in self._topic.read_messages(offsets, end_offsets, _MESSAGES_PER_TASK):
                # A consumer would continue in a new topic at its offsets in the old one.
                if len(messages):
                    with suppress(DriftgridError):
                        ledger.record_topic_id(self._probe.describe_topic()[0], {})
                if (ledger.state.topic_id, ledger.positions.keys()) != (topic_id, offsets.keys()):
                    break
                yield [messages]
            else:
                return

    def read_task(self, task: pa.Table, columns: list[str]) -> Iterator[SourceBatch]:
        if len(task):
            batch = parse_records(task, self._input_format, columns, needs_time=not self.spec.time)
            yield SourceBatch(batch, partial(_get_progress, task), has_row_numbers=False)

    def find_task_columns(self, task: pa.Table) -> dict[str, list[str]]:
        message_format = get_format(self._input_format.format)
        assert isinstance(message_format, MessageFormat)
        values = task["value"].slice(max(len(task) - _INSPECTED_MESSAGE_COUNT, 0))
        key_paths = message_format.find_message_columns(values.drop_null().to_pylist())
        return {name: path for name, path in key_paths.items() if name not in POSITION_COLUMNS}

    def detect_idleness(self) -> None:
        topic_id = self.watermark_tracker.ledger.state.topic_id
        self._monitor.poll_broker()
        self._check_reset_policy(topic_id)

    def pop_unsaved_changes(self) -> bool:
        has_changes, self._monitor.has_unsaved_changes = self._monitor.has_unsaved_changes, False
        return has_changes

    def finish_reading(self) -> None:
        self._monitor.finish_reading()

    def commit_checkpoint(self) -> None:
        group_id, positions = (
            self._properties.get("group.id"),
            self.watermark_tracker.ledger.positions,
        )
        # A partition at offset 0 may be one that a recreated topic lacks.
        offsets = {partition: offset for partition, offset in positions.items() if offset}
        if not group_id or not offsets or self._monitor.error is not None:
            return
        try:
            self._probe.commit_offsets(group_id, offsets)
            self._has_commit_failed = False
        except DriftgridError as error:
            if not self._has_commit_failed:
                _LOGGER.warning("The offsets of group %s are not committed. %s", group_id, error)
            self._has_commit_failed = True

    def get_status(self) -> JobStatus:
        from driftgrid.sources.kafka.monitor import list_losses

        tracker = self.watermark_tracker
        times, slowest = tracker.max_times, tracker.get_slowest_partition()
        is_holding_back = slowest is not None and times[slowest] < max(times.values())
        majority_time = tracker.get_majority_time() + tracker.silent_duration
        return {
            "majority_time": majority_time if math.isfinite(majority_time) else None,
            "is_caught_up": self._monitor.is_caught_up(),
            "topic_id": tracker.ledger.state.topic_id,
            "offsets": {str(p): offset for p, offset in tracker.ledger.positions.items()},
            "losses": list_losses(tracker.ledger.state, self._topic.address.topic),
            "source_error": self._monitor.error,
            "idle": sorted(tracker.idle_partitions),
            "slowest_partition": slowest if is_holding_back and not self.is_bounded else None,
            "behind": sorted(tracker.behind_partitions),
            "ahead": sorted(tracker.ahead_partitions),
        }

    def measure_lag(self, status: JobStatus) -> int | None:
        """Counts messages, since an offset may have none."""
        reported = {int(p): offset for p, offset in status.get("offsets", {}).items()}
        offsets, end_offsets = self.manifest.start_offsets | reported, self.manifest.end_offsets
        if end_offsets is not None:
            return sum(max(end - offsets[p], 0) for p, end in end_offsets.items())
        with suppress(DriftgridError):
            latest = self._topic.resolve_offsets("latest")
            start = {partition: offsets.get(partition, 0) for partition in latest}
            if any(start[partition] < latest[partition] for partition in latest):
                earliest = self._topic.resolve_offsets("earliest")
                start = {p: max(offset, earliest.get(p, 0)) for p, offset in start.items()}
                return self._topic.sample_messages(start, latest, _LAG_SAMPLE_SIZE).estimated_count
            return 0
        return None

    def _check_reset_policy(self, previous_topic_id: str | None) -> None:
        is_recreated = previous_topic_id not in (None, self.watermark_tracker.ledger.state.topic_id)
        if is_recreated and get_reset_policy(self._properties) == "error":
            raise InputError(LOST_OFFSETS_MESSAGE)

    @cached_property
    def _properties(self) -> Mapping[str, str]:
        return self._client_properties or resolve_client_properties(self.spec.kafka)

    @cached_property
    def _topic(self) -> "Topic":
        from driftgrid.sources.kafka.topic import Topic

        return Topic(str(self.spec.source), self._properties)

    @cached_property
    def _probe(self) -> "TopicProbe":
        from driftgrid.sources.kafka.probe import TopicProbe

        return TopicProbe(self._topic)

    @cached_property
    def _monitor(self) -> "TopicMonitor":
        from driftgrid.sources.kafka.monitor import TopicMonitor

        end_offsets = self.manifest.end_offsets
        return TopicMonitor(self._probe, self.watermark_tracker, self.spec, end_offsets)


def _get_progress(messages: pa.Table, rows: Ints, times: Floats) -> list[Progress]:
    partitions, reports = messages["partition"].to_numpy(), describe_offsets(messages)
    max_times = np.full(partitions.max() + 1, -math.inf)
    np.maximum.at(max_times, partitions[rows], times)
    return [replace(report, max_time=float(max_times[report.partition])) for report in reports]
