"""Planning again beside the coordinator of an unbounded run, on either engine."""

import math
from collections.abc import Sequence

import numpy as np

from driftgrid.features.conversion import convert_rows
from driftgrid.features.rows import concat_rows
from driftgrid.grid.row_sample import RowOrigins
from driftgrid.pipeline.added_columns import complete_added_columns
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.published_plans import PlanFile, PublishedPlans
from driftgrid.pipeline.reader import Reader
from driftgrid.pipeline.validation import RowValidator
from driftgrid.planning.replanning import Replanner, ReplannerState
from driftgrid.state.arrow_ipc import deserialize_table
from driftgrid.state.coordinator import Coordinator
from driftgrid.state.messages import BatchMetadata, DeferredRows, Probe
from driftgrid.state.plans import ShardAggregates
from driftgrid.state.serialization import deserialize

# Only deferred rows are divided into windows here, so short ones cost little.
_MAX_WINDOW_SIZE = 2048


class JobReplanner:
    def __init__(self, job: Job, coordinator: Coordinator, state: ReplannerState | None) -> None:
        """Without a `state` from a checkpoint, this starts from that of the job's first plan."""
        assert job.replanner_state is not None
        state = state or deserialize(job.replanner_state, ReplannerState)
        self._coordinator = coordinator
        self._reader, self._file = Reader(job), PlanFile(job.directory)
        self._replanner = Replanner(
            job.spec, state, coordinator.add_plan_change, _MAX_WINDOW_SIZE, job.source.time_column
        )
        self._publish_plans()

    def process_batches(
        self, batches: list[BatchMetadata], probes: Sequence[Probe], deferred: DeferredRows | None
    ) -> ShardAggregates:
        """Call this before the coordinator records `batches`. Return the deferred aggregates.

        The `deferred` rows are those of the last batch, whose totals are replaced.
        """
        replanner, aggregates = self._replanner, ShardAggregates()
        for rows, row_count, plan in probes:
            rows = convert_rows(rows, self._coordinator.get_roles(plan), replanner.spec.roles)
            replanner.detector.add_fitting_probe(rows, row_count)
        if deferred is not None:
            max_time = max([-math.inf, *(batch.max_time for batch in batches[:-1])])
            aggregates = self._process_deferred(batches[-1], deferred, max_time)
        self._publish_plans()
        return aggregates

    def snapshot_state(self) -> ReplannerState:
        return self._replanner.snapshot_state()

    def _process_deferred(
        self, batch: BatchMetadata, deferred: DeferredRows, max_time: float
    ) -> ShardAggregates:
        replanner, state = self._replanner, self._coordinator.state
        max_time, start, parts = max(max_time, state.max_time), 0, []
        table = deserialize_table(deferred.table)
        for part in replanner.split_table(table, state.read_count, lambda: max_time):  # noqa: B023
            spec, indices = replanner.spec, slice(start, start + len(part))
            validator, part = RowValidator(spec.roles, None), complete_added_columns(spec, part)
            rows = validator.convert_rows(part, deferred.row_numbers[indices])[0]
            rows = rows._replace(times=deferred.times[indices])
            rows.numbers[np.isinf(rows.numbers)] = np.nan  # in a column that the reader ignored
            replanner.add_rows(rows, max_time)
            max_time, start = max(max_time, float(rows.times.max())), indices.stop
            parts.append((rows, spec.roles))
        roles = replanner.spec.roles
        rows = concat_rows([convert_rows(rows, part_roles, roles) for rows, part_roles in parts])
        row_numbers = deferred.row_numbers if batch.has_row_numbers else None
        origins = RowOrigins.from_table(table, replanner.spec.keep, row_numbers)
        aggregates, batch.totals = self._reader.aggregate_deferred(rows, origins, state.plans)
        batch.plan = replanner.plan
        return aggregates

    def _publish_plans(self) -> None:
        state, replanner = self._coordinator.state, self._replanner
        plans = PublishedPlans(
            [change._replace(donors=None) for change in state.plans],
            replanner.detector.reference,
            replanner.collector.list_ignored_columns(state.read_count),
        )
        self._file.write_plans(plans)
