"""The first plan of a stream whose scale may change, within its sample or after it."""

import math
from itertools import pairwise

import numpy as np

from driftgrid.config.spec import GridChange, Options, Spec
from driftgrid.errors import ConfigurationError
from driftgrid.features.rows import SAMPLE_WEIGHT_COLUMN, Rows
from driftgrid.formats.batch import Batch
from driftgrid.formats.sampling import get_max_sample_rows
from driftgrid.grid.sampling import sample_evenly
from driftgrid.grid.spacings import PROBE_SIZE
from driftgrid.pipeline.validation import RowValidator
from driftgrid.planning.column_roles import EMPTY
from driftgrid.planning.grid_changes import (
    describe_change,
    measure_plan_reference,
    replan_grid,
)
from driftgrid.planning.new_columns import CollectorState
from driftgrid.planning.planner import Plan, create_plan
from driftgrid.planning.replanning import ReplannerState
from driftgrid.planning.scale_changes import DetectorState, ScaleChange, ScaleDetector
from driftgrid.sources.base import InputExtent
from driftgrid.state.plans import (
    apply_plan,
    get_plan,
    list_initial_changes,
    replace_settings,
)

# The minimum row count of a reference, and the maximum window of the scale detector.
_MIN_REFERENCE_ROWS, _SAMPLE_WINDOW_SIZE = 1024, 2 * PROBE_SIZE
_EMPTY_FRACTION = 0.9  # of a column's values that are missing


def create_adaptive_plan(
    options: Options, sample: Batch, extent: InputExtent, time_column: str | None = None
) -> tuple[Plan, ReplannerState | None]:
    """Like `create_plan`, with a grid for each part of the sample that has its own scale.

    Also return the state from which to follow an input that continues, unless its plan is fixed.
    """
    plan = create_plan(options, sample, extent, time_column)
    later_grids = options.later_grids if options.grid else []
    settings = {"adapt": _get_adaptive_keys(options), "later_grids": later_grids}
    spec = replace_settings(plan.spec, settings)
    _check_later_grids(spec)
    is_unbounded = extent.kind == "unbounded" or math.isinf(extent.row_count)
    can_segment = options.grid is None and math.isfinite(spec.half_life)
    if not spec.adapt or not (is_unbounded or can_segment):
        return plan._replace(spec=spec), None
    rows, max_time = plan.rows, RowValidator.from_spec(spec).max_time
    if rows.size > (size := get_max_sample_rows(spec.roles.number_count)):
        rows = rows.take(sample_evenly(rows.size, size))
    if not (is_in_range := np.abs(rows.times) < max_time).all():
        rows = rows.take(is_in_range)
    if (np.diff(rows.times) < 0).any():
        rows = rows.take(np.argsort(rows.times, kind="stable"))
    # Beside a grid, parameters come from a saved spec, where most were planned.
    configured = [] if options.grid else [*options.parameters]
    if can_segment:
        multiplicity = extent.row_count / rows.size if math.isfinite(extent.row_count) else 1.0
        spec = _plan_segments(spec, rows, configured, multiplicity, is_unbounded)
    state = None
    if is_unbounded:
        names = [*sample.table.column_names, *spec.input.get("columns", ())]
        known_columns = [name for name in names if plan.excluded_columns.get(name) != EMPTY]
        # The first window of a `Clusterer` is its sample, which needs no closer look.
        window_size = rows.size if extent.kind == "model" else PROBE_SIZE
        state = _create_state(spec, rows, known_columns, window_size, configured)
    return plan._replace(spec=spec), state


def _get_adaptive_keys(options: Options) -> list[str]:
    """Return the value of `adapt` for a spec that is planned from `options`."""
    keys = [k for k in ("grid", "columns") if k in options.adapt or getattr(options, k) is None]
    # A new column needs a new grid.
    return keys if "grid" in keys else []


def _check_later_grids(spec: Spec) -> None:
    starts = [change.start for change in spec.later_grids]
    axis_counts = {len(change.grid.axes) for change in spec.later_grids}
    if starts != sorted(starts) or axis_counts - {len(spec.grid.axes)}:
        raise ConfigurationError(
            "later_grids: they must be in the order of their start, and have the axes of grid. "
            "Remove them and [grid] from the spec to plan them again."
        )


def _create_state(
    spec: Spec,
    rows: Rows,
    known_columns: list[str],
    window_size: int,
    configured_parameters: list[str],
) -> ReplannerState:
    """`rows` are those from which `spec` was planned, sorted by time."""
    changes = list_initial_changes(spec)
    plan, start = get_plan(changes), changes[-1].start if changes else -math.inf
    # The earliest rows, so that a change that began within the sample is still detected.
    first_index = int(rows.times.searchsorted(start, "right"))
    first_rows = rows.take(slice(first_index, first_index + _MIN_REFERENCE_ROWS))
    reference = measure_plan_reference(apply_plan(spec, plan), first_rows)
    detector = DetectorState(reference, start, window_size=max(window_size, PROBE_SIZE))
    return ReplannerState(
        plan,
        detector,
        CollectorState(sorted({*known_columns, SAMPLE_WEIGHT_COLUMN})),
        configured_parameters,
    )


def _plan_segments(
    spec: Spec,
    rows: Rows,
    configured_parameters: list[str],
    multiplicity: float,
    is_unbounded: bool,
) -> Spec:
    """`rows` are sorted by time, and each represents `multiplicity` rows of the input."""
    changes = _find_scale_changes(spec, rows)
    if not changes:
        return spec
    edges = rows.times.searchsorted([change.since for change in changes], "right").tolist()
    specs, later_grids = [], []
    for change, (start, stop) in zip(
        [None, *changes], pairwise([0, *edges, rows.size]), strict=True
    ):
        # A change may have begun in either of the last two windows.
        margin = 0 if stop == rows.size else min(2 * _SAMPLE_WINDOW_SIZE, (stop - start) // 2)
        segment = rows.take(slice(start, stop - margin))
        row_count = segment.size * multiplicity
        time_per_row = float(np.ptp(segment.times)) / row_count
        planned = replan_grid(
            spec,
            segment,
            configured_parameters,
            time_per_row,
            math.inf if is_unbounded else row_count,
        )
        if change is None:
            specs.append(planned)
            continue
        old_reference = measure_plan_reference(specs[-1], segment)
        reference = measure_plan_reference(planned, segment)
        if reason := describe_change(planned, old_reference, reference, change.directions):
            specs.append(planned)
            settings = planned.model_dump(include={"grid", "parameters"})
            later_grids.append(GridChange(start=change.since, reason=reason, **settings))
    return replace_settings(specs[0], {"later_grids": later_grids}) if later_grids else spec


def _find_scale_changes(spec: Spec, rows: Rows) -> list[ScaleChange]:
    """`rows` are sorted by time. The first half-life of them is the first reference."""
    size = max(int(rows.times.searchsorted(rows.times[0] + spec.half_life)), _MIN_REFERENCE_ROWS)
    if 2 * size > rows.size:
        return []
    first_rows = rows.take(slice(size))
    reference = measure_plan_reference(spec, first_rows)
    # A column that gets its values later needs no grid of its own before that.
    indices = [feature.numbers.start for feature in spec.roles.features]
    if (is_empty := np.isnan(first_rows.numbers[indices]).mean(axis=1) > _EMPTY_FRACTION).any():
        reference[:, is_empty] = measure_plan_reference(spec, rows)[:, is_empty]
    state = DetectorState(reference, row_count=size)
    detector, changes = ScaleDetector(spec, state, _SAMPLE_WINDOW_SIZE), []
    for change in detector.add_rows(rows.take(slice(size, None))):
        changes.append(change)
        detector.restart(spec, measure_plan_reference(spec, change.rows), change.since)
    return changes
