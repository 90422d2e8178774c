"""The sample of a topic from which a run is planned."""

import logging
import math
import time

import pyarrow as pa

from driftgrid.config.spec import Options
from driftgrid.errors import InputError, WaitTimeoutError
from driftgrid.formats.messages import detect_message_format
from driftgrid.sources.base import (
    BOUNDED_SAMPLE_SIZE,
    UNBOUNDED_SAMPLE_SIZE,
    InputExtent,
    SourceSample,
    get_column_uses,
)
from driftgrid.sources.kafka.records import POSITION_COLUMNS, TIME_COLUMN, parse_records
from driftgrid.sources.kafka.settings import parse_kafka_settings, resolve_client_properties
from driftgrid.sources.kafka.topic import Offsets, Topic, summarize_partitions

_LOGGER = logging.getLogger(__name__)
# A slow stream is planned from the rows that arrive within this long of its first.
_SAMPLE_SECONDS = 10.0
_MIN_SAMPLE_SIZE = 100
_SLICE_COUNT = 10  # the ranges of each partition from which a bounded replay is sampled


def sample_topic(options: Options) -> SourceSample:
    settings = parse_kafka_settings(options.kafka)
    topic = Topic(str(options.source), resolve_client_properties(options.kafka))
    start, end = topic.resolve_offsets(settings.start), None
    if settings.end is None:
        messages = _sample_first_messages(topic, start, options)
    else:
        end = {p: max(end, start[p]) for p, end in topic.resolve_offsets(settings.end).items()}
        messages, row_count = topic.sample_messages(start, end, BOUNDED_SAMPLE_SIZE, _SLICE_COUNT)
    if not len(messages):
        raise InputError(f"The topic '{topic.address.topic}' has no messages in that range.")
    values = messages["value"].drop_null().to_pylist()
    input_format = detect_message_format(values, options.input, get_column_uses(options))
    batch = parse_records(messages, input_format, input_format.columns, needs_time=not options.time)
    unused_columns = [*POSITION_COLUMNS, *([TIME_COLUMN] if options.time else [])]
    batch = batch._replace(table=batch.table.drop_columns(unused_columns))
    extent = InputExtent("unbounded", time_unit=input_format.time_unit)
    if end is not None:
        extent = InputExtent("bounded", row_count, input_format.time_unit)
    fields = {"start_offsets": start, "end_offsets": end}
    return SourceSample(batch, input_format, extent, manifest_fields=fields)


def _sample_first_messages(topic: Topic, start: Offsets, options: Options) -> pa.Table:
    latest = topic.resolve_offsets("latest")
    messages = topic.sample_messages(start, latest, UNBOUNDED_SAMPLE_SIZE).messages
    # With a saved grid, the sample only has to show the format.
    if len(messages) >= (1 if options.grid else UNBOUNDED_SAMPLE_SIZE // 10):
        return messages
    min_count, duration = (1, 0.0) if options.grid else (_MIN_SAMPLE_SIZE, _SAMPLE_SECONDS)
    description = f"the first messages in {topic.address.topic}"
    _LOGGER.info("Waiting for %s", description)
    sample_deadline, deadline = math.inf, time.monotonic() + options.first_input_timeout
    offsets = start | {p: offset for p, (_, offset) in summarize_partitions(messages).items()}
    for table in topic.read_messages(offsets, None, UNBOUNDED_SAMPLE_SIZE):
        messages = pa.concat_tables([messages, table]) if len(table) else messages
        count, now = len(messages), time.monotonic()
        if count:
            sample_deadline = min(sample_deadline, now + duration)
        if count >= UNBOUNDED_SAMPLE_SIZE or (count >= min_count and now >= sample_deadline):
            break
        if now >= deadline and count < min_count:
            raise WaitTimeoutError(description, options.first_input_timeout)
    return messages
