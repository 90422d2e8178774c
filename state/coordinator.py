"""Turns the readers' progress into triggers, and counts the rows."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from driftgrid.analysis.totals import add_totals, get_totals_width
from driftgrid.arrays import Floats
from driftgrid.config.spec import Spec
from driftgrid.grid.timeline import MAX_TICK, Timeline
from driftgrid.state.held_rows import (
    HeldRowBuffer,
    HeldRows,
    HoldState,
    ReleaseConditions,
    ReleasedRows,
)
from driftgrid.state.messages import (
    BatchMetadata,
    ClusteringRequest,
    SnapshotCounts,
    Trigger,
    TriggerKind,
)
from driftgrid.state.plans import (
    PlanChange,
    apply_plan,
    convert_totals,
    drop_past_changes,
    get_plan,
    list_initial_changes,
)
from driftgrid.state.row_quality import RowQuality
from driftgrid.state.scheduler import ScheduleState, SnapshotScheduler
from driftgrid.state.serialization import Record
from driftgrid.state.spools import PendingSpool, SpoolRange
from driftgrid.state.time_range import TimeRange
from driftgrid.state.watermarks import WatermarkState, WatermarkTracker


class CoordinatorState(Record, tag="coordinator"):
    """Rows are pending, by period, until a snapshot publishes them."""

    totals: Floats  # of the published rows
    schedule: ScheduleState
    watermarks: WatermarkState
    next_sequence_number: int = 0
    read_count: int = 0
    rejected_count: int = 0
    published_rejected_count: int = 0
    late_count: int = 0
    snapshot_count: int = 0
    max_time: float = -math.inf
    forwarded_requests: list[str] = msgspec.field(default_factory=list)
    pending_totals: dict[int, Floats] = msgspec.field(default_factory=dict)
    pending_rejected_counts: dict[int, int] = msgspec.field(default_factory=dict)
    spools: list[PendingSpool] = msgspec.field(default_factory=list)
    # The current plan and the later ones. All totals have the columns of the last.
    plans: list[PlanChange] = msgspec.field(default_factory=list)
    quality: RowQuality = msgspec.field(default_factory=RowQuality)
    hold: HoldState = msgspec.field(default_factory=HoldState)

    @property
    def pending_count(self) -> int:
        """Accepted rows that no snapshot holds yet, and held rows."""
        return self.read_count - self.rejected_count - int(self.totals[0])


class Coordinator:
    def __init__(
        self,
        spec: Spec,
        watermark_tracker: WatermarkTracker[Any, Any],
        initial_time: float = -math.inf,
        time_range: TimeRange | None = None,
        *,
        is_bounded: bool = False,
    ) -> None:
        """`initial_time` and `time_range` are those of the run's `Manifest`."""
        self._watermark_tracker, self._max_ahead = watermark_tracker, spec.max_ahead
        self._timeline = Timeline(spec)
        self._writes_labels, self._labels_at_once = spec.labels, spec.label_at_once
        self._scores_at_once = spec.label_at_once or bool(spec.alert_rate and not is_bounded)
        self._pending_periods: list[int] = []  # a heap of the keys of `state.pending_totals`
        self._scheduler = SnapshotScheduler(self._timeline, self._get_first_pending_period)
        totals = np.zeros(get_totals_width(len(spec.roles.scalars)))
        watermarks, plans = watermark_tracker.snapshot_state(), list_initial_changes(spec)
        self.state = CoordinatorState(totals, self._scheduler.state, watermarks, plans=plans)
        self.held_rows = HeldRowBuffer(spec, self.state.hold)
        self.state.hold.time = self._initial_time = initial_time
        if time_range is not None:
            self.state.schedule.closed_tick = self._timeline.to_tick(time_range.start) - 1
        self.get_roles = lru_cache(maxsize=4)(lambda plan: apply_plan(spec, plan).roles)

    def add_plan_change(self, change: PlanChange) -> None:
        state = self.state
        roles = self.get_roles(get_plan(state.plans)), self.get_roles(change.plan)
        state.plans.append(change)
        state.totals = convert_totals(state.totals, *roles)
        for period, totals in state.pending_totals.items():
            state.pending_totals[period] = convert_totals(totals, *roles)

    def get_next_snapshot_time(self) -> float | None:
        tick = self._scheduler.get_next_snapshot_tick()
        return None if tick >= MAX_TICK else self._timeline.get_tick_end(tick)

    def record_batches(self, batches: Sequence[BatchMetadata], held: HeldRows | None = None) -> int:
        """Count batches whose aggregates were sent to the shards. Return their row offset."""
        row_offset = 0 if batches[0].has_row_numbers else self.state.read_count
        for batch in batches:
            self._record_batch(batch, row_offset)
        if held is not None:
            self.held_rows.add_rows(held._replace(row_numbers=held.row_numbers + row_offset))
        return row_offset

    def release_rows(self, conditions: ReleaseConditions) -> list[ReleasedRows]:
        """The caller records a batch for each of the results before it advances the watermark."""
        released = self.held_rows.release_rows(conditions)
        for rows, is_ahead, _ in released:
            for partition, row_count in Counter(rows.partitions[~is_ahead].tolist()).items():
                time = self.state.hold.tallies[partition].time
                self._watermark_tracker.advance_time(partition, time, row_count)
        return released

    def advance_watermark(self) -> Iterator[Trigger]:
        """Close the ticks that can get no more rows."""
        state = self.state
        watermark = min(self._watermark_tracker.get_watermark(), state.max_time)
        if watermark > -math.inf:
            yield from self._close_ticks_before(watermark)
        if (trigger := self.release_open_rows()) is not None:
            yield trigger

    def release_open_rows(self) -> Trigger | None:
        """Score the rows that no snapshot can precede but the latest, without awaiting the next."""
        state = self.state
        if not (self._scores_at_once and state.snapshot_count):
            return None
        open_period = self._timeline.get_snapshot_tick(state.schedule.closed_tick + 1)
        ranges = self._release_spools(MAX_TICK if self._labels_at_once else -MAX_TICK, open_period)
        if not ranges:
            return None
        return self._create_trigger("label", state.max_time, spool_ranges=ranges)

    def forward_request(self, file_name: str, settings: dict[str, Any]) -> Trigger:
        state = self.state
        state.forwarded_requests.append(file_name)
        row_count = state.read_count - state.rejected_count - state.hold.row_count
        request = ClusteringRequest(file_name, settings, row_count)
        # Rows of a partition that was later found to be ahead wait for their time.
        max_time = state.hold.time + self._max_ahead if state.hold.tallies else math.inf
        return self._create_trigger("request", min(state.max_time, max_time), request=request)

    def finish_input(self) -> Iterator[Trigger]:
        """End a bounded input with a snapshot at the time of its last row."""
        if self._pending_periods:
            yield from self._close_ticks_before(self.state.max_time)
            yield self._create_snapshot_trigger("final", self.state.max_time, MAX_TICK)

    def snapshot_state(self) -> CoordinatorState:
        self.state.watermarks = self._watermark_tracker.snapshot_state()
        return self.state

    def restore_state(self, state: CoordinatorState) -> None:
        self.state, self._scheduler.state = state, state.schedule
        self._pending_periods, self.held_rows.state = sorted(state.pending_totals), state.hold
        if not state.hold.tallies:
            state.hold.time = max(state.max_time, self._initial_time)
        self._watermark_tracker.restore_state(state.watermarks)

    def _get_first_pending_period(self) -> int:
        return self._pending_periods[0] if self._pending_periods else MAX_TICK

    def _record_batch(self, batch: BatchMetadata, row_offset: int) -> None:
        state, previous_late_count = self.state, self.state.late_count
        self._watermark_tracker.record_progress(batch.progress)
        self.held_rows.record_votes(batch.votes, row_offset)
        state.read_count += batch.row_count
        state.max_time = max(state.max_time, batch.max_time)
        roles = self.get_roles(batch.plan), self.get_roles(get_plan(state.plans))
        for period, totals in zip(batch.periods.tolist(), batch.totals, strict=True):
            totals = convert_totals(totals, *roles)
            if period not in state.pending_totals:
                heapq.heappush(self._pending_periods, period)
            state.pending_totals[period] = add_totals(state.pending_totals.get(period), totals)
            if period <= state.schedule.last_snapshot_tick:
                state.late_count += int(totals[0])
        rejected_counts = state.pending_rejected_counts
        for period, count in batch.rejected_counts:
            rejected_counts[period] = rejected_counts.get(period, 0) + count
            state.rejected_count += count
        state.quality.record_batch(batch, state.late_count - previous_late_count, roles[0])
        if batch.spool_name is not None:
            labeled_count = 0 if self._writes_labels else len(batch.periods)
            spool = PendingSpool(batch.spool_name, row_offset, batch.periods, labeled_count)
            state.spools.append(spool)

    def _close_ticks_before(self, time: float) -> Iterator[Trigger]:
        last_tick = self._timeline.to_tick(time) - 1
        for tick in self._scheduler.advance_to(last_tick):
            yield self._create_snapshot_trigger("snapshot", self._timeline.get_tick_end(tick), tick)
        if last_tick > self.state.schedule.closed_tick:
            self.state.schedule.closed_tick = last_tick
            yield self._create_trigger("close", self._timeline.get_tick_end(last_tick))

    def _create_snapshot_trigger(self, kind: TriggerKind, time: float, last_period: int) -> Trigger:
        """Move the pending rows up to `last_period` into the totals."""
        state = self.state
        while self._pending_periods and self._pending_periods[0] <= last_period:
            period = heapq.heappop(self._pending_periods)
            state.totals = add_totals(state.totals, state.pending_totals.pop(period))
        for period in [p for p in state.pending_rejected_counts if p <= last_period]:
            state.published_rejected_count += state.pending_rejected_counts.pop(period)
        state.snapshot_count += 1
        roles = self.get_roles(get_plan(state.plans)), self.get_roles(get_plan(state.plans, time))
        counts = SnapshotCounts(
            convert_totals(state.totals, *roles), state.published_rejected_count
        )
        spool_ranges = self._release_spools(last_period, last_period)
        trigger = self._create_trigger(kind, time, counts=counts, spool_ranges=spool_ranges)
        state.plans = drop_past_changes(state.plans, time)
        return trigger

    def _release_spools(self, last_labeled: int, last_scored: int) -> list[SpoolRange]:
        """Return the spooled rows that are due, given the last period for each purpose."""
        spools = self.state.spools
        ranges = [r for spool in spools for r in spool.release_ranges(last_labeled, last_scored)]
        self.state.spools = [spool for spool in spools if not spool.is_complete]
        return sorted(ranges)

    def _create_trigger(self, kind: TriggerKind, time: float, **fields: Any) -> Trigger:
        state = self.state
        number, tick = state.next_sequence_number, state.schedule.closed_tick
        state.next_sequence_number += kind != "label"
        plans = [change for change in state.plans if change.start < time]
        return Trigger(number, kind, tick, time, state.snapshot_count, plans=plans, **fields)
