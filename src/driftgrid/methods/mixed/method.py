"""A grid over numeric, ordinal and categorical columns, in which scattered rows decay fastest.

`docs/methods.md` lists the departures from the patent.

References
----------
A Chinese patent on the adaptive clustering of data streams with mixed attributes.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import Field

from driftgrid.analysis.snapshot import Clustering, Snapshot
from driftgrid.arrays import Bools, Floats
from driftgrid.config.spec import ModelSpec, Positive, Quantity
from driftgrid.errors import ConfigurationError
from driftgrid.features.embedding import embed_numbers
from driftgrid.features.rows import Rows
from driftgrid.grid.cells import Cells
from driftgrid.grid.summary import GridSummary
from driftgrid.methods.adjacency import (
    find_adjacent_pairs,
    find_dense_cells,
    generate_stricter_factors,
    get_imputed_coords,
    label_components,
)
from driftgrid.methods.base import Sample, TimestampedCells
from driftgrid.methods.cluster_size import ClusterSizeParameters, find_target_clusters
from driftgrid.methods.mixed.density_peaks import Points, assign_to_peaks
from driftgrid.methods.mixed.nonuniform_decay import run_steps
from driftgrid.methods.parameter_search import (
    ParameterSearch,
    ValidationWindow,
    add_default_parameters,
    aggregate_window,
)
from driftgrid.methods.time_steps import Entries, SteppedMethod, parse_duration_parameter

_STEPS_IN_HALF_LIFE = 2
_DENSE_FACTORS = (2.0, 4.0)
# A step is unusual if its dispersion is this many robust deviations from the sample's median.
_CUT_POINT_DEVIATIONS, _MIN_MARGIN = 2.0, 0.04
_MIN_SPEEDUP, _MAX_SPEEDUP, _MAX_SLOWDOWN = 4.0, 16.0, 2.0
_DISPERSION_PARAMETERS = {"concentrated_below", "scattered_above", "slowdown", "speedup"}


class MixedParameters(ClusterSizeParameters):
    dense_factor: float = Field(1.0, ge=1, allow_inf_nan=False)  # μ
    follow_within: Positive | None = None  # d_c; None selects it at each clustering
    time_unit: Quantity | None = None
    concentrated_below: float = Field(0.0, ge=0, le=1)  # cut points of ω
    scattered_above: float = Field(1.0, ge=0, le=1)
    slowdown: float = Field(1.0, ge=1, le=64)  # of the decay in concentrated steps
    speedup: float = Field(1.0, ge=1, le=64)  # and in scattered ones
    ranges: list[Positive] | None = None  # maximum minus minimum, on each axis of the grid


class Mixed(SteppedMethod):
    """Columns 1 to 3 of `method_state` are a cell's slow, normal and fast fractions of weight."""

    Parameters = MixedParameters
    state_width = 4
    axis_parameters = ("ranges",)
    supports_size_settings = True

    def __init__(self, spec: ModelSpec) -> None:
        self.parameters = parameters = MixedParameters.from_spec(spec)
        unit = spec.half_life / _STEPS_IN_HALF_LIFE
        if parameters.time_unit is not None:
            unit = parse_duration_parameter(spec, parameters.time_unit, "time_unit")
        super().__init__(spec, unit)
        normal_rate = self.step_timeline.tick / spec.half_life
        self._rates = np.array(
            [normal_rate / parameters.slowdown, normal_rate, normal_rate * parameters.speedup]
        )
        self._ranges = np.array(parameters.ranges or np.ones(len(spec.grid.axes)))
        if len(self._ranges) != len(spec.grid.axes):
            raise ConfigurationError(
                f"parameters.ranges has {len(self._ranges)} values for {len(spec.grid.axes)} axes: "
                "it was planned for other columns. Remove it to plan it again."
            )

    @classmethod
    def plan_spec(cls, spec: ModelSpec, sample: Sample) -> ModelSpec:
        spec = add_default_parameters(spec, ranges=_compute_ranges(spec, sample.rows))
        search = ParameterSearch(spec, sample)
        if search.can_select_grid:
            spec = search.apply_candidate(
                search.find_best(
                    lambda trial_spec, _: cls(_to_trial_spec(trial_spec)), _DENSE_FACTORS
                )
            )
        if math.isfinite(spec.half_life) and not spec.parameters.keys() >= _DISPERSION_PARAMETERS:
            # Give a step as many rows as in the validation windows, so that dispersions are
            # comparable.
            step_duration = (
                cls(_to_trial_spec(search.windows[0].spec)).step_timeline.tick * sample.time_per_row
            )
            spec = add_default_parameters(
                spec, time_unit=min(step_duration, spec.half_life / _STEPS_IN_HALF_LIFE)
            )
            spec = add_default_parameters(spec, **_plan_decay_rates(spec, sample, search.windows))
        return spec

    def update_cells(
        self, table: TimestampedCells, arrivals: Sequence[TimestampedCells], time: float
    ) -> Cells:
        entries = self.concat_entries(table, arrivals)
        if self.timeline.decays:
            factors, method_state, _ = self.apply_decay(table, entries, time)
        else:
            # Without decay the deletion floor would grow without bound, so nothing is deleted.
            factors = np.ones(len(entries.cells))
            method_state = np.ones((len(entries.first_indices), self.state_width))
            method_state[:, 0] = np.inf
        return self.merge_entries([table, *arrivals], entries, factors, method_state)

    def apply_decay(
        self, table: TimestampedCells, entries: Entries, time: float
    ) -> tuple[Floats, Floats, Floats]:
        """Return each entry's decay factor, each cell's state, and each step's dispersion."""
        table_size, size, parameters = table.cells.size, len(entries.first_indices), self.parameters
        densities, creation_steps = np.zeros((3, size)), np.full(size, np.inf)
        densities[:, :table_size] = _get_component_fractions(table.cells).T * table.cells.weights
        creation_steps[:table_size] = -table.cells.method_state[:, 0]
        factors = np.empty(len(entries.cells))
        dispersions = run_steps(
            (entries.cells, entries.steps, entries.weights, entries.order),
            (self._to_steps(table.time), self._to_steps(time)),
            self._rates,
            (
                parameters.concentrated_below,
                parameters.scattered_above,
                parameters.dense_factor,
                self.spec.min_weight,
            ),
            densities,
            creation_steps,
            factors,
        )
        factors[:table_size] *= self.compute_decay_factors(table, time)
        fractions = densities / np.maximum(densities.sum(axis=0), 1e-300)
        return factors, np.vstack([-creation_steps, fractions]).T, dispersions

    def compute_decay_factors(self, table: TimestampedCells, time: float) -> Floats:
        if not table.cells.size or not self.timeline.decays:
            return np.ones(table.cells.size)
        component_factors = 2.0 ** (self._rates * (table.time - time) / self.step_timeline.tick)
        return np.asarray((_get_component_fractions(table.cells) * component_factors).sum(axis=1))

    def find_clusters(self, summary: GridSummary, previous: Snapshot | None) -> Clustering:
        return find_target_clusters(
            summary,
            self.spec.target_clusters,
            partial(self._cluster_dense_cells, summary),
            self.parameters.dense_factor,
            generate_stricter_factors(summary.weights, self.parameters.dense_factor),
        )

    def _cluster_dense_cells(self, summary: GridSummary, dense_factor: float) -> Clustering:
        parameters = self.parameters
        is_dense = find_dense_cells(summary.weights, dense_factor)
        pairs = find_adjacent_pairs(
            get_imputed_coords(self.grid, summary), summary.categories, is_dense, corners=True
        )
        labels = parameters.drop_small_clusters(label_components(is_dense, *pairs), summary.weights)
        if not summary.size:
            return Clustering(labels)
        points = self.to_points(summary)
        labels, cutoff = assign_to_peaks(
            points, summary.weights, labels, parameters.follow_within, dense_factor
        )
        labels = parameters.drop_small_clusters(labels, summary.weights)
        return Clustering(labels, constants={"follow_within": np.array([cutoff])})

    def to_points(self, summary: GridSummary) -> Points:
        """Return each cell's center, or its centroid if the grid is a projection."""
        positions = summary.centroids
        if self.grid.projection is None:
            # Coarse cells are offset from zero, which shifts all centers equally.
            positions = (get_imputed_coords(self.grid, summary) + 0.5) * 2.0**summary.level
        values = embed_numbers(
            self.grid.inverse_transform(np.ascontiguousarray(positions.T)), self.spec.roles
        )
        scaled = np.nan_to_num(values / self._ranges[:, None]).clip(-1e100, 1e100)
        is_ordinal = _get_ordinal_mask(self.spec)
        return Points(
            scaled[~is_ordinal].T.copy(),
            scaled[is_ordinal].T.copy(),
            summary.categories.copy(),
            np.array(self.spec.roles.categorical_weights),
        )

    def _to_steps(self, time: float) -> float:
        """Convert `time` to steps, exactly at a step's end, where a quotient could round down."""
        if math.isinf(time):
            return time
        step = self.step_timeline.to_tick(time)
        return step - (self.step_timeline.get_tick_end(step) - time) / self.step_timeline.tick


def _get_component_fractions(cells: Cells) -> Floats:
    """Return the components' fractions, renormalized since coarsening merges them by maximum."""
    return np.asarray(
        cells.method_state[:, 1:] / cells.method_state[:, 1:].sum(axis=1, keepdims=True)
    )


def _get_ordinal_mask(spec: ModelSpec) -> Bools:
    features = spec.roles.axis_features
    return np.array([f.kind == "numeric" and f.name in spec.ordinal for f in features], dtype=bool)


def _compute_ranges(spec: ModelSpec, sample: Rows) -> list[float]:
    """Return each axis's divisor: the range of its feature, divided by the feature's weight."""
    values = embed_numbers(sample.numbers, spec.roles)
    ranges = np.nan_to_num(np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1))
    for feature in spec.roles.features:
        axis_ranges = ranges[feature.axes]
        if feature.kind == "vector":
            feature_range = float(np.linalg.norm(axis_ranges))
        elif feature.kind == "numeric" and (levels := spec.ordinal.get(feature.name)):
            feature_range = len(levels) - 1
        else:
            feature_range = axis_ranges.max()
        axis_ranges[:] = (feature_range or 1.0) / feature.weight
    return list(ranges.tolist())


def _to_trial_spec(spec: ModelSpec, **parameters: float) -> ModelSpec:
    """Return a trial's spec, without the stream's `time_unit`: a trial's times count rows."""
    retained = {key: value for key, value in spec.parameters.items() if key != "time_unit"}
    return spec.model_copy(update={"parameters": {**retained, **parameters}})


def _plan_decay_rates(
    spec: ModelSpec, sample: Sample, windows: list[ValidationWindow]
) -> dict[str, float]:
    """Return cut points around the sample's typical dispersion, and rates from rows per cell."""
    step_rows = Mixed(spec).step_timeline.tick / sample.time_per_row
    dispersions, rows_per_entry = [], []
    for window in windows:
        # A tick that is a power of two steps long, so that the step is not rounded.
        tick = step_rows * 2 ** math.ceil(math.log2(max(window.rows.size / step_rows, 1)))
        changes = {"grid": spec.grid, "shards": spec.shards, "tick": tick}
        method = Mixed(_to_trial_spec(window.spec, time_unit=step_rows).model_copy(update=changes))
        empty, entry_count = TimestampedCells(method.create_empty_cells(), -math.inf), 0
        for arrival in aggregate_window(method, window.rows).values():
            entries = method.concat_entries(empty, [arrival])
            # Skip the first step, whose dispersion is always 1.
            dispersions += method.apply_decay(empty, entries, window.rows.size)[2][1:].tolist()
            entry_count += len(entries.steps)
        rows_per_entry.append(window.rows.size / entry_count)
    median = float(np.median(dispersions or [0.5]))
    deviation = 1.48 * float(np.median(np.abs(np.array(dispersions or [0.5]) - median)))
    margin = max(_CUT_POINT_DEVIATIONS * deviation, _MIN_MARGIN)
    # Rows that each hit a separate cell are this many times as scattered as typical rows.
    speedup = float(np.clip(np.mean(rows_per_entry), _MIN_SPEEDUP, _MAX_SPEEDUP))
    return {
        "concentrated_below": round(max(median - margin, 0.0), 4),
        "scattered_above": round(min(median + margin, 1.0), 4),
        "slowdown": round(min(speedup**0.25, _MAX_SLOWDOWN), 2),
        "speedup": round(speedup, 2),
    }
