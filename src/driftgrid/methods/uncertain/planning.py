"""Planning for `uncertain`: the half-life, the radius ε, the weight μ and the initial cores."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.config.quantities import parse_cell_size, round_duration
from driftgrid.config.spec import ModelSpec
from driftgrid.errors import ConfigurationError
from driftgrid.features.embedding import embed_numbers
from driftgrid.features.rows import Rows
from driftgrid.grid.timeline import MAX_TICK_HALF_LIVES
from driftgrid.grid.transform import Grid
from driftgrid.methods.base import Method, Sample
from driftgrid.methods.parameter_search import (
    ParameterSearch,
    ValidationWindow,
    add_default_parameters,
)
from driftgrid.methods.time_steps import count_halvings
from driftgrid.methods.uncertain.density_peaks import (
    Peaks,
    assign_micro_clusters,
    compute_macro_distances,
    find_density_peaks,
)

HALF_LIFE_REQUIRED = "The method 'uncertain' needs a half-life. Set half_life to a finite value."

_PEAK_ROWS = 500
_ROWS_IN_HALF_LIFE = 10_000
# Each query reprocesses the rows of the current tick, so a tick is limited to about this many.
_ROWS_IN_TICK = 16_384
# The candidate radii, as multiples of the paper's.
_RADIUS_FACTORS = [1, 0.5, 2, 0.25, 4, 8]
_DENSE_FACTORS = (0.5, 0.25, 2.0)
_MIN_CORE_WEIGHT = 2.0
_MAX_FIRST_CORES = 100
_STREAM_UNIT_PARAMETERS = {
    "time_unit",
    "core_weight",
    "full_weight",
    "first_cores",
    "first_cores_until",
}


def transform_with_errors(spec: ModelSpec, grid: Grid, rows: Rows) -> tuple[Floats, Floats]:
    """Return positions and errors in cells. The errors have shape (0, rows) if `rows` has none."""
    positions = grid.transform(rows.numbers)
    if rows.errors is None:
        return positions, np.empty((0, rows.size))
    # A feature's error is divided evenly among its axes.
    features = grid.roles.axis_features
    errors = rows.errors[[feature.numbers.start for feature in features]]
    errors /= np.sqrt([feature.axes.stop - feature.axes.start for feature in features])[:, None]
    if grid.roles.geo:
        errors[:3] *= parse_cell_size(
            f"1{spec.parameters.get('error_unit', 'm')}", is_geodetic=True
        )
    errors /= grid.widths[:, None]
    # Cells on a logarithmic axis widen away from its center.
    for axis in np.flatnonzero(np.isfinite(grid.symlog_thresholds)):
        offsets = np.abs(embed_numbers(rows.numbers, grid.roles)[axis] - grid.centers[axis])
        errors[axis] /= 1 + offsets / grid.symlog_thresholds[axis]
    return positions, np.where(np.isnan(positions), 0.0, np.minimum(errors, 1e50))


def plan_uncertain_spec(
    spec: ModelSpec, sample: Sample, create_method: Callable[[ModelSpec], Method]
) -> ModelSpec:
    """Implement `Uncertain.plan_spec`. `create_method` builds the method for each trial."""
    spec = _plan_timing(spec, sample)
    search = ParameterSearch(spec, sample)
    if "core_weight" in spec.parameters and not search.can_select_grid:
        return spec
    grid = search.build_grid(1.0) if search.can_select_grid else spec.grid
    unit_spec = spec.model_copy(update={"grid": grid})
    peaks = {
        id(window): find_density_peaks(_compute_row_distances(unit_spec, _subsample_rows(window)))
        for window in search.windows
    }
    first_window = search.windows[0]
    if search.can_select_grid:

        def create_trial_method(trial_spec: ModelSpec, window: ValidationWindow) -> Method:
            trial_spec = trial_spec.model_copy(
                update={"parameters": _get_trial_parameters(trial_spec.parameters)}
            )
            return create_method(
                _plan_initial_cores(
                    trial_spec, _subsample_rows(window), peaks[id(window)], 1.0, 0.0
                )
            )

        radius = float(np.median([window_peaks.radius for window_peaks in peaks.values()])) or 0.25
        factors = () if "core_weight" in spec.parameters else _DENSE_FACTORS
        spec = search.apply_candidate(
            search.find_best(
                create_trial_method, factors, [radius * factor for factor in _RADIUS_FACTORS]
            )
        )
    start = float(sample.rows.times.min())
    return _plan_initial_cores(
        spec, _subsample_rows(first_window), peaks[id(first_window)], sample.time_per_row, start
    )


def _plan_timing(spec: ModelSpec, sample: Sample) -> ModelSpec:
    """Set the half-life and the tick.

    The default half-life is the duration of a bounded input, so that all of its rows have weight.
    """
    half_life, tick = spec.half_life, spec.tick
    if math.isinf(half_life) and sample.options.half_life is None:
        rows = _ROWS_IN_HALF_LIFE if math.isinf(sample.input_row_count) else sample.input_row_count
        half_life = round_duration(
            max(rows, _ROWS_IN_HALF_LIFE) * sample.time_per_row, spec.time_kind
        )
        half_life = max(half_life, tick / MAX_TICK_HALF_LIVES)
    if math.isinf(half_life):
        raise ConfigurationError(HALF_LIFE_REQUIRED)
    if sample.options.tick is None:
        tick /= 2 ** count_halvings(tick, _ROWS_IN_TICK * sample.time_per_row)
    return spec.model_copy(update={"half_life": half_life, "tick": tick})


def _subsample_rows(window: ValidationWindow) -> Rows:
    return window.scored_rows.take(slice(None, None, -(-window.scored_rows.size // _PEAK_ROWS)))


def _compute_row_distances(spec: ModelSpec, rows: Rows) -> Floats:
    positions, errors = transform_with_errors(spec, Grid(spec.grid, spec.roles), rows)
    points = np.nan_to_num(positions.T), errors.T
    return compute_macro_distances(points, points)


def _plan_initial_cores(
    spec: ModelSpec, rows: Rows, peaks: Peaks, time_per_row: float, start: float
) -> ModelSpec:
    """Add μ, which is the mean micro-cluster weight, and the heavier micro-clusters as cores."""
    distances = _compute_row_distances(spec, rows)
    for column in rows.categories:
        distances[column[:, None] != column] = np.inf
    centers, sizes = np.unique(assign_micro_clusters(distances, peaks.order), return_counts=True)
    # If each cluster is one micro-cluster, the mean would leave half of them without a core.
    largest = np.zeros(rows.size)
    np.maximum.at(largest, peaks.clusters[centers], sizes)
    size = min(float(sizes.mean()), max(float(largest[largest > 0].min()) / 2, 1.0))
    full_weight = spec.half_life / math.log(2) / time_per_row * float(rows.get_weights().mean())
    heaviest = np.argsort(-sizes, kind="stable")[: min((sizes > size).sum(), _MAX_FIRST_CORES)]
    cores = rows.numbers.T[centers[heaviest]]
    if "core_weight" not in spec.parameters:
        core_weight = max(size / rows.size * full_weight, _MIN_CORE_WEIGHT)
        spec = add_default_parameters(spec, core_weight=core_weight, full_weight=full_weight)
    return add_default_parameters(
        spec,
        first_cores=cores[~np.isnan(cores).any(axis=1)].tolist(),
        first_cores_until=start + spec.half_life,
    )


def _get_trial_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Drop the parameters that are in the stream's units of time or weight, unlike a trial's."""
    return {key: value for key, value in parameters.items() if key not in _STREAM_UNIT_PARAMETERS}
