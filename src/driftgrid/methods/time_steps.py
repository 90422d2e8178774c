"""The papers' short units of time, implemented as steps within the engines' longer ticks.

A tick costs a round trip through the engine, and a step only an iteration of a compiled loop.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats, Ints, kernel
from driftgrid.config.quantities import parse_duration
from driftgrid.config.spec import ModelSpec, Quantity
from driftgrid.errors import ConfigurationError
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import PartialAggregate, aggregate_rows
from driftgrid.grid.cells import Cells, merge_groups
from driftgrid.grid.keys import group_keys
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.timeline import Timeline
from driftgrid.methods.base import Method, TimestampedCells

_MAX_HALVINGS = 20


def parse_duration_parameter(spec: ModelSpec, value: Quantity, key: str) -> float:
    """Parse `value`, the finite duration `parameters.<key>`, in the time unit of `spec`."""
    second = 1.0 if spec.time_kind == "timestamp" else None
    duration = parse_duration(value, f"parameters.{key}", units_per_second=second, minimum=1e-200)
    if math.isinf(duration):
        raise ConfigurationError(f"parameters.{key} must be finite.")
    return duration


def count_halvings(tick: float, max_duration: float) -> int:
    """Return how often `tick` must be halved to be at most `max_duration`. Halving is exact."""
    return min(math.ceil(math.log2(max(tick / max_duration, 1.0)) - 1e-9), _MAX_HALVINGS)


class Entries(NamedTuple):
    """The rows of a shard's table, followed by those of its arrivals."""

    cells: Ints  # each entry's cell, numbered so that the table's cells keep their indices
    first_indices: Ints  # each cell's first entry
    # These three cover only the arrivals' entries.
    steps: Ints
    weights: Floats
    order: Ints  # the indices that sort them by step


class SteppedMethod(Method):
    """A method that aggregates rows by step and cell.

    Column 0 of a cell's `method_state` is the negated step in which the cell was created. In an
    arrival it is the negated step of its rows, and the weights are as of that step's end.

    Parameters
    ----------
    spec : ModelSpec
        The planned settings.
    max_step_duration : float
        The tick is halved until it is at most this long, which gives the step.
    """

    drops_heavy_cells = True
    has_additive_aggregates = False  # different steps of one tick must stay separate
    state_width = 1  # the number of columns of `method_state`
    needs_time_range = False  # whether arrivals also hold the time range of their rows

    def __init__(self, spec: ModelSpec, max_step_duration: float) -> None:
        super().__init__(spec)
        self._halving_count = count_halvings(spec.tick, max_step_duration)
        self.step_timeline = Timeline(
            spec.model_copy(update={"tick": spec.tick / 2**self._halving_count})
        )

    def create_empty_cells(self) -> Cells:
        return super().create_empty_cells()._replace(method_state=np.empty((0, self.state_width)))

    def aggregate_rows(self, rows: Rows, ticks: Ints) -> dict[int, PartialAggregate]:
        steps = self.step_timeline.to_ticks(rows.times)
        weights = self.step_timeline.compute_weights(rows.times, steps)
        aggregates = aggregate_rows(
            self.grid, rows, steps, weights, self.spec.shards, with_time_range=self.needs_time_range
        )
        return {
            shard: PartialAggregate(
                -(-steps >> self._halving_count),
                cells._replace(method_state=_prepend_column(-steps, cells.method_state)),
                names,
            )
            for shard, (steps, cells, names, *_) in aggregates.items()
        }

    def get_creation_times(self, summary: GridSummary) -> Floats:
        return -summary.method_state[:, 0] * self.step_timeline.tick - self.step_timeline.tick / 2

    def concat_entries(
        self, table: TimestampedCells, arrivals: Sequence[TimestampedCells]
    ) -> Entries:
        tables = [arrival.cells for arrival in arrivals] or [self.create_empty_cells()]
        keys = np.concatenate([cells.keys for cells in (table.cells, *tables)])
        steps = -np.concatenate([cells.method_state[:, 0] for cells in tables]).astype(np.int64)
        weights = np.concatenate([cells.weights for cells in tables])
        return Entries(*group_keys(keys), steps, weights, np.argsort(steps, kind="stable"))

    def merge_entries(
        self,
        tables: Sequence[TimestampedCells],
        entries: Entries,
        factors: Floats,
        method_state: Floats,
    ) -> Cells:
        """Sum the `entries` of `tables`, each times its decay factor, and set `method_state`."""
        stateless = [cells._replace(method_state=np.empty((cells.size, 0))) for cells, _ in tables]
        cells, is_retained = merge_groups(
            stateless, factors, entries.cells, entries.first_indices, self.spec.min_weight
        )
        return cells._replace(method_state=method_state[is_retained])


@kernel
def _prepend_column(first_column: Ints, matrix: Floats) -> Floats:
    """Equivalent to `np.column_stack`, which is several times slower for so few columns."""
    result = np.empty((len(first_column), 1 + matrix.shape[1]))
    for row in range(len(first_column)):
        result[row, 0] = first_column[row]
        for column in range(matrix.shape[1]):
            result[row, 1 + column] = matrix[row, column]
    return result
