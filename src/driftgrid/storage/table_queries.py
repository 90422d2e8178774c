"""Reading rows of a table, with work that follows the result and not the table."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.schema_union import concat_tables
from driftgrid.storage.table_files import (
    RowGroup,
    TableFile,
    iterate_row_groups,
    list_table_files,
    query_table,
)

type PublishedTime = datetime | float
type SnapshotRow = dict[str, Any]  # a row of `snapshots`, and its `number`

_OUTLIER_ORDER = [("outlier_score", "descending"), ("row", "ascending")]


def read_table(directory: RunDirectory, table: str) -> pa.Table | None:
    """All rows, or None if the table has no file."""
    parts = query_table(
        directory, table, lambda files: [group.read_rows() for group in iterate_row_groups(files)]
    )
    return concat_tables(parts) if parts else None


def read_last_rows(directory: RunDirectory, table: str, count: int) -> pa.Table | None:
    """The last `count` rows, or None if the table has no file."""

    def read_parts(files: list[TableFile]) -> list[pa.Table]:
        parts, row_count = [], 0
        for group in iterate_row_groups_backward(files):
            parts.append(group.read_rows())
            if (row_count := row_count + group.row_count) >= count:
                break
        return parts[::-1]

    if not (parts := query_table(directory, table, read_parts)):
        return None
    rows = concat_tables(parts)
    return rows.slice(max(len(rows) - count, 0))


def iterate_row_groups_backward(files: Sequence[TableFile]) -> Iterator[RowGroup]:
    for file in reversed(files):
        yield from reversed(file.list_row_groups())


def read_top_outliers(directory: RunDirectory, count: int) -> pa.Table | None:
    """The `count` rows of `outliers` with the highest scores, or None if it has no file."""

    def get_best_rank(group: RowGroup) -> tuple[float, float]:
        return -group.get_bounds("outlier_score")[1], group.get_bounds("row")[0]

    def select_rows(files: list[TableFile]) -> pa.Table | None:
        top, worst_rank = None, (np.inf, np.inf)
        for file in files:
            for group in sorted(file.list_row_groups(), key=get_best_rank):
                if get_best_rank(group) > worst_rank:
                    break
                rows = concat_tables(
                    [part for part in (top, group.read_rows()) if part is not None]
                )
                top = rows.take(pc.sort_indices(rows, _OUTLIER_ORDER)[:count])
                if 0 < count == len(top) and (score := top["outlier_score"][-1].as_py()):
                    worst_rank = -score, top["row"][-1].as_py()
        return top

    return query_table(directory, "outliers", select_rows)


def get_snapshot_numbers(directory: RunDirectory) -> range:
    """The numbers of the snapshots that are published and not yet deleted."""
    files = list_table_files(directory, "snapshots")
    if not files:
        return range(1, 1)
    return range(files[0].snapshot_numbers.start, files[-1].snapshot_numbers.stop)


def read_snapshot_rows(directory: RunDirectory, numbers: Sequence[int]) -> list[SnapshotRow]:
    """The snapshots with these ascending `numbers`, except those that are deleted."""

    def select_rows(files: list[TableFile]) -> list[SnapshotRow]:
        rows = []
        for file in files:
            if _select_numbers(numbers, file.snapshot_numbers):
                for group, group_numbers in _number_row_groups(file):
                    if selected := _select_numbers(numbers, group_numbers):
                        table = group.read_rows().take(np.subtract(selected, group_numbers.start))
                        rows += table.append_column("number", [selected]).to_pylist()
        return rows

    return query_table(directory, "snapshots", select_rows)


def count_snapshots_until(directory: RunDirectory, time: PublishedTime, *, inclusive: bool) -> int:
    """The number of the last snapshot before `time`, or at it. It may be a deleted one, or 0.

    A float `time` is a value as `to_raw_times` returns it.
    """
    raw_time, bisect = to_raw_times([time])[0], bisect_right if inclusive else bisect_left

    def read_first_time(group: RowGroup) -> Any:
        return to_raw_times(group.read_rows(["time"])["time"][:1])[0]

    def search_files(files: list[TableFile]) -> int:
        if not files:
            return 0
        index = bisect(files, raw_time, key=lambda file: read_first_time(file.list_row_groups()[0]))
        groups = [*_number_row_groups(files[max(index - 1, 0)])]
        index = bisect(groups, raw_time, key=lambda pair: read_first_time(pair[0]))
        group, numbers = groups[max(index - 1, 0)]
        times = to_raw_times(group.read_rows(["time"])["time"])
        return numbers.start - 1 + bisect(times, raw_time)

    return query_table(directory, "snapshots", search_files)


def read_rows_by_snapshot(
    directory: RunDirectory,
    table: str,
    times: Mapping[int, PublishedTime],
    columns: Sequence[str] | None = None,
) -> dict[int, pa.Table]:
    """The rows of each snapshot that has any. `times` has each one's time, by ascending number."""
    numbers = [*times]
    raw_times = dict(zip(numbers, to_raw_times([*times.values()]), strict=True))
    columns = columns and ["time", *columns]

    def select_rows(files: list[TableFile]) -> dict[int, list[pa.Table]]:
        parts: dict[int, list[pa.Table]] = {}
        for file in files:
            selected = _select_numbers(numbers, file.snapshot_numbers)
            for group in file.list_row_groups() if selected else []:
                low, high = group.get_bounds("time")
                start = bisect_left(selected, low, key=raw_times.__getitem__)
                stop = bisect_right(selected, high, key=raw_times.__getitem__)
                if start == stop:
                    continue
                rows = group.read_rows(columns)
                row_times = to_raw_times(rows["time"])
                for number in selected[start:stop]:
                    if len(indices := np.flatnonzero(row_times == raw_times[number])):
                        parts.setdefault(number, []).append(rows.take(indices))
        return parts

    parts = query_table(directory, table, select_rows)
    return {number: concat_tables(tables) for number, tables in parts.items()}


def read_plans(directory: RunDirectory) -> list[dict[str, Any]]:
    """The rows of `plans`, in time order."""
    plans = read_table(directory, "plans")
    return [] if plans is None else list(plans.to_pylist())


def find_plan(plans: list[dict[str, Any]], time: PublishedTime) -> str:
    """The plan of the snapshot at `time`, given the result of `read_plans`."""
    index = bisect_right(plans, time, key=lambda plan: plan["time"])
    return str(plans[index - 1]["settings"]) if index else ""


def _select_numbers(numbers: Sequence[int], bounds: range) -> list[int]:
    return [*numbers[bisect_left(numbers, bounds.start) : bisect_left(numbers, bounds.stop)]]


def _number_row_groups(file: TableFile) -> Iterator[tuple[RowGroup, range]]:
    """Each row group of a file of `snapshots`, which has one row for each number."""
    start = file.snapshot_numbers.start
    for group in file.list_row_groups():
        yield group, range(start, start := start + group.row_count)


def to_raw_times(times: Sequence[PublishedTime] | pa.ChunkedArray) -> Any:
    """The values as Parquet stores them: a timestamp is in microseconds."""
    array = times if isinstance(times, pa.ChunkedArray) else pa.chunked_array([pa.array(times)])
    return (array.cast(pa.int64()) if pa.types.is_timestamp(array.type) else array).to_numpy()
