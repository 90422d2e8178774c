"""A model that learns rows as they arrive, and is clustered whenever it is queried."""

import logging
import math
from typing import Any, Self

import msgspec
import numpy as np

from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.outlier_scores import OutlierScorer, fit_outlier_model
from driftgrid.analysis.snapshot import Snapshot
from driftgrid.config.spec import Spec
from driftgrid.estimator.event_filter import EventFilter
from driftgrid.estimator.sample_buffer import SampleBuffer, SampleBufferState
from driftgrid.features.rows import Rows, concat_rows
from driftgrid.grid.kept_values import take_kept_values
from driftgrid.grid.row_sample import RowOrigins, concat_origins
from driftgrid.grid.summary import GridSummary, merge_shard_summaries
from driftgrid.grid.weighted_sample import create_pseudo_rows
from driftgrid.methods.registry import create_method
from driftgrid.planning.replanning import Replanner, ReplannerState
from driftgrid.state.gather import Gather, GatherState
from driftgrid.state.plans import (
    PlanChange,
    aggregate_by_plan,
    apply_plan,
    get_plan,
    list_initial_changes,
)
from driftgrid.state.scheduler import SnapshotScheduler
from driftgrid.state.shard_set import ShardSet, StoredShard

_LOGGER = logging.getLogger(__name__)
# Small batches are buffered to amortize the fixed cost of aggregating, and large ones are sliced
# to fit the CPU cache.
_MIN_BATCH_ROWS = 1 << 15
_MAX_BATCH_ROWS = 1 << 17
_MAX_BATCH_VALUES = 1 << 24
# Each window of the scale detector costs as much as learning a few thousand narrow rows.
_MAX_WINDOW_SIZE = 1 << 16
_NO_ORIGINS = RowOrigins()


class OnlineModelState(msgspec.Struct):
    spec: dict[str, Any]
    row_count: int
    clustered_row_count: int
    min_time: float
    max_time: float
    shards: list[StoredShard]
    gather: GatherState
    scheduled_gather: GatherState | None
    plans: list[PlanChange] = msgspec.field(default_factory=list)
    replanner: ReplannerState | None = None
    event_filter: EventFilter = msgspec.field(default_factory=EventFilter)
    start_time: float = -math.inf
    sample: SampleBufferState | None = None  # None in format 1


class OnlineModel:
    def __init__(
        self,
        spec: Spec,
        replanner_state: ReplannerState | None = None,
        start_time: float = -math.inf,
    ) -> None:
        """Without a `replanner_state`, the only plans are those that `spec` holds.

        Rows before `start_time` do not lower `min_time`.
        """
        self._start_time = start_time
        self._first_spec, self._plans = spec, list_initial_changes(spec)
        self._spec_cache = "", spec
        self.replanner = None
        if replanner_state is not None:
            self.replanner = Replanner(
                spec, replanner_state, self._add_plan_change, _MAX_WINDOW_SIZE
            )
        self.gather = Gather(spec)
        self.event_filter = EventFilter()
        self.row_count = 0
        self.min_time, self.max_time = math.inf, -math.inf
        self._clustered_row_count = 0  # as of the latest snapshot
        self._method = method = create_method(spec)
        self._shards = ShardSet(method)
        # An incremental method continues from scheduled snapshots, so that queries cannot bias it.
        self._scheduled_gather = Gather(spec) if method.is_incremental else None
        self._scheduler = SnapshotScheduler(
            method.timeline, self._shards.get_first_pending_tick, skips_empty_periods=True
        )
        self._sample = SampleBuffer(method, spec.alert_rate)
        self._buffer: list[tuple[Rows, RowOrigins]] = []
        self._buffered_row_count = 0
        self._labeler: Labeler | None = None
        # Each is cached with the row count that it covers.
        self._summary_cache: tuple[int, GridSummary] | None = None
        self._scorer_cache: tuple[int, OutlierScorer] | None = None

    @property
    def spec(self) -> Spec:
        """The plan of the current snapshot."""
        self._flush_buffer(closes_ticks=True)
        if (plan := get_plan(self._plans, self.max_time)) != self._spec_cache[0]:
            self._spec_cache = plan, apply_plan(self._first_spec, plan)
        return self._spec_cache[1]

    @property
    def input_spec(self) -> Spec:
        """A spec with the columns that `learn_rows` takes."""
        return self._first_spec if self.replanner is None else self.replanner.spec

    @property
    def sample_capacity(self) -> int:
        """The `capacity` up to which `get_sample` can use a snapshot of this model."""
        return self._sample.capacity

    def flush_rows(self) -> float:
        """Aggregate the buffered rows. Return the maximum time of all rows."""
        self._flush_buffer(closes_ticks=True)
        return self.max_time

    def learn_rows(
        self, rows: Rows, origins: RowOrigins = _NO_ORIGINS, *, complete: bool = False
    ) -> None:
        """No tick closes before the end of a `complete` input, so its order cannot matter."""
        self.row_count += rows.size
        self._buffered_row_count += rows.size
        if self._buffered_row_count < _limit_row_count(_MIN_BATCH_ROWS, rows):
            # The arrays may be views of the caller's.
            if origins.kept is not None:
                origins = origins._replace(
                    kept=take_kept_values(origins.kept, np.arange(rows.size))
                )
            self._buffer.append((rows._replace(numbers=rows.numbers.copy()), origins))
            return
        self._buffer.append((rows, origins))
        self._flush_buffer(closes_ticks=not complete or self._first_spec.time is None)

    def get_snapshot(self) -> Snapshot:
        """The clusters of all learned rows, which are cached until more are learned."""
        latest = self.gather.state.latest
        if latest is None or self._clustered_row_count != self.row_count:
            latest = self._take_snapshot()
        samples = tuple(self._sample.get_parts(self.gather.state.plan))
        return latest._replace(summary=latest.summary._replace(samples=samples))

    def _take_snapshot(self) -> Snapshot:
        self._flush_buffer(closes_ticks=True)
        summaries = [shard.preview_summary(self.max_time, 0, self._plans) for shard in self._shards]
        self._clustered_row_count, self._labeler = self.row_count, None
        base = self._scheduled_gather
        snapshot = self.gather.take_query_snapshot(summaries, self.max_time, self._plans, base)
        timeline = self._method.timeline
        if timeline.decays and timeline.period is None:
            events = self.event_filter.select_events(snapshot, self._first_spec.weight_unit)
            snapshot = snapshot._replace(events=events)
            self.gather.state.latest = snapshot
        return snapshot

    def get_labeler(self) -> Labeler:
        snapshot = self.get_snapshot()
        self._labeler = self._labeler or Labeler(self.spec, snapshot)
        return self._labeler

    def get_summary(self) -> GridSummary:
        """The cells and the sample of all learned rows. This causes no clustering."""
        if self.gather.state.latest is not None and self._clustered_row_count == self.row_count:
            return self.get_snapshot().summary
        if self._summary_cache is None or self._summary_cache[0] != self.row_count:
            time = self.flush_rows()
            summaries = [shard.preview_summary(time, 0, self._plans) for shard in self._shards]
            parts = self._sample.get_parts(get_plan(self._plans, time))
            summary = merge_shard_summaries(summaries, time)._replace(samples=tuple(parts))
            self._summary_cache = self.row_count, summary
        return self._summary_cache[1]

    def get_scorer(self) -> OutlierScorer:
        if self._scorer_cache is None or self._scorer_cache[0] != self.row_count:
            model = fit_outlier_model(self.spec, self.get_summary())
            self._scorer_cache = self.row_count, OutlierScorer(self.spec.roles, model)
        return self._scorer_cache[1]

    def continue_tracking(self, other: Self) -> None:
        """Take the ids of a copy that learned more rows, unless its time proved to be ahead."""
        state, self._clustered_row_count = other.gather.state, -1
        self.gather.state.next_id = state.next_id
        if state.latest is None or state.latest.summary.time > self.flush_rows():
            return
        if state.plan in {"", *(change.plan for change in self._plans)}:
            self.gather.state, self.event_filter = state, other.event_filter

    def snapshot_state(self) -> OnlineModelState:
        self._flush_buffer(closes_ticks=True)
        return OnlineModelState(
            spec=self._first_spec.model_dump(),
            row_count=self.row_count,
            clustered_row_count=self._clustered_row_count,
            min_time=self.min_time,
            max_time=self.max_time,
            shards=self._shards.snapshot_state(),
            gather=self.gather.state,
            scheduled_gather=self._scheduled_gather.state if self._scheduled_gather else None,
            plans=self._plans,
            replanner=self.replanner.snapshot_state() if self.replanner else None,
            event_filter=self.event_filter,
            start_time=self._start_time,
            sample=self._sample.snapshot_state(),
        )

    @classmethod
    def from_state(cls, state: OnlineModelState) -> Self:
        model = cls(Spec(**state.spec), state.replanner, state.start_time)
        model._plans, model.event_filter = state.plans, state.event_filter
        model.row_count, model._clustered_row_count = state.row_count, state.clustered_row_count
        model.min_time, model.max_time = state.min_time, state.max_time
        model._shards.restore_state(state.shards)
        model.gather.state = state.gather
        model._sample.restore_state(state.sample or model._sample_cells())
        if model._scheduled_gather and state.scheduled_gather:
            model._scheduled_gather.state = state.scheduled_gather
            if latest := state.scheduled_gather.latest:
                closed_tick = model._method.timeline.to_tick(latest.summary.time)
                model._scheduler.state.closed_tick = closed_tick
        return model

    def _sample_cells(self) -> SampleBufferState:
        spec, time = self._first_spec, self.max_time
        summaries = (shard.preview_summary(time) for shard in self._shards)
        return SampleBufferState(
            [create_pseudo_rows(spec, s.cells, s.names, time) for s in summaries]
        )

    def _add_plan_change(self, change: PlanChange) -> None:
        self._plans.append(change)
        _LOGGER.info("Planned again after %s rows: %s.", f"{self.row_count:,}", change.reason)

    def _flush_buffer(self, *, closes_ticks: bool) -> None:
        if self._buffered_row_count:
            parts, origins = zip(*self._buffer, strict=True)
            rows = concat_rows(parts)
            origins = concat_origins(origins, [part.size for part in parts])
            self._buffer, self._buffered_row_count = [], 0
            batch_size = _limit_row_count(_MAX_BATCH_ROWS, rows)
            for start in range(0, rows.size, batch_size):
                batch = rows.take(slice(start, start + batch_size))
                if self.replanner is not None:
                    self.replanner.add_rows(batch, self.max_time)
                ticks = self._method.timeline.to_ticks(batch.times)
                aggregates = aggregate_by_plan(self._method, self._plans, batch, ticks)
                self._shards.add_aggregates(aggregates)
                self.min_time = max(min(self.min_time, float(batch.times.min())), self._start_time)
                self.max_time = max(self.max_time, float(batch.times.max()))
                if closes_ticks:
                    self._close_ticks()
            self._sample.add_rows(rows, origins, get_plan(self._plans))
        elif closes_ticks and self.row_count:
            self._close_ticks()

    def _close_ticks(self) -> None:
        timeline = self._method.timeline
        last_tick = timeline.to_tick(self.max_time) - 1
        if self._scheduled_gather is None or timeline.period is None:
            for shard in self._shards:
                shard.close_ticks(last_tick, 0, self._plans)
            return
        for tick in self._scheduler.advance_to(last_tick):
            for shard in self._shards:
                shard.close_ticks(tick, 0, self._plans, is_snapshot=True)
            summaries = [shard.state.summary for shard in self._shards]
            self._scheduled_gather.take_snapshot(
                summaries, timeline.get_tick_end(tick), self._plans
            )


def _limit_row_count(row_count: int, rows: Rows) -> int:
    return min(row_count, _MAX_BATCH_VALUES // max(len(rows.numbers), 1))
