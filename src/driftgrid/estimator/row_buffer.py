"""Collecting the rows of `learn_one` into batches, with minimal work for each."""

import math
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Self

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.errors import InputError
from driftgrid.estimator.estimator_state import EstimatorState
from driftgrid.pipeline.frames import add_sample_weights, to_table

Row = Mapping[Any, Any]
# A block of values has up to this many stages. The last row of each is searched for new columns,
# and their size is prime so that it cannot be in phase with a column that only some rows have.
_STAGE_COUNT, _STAGE_SIZE = 16, 257
_MUTABLE_TYPES = frozenset([list, np.ndarray])


def create_getter(names: Sequence[str], example: Row) -> Callable[[Row], tuple[Any, ...]]:
    """Return a getter of these columns. A key that is not a string is matched by its text."""
    keys_by_name = {str(key): key for key in example}
    keys = [keys_by_name.get(name, name) for name in names]
    return itemgetter(*keys) if len(keys) > 1 else _ShortItemGetter(keys)


class _ShortItemGetter(list[Any]):
    """`itemgetter` returns no tuple for one key, and rejects zero keys."""

    def __call__(self, row: Row) -> tuple[Any, ...]:
        return tuple([row[key] for key in self])


class RowBuffer:
    """Rows to be learned as a batch: dicts, or the values of `columns` once the plan is final.

    A buffer serves one block of rows, however often it is flushed. So the blocks whose dicts are
    searched for new columns do not depend on the queries.
    """

    def __init__(
        self,
        columns: list[str] | None = None,
        example: Row | None = None,
        has_vectors: bool = False,
        ignored_names: frozenset[str] | None = None,
    ) -> None:
        """A value in a column that is not in `ignored_names` ends the block, if those are given."""
        # A flat list converts faster than tuples, and gives the garbage collector no work.
        self.items: list[Any] = []
        self.items_per_row = len(columns) if columns else 1
        self.capacity = _STAGE_SIZE * self.items_per_row  # the rest of the stage, in items
        self._stage_index, self._ignored_names = 0, ignored_names
        self._weights: dict[int, float] = {}  # by row index, where one was given
        self._columns = columns
        self._get_values = create_getter(columns or (), example or {})
        self.extract_items: Callable[[Row], Iterable[Any]] = _copy_dict
        if columns:
            self.extract_items = self._copy_values if has_vectors else self._get_values

    @classmethod
    def for_next_block(cls, state: EstimatorState, last_row: Row) -> Self:
        columns, collector = state.planned_columns, state.collector
        ignored = frozenset(collector.list_ignored_columns(state.row_count)) if collector else None
        if columns is None or state.is_collecting or _has_new_column(last_row, ignored):
            return cls()
        return cls(columns, last_row, state.has_vectors, ignored)

    @property
    def row_count(self) -> int:
        return len(self.items) // self.items_per_row

    def try_extend_block(self, last_row: Row) -> bool:
        """Start the next stage, and return True, unless the block ends with `last_row`."""
        self._stage_index += 1
        self.capacity += _STAGE_SIZE * self.items_per_row
        is_last = self._stage_index >= _STAGE_COUNT
        return not (is_last or _has_new_column(last_row, self._ignored_names))

    def extract_incomplete_row(self, row: Row) -> list[Any]:
        values = {str(key): value for key, value in row.items()}
        return [_copy_value(values.get(name)) for name in self._columns or ()]

    def set_last_weight(self, sample_weight: float) -> None:
        try:
            self._weights[self.row_count - 1] = float(sample_weight)
        except (TypeError, ValueError):
            del self.items[-self.items_per_row :]
            raise InputError(f"sample_weight must be a number, not {sample_weight!r}.") from None

    def flush_into(self, state: EstimatorState) -> None:
        items, weights, row_count = self.items, self._weights, self.row_count
        self.capacity -= len(items)
        self.items, self._weights = [], {}
        batch: Any = items
        if (columns := self._columns) is not None:
            is_matrix = state.accepts_matrices and columns == state.column_names
            batch = _stack_numbers(items, len(columns)) if is_matrix else None
            if batch is None:
                batch = {name: items[index :: len(columns)] for index, name in enumerate(columns)}
        if weights:
            sample_weight = [weights.get(index, 1.0) for index in range(row_count)]
            batch = add_sample_weights(to_table(batch, columns), sample_weight)
        state.add_batch(batch, sparse=columns is None)

    def _copy_values(self, row: Row) -> list[Any]:
        return [*map(_copy_value, self._get_values(row))]


def _has_new_column(row: Row, ignored_names: frozenset[str] | None) -> bool:
    if ignored_names is None or ignored_names.issuperset(row):
        return False
    return any(str(key) not in ignored_names and not _is_missing(row[key]) for key in row)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))


def _copy_value(value: Any) -> Any:
    """The caller may overwrite a vector before its row is learned."""
    return value.copy() if type(value) in _MUTABLE_TYPES else value


def _copy_dict(row: Row) -> tuple[dict[Any, Any]]:
    copied = dict(row)
    if not _MUTABLE_TYPES.isdisjoint(map(type, copied.values())):
        copied = {key: _copy_value(value) for key, value in copied.items()}
    return (copied,)


def _stack_numbers(values: list[Any], column_count: int) -> Floats | None:
    try:
        try:
            numbers = np.frombuffer(struct.Struct(f"{len(values)}d").pack(*values))
        except struct.error:
            # This is slower, and converts None to NaN.
            numbers = np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        return None
    return numbers.reshape(-1, column_count)
