"""A `Clusterer`'s state: first a sample that awaits its plan, then a model."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pyarrow as pa

from driftgrid.config.spec import Options, Spec
from driftgrid.errors import DriftgridError
from driftgrid.estimator.online_model import OnlineModel, OnlineModelState
from driftgrid.estimator.query_calibration import QueryCalibration
from driftgrid.estimator.time_screen import TimeScreen
from driftgrid.features.rows import Rows
from driftgrid.formats.batch import Batch, to_batch
from driftgrid.grid.row_sample import RowOrigins
from driftgrid.grid.sampling import sample_evenly
from driftgrid.pipeline.frames import to_matrix, to_table
from driftgrid.pipeline.future_timestamps import limit_times
from driftgrid.pipeline.prediction import warn_rejected_rows
from driftgrid.pipeline.table_columns import concat_tables, restore_column_names, select_columns
from driftgrid.pipeline.validation import RowValidator, ValidatedBatch
from driftgrid.planning.adaptive_plan import create_adaptive_plan
from driftgrid.planning.column_selection import resolve_column_names
from driftgrid.planning.new_columns import ColumnCollector
from driftgrid.planning.planner import Plan
from driftgrid.sources.base import BOUNDED_SAMPLE_SIZE, UNBOUNDED_SAMPLE_SIZE, InputExtent
from driftgrid.state.arrow_ipc import deserialize_table, serialize_table
from driftgrid.state.held_rows import HoldState
from driftgrid.state.serialization import Record
from driftgrid.storage.tables import REJECTED_SCHEMA

_MAX_REJECTED_ROWS = 10_000
# A provisional plan is replaced when the sample has grown by this factor.
_REPLAN_GROWTH_FACTOR = 1.5


class SavedModel(Record, tag="saved_model"):
    """The file that `Clusterer.save` writes. Tables are in Arrow's IPC format."""

    options: dict[str, Any]
    column_names: list[str] | None
    row_count: int
    planned_row_count: int
    learned_row_count: int
    accepts_matrices: bool
    rejected_table: bytes
    sample_tables: list[bytes] | None
    model: OnlineModelState | None
    time_screen: TimeScreen | None = None
    calibration: QueryCalibration | None = None


class EstimatorState:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.column_names: list[str] | None = None  # of the input; an array's are matched by index
        self.row_count = 0
        self.rejected = REJECTED_SCHEMA.empty_table()
        self.accepts_matrices = False  # whether the input is exactly the clustered numbers
        self.calibration: QueryCalibration | None = None
        self._sample: list[pa.Table] | None = []  # None once the plan is final
        self._model: OnlineModel | None = None
        self._planned_row_count = 0  # in the sample of the current plan
        self._learned_row_count = 0  # passed to the current model
        self._warned_rows = np.empty(0, np.int64)  # that earlier plans rejected
        self._time_screen: TimeScreen | None = None
        # The model with the held rows, and `row_count` when it was made.
        self._preview: tuple[OnlineModel, int] | None = None

    @property
    def held_row_count(self) -> int:
        """The rows that are neither rejected nor in the result of `get_model`."""
        model = self.get_model()
        if model is None or self._model is None or self._time_screen is None:
            return 0
        return self._time_screen.hold.row_count - (model.row_count - self._model.row_count)

    @property
    def has_vectors(self) -> bool:
        return self._model is not None and bool(self._model.input_spec.vectors)

    @property
    def planned_columns(self) -> list[str] | None:
        """The columns that are learned or kept, once the plan is final."""
        if self._sample is not None or self._model is None:
            return None
        spec = self._model.input_spec
        return [*dict.fromkeys([*RowValidator.from_spec(spec).columns, *spec.keep])]

    @property
    def collector(self) -> ColumnCollector | None:
        """None unless columns may be added to the plan."""
        replanner = self._model.replanner if self._model else None
        return replanner.collector if replanner and "columns" in replanner.spec.adapt else None

    @property
    def is_collecting(self) -> bool:
        """Whether rows are needed in full, since a new column has appeared."""
        return self.collector is not None and self.collector.state.row_count > 0

    def convert_frame(self, rows: Any, optional: Sequence[str] = ()) -> pa.Table:
        """An array may lack the `optional` columns, and then those that were appended last."""
        added = self._model.input_spec.added_columns if self._model else []
        appended = takewhile(added.__contains__, reversed(self.column_names or []))
        return to_table(rows, self.column_names, [*optional, *appended])

    def add_batch(self, rows: Any, *, sparse: bool = False) -> None:
        """Only in `sparse` rows may an entire column be absent."""
        if self._sample is None and self._try_add_matrix(rows):
            return
        table = self.convert_frame(rows)
        if not len(table):
            return
        if self.column_names is None:
            if not sparse:
                resolve_column_names(self.options, table)  # raises for an unknown column
            self.column_names = table.column_names
        table = restore_column_names(table, self.column_names)
        if self._sample is None:
            self._learn_stream(table, sparse=sparse)
        elif self.row_count + len(table) < UNBOUNDED_SAMPLE_SIZE:
            # A copy, since the table may share memory with the caller's frame.
            self._sample.append(deserialize_table(serialize_table(table)))
        else:
            all_rows = concat_tables([*self._sample, table])
            self._plan_model(all_rows.slice(0, UNBOUNDED_SAMPLE_SIZE), InputExtent("model"))
            self._sample = None
            self._learn_stream(all_rows)
        self.row_count += len(table)

    def add_bounded_input(self, table: pa.Table) -> None:
        """Learn an entire input, planned from a sample that is spread over it."""
        sample = table.take(sample_evenly(len(table), BOUNDED_SAMPLE_SIZE))
        plan = self._plan_model(sample, InputExtent("model", len(table)))
        self.column_names, self.row_count, self._sample = table.column_names, len(table), None
        assert self._model is not None
        validated = limit_times(plan.spec, self._validate_batch(to_batch(table)), plan.time_range)
        self._model.learn_rows(validated.rows, self._get_origins(validated.batch), complete=True)
        self._learned_row_count = len(table)
        self._record_rejected(validated.batch.rejected)
        if self._time_screen is not None:
            self._time_screen.record_input(plan.spec, validated.rows.times)

    def get_model(self) -> OnlineModel | None:
        """The model of all rows so far, or None if there are none."""
        if self._sample and self._learned_row_count < self.row_count:
            sample = concat_tables(self._sample).combine_chunks()
            self._sample = [sample]
            self._plan_provisional_model(sample)
            self._learn_table(sample.slice(self._learned_row_count))
        if self._preview is None or self._preview[1] != self.row_count:
            self._update_preview()
        return self._model if self._preview is None else self._preview[0]

    def snapshot_state(self) -> SavedModel:
        return SavedModel(
            options=self.options.model_dump(),
            column_names=self.column_names,
            row_count=self.row_count,
            planned_row_count=self._planned_row_count,
            learned_row_count=self._learned_row_count,
            accepts_matrices=self.accepts_matrices,
            rejected_table=serialize_table(self.rejected),
            sample_tables=None if self._sample is None else [*map(serialize_table, self._sample)],
            model=None if self._model is None else self._model.snapshot_state(),
            time_screen=self._time_screen,
            calibration=self.calibration,
        )

    @classmethod
    def from_state(cls, saved: SavedModel) -> Self:
        state = cls(Options(**saved.options))
        state.column_names, state.row_count = saved.column_names, saved.row_count
        state._planned_row_count = saved.planned_row_count
        state._learned_row_count = saved.learned_row_count
        state.accepts_matrices = saved.accepts_matrices
        state.rejected = deserialize_table(saved.rejected_table)
        tables = saved.sample_tables
        state._sample = None if tables is None else [*map(deserialize_table, tables)]
        state._model = None if saved.model is None else OnlineModel.from_state(saved.model)
        state._time_screen, state.calibration = saved.time_screen, saved.calibration
        if saved.time_screen is None and state._model and state._model.input_spec.time:
            state._time_screen = TimeScreen(HoldState(state._model.max_time))
        return state

    def _plan_provisional_model(self, rows: pa.Table) -> None:
        """Plan from a prefix whose length depends on the row count alone, not on the queries."""
        size = 1
        while (next_size := math.ceil(size * _REPLAN_GROWTH_FACTOR)) <= len(rows):
            size = next_size
        if size == self._planned_row_count:
            return
        try:
            self._plan_model(rows.slice(0, size), InputExtent("model", size, is_growing=True))
        except DriftgridError:
            # Only the rows after the prefix may be valid.
            self._plan_model(rows, InputExtent("model", len(rows), is_growing=True))

    def _plan_model(self, sample: pa.Table, extent: InputExtent) -> Plan:
        plan, replanner_state = create_adaptive_plan(self.options, to_batch(sample), extent)
        previous = self._model if self._preview is None else self._preview[0]
        start_time = -math.inf if plan.time_range is None else plan.time_range.start
        self._model, self._preview = OnlineModel(plan.spec, replanner_state, start_time), None
        self._time_screen = TimeScreen(HoldState(plan.initial_time)) if plan.spec.time else None
        self._warned_rows = np.union1d(self._warned_rows, self.rejected["row"].to_numpy())
        self.rejected = REJECTED_SCHEMA.empty_table()
        if previous is not None:
            self._model.gather.inherit_ids(previous.gather)
            self._model.event_filter = previous.event_filter
        self.column_names = sample.column_names
        self._planned_row_count, self._learned_row_count = len(sample), 0
        self._check_matrix_support(plan.spec, sample)
        return plan

    def _check_matrix_support(self, spec: Spec, table: pa.Table) -> None:
        self.accepts_matrices = (
            spec.roles.numbers == self.column_names
            and spec.weight_unit == 1
            and not (spec.time or spec.error or spec.ordinal or spec.keep)
            and not any(map(pa.types.is_temporal, table.schema.types))
        )

    def _try_add_matrix(self, frame: Any) -> bool:
        """The fast path, which bypasses Arrow. Return whether it applied."""
        assert self._model is not None and self.column_names is not None
        if not self.accepts_matrices or self.is_collecting:
            return False
        if (numbers := to_matrix(frame, self.column_names)) is None:
            return False
        size = numbers.shape[1]
        times = np.arange(self.row_count + 1.0, self.row_count + size + 1.0)
        rows = Rows(numbers, np.empty((0, size), dtype=np.int64), times, {})
        errors = RowValidator(self._model.input_spec.roles, None).find_value_errors(rows)
        if any(mask.any() for mask, _ in errors):
            return False
        self._model.learn_rows(rows)
        self.row_count = self._learned_row_count = self.row_count + size
        return True

    def _learn_stream(self, table: pa.Table, *, sparse: bool = False) -> None:
        """Learn the rows after the final plan's sample, in which new columns may appear."""
        model = self._model
        assert model is not None and self.column_names is not None
        if model.replanner is None:
            self._learn_table(table, sparse=sparse)
            return
        added_columns = model.input_spec.added_columns
        for part in model.replanner.split_table(table, self._learned_row_count, model.flush_rows):
            self._learn_table(part, sparse=sparse)
        if (spec := model.input_spec).added_columns != added_columns:
            self.column_names = [*dict.fromkeys([*self.column_names, *spec.added_columns])]
            self._check_matrix_support(spec, table)

    def _learn_table(self, table: pa.Table, *, sparse: bool = False) -> None:
        model, batch = self._model, to_batch(table, self._learned_row_count)
        assert model is not None
        validate = partial(self._validate_batch, sparse=sparse)
        if self._time_screen is None:
            batches = [validate(batch)]
        else:
            batches = self._time_screen.screen_batch(model.input_spec, batch, validate)
        self._learned_row_count += len(table)
        for rows, records in batches:
            model.learn_rows(rows, self._get_origins(records))
        self._record_rejected(pa.concat_tables([batch.rejected for _, batch in batches]))

    def _validate_batch(self, batch: Batch, *, sparse: bool = False) -> ValidatedBatch:
        """Only in a `sparse` batch may any column be absent."""
        assert self._model is not None
        spec = self._model.input_spec
        validator = RowValidator.from_spec(spec)
        optional_columns = validator.columns if sparse else spec.added_columns
        kept = [name for name in spec.keep if name not in validator.columns]
        table = select_columns(batch.table, [*validator.columns, *kept], [*optional_columns, *kept])
        return validator.validate_batch(batch._replace(table=table))

    def _get_origins(self, batch: Batch) -> RowOrigins:
        assert self._model is not None
        return RowOrigins.from_table(batch.table, self._model.input_spec.keep, batch.rows)

    def _update_preview(self) -> None:
        """Queries include a gap on which the rows so far agree, though later ones may not."""
        model, previous, self._preview = self._model, self._preview, None
        if model is None or self._time_screen is None:
            return
        if batches := self._time_screen.preview_release(model.input_spec, self._validate_batch):
            model = copy.deepcopy(model)
            for rows, records in batches:
                model.learn_rows(rows, self._get_origins(records))
            self._preview = model, self.row_count
        if previous is not None:
            model.continue_tracking(previous[0])

    def _record_rejected(self, rejected: pa.Table) -> None:
        if not len(rejected):
            return
        recorded = pa.concat_tables([self.rejected, rejected]).sort_by("row")
        self.rejected = recorded.slice(max(len(recorded) - _MAX_REJECTED_ROWS, 0)).combine_chunks()
        is_new = ~np.isin(rejected["row"].to_numpy(), self._warned_rows)
        warn_rejected_rows(rejected.filter(is_new), "were rejected and not learned")
