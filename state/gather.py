"""The stage that sees all cells: it clusters them, and tracks the clusters over time."""

from collections.abc import Sequence
from typing import Any

from driftgrid.analysis.rebinning import Rebinner
from driftgrid.analysis.snapshot import Snapshot
from driftgrid.analysis.tracking import track_clusters
from driftgrid.arrays import limit_blas_threads
from driftgrid.config.spec import ModelSpec, with_offline_settings
from driftgrid.grid.summary import GridSummary, ShardSummary, merge_shard_summaries
from driftgrid.methods.base import Method
from driftgrid.methods.registry import create_method
from driftgrid.state.plans import PlanChange, get_plan, get_plan_method, select_due_changes
from driftgrid.state.serialization import Record


class GatherState(Record, tag="gather"):
    latest: Snapshot | None = None
    inherited: Snapshot | None = None  # replaces `latest` after `inherit_ids`
    next_id: int = 0
    plan: str = ""  # of either snapshot

    @property
    def previous(self) -> Snapshot | None:
        return self.latest or self.inherited


class Gather:
    """Each method takes the `plans` of the run. Its cells are those of the plan at their time."""

    def __init__(self, spec: ModelSpec) -> None:
        self.state = GatherState()
        self._method = create_method(spec)

    def take_snapshot(
        self, summaries: Sequence[ShardSummary], time: float, plans: Sequence[PlanChange] = ()
    ) -> Snapshot:
        """Take a scheduled snapshot, for which the method continues from the previous one."""
        return self.take_query_snapshot(summaries, time, plans, self)

    def take_query_snapshot(
        self,
        summaries: Sequence[ShardSummary],
        time: float,
        plans: Sequence[PlanChange],
        base: "Gather | None",
    ) -> Snapshot:
        """The method continues from the last snapshot of `base`, and ids from this gather's."""
        plan, tracked = get_plan(plans, time), self._get_previous(time, plans)
        previous = tracked
        if base is not self:
            previous = base._get_previous(time, plans) if base else None
        method, summary = (
            get_plan_method(self._method, plan),
            merge_shard_summaries(summaries, time),
        )
        snapshot, next_id = self._cluster_and_track(method, summary, previous, tracked)
        self.state = GatherState(snapshot, None, next_id, plan)
        return snapshot

    def cluster_on_request(
        self,
        summary: GridSummary,
        settings: dict[str, Any] | None = None,
        plans: Sequence[PlanChange] = (),
    ) -> Snapshot:
        """Cluster with offline `settings` and the latest snapshot's ids. No state changes."""
        method = get_plan_method(self._method, get_plan(plans, summary.time))
        previous = tracked = self._get_previous(summary.time, plans)
        if (spec := with_offline_settings(method.spec, settings or {})) != method.spec:
            # The method must not be biased by what the run's settings gave.
            method, previous = create_method(spec), None
        return self._cluster_and_track(method, summary, previous, tracked)[0]._replace(events=[])

    def inherit_ids(self, other: "Gather") -> None:
        """Continue with the ids of a gather that had another spec."""
        self.state.next_id = other.state.next_id
        old_spec, spec = get_plan_method(other._method, other.state.plan).spec, self._method.spec
        if other.state.previous is not None and old_spec.roles.columns == spec.roles.columns:
            self.state.inherited = Rebinner(old_spec, spec).rebin_snapshot(other.state.previous)

    def _get_previous(self, time: float, plans: Sequence[PlanChange]) -> Snapshot | None:
        """The last snapshot, on the grid of the plan at `time`."""
        previous, plan = self.state.previous, self.state.plan
        if previous is None:
            return None
        for change in select_due_changes(plans, plan, previous.summary.time, time):
            old_spec, spec = (
                get_plan_method(self._method, key).spec for key in (plan, change.plan)
            )
            previous = Rebinner(old_spec, spec, change.donors).rebin_snapshot(previous)
            plan = change.plan
        return previous

    def _cluster_and_track(
        self,
        method: Method,
        summary: GridSummary,
        previous: Snapshot | None,
        tracked: Snapshot | None,
    ) -> tuple[Snapshot, int]:
        """The method continues from `previous`, and ids from `tracked`."""
        with limit_blas_threads():
            clustering = method.find_clusters(summary, previous)
        untracked = Snapshot(summary, clustering, [])
        labels, events, next_id = track_clusters(tracked, untracked, self.state.next_id)
        unit = method.spec.weight_unit
        events = [event._replace(weight=event.weight and event.weight * unit) for event in events]
        return Snapshot(summary, clustering._replace(labels=labels), events), next_id
