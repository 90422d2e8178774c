"""The first stage: from a source's task to aggregates for the shards and batch metadata."""

import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.analysis.totals import find_period_runs, sum_totals_by_period
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import Roles
from driftgrid.features.rows import Rows
from driftgrid.formats.batch import Batch
from driftgrid.formats.buffers import combine_chunks, to_ints
from driftgrid.grid.keys import find_distinct_ticks
from driftgrid.grid.row_sample import RowOrigins, drop_unused_names
from driftgrid.grid.spacings import (
    PROBE_SIZE,
    compare_spacings,
    measure_spacings,
    select_probe_indices,
)
from driftgrid.grid.timeline import MAX_TICK
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.added_columns import (
    KeyPaths,
    add_untyped_columns,
    attach_key_paths,
    complete_added_columns,
    drop_overlapping_columns,
    read_key_paths,
)
from driftgrid.pipeline.batch_quality import count_missing_values, count_rejection_reasons
from driftgrid.pipeline.combiner import AggregatedBatch, combine_batches
from driftgrid.pipeline.future_timestamps import (
    FutureTimestampFilter,
    ScreenedBatch,
    limit_times,
    read_released_rows,
)
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.published_plans import PlanFile, PublishedPlans
from driftgrid.pipeline.spool import write_spool
from driftgrid.pipeline.validation import RowValidator, ValidatedBatch
from driftgrid.sources.base import SourceBatch
from driftgrid.state.arrow_ipc import deserialize_table, serialize_table
from driftgrid.state.held_rows import ReleasedRows
from driftgrid.state.messages import BatchMetadata, DeferredRows, Probe
from driftgrid.state.plans import (
    PlanChange,
    ShardAggregates,
    aggregate_by_plan,
    apply_plan,
    get_plan,
    get_plan_method,
    list_initial_changes,
)
from driftgrid.state.votes import limit_progress
from driftgrid.storage.status import read_status

# Each block of this many rows is compared with the plan.
_BLOCK_SIZE = 1 << 16


class Reader:
    """On an unbounded input, a batch that may need a new plan is deferred to the coordinator."""

    def __init__(self, job: Job) -> None:
        self._job = job
        spec, source = job.spec, job.source
        self._method = create_method(spec)
        self._initial_changes = list_initial_changes(spec)
        self._plan_file = None if job.replanner_state is None else PlanFile(job.directory)
        self._get_spec = lru_cache(maxsize=2)(partial(apply_plan, spec))
        self._future_filter = None
        if not source.is_replayable and spec.time_kind != "row":
            self._future_filter = FutureTimestampFilter(spec, {})

    def read_task(self, task: Any) -> Iterator[AggregatedBatch]:
        job, (changes, published) = self._job, self._read_plans()
        spec, time_column = self._get_spec(get_plan(changes)), job.source.time_column
        names = dict.fromkeys([*RowValidator.from_spec(spec, time_column).columns, *spec.keep])
        new_columns: KeyPaths = {}
        if self._plan_file is not None and "columns" in spec.adapt:
            ignored = {*names, *(published.ignored_columns if published else spec.input["columns"])}
            key_paths = job.source.find_task_columns(task)
            new_columns = drop_overlapping_columns(
                spec, {name: path for name, path in key_paths.items() if name not in ignored}
            )
        if new_columns:
            spec = add_untyped_columns(spec, new_columns)
        source = job.source if spec.input == job.spec.input else replace(job, spec=spec).source
        columns = [name for name in (*names, *new_columns) if name != time_column]
        batches = (self._read_batch(b, new_columns) for b in source.read_task(task, columns))
        method = self._method
        return combine_batches(method, batches) if method.has_additive_aggregates else batches

    def read_released_rows(self, released: ReleasedRows) -> AggregatedBatch:
        """The result counts no rows as read, since the batch that held them did."""
        plans = self._read_plans()
        validated = read_released_rows(
            self._job.spec, released, partial(self._validate_batch, plans[0])
        )
        aggregated = self._aggregate_rows(validated, read_key_paths(validated.batch.table), *plans)
        rejected, held = aggregated.rejected, released.rows
        if len(rejected):  # a dead letter says where its record is
            indices = pc.index_in(rejected["row"], pa.array(held.row_numbers))
            table = deserialize_table(held.table)
            for name in self._job.source.metadata_columns:
                rejected = rejected.append_column(name, table[name].take(indices))
        return aggregated._replace(rejected=rejected)

    def aggregate_deferred(
        self, rows: Rows, origins: RowOrigins, changes: Sequence[PlanChange]
    ) -> tuple[ShardAggregates, Floats]:
        """Also return a totals vector for each period. `rows` have the latest plan's columns."""
        ticks, roles = (
            self._method.timeline.to_ticks(rows.times),
            self._get_spec(get_plan(changes)).roles,
        )
        totals = self._sum_totals(rows, roles, *self._find_periods(ticks))
        return aggregate_by_plan(self._method, changes, rows, ticks, origins), totals

    def _read_plans(self) -> tuple[list[PlanChange], PublishedPlans | None]:
        published = self._plan_file.read_plans() if self._plan_file else None
        return published.changes if published else self._initial_changes, published

    def _read_batch(self, source_batch: SourceBatch, new_columns: KeyPaths) -> AggregatedBatch:
        plans, batch = self._read_plans(), source_batch.batch
        if new_columns:
            batch = batch._replace(table=attach_key_paths(batch.table, new_columns))
        validated, votes, held = self._screen_batch(self._validate_batch(plans[0], batch))
        aggregated = self._aggregate_rows(
            validated, new_columns, *plans, source_batch.has_row_numbers
        )
        metadata = aggregated.metadata[0]
        progress = source_batch.get_progress(validated.batch.rows, validated.rows.times)
        metadata.progress = [limit_progress(report, votes) for report in progress]
        metadata.has_row_numbers, metadata.row_count = source_batch.has_row_numbers, batch.size
        metadata.votes = votes
        return aggregated._replace(held=held)

    def _validate_batch(self, changes: list[PlanChange], batch: Batch) -> ValidatedBatch:
        spec = self._get_spec(get_plan(changes))
        batch = batch._replace(table=complete_added_columns(spec, batch.table))
        return RowValidator.from_spec(spec, self._job.source.time_column).validate_batch(batch)

    def _screen_batch(self, validated: ValidatedBatch) -> ScreenedBatch:
        job, column = self._job, self._job.source.partition_column
        if self._future_filter is None:
            validated = limit_times(job.spec, validated, job.manifest.time_range)
            return ScreenedBatch(validated, [], None)
        status = read_status(job.directory)
        stream_time = status.get("stream_time", job.manifest.initial_time)
        partitions = (
            None if column is None else to_ints(combine_chunks(validated.batch.table[column]))
        )
        return self._future_filter.screen_batch(
            validated, stream_time, partitions, status.get("ahead", ())
        )

    def _aggregate_rows(
        self,
        validated: ValidatedBatch,
        new_columns: KeyPaths,
        changes: list[PlanChange],
        published: PublishedPlans | None,
        has_row_numbers: bool = True,
    ) -> AggregatedBatch:
        (rows, batch), source = validated, self._job.source
        ticks = self._method.timeline.to_ticks(rows.times)
        metadata = self._describe_batch(validated, ticks, get_plan(changes))
        if not rows.size:
            return AggregatedBatch([metadata], [], batch.rejected)
        probes: list[Probe] = []
        if published is not None:
            names = new_columns.keys() - published.ignored_columns
            if all(batch.table[name].null_count == rows.size for name in names):
                probes = self._probe_rows(rows.drop_weightless(), published)
        if probes or self._plan_file is None:
            row_numbers = batch.rows if has_row_numbers else None
            origins = RowOrigins.from_table(batch.table, self._job.spec.keep, row_numbers)
            aggregates = aggregate_by_plan(self._method, changes, rows, ticks, origins)
            return AggregatedBatch([metadata], aggregates, batch.rejected, probes)
        unused = {*source.metadata_columns, *([source.time_column] if self._job.spec.time else [])}
        unused.difference_update(self._job.spec.keep)
        table = batch.table.select([n for n in batch.table.column_names if n not in unused])
        table = attach_key_paths(table, new_columns)
        deferred = DeferredRows(serialize_table(table), batch.rows, rows.times)
        return AggregatedBatch([metadata], [], batch.rejected, [], deferred)

    def _probe_rows(self, rows: Rows, published: PublishedPlans) -> list[Probe]:
        """Return a probe of each block of `rows`, or none if any does not suit the latest plan."""
        if rows.size < PROBE_SIZE:
            return []
        plan = get_plan(published.changes)
        start_time = published.changes[-1].start if published.changes else -math.inf
        grid, probes = get_plan_method(self._method, plan).grid, []
        edges = np.linspace(0, rows.size, -(-rows.size // _BLOCK_SIZE) + 1).astype(int).tolist()
        for start, stop in pairwise(edges):
            probe = drop_unused_names(rows.take(start + select_probe_indices(stop - start)))
            directions = compare_spacings(measure_spacings(grid, probe), published.reference)
            if directions.any() and probe.times.max() > start_time:
                return []
            probes.append(Probe(probe, stop - start, plan))
        return probes

    def _describe_batch(self, validated: ValidatedBatch, ticks: Ints, plan: str) -> BatchMetadata:
        """This also spools the rows that are to be scored. It reports no progress."""
        (rows, batch), job = validated, self._job
        run_edges, periods, period_indices = self._find_periods(ticks)
        spool_name = None
        if job.spec.scores_rows and rows.size:
            spool_name = f"{batch.rows[0]:015}" if job.source.is_replayable else uuid.uuid4().hex
            write_spool(job.directory, spool_name, batch, run_edges, period_indices)
        roles = self._get_spec(plan).roles
        return BatchMetadata(
            progress=[],
            has_row_numbers=True,
            row_count=0,
            max_time=float(rows.times.max(initial=-math.inf)),
            periods=periods,
            totals=self._sum_totals(rows, roles, run_edges, periods, period_indices),
            rejected_counts=self._count_by_period(to_ints(combine_chunks(batch.rejected["row"]))),
            spool_name=spool_name,
            plan=plan,
            rejection_reasons=count_rejection_reasons(batch.rejected),
            missing_counts=count_missing_values(validated, self._get_spec(plan)),
        )

    def _find_periods(self, ticks: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the edges of each period's runs, the periods, and each run's index in those."""
        edges, periods = find_period_runs(ticks, self._method.timeline.period, MAX_TICK)
        return edges, *find_distinct_ticks(periods)

    @staticmethod
    def _sum_totals(
        rows: Rows, roles: Roles, run_edges: Ints, periods: Ints, period_indices: Ints
    ) -> Floats:
        scalars = rows.numbers[: len(roles.scalars)]
        return sum_totals_by_period(scalars, run_edges, period_indices, len(periods))

    def _count_by_period(self, rejected_rows: Ints) -> list[tuple[int, int]]:
        """A rejected row has a time only where that is its row number.

        Otherwise it counts in the last snapshot of a bounded input, or the next of another.
        """
        if not len(rejected_rows):
            return []
        if self._job.spec.time_kind != "row":
            return [(MAX_TICK if self._job.source.is_bounded else -MAX_TICK, len(rejected_rows))]
        timeline = self._method.timeline
        ticks = timeline.to_ticks(np.add(rejected_rows, 1, dtype=np.float64))
        run_edges, run_periods = find_period_runs(ticks, timeline.period, MAX_TICK)
        return [*zip(run_periods.tolist(), np.diff(run_edges).tolist(), strict=True)]
