"""Creation of a complete spec from the options and a sample of the input."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.arrays import limit_blas_threads
from driftgrid.config.limits import MAX_CATEGORIES, check_category_count, check_column_count
from driftgrid.config.spec import (
    DURATION_KEYS,
    SPEC_VERSION,
    GridSpec,
    Options,
    Roles,
    Spec,
    TimeKind,
    build_roles,
)
from driftgrid.errors import ColumnError, ConfigurationError, InputError
from driftgrid.features.rows import Rows
from driftgrid.formats.batch import Batch, select_rows
from driftgrid.formats.sampling import get_max_sample_rows
from driftgrid.grid.sampling import sample_evenly
from driftgrid.methods.base import Sample
from driftgrid.methods.registry import get_method_class
from driftgrid.pipeline.validation import RowValidator
from driftgrid.planning.column_selection import (
    has_mostly_numbers,
    resolve_column_names,
    select_clustered_columns,
)
from driftgrid.planning.grid_selection import parse_cell_sizes, select_grid
from driftgrid.planning.schedule import select_schedule
from driftgrid.planning.weights import check_feature_weights, plan_row_weights
from driftgrid.sources.base import InputExtent
from driftgrid.state.time_breaks import get_finite_half_life, is_ascending
from driftgrid.state.time_range import TimeRange, drop_distant_times, find_time_range

# The order of fewer rows cannot be told from noise.
_MIN_UNORDERED_ROWS = 256


class Plan(NamedTuple):
    spec: Spec
    excluded_columns: dict[str, str]  # the columns that are not clustered by default, with reasons
    initial_time: float  # a time that the stream is known to have reached
    time_range: TimeRange | None  # None where no row can be ahead
    rows: Rows  # the sample's valid rows that have weight


def create_plan(
    options: Options, sample: Batch, extent: InputExtent, time_column: str | None = None
) -> Plan:
    """`time_column` is the sample's column of source timestamps, used without `options.time`."""
    table = sample.table
    if not len(table):
        check_rejected_fraction(0, sample.rejected["reason"].to_pylist())
        raise InputError("The input has no rows.")
    options = resolve_column_names(options, table)
    time_column = options.time or time_column
    configured = options.to_model_options()
    options, excluded = select_clustered_columns(options, table, time_column)
    roles = build_roles(options, options.columns or [])
    check_feature_weights(options, roles)
    check_column_count(roles.number_count + len(roles.categorical))
    if invalid_names := sorted(roles.error.keys() - roles.scalars):
        raise ColumnError(f"error: '{invalid_names[0]}' is not a clustered numeric column.")
    method_class = get_method_class(options.method)
    method_class.check_roles(roles)
    max_row_count = get_max_sample_rows(roles.number_count)
    if extent.row_count < math.inf and len(table) > max_row_count:
        sample = select_rows(sample, sample.rows[sample_evenly(len(table), max_row_count)])

    rows, validated = RowValidator(roles, time_column).validate_batch(sample)
    # A partial sample may overstate the rejected fraction, so it fails only with no valid row.
    if not rows.size or (sample.size >= extent.row_count and extent.kind != "model"):
        check_rejected_fraction(rows.size, validated.rejected["reason"].to_pylist())
    if len(rows.names) > MAX_CATEGORIES:
        for name, hashes in zip(roles.categorical, rows.categories, strict=True):
            check_category_count(name, len(np.unique(hashes)))
    time_kind = _infer_time_kind(table, time_column)
    times = rows.times
    if time_kind != "row":
        times = drop_distant_times(times, is_complete=extent.is_complete)
    schedule = select_schedule(options, time_kind, times, extent)
    initial_time, time_range = float(np.median(times)), None
    if math.isfinite(schedule.max_ahead):
        half_life = get_finite_half_life(schedule.half_life, schedule.max_ahead)
        time_range = find_time_range(rows.times, schedule.max_ahead, half_life)
        if not (is_in_range := time_range.contains(rows.times)).all():
            rows = rows.take(is_in_range)
        # If a model's first rows are in no order, they cannot vote on each other.
        if extent.kind == "model" and len(times) >= _MIN_UNORDERED_ROWS and not is_ascending(times):
            initial_time = time_range.end
    has_decay = schedule.half_life < math.inf
    planned, rows = plan_row_weights(options, rows)
    planned |= {key: getattr(schedule, key) for key in DURATION_KEYS} | {"version": SPEC_VERSION}
    row_count = math.inf if extent.kind == "unbounded" else extent.row_count
    with limit_blas_threads():
        grid = options.grid or select_grid(
            rows, roles, schedule.effective_row_count, has_decay, parse_cell_sizes(options, roles)
        )
        _check_grid(grid, roles)
        spec = Spec(**{**dict(options), **planned, "time_kind": time_kind, "grid": grid})
        model_sample = Sample(rows, configured, schedule.row_interval, row_count)
        model_spec = method_class.plan_spec(spec.to_model_spec(), model_sample)
    spec = spec.model_copy(update=dict(model_spec))
    return Plan(spec, excluded, initial_time, time_range, rows)


def check_rejected_fraction(accepted_count: int, reasons: list[str]) -> None:
    """Raise `InputError` if most rows were rejected. `reasons` has one entry for each of them."""
    if len(reasons) > accepted_count:
        summaries = [f"{reason} ({count:,})" for reason, count in Counter(reasons).most_common(3)]
        raise InputError(
            f"{len(reasons):,} of {len(reasons) + accepted_count:,} rows were rejected: "
            f"{'; '.join(summaries)}."
        )


def _infer_time_kind(table: pa.Table, time_column: str | None) -> TimeKind:
    if time_column is None:
        return "row"
    column = table[time_column]
    is_timestamp = pa.types.is_temporal(column.type) or not has_mostly_numbers(column)
    return "timestamp" if is_timestamp else "number"


def _check_grid(grid: GridSpec, roles: Roles) -> None:
    axis_count = roles.axis_count
    if len(grid.axes) != axis_count or any(len(row) != axis_count for row in grid.projection or []):
        raise ConfigurationError(
            "grid: it was planned for other columns. Remove [grid] from the spec to plan it again."
        )
