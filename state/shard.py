"""One shard's cells and sample, and how they change as ticks close."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from driftgrid.analysis.rebinning import Rebinner, get_max_part_count
from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.grid.cell_limit import coarsen_to_fit, refine_if_sparse
from driftgrid.grid.cells import coarsen_cells, filter_category_names, merge_cells
from driftgrid.grid.summary import ShardSummary
from driftgrid.grid.timeline import MAX_TICK
from driftgrid.grid.weighted_sample import create_pseudo_rows
from driftgrid.methods.base import Method, TimestampedCells
from driftgrid.state.messages import Trigger
from driftgrid.state.pending_buffer import PendingBuffer
from driftgrid.state.plans import PlanChange, get_plan_method, select_due_changes
from driftgrid.state.shard_sample import (
    PlannedSample,
    convert_sample,
    expire_sample,
    merge_planned_samples,
    split_aggregates,
)


class ShardState(NamedTuple):
    summary: ShardSummary
    time: float  # the end of the last tick that changed the cells
    plan: str = ""
    sample: PlannedSample | None = None  # which `summary` lacks
    is_unsampled: bool = False  # whether format 1 stored it, so that no sample covers its cells


class Shard:
    def __init__(self, method: Method, pending: PendingBuffer) -> None:
        self.pending = pending
        self.state = ShardState(ShardSummary(method.create_empty_cells(), 0, {}), -math.inf)
        self._method = method
        self._max_cells = max(method.spec.max_cells // method.spec.shards, 2)

    def apply_trigger(self, trigger: Trigger) -> ShardSummary | None:
        """Return the shard's cells, if the trigger needs them."""
        match trigger.kind:
            case "close":
                self.close_ticks(trigger.tick, trigger.sequence_number, trigger.plans)
            case "snapshot":
                self.close_ticks(
                    trigger.tick, trigger.sequence_number, trigger.plans, is_snapshot=True
                )
                sample = expire_sample(self._method, self.state.sample, trigger.time)
                self.state = self.state._replace(sample=sample)
                return self._attach_sample(self.state, sample)
            case "final" | "request":
                return self.preview_summary(trigger.time, trigger.sequence_number, trigger.plans)
        return None

    def close_ticks(
        self,
        last_tick: int,
        sequence_number: int = 0,
        plans: Sequence[PlanChange] = (),
        *,
        is_snapshot: bool = False,
    ) -> None:
        """Add the pending aggregates up to `last_tick` to the cells.

        The cells change only at ticks with aggregates and at snapshots. How often this is called
        depends on timing, so it must not affect the result.
        """
        get_tick_end = self._method.timeline.get_tick_end
        late: list[PartialAggregate] = []
        sample = self._get_sample()
        for tick, arrivals in self.pending.pop_ticks(last_tick, sequence_number):
            aggregates, samples = split_aggregates(self._method, arrivals)
            sample = merge_planned_samples(self._method, sample, samples)
            if not aggregates or get_tick_end(tick) <= self.state.time:
                late += aggregates
            else:
                self._advance_time([*late, *aggregates], get_tick_end(tick), plans)
                late = []
        if late or (is_snapshot and self.state.time < get_tick_end(last_tick)):
            self._advance_time(late, max(self.state.time, get_tick_end(last_tick)), plans)
        if sample is not self.state.sample:
            self.state = self.state._replace(sample=sample, is_unsampled=False)

    def preview_summary(
        self, time: float, sequence_number: int = 0, plans: Sequence[PlanChange] = ()
    ) -> ShardSummary:
        """The cells as they would be at `time`, including the open ticks. Nothing changes."""
        last_tick = self._method.timeline.to_tick(time) if time > -math.inf else MAX_TICK
        arrivals = (a for a in self.pending.peek_ticks(sequence_number) if a.ticks[0] <= last_tick)
        aggregates, samples = split_aggregates(self._method, arrivals)
        sample = merge_planned_samples(self._method, self._get_sample(), samples)
        return self._attach_sample(self._compute_state(aggregates, time, plans), sample)

    def _get_sample(self) -> PlannedSample | None:
        (cells, _, names, _), time, plan, sample, is_unsampled = self.state
        if is_unsampled and cells.size:
            return PlannedSample(create_pseudo_rows(self._method.spec, cells, names, time), plan)
        return sample

    def _attach_sample(self, state: ShardState, sample: PlannedSample | None) -> ShardSummary:
        if sample is None:
            return state.summary
        return state.summary._replace(sample=convert_sample(self._method, sample, state.plan))

    def _advance_time(
        self, aggregates: list[PartialAggregate], time: float, plans: Sequence[PlanChange]
    ) -> None:
        (cells, level, names, _), _, plan, *_ = self._compute_state(aggregates, time, plans)
        if level == self.state.summary.level and self._method.timeline.decays:
            grid = get_plan_method(self._method, plan).grid
            cells, level = refine_if_sparse(cells, level, self._max_cells, grid)
        self.state = ShardState(ShardSummary(cells, level, names), time, plan)

    def _compute_state(
        self, aggregates: Iterable[PartialAggregate], time: float, plans: Sequence[PlanChange]
    ) -> ShardState:
        state = self.state
        for change in select_due_changes(plans, state.plan, state.time, time):
            # Aggregates join the cells of their own plan first, so batching cannot affect division.
            aggregates = [*aggregates]
            if own := [aggregate for aggregate in aggregates if aggregate.plan == state.plan]:
                state = self._merge_aggregates(state, own, time, plans)
            aggregates = [aggregate for aggregate in aggregates if aggregate.plan != state.plan]
            cells, _, names, _ = self._rebin_cells(state.summary, state.plan, change.plan, plans)
            summary = ShardSummary(merge_cells([cells], [1.0]), 0, names)
            state = ShardState(summary, state.time, change.plan)
        return self._merge_aggregates(state, aggregates, time, plans)

    def _merge_aggregates(
        self,
        state: ShardState,
        aggregates: Iterable[PartialAggregate],
        time: float,
        plans: Sequence[PlanChange],
    ) -> ShardState:
        method, (cells, level, names, _) = get_plan_method(self._method, state.plan), state.summary
        names, updates = dict(names), []
        for aggregate in aggregates:
            arrival = ShardSummary(aggregate.cells, 0, aggregate.names)
            if aggregate.plan != state.plan:
                arrival = self._rebin_cells(arrival, aggregate.plan, state.plan, plans)
            names.update(arrival.names)
            tick_end = method.timeline.get_tick_end(int(aggregate.ticks[0]))
            updates.append(TimestampedCells(coarsen_cells(arrival.cells, 0, level), tick_end))
        cells = method.update_cells(TimestampedCells(cells, state.time), updates, time)
        cells, level = coarsen_to_fit(cells, level, self._max_cells)
        summary = ShardSummary(cells, level, filter_category_names(names, cells))
        return ShardState(summary, time, state.plan)

    def _rebin_cells(
        self, summary: ShardSummary, old_plan: str, plan: str, plans: Sequence[PlanChange]
    ) -> ShardSummary:
        """Keys may repeat in the result."""
        old_method, method = (get_plan_method(self._method, key) for key in (old_plan, plan))
        donors = next((change.donors for change in plans if change.plan == plan), None)
        rebinner = Rebinner(old_method.spec, method.spec, donors)
        max_part_count = get_max_part_count(self._max_cells) if method.has_grid_cells else 0
        cells, _ = rebinner.rebin_cells(summary.cells, summary.level, max_part_count)
        method_state = method.rescale_state(cells.method_state, rebinner.compute_length_factors())
        keys = cells.keys if method.has_grid_cells else summary.cells.keys
        cells = cells._replace(keys=keys, method_state=method_state)
        return ShardSummary(cells, 0, rebinner.convert_names(summary.names))
