"""Splitting, reading and sampling files of any format."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from driftgrid.formats.base import get_format
from driftgrid.formats.batch import Batch, concat_batches
from driftgrid.formats.buffers import combine_chunks, to_floats
from driftgrid.formats.casting.columns import create_empty_batch
from driftgrid.formats.casting.vectors import find_vector_shape
from driftgrid.formats.input_format import InputFormat
from driftgrid.formats.sampling import count_rows, get_max_sample_rows
from driftgrid.state.splits import Split

# The target size of a split.
SPLIT_ROWS = 1 << 20
SPLIT_BYTES = 24 << 20


def split_files(
    paths: Sequence[str],
    input_format: InputFormat,
    time_column: str | None = None,
    first_row: int = 0,
) -> list[Split]:
    """Return the splits of all files, with rows numbered consecutively from `first_row`."""
    file_format = get_format(input_format.format)
    splits = []
    for path in paths:
        file_splits = file_format.split_file(path, input_format, time_column)
        splits += [split._replace(first_row=first_row + split.first_row) for split in file_splits]
        first_row += count_rows(file_splits)
    return splits


def read_split(split: Split, input_format: InputFormat, columns: list[str]) -> Iterator[Batch]:
    return get_format(input_format.format).read_split(split, input_format, columns)


def sample_splits(
    splits: Sequence[Split],
    input_format: InputFormat,
    columns: list[str] | None,
    size: int = 100_000,
) -> Batch:
    """Read about `size` rows that cover the input, or all rows if there are no more than that.

    Fewer are read if the rows have hundreds of values. If the format has no native types, a numeric
    column whose values are all integral is `int64`.
    """
    file_format = get_format(input_format.format)
    columns = input_format.columns if columns is None else columns
    if not splits:
        return create_empty_batch(input_format, columns)
    size = min(size, get_max_sample_rows(_count_row_values(splits[0], input_format, columns)))
    if count_rows(splits) <= size:
        batches = [batch for split in splits for batch in read_split(split, input_format, columns)]
    else:
        batches = [*file_format.read_sample(splits, input_format, columns, size)]
    sample = concat_batches(batches)
    if file_format.has_native_types:
        return sample
    arrays = [_downcast_to_integers(combine_chunks(column)) for column in sample.table.columns]
    return sample._replace(table=pa.Table.from_arrays(arrays, columns))


def _count_row_values(split: Split, input_format: InputFormat, columns: list[str]) -> int:
    """Count each element of a vector as a value, by the first batch of `split`."""
    vector_columns = [name for name in columns if input_format.types.get(name) == "vector"]
    if not vector_columns:
        return len(columns)
    vectors = next(read_split(split, input_format, vector_columns)).table.columns
    return len(columns) + sum(find_vector_shape(column).length for column in vectors)


def _downcast_to_integers(column: pa.Array) -> pa.Array:
    if column.type != pa.float64():
        return column
    values = to_floats(column.drop_null())
    is_integral = (np.abs(values) < 2**53).all() and (values == np.rint(values)).all()
    return column.cast(pa.int64()) if is_integral else column
