"""What the operators that write tables send to the job's sinks."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyflink.common import Row
from pyflink.datastream import OutputTag

from driftgrid.operators.descriptors import create_journal_tag, create_messages_tag
from driftgrid.pipeline.job import Job
from driftgrid.storage.commit_log import StagingWriter

# Has the producer stamp a message with its own clock. Flink would use the event time, a trigger's
# sequence number, and a broker deletes a message of 1970 as expired.
_NO_TIMESTAMP = -1


def emit_side_outputs(
    job: Job, writer: StagingWriter, tables: dict[str, pa.Table]
) -> Iterator[tuple[OutputTag, Any]]:
    """Yield the rows of those `tables` that have a Kafka sink, and the new journal entries."""
    for name in job.sinks.keys() & tables.keys():
        tag, messages = create_messages_tag(name), job.sinks[name].encode_rows(tables[name])
        yield from ((tag, (Row(key, value), _NO_TIMESTAMP)) for key, value in messages)
    tag = create_journal_tag()
    yield from ((tag, entry) for entry in writer.drain_entries())
