"""The operators that discover and read the input."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyflink.common import Row
from pyflink.datastream import KeyedProcessFunction, ProcessFunction, RuntimeContext
from pyflink.table import ScalarFunction

from driftgrid.errors import StorageError
from driftgrid.operators.descriptors import SINGLETON_KEY, describe_value_state
from driftgrid.pipeline.combiner import AggregatedBatch
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.reader import Reader
from driftgrid.sources.kafka.records import MESSAGES_SCHEMA, add_positions
from driftgrid.state.arrow_ipc import serialize_table
from driftgrid.state.messages import AggregateChunk, ReaderOutput
from driftgrid.state.serialization import deserialize, serialize
from driftgrid.state.splits import EnumeratorState, SplitAssignment
from driftgrid.storage.spec_file import SPEC_FILE


class SplitReaderFunction(ProcessFunction):  # type: ignore[misc]
    """Takes an index into a replayable source's tasks, or a serialized `SplitAssignment`."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def open(self, runtime_context: RuntimeContext) -> None:
        self._reader, source = _open_reader(self._job), self._job.source
        tasks = next(source.poll_tasks()) if source.is_replayable else []
        # Flink gives each reader a contiguous range of indices. With the tasks in round-robin
        # order, the readers advance through the input together.
        stride = self._job.manifest.reader_parallelism
        self._tasks = [task for start in range(stride) for task in tasks[start::stride]]

    def process_element(self, value: int | bytes, ctx: Any) -> Iterator[Row]:
        task = self._tasks[value] if isinstance(value, int) else deserialize(value, SplitAssignment)
        for batch in self._reader.read_task(task):
            yield Row(SINGLETON_KEY, serialize(to_reader_output(batch)))


class DecodeMessagesFunction(ScalarFunction):  # type: ignore[misc]
    """Aggregates a batch of Kafka messages into the first value of its result.

    The result must be as long as the input, so the other values are null.
    """

    def __init__(self, job: Job) -> None:
        self._job = job

    def open(self, function_context: Any) -> None:
        self._reader = _open_reader(self._job)

    def is_deterministic(self) -> bool:
        return False

    def eval(self, *columns: pa.Array) -> pa.Array:
        """Takes the columns of `MESSAGES_SCHEMA`, in Flink's types."""
        messages = pa.table(list(columns), names=MESSAGES_SCHEMA.names).cast(MESSAGES_SCHEMA)
        batches = (
            batch._replace(rejected=add_positions(batch.rejected, messages))
            for batch in self._reader.read_task(messages)
        )
        outputs = pa.array([serialize(to_reader_output(batch)) for batch in batches], pa.binary())
        return pa.concat_arrays([outputs, pa.nulls(len(messages) - len(outputs), pa.binary())])


class FileMonitorFunction(KeyedProcessFunction):  # type: ignore[misc]
    """Polls an unbounded source for new splits at each heartbeat."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def open(self, runtime_context: RuntimeContext) -> None:
        self._state = runtime_context.get_state(describe_value_state("watcher"))
        self._polls: Iterator[Sequence[SplitAssignment]] | None = None

    def process_element(self, value: Any, ctx: Any) -> Iterator[bytes]:
        source = self._job.source
        if self._polls is None:
            if data := self._state.value():
                source.enumerator_state = deserialize(data, EnumeratorState)
            self._polls = source.poll_tasks()
        if tasks := next(self._polls):
            self._state.update(serialize(source.enumerator_state))
            yield from map(serialize, tasks)


def _open_reader(job: Job) -> Reader:
    if not job.directory.exists(SPEC_FILE):
        raise StorageError(f"The workers cannot see {job.directory}. Use storage that they share.")
    return Reader(job)


def to_reader_output(batch: AggregatedBatch) -> ReaderOutput:
    aggregates = [(index, serialize(AggregateChunk(a))) for index, a in batch.aggregates]
    rejected_table = serialize_table(batch.rejected) if len(batch.rejected) else None
    return ReaderOutput(
        batch.metadata, aggregates, rejected_table, [*batch.probes], batch.deferred, batch.held
    )
