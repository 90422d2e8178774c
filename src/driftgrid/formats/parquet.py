"""The Parquet format. A split is a range of row groups."""

from collections.abc import Iterator, Sequence
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from driftgrid.arrays import Ints
from driftgrid.config.column_names import find_columns
from driftgrid.formats.base import ColumnUses, Format
from driftgrid.formats.batch import Batch
from driftgrid.formats.buffers import from_numpy
from driftgrid.formats.casting.columns import (
    ABSENT_COLUMN_REASON,
    cast_columns,
    reject_records,
    serialize_rows,
)
from driftgrid.formats.casting.plain_types import cast_to_plain_types, flatten_structs
from driftgrid.formats.casting.values import cast_to_times, is_number, is_text
from driftgrid.formats.casting.vectors import is_number_list
from driftgrid.formats.files import SPLIT_BYTES, SPLIT_ROWS
from driftgrid.formats.input_format import ColumnType, InputFormat
from driftgrid.formats.sampling import MAX_ROWS_SAMPLED_SINGLY, count_rows, select_sample_rows
from driftgrid.formats.streams import read_signature, translate_read_errors
from driftgrid.state.splits import Split

_VALUES_PER_BATCH = 1 << 20
# Each column of a batch has a fixed cost, so wide rows get larger batches, up to a limit.
_MIN_BATCH_ROWS, _MAX_VALUES_PER_BATCH = 4096, 1 << 23
_READ_BUFFER_BYTES = 1 << 20
# With this many splits, the first rows of each are a representative sample.
_MIN_SPLITS_FOR_PREFIX_SAMPLE = 16
_MAX_SAMPLED_SPLITS = 100


class ParquetFormat(Format):
    extensions = ("parquet", "pq")
    has_native_types = True

    @override
    def matches_files(self, paths: Sequence[str], input_format: InputFormat) -> bool:
        return read_signature(paths[0]).startswith(b"PAR1")

    @override
    def detect_columns(
        self, paths: Sequence[str], input_format: InputFormat, uses: ColumnUses
    ) -> InputFormat:
        columns = _read_flat_schema(paths[0]).names
        unified_types = _unify_column_types(paths)
        types = {name: unified_types[name] for name in columns if name in unified_types}
        return input_format.replace(columns=columns, types=types | input_format.types)

    @override
    def split_file(
        self, path: str, input_format: InputFormat, time_column: str | None
    ) -> list[Split]:
        with translate_read_errors(path), pa.OSFile(path) as file:
            metadata = pq.ParquetFile(file).metadata
        leaf_paths = [metadata.schema.column(leaf).path for leaf in range(metadata.num_columns)]
        splits = []
        start = first_row = row_count = byte_count = 0
        for end in range(1, metadata.num_row_groups + 1):
            row_count += metadata.row_group(end - 1).num_rows
            byte_count += metadata.row_group(end - 1).total_byte_size
            is_full = 2 * row_count >= SPLIT_ROWS or byte_count >= SPLIT_BYTES
            if row_count and (is_full or end == metadata.num_row_groups):
                min_time = None
                if time_column is not None and time_column in leaf_paths:
                    leaf = leaf_paths.index(time_column)
                    groups = map(metadata.row_group, range(start, end))
                    statistics = [group.column(leaf).statistics for group in groups]
                    min_time = _get_min_time(statistics, time_column, input_format)
                splits.append(Split(path, first_row, row_count, min_time, start, end))
                start, first_row, row_count, byte_count = end, first_row + row_count, 0, 0
        return splits

    @override
    def read_split(
        self, split: Split, input_format: InputFormat, columns: list[str]
    ) -> Iterator[Batch]:
        return _read_rows(split, input_format, columns)

    @override
    def find_split_columns(self, split: Split, input_format: InputFormat) -> dict[str, list[str]]:
        known = dict.fromkeys(input_format.columns)
        names = _read_flat_schema(split.path).names
        return {name: [name] for name in ([*find_columns(n, known), n][0] for n in names)}

    @override
    def read_sample(
        self, splits: Sequence[Split], input_format: InputFormat, columns: list[str], size: int
    ) -> Iterator[Batch]:
        has_many_splits = len(splits) >= _MIN_SPLITS_FOR_PREFIX_SAMPLE
        if has_many_splits and count_rows(splits) > MAX_ROWS_SAMPLED_SINGLY:
            selection = _select_prefix_rows(splits, size)
        else:
            selection = select_sample_rows(splits, size)
        for split, rows in selection:
            yield from _read_rows(split, input_format, columns, rows)

    @override
    def read_inference_sample(
        self, paths: Sequence[str], splits: Sequence[Split], input_format: InputFormat, size: int
    ) -> pa.Table:
        batches = _read_rows(splits[0], input_format, input_format.columns, np.arange(size))
        return next(batches).table


def _read_flat_schema(path: str) -> pa.Schema:
    """Return the schema with each struct field as a separate column, such as "position.x"."""
    with translate_read_errors(path), pa.OSFile(path) as file:
        return _normalize_table(pa.Table.from_batches([], pq.ParquetFile(file).schema_arrow)).schema


def _normalize_table(table: pa.Table) -> pa.Table:
    return cast_to_plain_types(flatten_structs(table))


def _unify_column_types(paths: Sequence[str]) -> dict[str, ColumnType]:
    """Return the first file's type for each column whose type or time zone differs among files."""
    types_by_column: dict[str, list[tuple[ColumnType, str | None]]] = {}
    for schema in map(_read_flat_schema, paths):
        for field in schema:
            if not pa.types.is_null(field.type) and not pa.types.is_nested(field.type):
                column_type, zone = _get_column_type(field.type), getattr(field.type, "tz", None)
                types_by_column.setdefault(field.name, []).append((column_type, zone))
    return {name: types[0][0] for name, types in types_by_column.items() if len({*types}) > 1}


def _get_column_type(data_type: pa.DataType) -> ColumnType:
    if is_number(data_type):
        return "number"
    return "time" if pa.types.is_temporal(data_type) else "text"


def _get_min_time(
    statistics: list[pq.Statistics | None], time_column: str, input_format: InputFormat
) -> float | None:
    minimums = []
    for group in statistics:
        if group is None or not group.has_min_max or isinstance(group.min_raw, bytes):
            return None  # the lexicographic order of text is not chronological
        try:
            minimums.append(group.min)
        except (OverflowError, ValueError):
            return None  # it is before the year 1, or after 9999
        if input_format.types.get(time_column) == "epoch" and group.max_raw > 100 * group.min_raw:
            return None  # the group may have times in several units
    batch = cast_columns(pa.table({time_column: minimums}), np.arange(len(minimums)), input_format)
    times = cast_to_times(batch.table[time_column])[0]
    if len(times) < len(minimums) or not np.isfinite(times).all():
        return None
    # Python's datetime truncates nanoseconds, so the result is still a lower bound.
    return float(times.min())


def _select_prefix_rows(splits: Sequence[Split], size: int) -> list[tuple[Split, Ints]]:
    """Select the first rows of evenly spaced splits, since a row group is decoded from its start.

    The rows of the last split are distributed over it, to include the last row of the input.
    """
    indices = np.linspace(0, len(splits) - 1, min(len(splits), _MAX_SAMPLED_SPLITS))
    sampled = [splits[index] for index in indices.round().astype(int)]
    fraction = size / count_rows(sampled)
    lengths = [min(split.row_count, max(1, int(split.row_count * fraction))) for split in sampled]
    selection = [
        (split, split.first_row + np.arange(length))
        for split, length in zip(sampled, lengths, strict=True)
    ]
    selection[-1] = select_sample_rows(sampled[-1:], max(2, lengths[-1]))[0]
    return selection


def _select_batch_size(
    reader: pq.ParquetFile, split: Split, schema: pa.Schema, columns: list[str]
) -> int:
    """Return the number of rows in a batch of `columns`, counting each element of a list."""
    width = max(4, len(columns))
    prefixes = tuple(f"{name}." for name in columns if is_number_list(schema.field(name).type))
    if prefixes:
        group = reader.metadata.row_group(split.start)
        chunks = map(group.column, range(group.num_columns))
        counts = [chunk.num_values for chunk in chunks if chunk.path_in_schema.startswith(prefixes)]
        width += sum(counts) // max(group.num_rows, 1)
    min_rows = min(_MIN_BATCH_ROWS, _MAX_VALUES_PER_BATCH // width)
    return max(min_rows, _VALUES_PER_BATCH // width, 1)


def _read_rows(
    split: Split, input_format: InputFormat, columns: list[str], selected_rows: Ints | None = None
) -> Iterator[Batch]:
    """Read all rows of `split`, or only those with the row numbers `selected_rows`."""
    schema = _read_flat_schema(split.path)
    available = dict.fromkeys(schema.names)
    file_names = {
        name: matches[0] for name in columns if (matches := find_columns(name, available))
    }
    absent_columns = input_format.find_required_absent(columns, file_names)
    dictionary_columns = [
        file_name
        for name, file_name in file_names.items()
        if input_format.types.get(name) == "text" and is_text(schema.field(file_name).type)
    ]
    projection = [*file_names.values()] or schema.names[:1]
    with translate_read_errors(split.path), pa.OSFile(split.path) as file:
        reader = pq.ParquetFile(
            file, read_dictionary=dictionary_columns, buffer_size=_READ_BUFFER_BYTES
        )
        batch_size = _select_batch_size(reader, split, schema, projection)
        if selected_rows is not None:
            batch_size = min(batch_size, int(selected_rows[-1]) - split.first_row + 1)
        row_groups, end_row = range(split.start, split.end), split.first_row
        for chunk in reader.iter_batches(batch_size, row_groups, projection, use_threads=False):
            table = _normalize_table(pa.Table.from_batches([chunk]))
            start_row, end_row = end_row, end_row + len(chunk)
            rows = np.arange(start_row, end_row)
            if selected_rows is not None:
                rows = selected_rows[(selected_rows >= start_row) & (selected_rows < end_row)]
                table = table.take(from_numpy(rows - start_row))
            if absent_columns:
                reason = ABSENT_COLUMN_REASON.format(absent_columns[0])
                yield reject_records(serialize_rows(table), rows, reason, input_format, columns)
            else:
                arrays = [
                    table[file_names[name]] if name in file_names else pa.nulls(len(rows))
                    for name in columns
                ]
                yield cast_columns(pa.Table.from_arrays(arrays, columns), rows, input_format)
            if selected_rows is not None and end_row > selected_rows[-1]:
                return
