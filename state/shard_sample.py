"""The sample of rows on its way to a snapshot: in aggregates of its own, and then in one shard."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.features.conversion import convert_rows
from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.grid.row_sample import RowSample, concat_samples, merge_duplicates, merge_samples
from driftgrid.grid.row_sampler import (
    get_max_threshold,
    get_sample_capacity,
    match_due_ticks,
    select_needed_entries,
)
from driftgrid.grid.weighted_sample import create_pseudo_rows
from driftgrid.methods.base import Method
from driftgrid.state.plans import get_plan_method


class PlannedSample(NamedTuple):
    sample: RowSample
    plan: str  # whose columns the rows have


def combine_sample_aggregates(
    first_method: Method, aggregates: Sequence[PartialAggregate]
) -> PartialAggregate:
    """Combine the samples of several batches, which have one plan and reach a shard together."""
    if len(aggregates) == 1:
        return aggregates[0]
    spec = get_plan_method(first_method, aggregates[0].plan).spec
    sample = concat_samples([a.sample for a in aggregates if a.sample is not None])
    ticks = np.concatenate([aggregate.ticks for aggregate in aggregates])
    indices, ticks = select_needed_entries(spec, sample.priorities, ticks)
    sample = merge_duplicates(sample.take(indices)).drop_unused_names()
    return aggregates[0]._replace(ticks=match_due_ticks(spec, sample, ticks), sample=sample)


def split_aggregates(
    first_method: Method, aggregates: Iterable[PartialAggregate]
) -> tuple[list[PartialAggregate], list[PlannedSample]]:
    """Return the aggregates that have cells, and the samples. Each aggregate has one tick."""
    cell_aggregates, samples = [], []
    for aggregate in aggregates:
        sample = aggregate.sample
        if sample is None:
            cell_aggregates.append(aggregate)
        if aggregate.is_unsampled:
            time = first_method.timeline.get_tick_end(int(aggregate.ticks[0]))
            sample = create_pseudo_rows(first_method.spec, aggregate.cells, aggregate.names, time)
        if sample is not None:
            samples.append(PlannedSample(sample, aggregate.plan))
    return cell_aggregates, samples


def merge_planned_samples(
    first_method: Method, current: PlannedSample | None, arrivals: Sequence[PlannedSample]
) -> PlannedSample | None:
    """The result has the plan with the most columns."""
    if not arrivals:
        return current
    samples = [current, *arrivals] if current else arrivals
    roles_by_plan = {plan: get_plan_method(first_method, plan).spec.roles for _, plan in samples}
    plan = max(reversed(roles_by_plan), key=lambda plan: len(roles_by_plan[plan].columns))
    converted = [convert_sample(first_method, sample, plan) for sample in samples]
    return PlannedSample(merge_samples(converted, get_sample_capacity(roles_by_plan[plan])), plan)


def expire_sample(
    first_method: Method, planned: PlannedSample | None, time: float
) -> PlannedSample | None:
    """Drop the rows that have decayed too far for any sample from `time` on."""
    if planned is None:
        return None
    sample = planned.sample.truncate(get_max_threshold(first_method.spec, time))
    return planned._replace(sample=sample) if sample.size else None


def convert_sample(first_method: Method, planned: PlannedSample, plan: str) -> RowSample:
    """Return the sample with the columns of `plan`. Values in an added column are missing."""
    sample, old_plan = planned
    if old_plan == plan:
        return sample
    old_roles, roles = (get_plan_method(first_method, key).spec.roles for key in (old_plan, plan))
    return sample._replace(rows=convert_rows(sample.rows, old_roles, roles))
