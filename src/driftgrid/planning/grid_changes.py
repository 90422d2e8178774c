"""Planning a new grid for an existing spec, and comparing it with the old one."""

import math

import numpy as np

from driftgrid.arrays import Floats, Ints, limit_blas_threads
from driftgrid.config.spec import ModelOptions, Spec
from driftgrid.features.rows import Rows
from driftgrid.grid.spacings import GROWN, SHRUNK, VARYING, measure_reference
from driftgrid.grid.transform import Grid
from driftgrid.methods.base import Sample
from driftgrid.methods.registry import get_method_class
from driftgrid.planning.grid_selection import parse_cell_sizes, select_grid
from driftgrid.state.plans import replace_settings

# A new grid is adopted only if it changes a feature's spacing by at least this factor.
_MIN_WIDTH_CHANGE = 2.0
_MAX_LISTED_NAMES = 3


def reselect_grid(spec: Spec, rows: Rows, time_per_row: float, row_count: float) -> Spec:
    active_row_count = min(spec.half_life / math.log(2) / (time_per_row or 1e-300), row_count)
    cell_sizes, decays = parse_cell_sizes(spec, spec.roles), math.isfinite(spec.half_life)
    with limit_blas_threads():
        grid = select_grid(rows, spec.roles, active_row_count, decays, cell_sizes)
    return replace_settings(spec, {"grid": grid})


def replan_grid(
    spec: Spec,
    rows: Rows,
    configured_parameters: list[str],
    time_per_row: float,
    row_count: float = math.inf,
) -> Spec:
    """Return `spec` with the grid for `rows`, and the method's parameters for that grid."""
    method_class = get_method_class(spec.method)
    planned_keys = {*method_class.axis_parameters} - {*configured_parameters}
    parameters = {key: value for key, value in spec.parameters.items() if key not in planned_keys}
    spec = replace_settings(spec, {"parameters": parameters})
    spec = reselect_grid(spec, rows, time_per_row, row_count)
    options = ModelOptions(
        **{k: getattr(spec, k) for k in ModelOptions.model_fields if k != "grid"}
    )
    with limit_blas_threads():
        sample = Sample(rows, options, time_per_row or 1.0, row_count)
        planned = method_class.plan_spec(spec.to_model_spec(), sample)
    return replace_settings(spec, {"grid": planned.grid, "parameters": planned.parameters})


def measure_plan_reference(spec: Spec, rows: Rows) -> Floats:
    return measure_reference(Grid(spec.grid, spec.roles), rows)


def describe_change(spec: Spec, old_reference: Floats, reference: Floats, directions: Ints) -> str:
    """Return how the features changed, or nothing if the old grid suits them about as well.

    The references are those of the same rows, on the old grid and on that of `spec`.
    """
    with np.errstate(all="ignore"):
        ratios = reference[1] / old_reference[1]
    names = np.array([feature.name for feature in spec.roles.features], dtype=object)
    narrowed, widened = ratios >= _MIN_WIDTH_CHANGE, ratios <= 1 / _MIN_WIDTH_CHANGE
    masks = {
        "the scale of {} shrank": (directions == SHRUNK) & narrowed,
        "the scale of {} grew": (directions == GROWN) & widened,
        "{} started to vary": (directions == VARYING) & (narrowed | widened),
    }
    return "; ".join(
        text.format(format_names([*names[mask]])) for text, mask in masks.items() if mask.any()
    )


def format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    listed = ", ".join(f"'{name}'" for name in names[:_MAX_LISTED_NAMES])
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed
