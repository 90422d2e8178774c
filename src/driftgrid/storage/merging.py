"""Selecting the files of a table to merge, and writing the merged file."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.schema_union import (
    LossyCastError,
    conform_table,
    unify_schemas,
    widen_to_text,
)
from driftgrid.storage.table_files import (
    MergeRecord,
    TableFile,
    commit_merge,
    create_merged_name,
    get_staged_name,
    iterate_row_groups,
    read_merge_record,
)

# Takes each part of the inputs, and returns the rows to keep. It may raise to cancel the merge.
type RowFilter = Callable[[pa.Table], pa.Table]

MAX_SMALL_FILE_COUNT = 32  # in a table; a file is small up to half of `_MAX_FILE_BYTES`
MAX_INPUT_COUNT = 1024
_MAX_FILE_BYTES = 1 << 30
# A merge multiplies the size of each row's file by at least this, so a row is rewritten at most
# a logarithmic number of times.
_MIN_GROWTH_FACTOR = 1.5
# A query reads entire row groups, so they are small. Each of their columns enlarges the footer.
_MIN_ROW_GROUP_BYTES, _MAX_ROW_GROUP_BYTES, _BYTES_PER_COLUMN = 1 << 20, 64 << 20, 32 << 10
_WRITER_OPTIONS = {
    "use_dictionary": ["time", "cluster", "kind", "reason"],
    "write_statistics": ["time", "row", "outlier_score"],
}


def select_merge_range(file_sizes: Sequence[int]) -> slice | None:
    """The consecutive files whose total size is the greatest multiple of their largest one's.

    None if the table has few enough files. The last file is left out, so that the latest snapshot
    is always in a file of its own.
    """
    sizes = np.maximum(file_sizes[:-1], 1)
    small_indices = np.flatnonzero(sizes <= _MAX_FILE_BYTES // 2)
    if len(small_indices) < MAX_SMALL_FILE_COUNT:
        return None
    best_range, best_factor = None, _MIN_GROWTH_FACTOR
    for start in small_indices[:MAX_INPUT_COUNT].tolist():
        candidates = sizes[start : start + MAX_INPUT_COUNT]
        totals = candidates.cumsum()
        factors = (totals <= _MAX_FILE_BYTES) * totals / np.maximum.accumulate(candidates)
        if factors.max() > best_factor:
            best_range, best_factor = slice(start, start + int(factors.argmax()) + 1), factors.max()
    return best_range


def merge_files(
    directory: RunDirectory,
    table: str,
    inputs: Sequence[TableFile],
    filter_rows: RowFilter,
    min_key: str = "",
) -> str:
    """Replace `inputs` by one file, and return its name. Only one process may merge at a time.

    `filter_rows` must drop the rows before `min_key`.
    """
    first_key = max(min(file.first_key for file in inputs), min_key)
    last_key = max(first_key, *(file.last_key for file in inputs))
    output = create_merged_name(table, first_key, last_key)
    schemas = (file.open_parquet().schema_arrow for file in inputs)
    schema = unify_schemas(distinct for distinct, _ in groupby(schemas))
    while True:
        parts = (filter_rows(group.read_rows()) for group in iterate_row_groups(inputs))
        try:
            write_content = partial(_write_row_groups, parts, schema)
            directory.write_file(get_staged_name(output), write_content, durable=True)
            break
        except LossyCastError as error:
            schema = widen_to_text(schema, error.column)
    previous = read_merge_record(directory, table)
    max_key = max(last_key, previous["max_key"] if previous else "")
    record = MergeRecord(inputs=[file.name for file in inputs], output=output, max_key=max_key)
    commit_merge(directory, table, record)
    return output


def _write_row_groups(parts: Iterable[pa.Table], schema: pa.Schema, file: pa.NativeFile) -> None:
    column_count = sum(_count_leaf_columns(field.type) for field in schema)
    group_bytes = np.clip(
        column_count * _BYTES_PER_COLUMN, _MIN_ROW_GROUP_BYTES, _MAX_ROW_GROUP_BYTES
    )
    with pq.ParquetWriter(file, schema, **_WRITER_OPTIONS) as writer:
        buffer, byte_count, is_empty = [], 0, True
        for part in filter(len, parts):
            buffer.append(conform_table(part, schema))
            byte_count += buffer[-1].get_total_buffer_size()
            if byte_count >= group_bytes:
                rows = pa.concat_tables(buffer).combine_chunks()
                writer.write_table(rows, -(-len(rows) // int(byte_count // group_bytes)))
                buffer, byte_count, is_empty = [], 0, False
        if buffer or is_empty:
            writer.write_table(pa.concat_tables([schema.empty_table(), *buffer]).combine_chunks())


def _count_leaf_columns(column_type: pa.DataType) -> int:
    children = (column_type.field(index).type for index in range(column_type.num_fields))
    return sum(map(_count_leaf_columns, children)) or 1
