"""The local engine: the stages of the Flink job, called in turn in one process."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain

import msgspec
import pyarrow as pa

from driftgrid.jobs.read_ahead import read_ahead
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.calibrator import CalibratorState
from driftgrid.pipeline.combiner import AggregatedBatch
from driftgrid.pipeline.held_row_release import HeldRowReleaser
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.labeling import run_label_task
from driftgrid.pipeline.monitor import POLL_SECONDS, JobMonitor
from driftgrid.pipeline.publisher import Publisher
from driftgrid.pipeline.reader import Reader
from driftgrid.planning.job_replanner import JobReplanner
from driftgrid.planning.replanning import ReplannerState
from driftgrid.state.coordinator import CoordinatorState
from driftgrid.state.gather import GatherState
from driftgrid.state.messages import LabelTask, Trigger
from driftgrid.state.serialization import Record, deserialize, serialize
from driftgrid.state.shard_set import ShardSet, StoredShard
from driftgrid.state.spilling_store import SpillingChunkStore
from driftgrid.state.splits import EnumeratorState
from driftgrid.storage.commit_log import commit_files

_LOGGER = logging.getLogger(__name__)
LOCAL_CHECKPOINT = "checkpoints/local.state"
_MAX_PENDING_BYTES = 32 << 20  # in memory, for all shards
# In a series of snapshots: the time between reports, and for how long it continues after a stop.
_REPORT_SECONDS = 1.0
_STOP_SECONDS = 3.0


class LocalCheckpoint(Record, tag="local_checkpoint"):
    journal: list[str]
    coordinator: CoordinatorState
    shards: list[StoredShard]
    gather: GatherState
    enumerator: EnumeratorState
    replanner: ReplannerState | None = None
    calibrator: CalibratorState = msgspec.field(default_factory=CalibratorState)


class LocalEngine:
    def __init__(self, job: Job, parallelism: int) -> None:
        self._job, self._parallelism = job, parallelism
        self._coordinator = job.create_coordinator()
        self._releaser = HeldRowReleaser(job, self._coordinator)
        self._monitor = JobMonitor(job, self._coordinator)
        create_store = partial(SpillingChunkStore, _MAX_PENDING_BYTES // job.spec.shards)
        self._shards = ShardSet(create_method(job.spec), create_store)
        self._writer = job.create_writer()
        self._publisher = Publisher(job, self._writer)
        self._label_futures: deque[Future[list[str]]] = deque()
        self._journal: list[str] = []
        self._replanner: JobReplanner | None = None
        self._stop_deadline = math.inf

    def run_job(self, is_stop_requested: Callable[[], bool]) -> bool:
        """Return whether the input has ended. `is_stop_requested` is polled between batches."""
        self._is_stop_requested = is_stop_requested
        replanner_state = self._restore_checkpoint()
        if self._job.replanner_state is not None:
            self._replanner = JobReplanner(self._job, self._coordinator, replanner_state)
        poll_time = checkpoint_time = time.monotonic()
        with (
            self._open_alert_sink() as self._send_alerts,
            ThreadPoolExecutor(self._parallelism) as self._label_executor,
        ):
            for batch in self._read_batches():
                if batch is not None:
                    self._record_batches([batch])
                    self._record_batches(self._releaser.release_batches(has_new_rows=True))
                    self._apply_triggers(self._coordinator.advance_watermark())
                if time.monotonic() - poll_time >= POLL_SECONDS:
                    self._record_batches(self._releaser.release_batches())
                    self._apply_triggers(self._monitor.poll_job())
                    poll_time = time.monotonic()
                if batch is not None:
                    continue
                if is_stop_requested():
                    self._write_checkpoint()
                    return False
                if poll_time - checkpoint_time >= self._job.spec.checkpoint_interval:
                    self._write_checkpoint()
                    checkpoint_time = time.monotonic()
            self._job.source.finish_reading()
            self._record_batches(self._releaser.release_batches(is_final=True))
            self._apply_triggers(self._coordinator.finish_input())
            self._write_checkpoint()
        return not self._is_interrupted()

    def _open_alert_sink(self) -> AbstractContextManager[Callable[[pa.Table], None] | None]:
        sink = self._job.sinks.get("alerts")
        return nullcontext() if sink is None else sink.open_sender()

    def _read_batches(self) -> Iterator[AggregatedBatch | None]:
        """None is a checkpoint barrier: the state covers every task that the source has issued."""
        source, reader = self._job.source, Reader(self._job)
        for tasks in source.poll_tasks():
            streams = map(reader.read_task, tasks)
            if source.is_replayable:
                # Such a run restarts from the beginning, so it may stop after any batch.
                for batch in read_ahead(streams, self._parallelism):
                    yield from (batch, None)
            else:
                yield from chain.from_iterable(streams)
                yield None
            if not tasks:
                time.sleep(POLL_SECONDS)

    def _record_batches(self, batches: Iterable[AggregatedBatch]) -> None:
        for batch in batches:
            self._shards.add_aggregates(batch.aggregates)
            if self._replanner is not None:
                aggregates = self._replanner.process_batches(
                    batch.metadata, batch.probes, batch.deferred
                )
                self._shards.add_aggregates(aggregates)
            row_offset = self._coordinator.record_batches(batch.metadata, batch.held)
            if len(batch.rejected):
                self._publisher.write_rejected(batch.rejected, row_offset)

    def _apply_triggers(self, triggers: Iterable[Trigger]) -> None:
        """After a stop request, a long series ends early. A resume derives the rest again."""
        report_time, remaining = time.monotonic(), iter(triggers)
        while not self._is_interrupted() and (trigger := next(remaining, None)) is not None:
            if time.monotonic() - report_time >= _REPORT_SECONDS:
                report_time = time.monotonic()
                self._monitor.write_status()
                if self._is_stop_requested():
                    self._stop_deadline = min(self._stop_deadline, report_time + _STOP_SECONDS)
            responses = [shard.apply_trigger(trigger) for shard in self._shards]
            summaries = [summary for summary in responses if summary is not None]
            for task in self._publisher.apply_trigger(trigger, summaries).label_tasks:
                self._label_futures.append(self._label_executor.submit(self._label_rows, task))
            self._join_label_tasks(max_remaining=2 * self._parallelism)

    def _is_interrupted(self) -> bool:
        return time.monotonic() >= self._stop_deadline

    def _label_rows(self, task: LabelTask) -> list[str]:
        writer = self._job.create_writer()
        for tables in run_label_task(self._job, writer, task):
            if self._send_alerts is not None and "alerts" in tables:
                self._send_alerts(tables["alerts"])
        return writer.drain_entries()

    def _join_label_tasks(self, max_remaining: int) -> None:
        while len(self._label_futures) > max_remaining:
            self._journal += self._label_futures.popleft().result()

    def _write_checkpoint(self) -> None:
        """Save the state, then publish the staged files. A replayable source needs neither."""
        job = self._job
        self._join_label_tasks(max_remaining=0)
        self._monitor.write_status()
        if job.source.is_replayable:
            return
        journal, self._journal = [*self._journal, *self._writer.drain_entries()], []
        checkpoint = LocalCheckpoint(
            journal=journal,
            coordinator=self._coordinator.snapshot_state(),
            shards=self._shards.snapshot_state(),
            gather=self._publisher.gather.state,
            enumerator=job.source.enumerator_state,
            replanner=self._replanner.snapshot_state() if self._replanner else None,
            calibrator=self._publisher.calibrator.state,
        )
        job.directory.write_bytes(LOCAL_CHECKPOINT, serialize(checkpoint))
        commit_files(job.directory, journal)
        job.source.commit_checkpoint()
        _LOGGER.debug("Wrote a checkpoint after %d rows", checkpoint.coordinator.read_count)

    def _restore_checkpoint(self) -> ReplannerState | None:
        job = self._job
        if not job.directory.exists(LOCAL_CHECKPOINT):
            return None
        data, path = (
            job.directory.read_bytes(LOCAL_CHECKPOINT),
            f"{job.directory}/{LOCAL_CHECKPOINT}",
        )
        checkpoint = deserialize(data, LocalCheckpoint, path)
        self._coordinator.restore_state(checkpoint.coordinator)
        self._shards.restore_state(checkpoint.shards)
        self._publisher.gather.state = checkpoint.gather
        self._publisher.calibrator.state = checkpoint.calibrator
        job.source.enumerator_state = checkpoint.enumerator
        commit_files(job.directory, checkpoint.journal)
        self._publisher.delete_orphaned_spools(
            spool.name for spool in checkpoint.coordinator.spools
        )
        _LOGGER.debug("Restored the checkpoint after %d rows", checkpoint.coordinator.read_count)
        return checkpoint.replanner
