"""The gather stage: from the shards' cells to a snapshot, and from that to the run directory."""

import logging
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.analysis.cell_sample import sample_cells
from driftgrid.analysis.cluster_sample import ClusterSample
from driftgrid.analysis.descriptions import describe_clusters
from driftgrid.config.spec import Spec
from driftgrid.grid.summary import ShardSummary, merge_shard_summaries
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.calibrator import Calibrator
from driftgrid.pipeline.examples import build_example_table
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.labeling import create_label_tasks
from driftgrid.pipeline.requests import refuse_on_error
from driftgrid.pipeline.spool import list_earlier_spools
from driftgrid.state.gather import Gather
from driftgrid.state.messages import ClusteringRequest, LabelTask, SnapshotCounts, Trigger
from driftgrid.state.plans import (
    PlanChange,
    apply_plan,
    get_plan,
    get_plan_method,
    select_due_changes,
)
from driftgrid.storage.commit_log import SPOOL_DIRECTORY, StagingWriter
from driftgrid.storage.pyramid import get_expired_snapshots
from driftgrid.storage.snapshot_file import StoredSnapshot, snapshot_to_table
from driftgrid.storage.status import get_response_name
from driftgrid.storage.tables import (
    EVENTS_SCHEMA,
    PLANS_SCHEMA,
    REJECTED_SCHEMA,
    SNAPSHOTS_SCHEMA,
    add_time_column,
    get_file_name,
)

_LOGGER = logging.getLogger(__name__)


class Publication(NamedTuple):
    tables: dict[str, pa.Table]  # those that were written, for the Kafka sinks
    label_tasks: list[LabelTask]


class Publisher:
    def __init__(self, job: Job, writer: StagingWriter) -> None:
        spec, directory = job.spec, job.directory
        self.gather, self.calibrator = Gather(spec), Calibrator(job)
        self._spec, self._directory, self._writer = spec, directory, writer
        self._method = create_method(spec)
        writer.delete_leftovers()
        self._earlier_spools = list_earlier_spools(directory)

    def delete_orphaned_spools(self, restored_names: Iterable[str]) -> None:
        """After a restore, delete the spools of earlier attempts that its state does not name."""
        for name in sorted(self._earlier_spools.difference(restored_names)):
            self._writer.delete_after_checkpoint(f"{SPOOL_DIRECTORY}/{name}")

    def apply_trigger(self, trigger: Trigger, summaries: Sequence[ShardSummary]) -> Publication:
        """Shards without cells may be left out of `summaries`."""
        method, tables = get_plan_method(self._method, get_plan(trigger.plans)), {}
        summaries = summaries or [ShardSummary(method.create_empty_cells(), 0, {})]
        if trigger.request is not None:
            with refuse_on_error(self._directory, trigger.request.file_name):
                self._write_response(trigger, trigger.request, summaries)
        before = self.gather.state
        if trigger.counts is not None:
            tables = self._publish_snapshot(trigger, trigger.counts, summaries)
        after, has_rows = self.gather.state, bool(tables or trigger.spool_ranges)
        if after.latest is None or not (has_rows and self._spec.scores_rows):
            return Publication(tables, [])
        scoring = self.calibrator.apply_trigger(trigger, before, after)
        tasks = create_label_tasks(trigger, after.latest, after.plan, scoring)
        return Publication(tables, [*tasks])

    def write_rejected(self, rejected: pa.Table, row_offset: int) -> pa.Table:
        """Return the rows with their final numbers, and any columns that only a sink gets."""
        rows = rejected["row"].to_numpy() + row_offset
        table = rejected.set_column(0, "row", pa.array(rows))
        self._writer.write_table(
            f"rejected/{rows.min():015}.parquet", table.select(REJECTED_SCHEMA.names)
        )
        return table

    def _publish_snapshot(
        self, trigger: Trigger, counts: SnapshotCounts, summaries: Sequence[ShardSummary]
    ) -> dict[str, pa.Table]:
        number, state = trigger.snapshot_number, self.gather.state
        since = -math.inf if state.latest is None else state.latest.summary.time
        changes = select_due_changes(trigger.plans, state.plan, since, trigger.time)
        plan = get_plan(trigger.plans)
        spec = apply_plan(self._spec, plan)
        snapshot = self.gather.take_snapshot(summaries, trigger.time, trigger.plans)
        sample = ClusterSample(spec, snapshot)
        summary, clusters = snapshot.summary, describe_clusters(spec, snapshot, sample)
        statistics = {
            "rows": [int(counts.totals[0])],
            "rejected": [counts.rejected_count],
            "cells": [summary.size],
            "clusters": [len(clusters)],
            "level": [summary.level],
        }
        tables = {
            "clusters": clusters,
            "events": pa.Table.from_pylist([e._asdict() for e in snapshot.events], EVENTS_SCHEMA),
            "plans": _describe_changes(self._spec, changes),
            "cells": sample_cells(spec, snapshot),
            "examples": build_example_table(spec, snapshot, sample),
            "snapshots": pa.table(statistics, schema=SNAPSHOTS_SCHEMA),
        }
        tables = {name: add_time_column(spec, trigger.time, t) for name, t in tables.items()}
        next_id = self.gather.state.next_id
        history = snapshot_to_table(StoredSnapshot(snapshot, counts.totals, plan, next_id))
        self._writer.write_table(get_file_name("history", number), history, compression="none")
        for name, table in tables.items():
            # The first is written even if it is empty, so that every table can be opened.
            if len(table) or number == 1:
                self._writer.write_table(get_file_name(name, number), table)
        for expired_number in get_expired_snapshots(number):
            self._writer.delete_file(get_file_name("history", expired_number))
        _LOGGER.debug("Snapshot %d: %d cells, %d clusters", number, summary.size, len(clusters))
        return tables

    def _write_response(
        self, trigger: Trigger, request: ClusteringRequest, summaries: Sequence[ShardSummary]
    ) -> None:
        summary = merge_shard_summaries(summaries, trigger.time)
        snapshot = self.gather.cluster_on_request(summary, request.settings, trigger.plans)
        stored = StoredSnapshot(snapshot, np.array([request.row_count]), get_plan(trigger.plans))
        self._directory.write_table(get_response_name(request.file_name), snapshot_to_table(stored))


def _describe_changes(first_spec: Spec, changes: Sequence[PlanChange]) -> pa.Table:
    records = []
    for change in changes:
        spec = apply_plan(first_spec, change.plan)
        sizes = [(f.name, spec.grid.axes[f.axes.start].width) for f in spec.roles.features]
        values = [change.reason, spec.columns, sizes, change.plan]
        records.append(dict(zip(PLANS_SCHEMA.names, values, strict=True)))
    return pa.Table.from_pylist(records, PLANS_SCHEMA)
