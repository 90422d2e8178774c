"""TDCA: a cell is retained while rows keep arriving in it, and adjacent cells form clusters.

`docs/methods.md` lists the departures from the paper.

References
----------
Yang, Tang, Wang, Chen and Zheng, "Clustering algorithm on data stream with skew distribution based
on temporal density", Journal of Software 21(5), 2010.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import Field

from driftgrid.analysis.snapshot import Clustering, Snapshot
from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.config.spec import ModelSpec, Quantity, Roles
from driftgrid.features.rows import Rows
from driftgrid.grid.cells import Cells
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.transform import Grid
from driftgrid.methods.adjacency import (
    find_adjacent_pairs,
    find_dense_cells,
    generate_stricter_factors,
    get_imputed_coords,
    label_components,
)
from driftgrid.methods.base import Sample, TimestampedCells
from driftgrid.methods.cluster_size import (
    ClusterSizeParameters,
    check_unweighted_categories,
    find_target_clusters,
)
from driftgrid.methods.parameter_search import Candidate, ParameterSearch, add_default_parameters
from driftgrid.methods.time_steps import SteppedMethod, parse_duration_parameter

_MEMORY_HALF_LIVES = 3
# Noise eventually occupies every cell, so a longer memory needs finer cells: up to this many times
# as many.
_MAX_REFINEMENT = 16
# A cell with this mean number of rows per validation window is hit in half of all windows.
_MIN_WINDOW_WEIGHT = math.log(2)
_MIN_BOX_CELLS, _MAX_BOX_CELLS = 16.0, 1e100
# For `target_clusters`, density thresholds start at this multiple of the mean cell's weight.
_MIN_STRICTER_FACTOR = 0.1


class TdcaParameters(ClusterSizeParameters):
    memory: Quantity | None = None  # how long a cell outlives its last row; overrides the next two
    time_unit: Quantity | None = None
    box_cells: float = Field(_MIN_BOX_CELLS, ge=2, le=_MAX_BOX_CELLS)  # M
    min_cell_share: float = Field(0.0, ge=0, le=1)  # of the total weight; for runs without decay


def compute_max_idle_time(box_cells: float, unit: float, half_life: float) -> float:
    """Return the maximum t − t_u at which D(t) ≥ σ.

    With q = 2^−λ and g = t − t_u in units, D(t_u) cancels from the paper's test, which leaves
    q^g ≥ (1 − q^(g + 1)) / (M·(1 − q)), or q^−g ≤ 1 + (M − 1)·(1 − q).
    """
    if math.isinf(half_life):
        return (box_cells - 1) * unit
    decayed_fraction = -math.expm1(-math.log(2) * unit / half_life)
    return half_life * math.log1p((box_cells - 1) * decayed_fraction) / math.log(2)


class Tdca(SteppedMethod):
    """Column 1 of a cell's `method_state` is the time of its last row.

    A step is at most `memory` long, so no cell can expire between two rows of one step.
    """

    Parameters = TdcaParameters
    state_width = 2
    needs_time_range = True
    supports_size_settings = True

    def __init__(self, spec: ModelSpec) -> None:
        self.parameters = parameters = TdcaParameters.from_spec(spec)
        unit = parse_duration_parameter(
            spec, spec.tick if parameters.time_unit is None else parameters.time_unit, "time_unit"
        )
        if parameters.memory in ("inf", math.inf):
            self.memory = math.inf
        elif parameters.memory is None:
            self.memory = compute_max_idle_time(parameters.box_cells, unit, spec.half_life)
        else:
            self.memory = parse_duration_parameter(spec, parameters.memory, "memory")
        super().__init__(spec, self.memory)

    @classmethod
    def check_roles(cls, roles: Roles) -> None:
        check_unweighted_categories("tdca", roles)

    @classmethod
    def plan_spec(cls, spec: ModelSpec, sample: Sample) -> ModelSpec:
        search, memory = ParameterSearch(spec, sample), _MEMORY_HALF_LIVES * spec.half_life
        if search.can_select_grid:
            spec, memory = _plan_grid(spec, sample, search)
        spec = add_default_parameters(spec, box_cells=_count_box_cells(spec, sample.rows))
        return add_default_parameters(spec, time_unit=_compute_time_unit(spec, memory))

    def update_cells(
        self, table: TimestampedCells, arrivals: Sequence[TimestampedCells], time: float
    ) -> Cells:
        entries, table_size = self.concat_entries(table, arrivals), table.cells.size
        method_state = np.full((len(entries.first_indices), self.state_width), -np.inf)
        method_state[:table_size] = table.cells.method_state
        factors = np.full(len(entries.cells), self.timeline.get_decay_factor(table.time, time))
        time_ranges = np.concatenate(
            [np.empty((0, 2)), *(cells.method_state[:, 1:] for cells, _ in arrivals)]
        )
        timing = (self.step_timeline.tick, time, self.spec.half_life)
        _expire_idle_cells(
            entries.cells,
            entries.steps,
            entries.order,
            time_ranges,
            self.memory * (1 + 1e-9),
            timing,
            method_state,
            factors,
        )
        return self.merge_entries([table, *arrivals], entries, factors, method_state)

    def find_clusters(self, summary: GridSummary, previous: Snapshot | None) -> Clustering:
        # A cell that fails the paper's test has been deleted.
        dense_factor = self.parameters.min_cell_share * summary.size
        return find_target_clusters(
            summary,
            self.spec.target_clusters,
            partial(self._cluster_dense_cells, summary),
            dense_factor,
            generate_stricter_factors(summary.weights, max(dense_factor, _MIN_STRICTER_FACTOR)),
        )

    def _cluster_dense_cells(self, summary: GridSummary, dense_factor: float) -> Clustering:
        is_dense = find_dense_cells(summary.weights, dense_factor)
        pairs = find_adjacent_pairs(
            get_imputed_coords(self.grid, summary), summary.categories, is_dense, corners=False
        )
        return Clustering(
            self.parameters.drop_small_clusters(label_components(is_dense, *pairs), summary.weights)
        )


def _plan_grid(spec: ModelSpec, sample: Sample, search: ParameterSearch) -> tuple[ModelSpec, float]:
    """Return `spec` with the best cell width, and a memory too short for noise to fill the grid."""
    window = search.windows[0]
    window_memory = min(_MEMORY_HALF_LIVES * window.spec.half_life, window.rows.size)
    size_parameters = {
        key: value
        for key, value in spec.parameters.items()
        if key in ClusterSizeParameters.model_fields
    }
    changes = {"parameters": {**size_parameters, "memory": window_memory}}
    candidate = search.find_best(lambda trial_spec, _: Tdca(trial_spec.model_copy(update=changes)))
    memory = _MEMORY_HALF_LIVES * spec.half_life
    if math.isinf(memory):
        spec = search.apply_candidate(candidate)
        if not spec.parameters.keys() & {"memory", "time_unit"}:
            fraction = float(f"{_MIN_WINDOW_WEIGHT / window_memory:.3g}")
            spec = add_default_parameters(spec, memory="inf", min_cell_share=fraction)
        return spec, memory
    memory_ratio = min(memory / sample.time_per_row, sample.input_row_count) / window_memory
    if memory_ratio > _MAX_REFINEMENT:
        memory = _MAX_REFINEMENT * window_memory * sample.time_per_row
    dimension_count = Grid(search.build_grid(candidate.width), spec.roles).dimension_count
    refinement = min(max(memory_ratio, 1.0), _MAX_REFINEMENT) ** (1 / dimension_count)
    return search.apply_candidate(Candidate(candidate.width / refinement)), memory


def _count_box_cells(spec: ModelSpec, sample: Rows) -> float:
    """Count the cells in the sample's bounding box, with each category as one interval."""
    grid = Grid(spec.grid, spec.roles)
    coords = np.floor(np.nan_to_num(grid.project(grid.transform(sample.numbers))))
    sides = [
        *(np.ptp(coords, axis=1) + 1),
        *(len(np.unique(column)) for column in sample.categories),
    ]
    return min(max(math.prod(map(float, sides)), _MIN_BOX_CELLS), _MAX_BOX_CELLS)


def _compute_time_unit(spec: ModelSpec, memory: float) -> float:
    """Return the time unit at which `compute_max_idle_time` is `memory`, or the closest valid."""
    if math.isinf(memory):
        return spec.tick
    growth = 2 ** (memory / spec.half_life) - 1
    decayed_fraction = growth / max(spec.parameters["box_cells"] - 1, 1)
    return -spec.half_life * math.log1p(-min(decayed_fraction, 0.5)) / math.log(2)


@kernel
def _expire_idle_cells(
    cells: Ints,
    steps: Ints,
    order: Ints,
    time_ranges: Floats,
    max_idle_time: float,
    timing: tuple[float, float, float],
    method_state: Floats,
    factors: Floats,
) -> None:
    """Update `method_state` and `factors`. An entry's factor is 0 if its cell has since expired.

    `time_ranges` holds the negated first time and the last time of each arrival's entry. `timing`
    holds the step duration, the time to advance to, and the half-life.
    """
    step_duration, time, half_life = timing
    table_size = len(cells) - len(steps)
    # Each cell's state before its latest step, and that step. Several batches can each contribute
    # an entry to a cell in one step, and any one that is early enough retains the cell.
    prior_state = np.full((len(method_state), 3), np.nan)
    table_creation_steps = method_state[:table_size, 0].copy()
    step, decay_factor = np.nan, 0.0
    for index in range(len(order)):
        entry = np.uint64(order[index])
        cell = np.uint64(cells[np.uint64(table_size) + entry])
        if steps[entry] != step:
            step = float(steps[entry])
            decay_factor = 2.0 ** ((step * step_duration - time) / half_life)
        if prior_state[cell, 2] != step:
            prior_state[cell, 0] = method_state[cell, 0]
            prior_state[cell, 1] = method_state[cell, 1]
            prior_state[cell, 2], method_state[cell, 0] = step, -step
        is_retained = -time_ranges[entry, 0] - prior_state[cell, 1] <= max_idle_time
        method_state[cell, 0] = max(
            method_state[cell, 0], prior_state[cell, 0] if is_retained else -np.inf
        )
        method_state[cell, 1] = max(method_state[cell, 1], time_ranges[entry, 1])
        factors[np.uint64(table_size) + entry] = decay_factor
    for index in range(len(cells)):
        cell = np.uint64(cells[index])
        negated_step = (
            table_creation_steps[index] if index < table_size else -steps[index - table_size]
        )
        is_since_creation = negated_step <= method_state[cell, 0]
        factors[index] *= is_since_creation & (time - method_state[cell, 1] <= max_idle_time)
