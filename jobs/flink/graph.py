"""The job graph: source → reader → coordinator → shards → gather → labeling → sinks.

Savepoints identify each operator's state by its uid, so the uids are part of the stored format.
"""

from typing import Any

from pyflink.datastream import DataStream, StreamExecutionEnvironment

from driftgrid.jobs.flink import compat
from driftgrid.jobs.flink.sinks import create_journal_sink, create_kafka_sink
from driftgrid.jobs.flink.sources import add_reader
from driftgrid.jobs.flink.streams import key_stream, set_uid
from driftgrid.operators.cell_state import CellStateFunction
from driftgrid.operators.coordinator import CoordinatorFunction
from driftgrid.operators.descriptors import (
    create_journal_tag,
    create_messages_tag,
    create_triggers_tag,
    describe_triggers_state,
    get_bytes_type,
    get_keyed_type,
    get_message_type,
    get_timestamped_type,
)
from driftgrid.operators.gather import GatherFunction
from driftgrid.operators.labeling import LabelingFunction
from driftgrid.pipeline.job import Job

_BUNDLE_SIZE, _BUNDLE_MILLIS = "python.fn-execution.bundle.size", "python.fn-execution.bundle.time"
_SETTINGS_BY_UID = {
    # A checkpoint waits for the entire bundle, and these operators take long over each element.
    **{uid: {_BUNDLE_SIZE: "1"} for uid in ("read", "clock", "labels")},
    # Long enough to fill an Arrow batch, and short enough for a request to see the latest rows.
    "kafka-1": {_BUNDLE_SIZE: "50000", _BUNDLE_MILLIS: "250"},
}
# Flink ends a bundle after one to two such intervals.
_LOW_LATENCY_SETTINGS = {_BUNDLE_MILLIS: "125"}


def build_stream_graph(env: StreamExecutionEnvironment, job: Job) -> Any:
    """Return the Java stream graph."""
    gather = _add_gather(job, _add_shards(job, add_reader(env, job)))
    labels = None
    if job.spec.scores_rows:
        labels = gather.rebalance().process(LabelingFunction(job), get_bytes_type())
        set_uid(labels, "labels")
    _add_sinks(job, gather, labels)
    job_name = f"driftgrid {job.directory.location.rpartition('/')[2]}"
    settings = _SETTINGS_BY_UID
    if job.needs_low_latency:
        settings = settings | {"kafka-1": settings["kafka-1"] | _LOW_LATENCY_SETTINGS}
    return compat.generate_stream_graph(env, job_name, settings)


def _add_shards(job: Job, reader_outputs: DataStream) -> DataStream:
    output_type = get_timestamped_type(get_keyed_type())
    coordinator = key_stream(reader_outputs).process(CoordinatorFunction(job), output_type)
    set_uid(coordinator, "clock").set_parallelism(1)
    aggregates = compat.assign_timestamps(coordinator, get_keyed_type(), "sums")
    triggers = compat.get_side_output(coordinator, create_triggers_tag())
    triggers = compat.assign_timestamps(triggers, get_bytes_type(), "triggers")
    inputs = key_stream(aggregates).connect(triggers.broadcast(describe_triggers_state()))
    function = CellStateFunction(job.spec.to_model_spec())
    return set_uid(inputs.process(function, get_keyed_type()), "shards")


def _add_gather(job: Job, shard_outputs: DataStream) -> DataStream:
    gather = key_stream(shard_outputs).process(GatherFunction(job), get_bytes_type())
    return set_uid(gather, "gather").set_parallelism(1)


def _add_sinks(job: Job, gather: DataStream, labels: DataStream | None) -> None:
    if not job.source.is_replayable:
        journal = compat.get_side_output(gather, create_journal_tag())
        if labels is not None:
            journal = journal.union(compat.get_side_output(labels, create_journal_tag()))
        set_uid(journal.sink_to(create_journal_sink(job)), "journal").set_parallelism(1)
    for table in job.sinks:
        writer = labels if table in ("alerts", "labels") else gather
        messages = compat.get_side_output(writer, create_messages_tag(table))
        messages = compat.assign_timestamps(messages, get_message_type(), f"{table}-messages")
        sink = messages.sink_to(create_kafka_sink(job, table))
        set_uid(sink, f"kafka-{table}").set_parallelism(1)
