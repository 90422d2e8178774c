"""The values of the kept columns in a sample of rows, as an Arrow table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from driftgrid.arrays import Ints, kernel
from driftgrid.grid.keys import mix_hashes

# The characters of a text, or bytes of a binary value, that a sample retains.
MAX_VALUE_LENGTH = 1000
_MAX_LIST_LENGTH = 32
_LIST_TESTS = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
_CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


def take_kept_values(table: pa.Table, indices: Ints) -> pa.Table:
    """Return the rows at `indices`, with long values truncated and dictionaries decoded."""
    columns = [_truncate_values(column.combine_chunks()) for column in table.take(indices).columns]
    return pa.table(columns, table.column_names)


def concat_kept_values(tables: Sequence[pa.Table | None], sizes: Sequence[int]) -> pa.Table | None:
    """None stands for `sizes` rows of nulls. A column without a common type becomes text."""
    names = dict.fromkeys(
        name for table in tables if table is not None for name in table.column_names
    )
    columns = [
        _concat_column(
            [
                table[name] if table is not None and name in table.column_names else pa.nulls(size)
                for table, size in zip(tables, sizes, strict=True)
            ]
        )
        for name in names
    ]
    return pa.table(columns, [*names]) if names else None


def hash_kept_values(table: pa.Table, seeds: Ints) -> Ints:
    """Return a hash of each row's seed and values. Values are compared as text."""
    hashes = seeds
    for column in table.columns:
        texts = cast_to_text(column).fill_null("").cast(pa.large_binary()).combine_chunks()
        _, offset_buffer, data = texts.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset :][: len(texts) + 1].copy()
        hashes = mix_hashes(_hash_bytes(hashes, offsets, np.frombuffer(data, np.uint8).copy()))
    return hashes


def cast_to_text(column: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.table({"": column})[0].cast(pa.string()))
    except _CAST_ERRORS:  # nested values, or bytes that are not UTF-8
        texts = [None if value is None else str(value) for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())


def _concat_column(parts: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ChunkedArray:
    try:
        return pa.concat_tables([pa.table({"": p}) for p in parts], promote_options="permissive")[0]
    except _CAST_ERRORS:
        return _concat_column([*map(cast_to_text, parts)])


def _truncate_values(values: pa.Array) -> pa.Array:
    data_type = values.type
    if pa.types.is_dictionary(data_type):
        return _truncate_values(values.dictionary_decode())
    if isinstance(data_type, pa.BaseExtensionType) and data_type.storage_type == pa.string():
        return _truncate_values(values.storage)
    if pa.types.is_string(data_type) or pa.types.is_large_string(data_type):
        if (pc.max(pc.binary_length(values)).as_py() or 0) > MAX_VALUE_LENGTH:
            values = pc.utf8_slice_codeunits(values, 0, MAX_VALUE_LENGTH)
        return values.cast(pa.string())
    if pa.types.is_binary(data_type) or pa.types.is_large_binary(data_type):
        return pc.binary_slice(values, 0, MAX_VALUE_LENGTH)
    if pa.types.is_struct(data_type) and data_type.num_fields:
        fields = [*map(_truncate_values, values.flatten())]
        return pa.StructArray.from_arrays(fields, data_type.names, mask=values.is_null())
    if pa.types.is_map(data_type):
        entry_type = pa.struct([data_type.key_field, data_type.item_field])
        return _truncate_values(values.cast(pa.list_(entry_type)))
    if any(is_type(data_type) for is_type in _LIST_TESTS):
        lists = pc.list_slice(values, 0, _MAX_LIST_LENGTH, return_fixed_size_list=False)
        elements = _truncate_values(lists.values)
        return type(lists).from_arrays(lists.offsets, elements, mask=lists.is_null())
    return values


@kernel
def _hash_bytes(seeds: Ints, offsets: Ints, data: NDArray[np.uint8]) -> Ints:
    hashes = np.empty_like(seeds)
    for row in range(len(seeds)):
        total = seeds[row]
        for byte in data[offsets[row] : offsets[row + 1]]:
            total = (total ^ (total >> 29) ^ (np.int64(byte) + 1)) * 0x1E3779B97F4A7C15
        hashes[row] = total
    return hashes
