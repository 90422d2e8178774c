"""Planning a running stream again when its scale changes or a column appears."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.analysis.rebinning import Rebinner
from driftgrid.arrays import Floats
from driftgrid.config.limits import check_column_count
from driftgrid.config.spec import Spec
from driftgrid.errors import DriftgridError, InputError
from driftgrid.features.conversion import convert_rows, match_names, take_or_fill
from driftgrid.features.rows import Rows, concat_rows
from driftgrid.formats.batch import to_batch
from driftgrid.pipeline.added_columns import complete_added_columns, infer_column_types
from driftgrid.pipeline.table_columns import select_columns
from driftgrid.pipeline.validation import RowValidator
from driftgrid.planning.column_roles import EMPTY, select_default_columns
from driftgrid.planning.grid_changes import (
    describe_change,
    format_names,
    measure_plan_reference,
    replan_grid,
    reselect_grid,
)
from driftgrid.planning.new_columns import CollectorState, ColumnCollector
from driftgrid.planning.scale_changes import DetectorState, ScaleDetector
from driftgrid.state.plans import (
    PlanChange,
    apply_plan,
    encode_plan,
    replace_settings,
)
from driftgrid.state.serialization import Record

_LOGGER = logging.getLogger(__name__)


class ReplannerState(Record, tag="replanner"):
    plan: str  # the latest
    detector: DetectorState
    collector: CollectorState
    configured_parameters: list[str]  # the keys of `spec.parameters` that the user set


class Replanner:
    """Follows the rows of a stream, and passes each new plan to `add_change`."""

    def __init__(
        self,
        first_spec: Spec,
        state: ReplannerState,
        add_change: Callable[[PlanChange], None],
        max_window_size: int,
        time_column: str | None = None,
    ) -> None:
        """`time_column` has the source's timestamps, and is used without `first_spec.time`."""
        self.plan, self.spec = state.plan, apply_plan(first_spec, state.plan)  # the latest
        self.detector = ScaleDetector(self.spec, state.detector, max_window_size)
        self._configured_parameters = state.configured_parameters
        self.collector = ColumnCollector(state.collector)
        self._first_spec, self._add_change, self._time_column = first_spec, add_change, time_column

    def add_rows(self, rows: Rows, max_time: float) -> None:
        """`rows` have the latest plan's columns. `max_time` is that of all rows before them."""
        for change in self.detector.add_rows(rows.drop_weightless()):
            spec = replan_grid(
                self.spec, change.rows, self._configured_parameters, change.time_per_row
            )
            old_reference = measure_plan_reference(self.spec, change.rows)
            reference = measure_plan_reference(spec, change.rows)
            if reason := describe_change(spec, old_reference, reference, change.directions):
                last_index = np.flatnonzero(rows.get_weights())[change.batch_row_count - 1]
                start = max(max_time, float(rows.times[: last_index + 1].max()))
                self._adopt_plan(spec, reference, PlanChange(start, "", reason))
            else:
                reference = np.where(change.directions != 0, old_reference, self.detector.reference)
                self.detector.restart(self.spec, reference, None)

    def split_table(
        self, table: pa.Table, first_row: int, flush_rows: Callable[[], float]
    ) -> Iterator[pa.Table]:
        """Yield `table` in parts, between which a new column may be added to the plan.

        `flush_rows` passes all rows of the parts so far to `add_rows`, and returns their maximum
        time.
        """
        if "columns" not in self.spec.adapt:
            yield table
            return
        while len(table):
            row_count = self.collector.collect_rows(table, first_row)
            yield table.slice(0, row_count)
            table, first_row = table.slice(row_count), first_row + row_count
            if (collection := self.collector.pop_collection()) is not None:
                classified = self._classify_columns(collection, first_row, flush_rows)
                self.collector.record_decision(collection, classified, first_row)

    def snapshot_state(self) -> ReplannerState:
        return ReplannerState(
            self.plan,
            self.detector.snapshot_state(),
            self.collector.state,
            self._configured_parameters,
        )

    def _adopt_plan(self, spec: Spec, reference: Floats, change: PlanChange) -> None:
        self.spec, self.plan = spec, encode_plan(self._first_spec, spec)
        self.detector.restart(spec, reference, change.start)
        self._add_change(change._replace(plan=self.plan))

    def _classify_columns(
        self, table: pa.Table, row_count: int, flush_rows: Callable[[], float]
    ) -> list[str]:
        """Add the new columns that would be clustered by default. Return all that were decided."""
        names = self.collector.find_frequent_columns(table)
        if not names:
            return []
        try:
            input_settings, typed_table = infer_column_types(self.spec, table.select(names))
            defaults = select_default_columns(typed_table, self.spec.columns)
            added = [name for name in names if name not in defaults.excluded]
            if added:
                start = flush_rows()
                spec = self.spec
                settings: dict[str, Any] = {
                    "columns": [*spec.columns, *added],
                    "added_columns": [*spec.added_columns, *added],
                    "categorical": [*spec.categorical, *defaults.categorical],
                    "vectors": spec.vectors | defaults.vectors,
                    "input": input_settings,
                }
                reason = f"{format_names(added)} appeared"
                self._add_columns(replace_settings(spec, settings), table, row_count, start, reason)
        except DriftgridError as error:
            _LOGGER.warning("Not clustering the new columns %s: %s", format_names(names), error)
            return names
        return [name for name in names if defaults.excluded.get(name) != EMPTY]

    def _add_columns(
        self, spec: Spec, table: pa.Table, row_count: int, start: float, reason: str
    ) -> None:
        """`spec` has the new columns and the old grid. `table` ends at the row `row_count`."""
        roles = spec.roles
        check_column_count(roles.number_count + len(roles.categorical))
        validator = RowValidator.from_spec(spec, self._time_column)
        table = select_columns(
            complete_added_columns(spec, table), validator.columns, validator.columns
        )
        donors = validator.validate_batch(to_batch(table, row_count - len(table))).rows
        if not donors.size:
            raise InputError("no row that has them is valid.")
        time_per_row = float(np.ptp(donors.times)) / len(table)
        has_weight = donors.get_weights().any()
        rows = donors = donors.drop_weightless() if has_weight else donors._replace(weights=None)
        if (sample := self.detector.get_sample()) is not None:
            # The last rows alone may not cover the range of the other columns.
            draft = reselect_grid(spec, donors, time_per_row, math.inf)
            rows = concat_rows(
                [Rebinner(self.spec, draft, donors).impute_rows(sample.rows), donors]
            )
        spec = replan_grid(spec, rows, self._configured_parameters, time_per_row)
        reference = self._convert_reference(spec, rows)
        self._adopt_plan(spec, reference, PlanChange(start, "", reason, donors))

    def _convert_reference(self, spec: Spec, rows: Rows) -> Floats:
        """Return the reference for `spec`, which has new columns and was planned from `rows`.

        The older features keep theirs, in the new cells, since their scale may be changing too.
        """
        old_roles, roles = self.spec.roles, spec.roles
        indices = match_names(
            *([feature.name for feature in r.features] for r in (old_roles, roles))
        )
        spacings = measure_plan_reference(spec, rows)
        old_spacings = measure_plan_reference(self.spec, convert_rows(rows, roles, old_roles))
        with np.errstate(all="ignore"):
            relative = self.detector.reference / old_spacings[1]
            converted = take_or_fill(relative.T, indices, np.nan).T * spacings[1]
        return np.ascontiguousarray(np.where(np.isfinite(converted), converted, spacings))
