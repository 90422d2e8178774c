"""Collecting the rows by which to classify the columns that appear after a stream was planned."""

from collections.abc import Iterable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.pipeline.table_columns import concat_tables
from driftgrid.state.arrow_ipc import deserialize_table, serialize_table

# The rows that are collected, from the first with a value in a new column.
COLLECTED_ROW_COUNT = 1024
# A column with values in a smaller fraction of those is postponed...
_MIN_PRESENT_FRACTION = 0.1
# ...until the stream has grown by this fraction, and by at least this many rows.
_POSTPONEMENT_FRACTION, _MIN_POSTPONEMENT = 0.25, 8192


class CollectorState(msgspec.Struct):
    known_columns: list[str]  # those that are in use, or were excluded for their type
    postponed_columns: list[str] = msgspec.field(default_factory=list)
    postponed_until: int = 0  # a row count
    tables: list[bytes] = msgspec.field(default_factory=list)  # Arrow IPC
    row_count: int = 0  # in `tables`


class ColumnCollector:
    def __init__(self, state: CollectorState) -> None:
        self.state = state
        self._known_columns = {*state.known_columns}

    def list_ignored_columns(self, first_row: int) -> list[str]:
        """Return the columns whose values would not start a collection at the row `first_row`."""
        state = self.state
        is_postponing = first_row < state.postponed_until
        return [*state.known_columns, *(state.postponed_columns if is_postponing else ())]

    def collect_rows(self, table: pa.Table, first_row: int) -> int:
        """Take rows from the start of `table`, up to the next decision. Return their number."""
        state, start = self.state, 0
        if not state.row_count:
            if self._known_columns.issuperset(table.column_names):
                return len(table)
            if first_row < state.postponed_until:
                table = table.slice(0, state.postponed_until - first_row)
            candidates = {*table.column_names}.difference(self.list_ignored_columns(first_row))
            start = min((_find_first_value(table[name]) for name in candidates), default=len(table))
        rows = table.slice(start, COLLECTED_ROW_COUNT - state.row_count)
        if len(rows):
            state.tables.append(serialize_table(rows))
            state.row_count += len(rows)
        return start + len(rows)

    def pop_collection(self) -> pa.Table | None:
        """Return the collected rows if they are complete."""
        state = self.state
        if state.row_count < COLLECTED_ROW_COUNT:
            return None
        tables, state.tables, state.row_count = state.tables, [], 0
        return concat_tables([*map(deserialize_table, tables)])

    def find_frequent_columns(self, table: pa.Table) -> list[str]:
        """Return the new columns of a collection that have enough values to be classified."""
        return [
            name
            for name in table.column_names
            if name not in self._known_columns
            and np.mean(_has_value(table[name])) >= _MIN_PRESENT_FRACTION
        ]

    def record_decision(self, table: pa.Table, classified: Iterable[str], row_count: int) -> None:
        """The new columns of the collection `table` that were not `classified` are postponed."""
        state = self.state
        self._known_columns.update(classified)
        state.known_columns = sorted(self._known_columns)
        if row_count >= state.postponed_until:
            state.postponed_columns = []
        names = {*state.postponed_columns, *table.column_names}
        state.postponed_columns = sorted(names - self._known_columns)
        postponement = max(int(_POSTPONEMENT_FRACTION * row_count), _MIN_POSTPONEMENT)
        state.postponed_until = row_count + postponement


def _has_value(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(pc.is_null(column, nan_is_null=True))


def _find_first_value(column: pa.ChunkedArray) -> int:
    """Return the index of the first value, or the column's length if it has none."""
    if column.null_count == len(column):
        return len(column)
    index = int(pc.index(_has_value(column), True).as_py())
    return index if index >= 0 else len(column)
