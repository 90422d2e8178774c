"""Conversion between Arrow and NumPy through buffers. PyArrow's own conversions import pandas."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftgrid.arrays import Bools, Floats, Ints

Bytes = NDArray[np.uint8]
type Column = pa.Array | pa.ChunkedArray


def combine_chunks(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_valid(array: pa.Array) -> Bools:
    """Return the mask of the non-null values."""
    if 0 < array.null_count < len(array):
        return _unpack_bitmap(array.buffers()[0], array)
    return np.full(len(array), array.null_count == 0)


def to_bools(array: pa.Array) -> Bools:
    """Null becomes False."""
    if not len(array):
        return np.zeros(0, bool)
    return _unpack_bitmap(array.buffers()[1], array) & is_valid(array)


def to_ints(array: pa.Array) -> Ints:
    """Return a view of the 64-bit values. The value at a null is undefined."""
    if not len(array):
        return np.zeros(0, np.int64)
    return np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)


def to_floats(array: pa.Array) -> Floats:
    """Null becomes NaN."""
    if array.type == pa.int64():
        values = to_ints(array).astype(np.float64)  # faster than Arrow's cast
    else:
        floats = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
        values = to_ints(floats).view(np.float64)
    return np.where(is_valid(array), values, np.nan) if array.null_count else values


def to_bytes(array: pa.Array) -> tuple[Bytes, Ints]:
    """Return the concatenated values, read-only, and their n + 1 boundary offsets."""
    array = array.cast(pa.large_binary())
    _, offset_buffer, data_buffer = array.buffers()
    offsets = np.zeros(1, np.int64)
    if len(array):
        offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    data.flags.writeable = False
    return data, offsets - offsets[0]


def from_numpy(values: Floats | Ints | Bools, valid: Bools | None = None) -> pa.Array:
    """Return an array of `values`, with null where `valid` is False."""
    data = np.packbits(values.view(np.bool_), bitorder="little") if values.dtype == bool else values
    bitmap = None if valid is None or valid.all() else np.packbits(valid, bitorder="little")
    buffers = [
        None if buffer is None else pa.py_buffer(np.ascontiguousarray(buffer))
        for buffer in (bitmap, data)
    ]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def from_bytes(data: bytes | pa.Buffer, offsets: Ints) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def from_strings(strings: list[str]) -> pa.Array:
    encoded = [string.encode() for string in strings]
    return from_bytes(b"".join(encoded), np.cumsum([0, *map(len, encoded)])).cast(pa.string())


def keep_where(array: pa.Array, mask: Bools) -> pa.Array:
    """Return `array` with null where `mask` is False."""
    return array if mask.all() else array.take(from_numpy(np.arange(len(array)), mask))


def select_where(array: pa.Array, mask: Bools) -> pa.Array:
    """Return the non-null values of `array` where `mask` is True."""
    return keep_where(array, mask).drop_null()


def _unpack_bitmap(buffer: pa.Buffer, array: pa.Array) -> Bools:
    byte_offset, bit_offset = divmod(array.offset, 8)
    bitmap = np.frombuffer(buffer, np.uint8)[byte_offset:]
    bits = np.unpackbits(bitmap, count=bit_offset + len(array), bitorder="little")
    return bits[bit_offset:].view(bool)
