"""The Flink wiring of each source, up to and including its reader."""

from pyflink.common import Types, WatermarkStrategy
from pyflink.datastream import DataStream, StreamExecutionEnvironment
from pyflink.datastream.connectors.number_seq import NumberSequenceSource
from pyflink.table import DataTypes, Schema, StreamTableEnvironment, TableDescriptor
from pyflink.table.udf import udf

from driftgrid.errors import InputError
from driftgrid.jobs.flink import compat
from driftgrid.jobs.flink.streams import key_stream, set_uid
from driftgrid.operators.descriptors import SINGLETON_KEY, get_bytes_type, get_keyed_type
from driftgrid.operators.reader import (
    DecodeMessagesFunction,
    FileMonitorFunction,
    SplitReaderFunction,
)
from driftgrid.pipeline.job import Job
from driftgrid.sources.kafka.properties import get_reset_policy, to_java_properties
from driftgrid.sources.kafka.settings import (
    LOST_OFFSETS_MESSAGE,
    parse_address,
)
from driftgrid.storage.commit_log import WORK_DIRECTORY
from driftgrid.storage.status import read_status

_HEARTBEATS_PER_SECOND = 2
_PARTITION_DISCOVERY_INTERVAL = "10 s"
_SOURCE_UID_FILE = f"{WORK_DIRECTORY}/source_uid.json"


def add_reader(env: StreamExecutionEnvironment, job: Job) -> DataStream:
    """Return rows of (`SINGLETON_KEY`, serialized `ReaderOutput`)."""
    if job.source.flink_connector == "kafka":
        return _add_kafka_reader(env, job)
    if job.source.is_replayable:
        indices = NumberSequenceSource(0, len(next(job.source.poll_tasks())) - 1)
        tasks = env.from_source(indices, WatermarkStrategy.no_watermarks(), "pieces", Types.LONG())
        set_uid(tasks, "pieces")
    else:
        tasks = key_stream(_add_heartbeat(env)).process(FileMonitorFunction(job), get_bytes_type())
        tasks = set_uid(tasks, "watcher").set_parallelism(1).rebalance()
    return set_uid(tasks.process(SplitReaderFunction(job), get_keyed_type()), "read")


def prepare_source_restart(job: Job) -> bool:
    """Return whether the source has a new uid, so that a checkpoint's offsets may not apply.

    Flink would continue in a topic that was created again at its offsets in the old one.
    """
    if job.source.flink_connector != "kafka":
        return False
    from driftgrid.sources.kafka.probe import TopicProbe
    from driftgrid.sources.kafka.topic import Topic

    topic, status = Topic(str(job.spec.source), job.kafka_properties), read_status(job.directory)
    topic_id, positions = TopicProbe(topic).describe_topic()[0], status.get("offsets", {})
    is_recreated = status.get("topic_id") not in (None, topic_id)
    if get_reset_policy(job.kafka_properties) == "error":
        # The consumer would find this too, but a detached job would then restart without end.
        start_offsets = topic.resolve_offsets("earliest")
        if is_recreated or any(o > positions.get(str(p), o) for p, o in start_offsets.items()):
            raise InputError(LOST_OFFSETS_MESSAGE)
    if is_recreated:
        job.directory.write_json(_SOURCE_UID_FILE, f"kafka-source-{topic_id}")
    return job.directory.exists(_SOURCE_UID_FILE)


def _add_heartbeat(env: StreamExecutionEnvironment) -> DataStream:
    table_env = StreamTableEnvironment.create(env)
    descriptor = (
        TableDescriptor.for_connector("datagen")
        .schema(Schema.new_builder().column("beat", DataTypes.BYTES()).build())
        .option("rows-per-second", str(_HEARTBEATS_PER_SECOND))
        .option("scan.parallelism", "1")
    )
    table_env.create_temporary_table("beats", descriptor.build())
    return _query_as_stream(table_env, f"SELECT {SINGLETON_KEY}, beat FROM beats", "beats")


def _add_kafka_reader(env: StreamExecutionEnvironment, job: Job) -> DataStream:
    """Only a vectorized table function gets records into Python as Arrow batches."""
    table_env = StreamTableEnvironment.create(env)
    schema = (
        Schema.new_builder()
        .column("message", DataTypes.BYTES())
        .column_by_metadata("kafka_partition", DataTypes.INT(), "partition", True)
        .column_by_metadata("kafka_offset", DataTypes.BIGINT(), "offset", True)
        .column_by_metadata("kafka_time", DataTypes.TIMESTAMP_LTZ(3), "timestamp", True)
        .build()
    )
    descriptor = TableDescriptor.for_connector("kafka").schema(schema)
    for key, value in _get_kafka_options(job).items():
        descriptor.option(key, value)
    table_env.create_temporary_table("messages", descriptor.build())
    function = udf(DecodeMessagesFunction(job), result_type=DataTypes.BYTES(), func_type="arrow")
    table_env.create_temporary_function("decode_messages", function)
    query = f"""
        SELECT {SINGLETON_KEY}, batch FROM (
            SELECT decode_messages(message, kafka_partition, kafka_offset, kafka_time) AS batch
            FROM messages
        ) WHERE batch IS NOT NULL
    """
    return _query_as_stream(table_env, query, "kafka", job.directory.read_json(_SOURCE_UID_FILE))


def _query_as_stream(
    table_env: StreamTableEnvironment, query: str, uid: str, source_uid: str | None = None
) -> DataStream:
    stream = table_env.to_append_stream(table_env.sql_query(query), get_keyed_type())
    compat.assign_table_uids(stream, uid, source_uid)
    return stream


def _get_kafka_options(job: Job) -> dict[str, str]:
    from driftgrid.sources.kafka.topic import Topic

    address, manifest = parse_address(str(job.spec.source)), job.manifest
    properties = {"isolation.level": "read_committed", "max.poll.records": "10000"}
    properties |= to_java_properties(job.kafka_properties) | {"bootstrap.servers": address.servers}
    is_error = get_reset_policy(job.kafka_properties) == "error"
    properties["auto.offset.reset"] = "none" if is_error else "earliest"
    options = {f"properties.{key}": value for key, value in properties.items()}
    options |= {"topic": address.topic, "format": "raw"}
    options["scan.topic-partition-discovery.interval"] = _PARTITION_DISCOVERY_INTERVAL
    # The connector would start a partition that was added since planning at the group's offset.
    start_offsets = Topic(str(address), job.kafka_properties).resolve_offsets("earliest")
    if not job.directory.exists(_SOURCE_UID_FILE):
        start_offsets |= manifest.start_offsets
    for bound, offsets in (
        ("startup", start_offsets),
        ("bounded", manifest.end_offsets),
    ):
        if offsets is not None:
            options[f"scan.{bound}.mode"] = "specific-offsets"
            options[f"scan.{bound}.specific-offsets"] = ";".join(
                f"partition:{partition},offset:{offset}" for partition, offset in offsets.items()
            )
    return options
