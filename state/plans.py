"""The plans of a stream whose grid or columns change.

A *plan* is the JSON text of the keys in which a spec differs from the run's own, which is the empty
plan. Aggregates, cells and snapshots each carry their plan, so any stage can convert them without
knowing which plans came before.
"""

import json
import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from driftgrid.analysis.totals import get_totals_width
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import FrozenModel, ModelSpec, Roles
from driftgrid.features.conversion import convert_rows, match_names, take_or_fill
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import PartialAggregate
from driftgrid.grid.row_sample import RowOrigins
from driftgrid.grid.row_sampler import sample_periods
from driftgrid.methods.base import Method
from driftgrid.methods.registry import create_method

_PLANNED_KEYS = (
    "grid",
    "parameters",
    "columns",
    "categorical",
    "vectors",
    "added_columns",
    "input",
)

# Each aggregate with the index of its shard.
ShardAggregates = list[tuple[int, PartialAggregate]]


class PlanChange(NamedTuple):
    """The `plan` of the rows and snapshots after the time `start`."""

    start: float
    plan: str
    reason: str
    donors: Rows | None = None  # rows from which the older cells take their values in new columns


def encode_plan(first_spec: ModelSpec, spec: ModelSpec) -> str:
    """Return the plan that makes `spec` of `first_spec`."""
    keys = {k for k in _PLANNED_KEYS if getattr(spec, k, None) != getattr(first_spec, k, None)}
    return json.dumps(spec.model_dump(include=keys), separators=(",", ":")) if keys else ""


def replace_settings[Settings: FrozenModel](spec: Settings, changes: dict[str, Any]) -> Settings:
    """Unlike `model_copy`, this validates `changes` and does not copy the cached `roles`."""
    keys = type(spec).model_fields
    return type(spec)(**{key: changes.get(key, getattr(spec, key)) for key in keys})


def apply_plan[Settings: ModelSpec](first_spec: Settings, plan: str) -> Settings:
    return replace_settings(first_spec, json.loads(plan)) if plan else first_spec


def get_plan_method(first_method: Method, plan: str) -> Method:
    return _create_plan_method(first_method, plan) if plan else first_method


@lru_cache(maxsize=32)
def _create_plan_method(first_method: Method, plan: str) -> Method:
    return create_method(apply_plan(first_method.spec, plan))


def list_initial_changes(spec: ModelSpec) -> list[PlanChange]:
    """Return the changes that were planned before the run, from its sample."""
    changes = []
    for change in spec.later_grids:
        settings = {"grid": change.grid, "parameters": change.parameters}
        plan = encode_plan(spec, replace_settings(spec, settings))
        changes.append(PlanChange(change.start, plan, change.reason))
    return changes


def get_plan(changes: Sequence[PlanChange], time: float = math.inf) -> str:
    """Return the plan at `time`. By default it is the latest, which has the most columns."""
    return next((change.plan for change in reversed(changes) if change.start < time), "")


def select_due_changes(
    changes: Sequence[PlanChange], plan: str, since: float, until: float
) -> list[PlanChange]:
    """Return the changes that bring cells of `plan`, as of the time `since`, up to `until`."""
    started = [change for change in changes if change.start < until]
    due = [change for change in started if change.start >= since]
    # A change that late rows caused can have started before `since`.
    return due or [change for change in started[-1:] if change.plan != plan]


def drop_past_changes(changes: Sequence[PlanChange], time: float) -> list[PlanChange]:
    """Return what is still needed of `changes`, once all cells have been brought up to `time`."""
    started = [change for change in changes if change.start < time]
    current = [change._replace(start=-math.inf, donors=None) for change in started[-1:]]
    return [*current, *changes[len(started) :]]


def aggregate_by_plan(
    first_method: Method,
    changes: Sequence[PlanChange],
    rows: Rows,
    ticks: Ints,
    origins: RowOrigins | None = None,
) -> ShardAggregates:
    """Aggregate each of `rows`, which have the latest plan's columns, by the plan of its time.

    With `origins`, the first shard also gets a sample of the rows.
    """
    aggregates: ShardAggregates = []
    latest_roles = get_plan_method(first_method, get_plan(changes)).spec.roles
    for plan, selection in _split_rows(changes, rows.times):
        method = get_plan_method(first_method, plan)
        plan_rows, plan_ticks = rows.take(selection), ticks[selection]
        if method.spec.roles is not latest_roles:
            plan_rows = convert_rows(plan_rows, latest_roles, method.spec.roles)
        by_shard = method.aggregate_rows(plan_rows, plan_ticks)
        aggregates += [(i, a._replace(plan=plan) if plan else a) for i, a in by_shard.items()]
        if origins is not None and by_shard:
            sample, due_ticks = sample_periods(
                method.spec, plan_rows, plan_ticks, origins.take(selection)
            )
            cells = method.create_empty_cells()
            aggregates.append((0, PartialAggregate(due_ticks, cells, {}, plan, sample)))
    return aggregates


def convert_totals(totals: Floats, old_roles: Roles, roles: Roles) -> Floats:
    """Convert a totals vector to the columns of `roles`. A new column has no values."""
    if old_roles is roles:
        return totals
    head_width = get_totals_width(0)
    by_column = totals[head_width:].reshape(get_totals_width(1) - head_width, -1).T
    converted = take_or_fill(by_column, match_names(old_roles.scalars, roles.scalars), 0.0)
    return np.concatenate([totals[:head_width], converted.T.ravel()])


def _split_rows(changes: Sequence[PlanChange], times: Floats) -> Iterator[tuple[str, Ints | slice]]:
    if not changes or times.min() > changes[-1].start:
        yield get_plan(changes), slice(None)
        return
    indices = np.searchsorted([change.start for change in changes], times)
    counts = np.bincount(indices)
    stops, is_sorted = np.cumsum(counts), (indices[1:] >= indices[:-1]).all()
    for index in np.flatnonzero(counts).tolist():
        run = slice(stops[index] - counts[index], stops[index])
        yield get_plan(changes[:index]), run if is_sorted else np.flatnonzero(indices == index)
