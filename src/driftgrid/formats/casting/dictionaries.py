"""Conversion of text to and from Arrow's dictionary encoding."""

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Ints, kernel
from driftgrid.formats.buffers import Bytes, combine_chunks, from_numpy, is_valid, to_bytes
from driftgrid.formats.casting.values import is_text
from driftgrid.grid.keys import group_keys

# Arrow's own encoding is the faster one for fewer rows, or for a greater mean length in bytes.
_MIN_ROW_COUNT, _MAX_MEAN_LENGTH = 8192, 12
_HASH_MULTIPLIER = 0x1E3779B97F4A7C15


def encode_short_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column of many short strings as a dictionary, and any other one unchanged.

    Values are compared by a 64-bit hash, as categories are in cells.
    """
    if len(column) < _MIN_ROW_COUNT or not is_text(column.type):
        return column
    array = combine_chunks(column)
    data, offsets = to_bytes(array)
    if len(data) > _MAX_MEAN_LENGTH * len(array):
        return column
    hashes = _hash_strings(data, offsets)
    if array.null_count:
        hashes[~is_valid(array)] = 0
    indices, first_indices = group_keys(hashes)
    dictionary = array.take(from_numpy(first_indices))
    return pa.chunked_array(
        [pa.DictionaryArray.from_arrays(from_numpy(indices), dictionary, safe=False)]
    )


def decode_dictionary(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a dictionary column as its values, and any other one unchanged."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


@kernel
def _hash_strings(data: Bytes, offsets: Ints) -> Ints:
    hashes = np.empty(len(offsets) - 1, dtype=np.int64)
    for row in range(len(hashes)):
        total = _HASH_MULTIPLIER
        for index in range(offsets[row], offsets[row + 1]):
            total = (total ^ data[np.uint64(index)]) * _HASH_MULTIPLIER
        hashes[row] = total ^ (total >> 32)
    return hashes
