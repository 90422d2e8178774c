"""The sinks: the journal of staged files, and Kafka."""

from pyflink.common import Encoder
from pyflink.common.serialization import RowFieldExtractorSchema
from pyflink.datastream.connectors import DeliveryGuarantee
from pyflink.datastream.connectors.file_system import BucketAssigner, FileSink, RollingPolicy
from pyflink.datastream.connectors.kafka import KafkaRecordSerializationSchema, KafkaSink

from driftgrid.jobs.flink import compat
from driftgrid.pipeline.job import Job
from driftgrid.sources.kafka.properties import to_java_properties
from driftgrid.storage.commit_log import JOURNAL_DIRECTORY


def create_journal_sink(job: Job) -> FileSink:
    uri = job.directory.get_uri(JOURNAL_DIRECTORY)
    return (
        FileSink.for_row_format(uri, Encoder.simple_string_encoder())
        .with_bucket_assigner(BucketAssigner.base_path_bucket_assigner())
        .with_rolling_policy(RollingPolicy.on_checkpoint_rolling_policy())
        .build()
    )


def create_kafka_sink(job: Job, table: str) -> KafkaSink:
    """Takes rows of (key, value)."""
    sink = job.sinks[table]
    serializer = (
        KafkaRecordSerializationSchema.builder()
        .set_topic(sink.address.topic)
        .set_key_serialization_schema(RowFieldExtractorSchema(0))
        .set_value_serialization_schema(RowFieldExtractorSchema(1))
        .build()
    )
    builder = KafkaSink.builder()
    for key, value in to_java_properties(sink.properties).items():
        builder.set_property(key, value)
    builder.set_bootstrap_servers(sink.address.servers).set_record_serializer(serializer)
    if not sink.is_transactional:
        return builder.set_delivery_guarantee(DeliveryGuarantee.AT_LEAST_ONCE).build()
    compat.pool_transactional_ids(builder)
    return (
        builder.set_delivery_guarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .set_transactional_id_prefix(f"driftgrid-{job.manifest.run_id}-{table}")
        .build()
    )
