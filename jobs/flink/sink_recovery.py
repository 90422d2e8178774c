"""Sending again the rows of a transaction that the broker aborted while its job was down.

Flink commits a sink's transaction just after its checkpoint. If the job dies in between, and the
transaction times out, its rows are in the restored state but never reach the consumers. Their
messages are still in the log, beside aborted ones of later rows that the job will send itself. The
run directory tells the two apart.
"""

import json
import logging
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from driftgrid.errors import AuthenticationError, WaitTimeoutError
from driftgrid.jobs.flink.checkpoints import RestorePoint
from driftgrid.pipeline.job import Job
from driftgrid.sources.kafka.probe import TopicProbe
from driftgrid.sources.kafka.records import POSITION_COLUMNS
from driftgrid.sources.kafka.sink import Sink, build_keys, get_checkpoint_interval
from driftgrid.sources.kafka.topic import Topic
from driftgrid.storage.commit_log import JOURNAL_DIRECTORY, commit_files, publish_committed
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_files import TableFile, iterate_row_groups, query_table
from driftgrid.storage.table_queries import read_last_rows
from driftgrid.storage.tables import to_json_lines
from driftgrid.waiting import wait_until

_LOGGER = logging.getLogger(__name__)
_RESTORE_SECONDS = 120.0  # within which Flink commits a restored transaction
_BROKER_ABORT_DELAY = 30.0  # seconds; a broker looks for expired transactions every 10
_BATCH_SIZE = 50_000
_PENDING_JOURNAL_NAME = re.compile(rb"\.part-[\w-]+\.inprogress\.[0-9a-f-]{36}")

Record = dict[str, Any]


def resend_aborted_rows(job: Job, restore_point: RestorePoint) -> None:
    """Call this before the job is submitted. A second call finds the rows committed."""
    interval, checkpoint_time = get_checkpoint_interval(job.spec), restore_point.modification_time
    for table, sink in job.sinks.items():
        if not sink.is_transactional:
            continue
        if time.time() - checkpoint_time + interval + _RESTORE_SECONDS > sink.transaction_timeout:
            _wait_for_open_transactions(sink, interval)
        try:
            aborted = _find_aborted_messages(sink, checkpoint_time, interval)
        except AuthenticationError as error:
            _LOGGER.warning("Rows of an aborted transaction cannot be sent again. %s", error)
            continue
        if not aborted:
            continue
        _publish_checkpoint(job.directory, restore_point)
        records = [json.loads(message["value"]) for message in aborted]
        is_published = _find_published(job.directory, table, records)
        missing = [
            pair for *pair, is_due in zip(aborted, records, is_published, strict=True) if is_due
        ]
        if missing:
            _send_messages(sink, f"driftgrid-{job.manifest.run_id}-resend-{table}", missing)
            _LOGGER.info("Sent %d rows of an aborted transaction to %s", len(missing), sink.address)


def _wait_for_open_transactions(sink: Sink, interval: float) -> None:
    """A transaction that is about to expire could do so before Flink commits it."""
    topic = Topic(str(sink.address), sink.properties | {"isolation.level": "read_committed"})
    end_offsets = TopicProbe(topic).list_end_offsets()

    def are_transactions_closed() -> bool:
        return all(o >= end_offsets.get(p, 0) for p, o in topic.resolve_offsets("latest").items())

    timeout = min(sink.transaction_timeout, interval + _RESTORE_SECONDS) + _BROKER_ABORT_DELAY
    with suppress(WaitTimeoutError):  # then it is a later transaction, or another producer's
        wait_until(are_transactions_closed, "the sinks' transactions to end", timeout)


def _find_aborted_messages(sink: Sink, checkpoint_time: float, interval: float) -> list[Record]:
    """The latest aborted message of each row that has no committed one, in the log's order."""
    committed_topic, entire_topic = (
        Topic(str(sink.address), sink.properties | {"isolation.level": level})
        for level in ("read_committed", "read_uncommitted")
    )
    end, margin = committed_topic.resolve_offsets("latest"), 2 * interval
    # A slow checkpoint keeps its transaction open for longer than an interval.
    while True:
        start = entire_topic.resolve_offsets(datetime.fromtimestamp(checkpoint_time - margin, UTC))
        offset_count = sum(max(offset - start.get(p, offset), 0) for p, offset in end.items())
        committed, messages = (
            topic.sample_messages(start, end, offset_count).messages
            for topic in (committed_topic, entire_topic)
        )
        aborted = messages.join(
            committed.drop_columns("value"), ["partition", "offset"], join_type="left anti"
        )
        first_offsets = [*map(_get_first_offsets, (committed, messages))]
        starts_with_commit = len(committed) and first_offsets[0] == first_offsets[1]
        if starts_with_commit or margin > sink.transaction_timeout:
            break
        margin *= 4
    if not len(aborted):
        return []
    aborted = aborted.sort_by([("millis", "ascending"), ("offset", "ascending")])
    latest = {_identify_row(message["value"]): message for message in aborted.to_pylist()}
    sent = {None, *map(_identify_row, committed["value"].to_pylist())}
    return [message for identity, message in latest.items() if identity not in sent]


def _get_first_offsets(messages: pa.Table) -> pa.Table:
    return messages.group_by("partition").aggregate([("offset", "min")]).sort_by("partition")


def _identify_row(value: bytes | None) -> str | None:
    """None for a message that is not Driftgrid's."""
    try:
        record = json.loads(value or b"")
        return repr(
            record["row"]
            if "row" in record
            else (record["time"], record["id"], record.get("kind"), record.get("related"))
        )
    except (ValueError, LookupError, TypeError):
        return None


def _publish_checkpoint(directory: RunDirectory, restore_point: RestorePoint) -> None:
    """Publish the files that Flink would, once it had restored the checkpoint."""
    publish_committed(directory)
    metadata = RunDirectory(restore_point.uri.removeprefix("file://")).read_bytes("_metadata")
    for name in sorted({*_PENDING_JOURNAL_NAME.findall(metadata)}):
        with suppress(FileNotFoundError):
            entries = directory.read_bytes(f"{JOURNAL_DIRECTORY}/{name.decode()}")
            commit_files(directory, entries.decode().splitlines())


def _find_published(directory: RunDirectory, table: str, records: list[Record]) -> list[bool]:
    """Whether the directory has each record's row."""
    if table in ("clusters", "events"):
        snapshots = read_last_rows(directory, "snapshots", 1)
        if snapshots is None:
            return [False] * len(records)
        last_time = json.loads(to_json_lines(snapshots)[0])["time"]
        return ["row" not in record and record["time"] <= last_time for record in records]
    min_row = min(record.get("row", 0) for record in records)

    def read_row_numbers(files: list[TableFile]) -> set[int]:
        groups = [g for g in iterate_row_groups(files) if g.get_bounds("row")[1] >= min_row]
        return {row for group in groups for row in group.read_rows(["row"])["row"].to_pylist()}

    rows = query_table(directory, table, read_row_numbers)
    return [record.get("row") in rows for record in records]


def _send_messages(sink: Sink, transactional_id: str, messages: list[list[Record]]) -> None:
    names = ("row", "id", *POSITION_COLUMNS)
    present = [name for name in names if any(name in record for _, record in messages)]
    keys = build_keys(pa.table({n: [record.get(n) for _, record in messages] for n in present}))
    client = Topic(str(sink.address), sink.properties).client
    with client.open_transaction(transactional_id) as producer:
        for index, ((message, _), key) in enumerate(zip(messages, keys, strict=True), 1):
            producer.produce(sink.address.topic, message["value"], key, message["partition"])
            if index % _BATCH_SIZE == 0:
                producer.flush(sink.transaction_timeout)
