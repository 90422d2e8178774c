"""Columns of vectors: lists of numbers, or text such as "[0.1, 0.2]"."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Ints
from driftgrid.formats.buffers import (
    Column,
    combine_chunks,
    from_numpy,
    is_valid,
    keep_where,
    to_bools,
    to_ints,
)
from driftgrid.formats.casting.numbers import MISSING_NUMBER_TOKENS, is_missing, parse_numbers
from driftgrid.formats.casting.values import cast_to_text, is_number, is_text

VECTOR_TYPE = pa.list_(pa.float64())
# A column is detected as vectors if over this fraction of its values have one length.
_MIN_MODAL_FRACTION = 0.75
# The number of values that are parsed to find the length of vectors in text.
_PROBE_SIZE = 200
_PADDING = " \t\r\n\"'"  # around an element


class VectorShape(NamedTuple):
    """The most frequent length in a column, and the fraction of its values that have it."""

    length: int
    fraction: float

    @property
    def is_regular(self) -> bool:
        """Whether the column is clustered as vectors without being named."""
        return self.length > 1 and self.fraction > _MIN_MODAL_FRACTION


def is_number_list(data_type: pa.DataType) -> bool:
    is_list = isinstance(
        data_type,
        pa.ListType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    )
    return is_list and is_number(data_type.value_type)


def find_vector_shape(column: Column) -> VectorShape:
    """Return a length of 0 if `column` has no vectors. Missing values do not count."""
    if is_number_list(column.type):
        array = combine_chunks(pc.list_value_length(column).drop_null())
        return find_modal_length(to_ints(array.cast(pa.int64())))
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if not is_text(value_type) or column.null_count == len(column):
        return VectorShape(0, 0.0)
    indices = np.flatnonzero(to_bools(combine_chunks(column.is_valid())))
    probe = combine_chunks(column.take(from_numpy(indices[:: -(-len(indices) // _PROBE_SIZE)])))
    if not to_bools(pc.match_substring(probe.cast(value_type), "[")).any():
        return VectorShape(0, 0.0)
    vectors, is_invalid = cast_to_vectors(probe)
    return find_modal_length(get_vector_lengths(vectors)[is_valid(vectors) | is_invalid])


def find_modal_length(lengths: Ints) -> VectorShape:
    """Return the shape of values with these `lengths`, of which 0 stands for any non-vector."""
    counts = np.bincount(lengths, minlength=1)
    counts[0] = 0
    return VectorShape(int(counts.argmax()), float(counts.max() / max(len(lengths), 1)))


def get_vector_lengths(vectors: pa.Array) -> Ints:
    """Return the length of each list, or 0 for a null."""
    lengths = pc.list_value_length(vectors).cast(pa.int64())
    return np.where(is_valid(lengths), to_ints(lengths), 0)


def cast_to_vectors(array: pa.Array) -> tuple[pa.Array, Bools]:
    """Return lists of numbers, with null for an invalid value, and the mask of those values."""
    if is_number_list(array.type):
        return array, np.zeros(len(array), np.bool_)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if is_text(array.type):
        return _parse_vectors(cast_to_text(array)[0])
    if pa.types.is_list(array.type) and pa.types.is_null(array.type.value_type):
        return array.cast(VECTOR_TYPE), np.zeros(len(array), np.bool_)
    # A column of only missing values may have any type.
    return pa.nulls(len(array), VECTOR_TYPE), ~to_bools(pc.is_null(array, nan_is_null=True))


def _parse_vectors(text: pa.Array) -> tuple[pa.Array, Bools]:
    """Elements are separated by commas, or by whitespace as NumPy prints them."""
    text = pc.ascii_trim_whitespace(text)
    is_bracketed = to_bools(pc.starts_with(text, "[")) & to_bools(pc.ends_with(text, "]"))
    is_invalid = ~is_bracketed & ~is_missing(text, MISSING_NUMBER_TOKENS)
    contents = pc.binary_slice(keep_where(text, is_bracketed).view(pa.binary()), 1, -1)
    contents = pc.ascii_trim_whitespace(contents.view(pa.string()))
    lacks_commas = is_bracketed & ~to_bools(pc.match_substring(contents, ","))
    if lacks_commas.any():
        separated = pc.replace_substring_regex(keep_where(contents, lacks_commas), r"\s+", ",")
        contents = pc.coalesce(separated, contents)
    fields = pc.split_pattern(contents, ",")
    values, is_invalid_element = parse_numbers(pc.ascii_trim(fields.flatten(), _PADDING))
    offsets = np.concatenate([[0], np.cumsum(get_vector_lengths(fields))])
    is_invalid[offsets.searchsorted(np.flatnonzero(is_invalid_element), "right") - 1] = True
    vectors = pa.ListArray.from_arrays(
        from_numpy(offsets).cast(pa.int32()), from_numpy(values, ~np.isnan(values)), VECTOR_TYPE
    )
    return keep_where(vectors, is_bracketed & ~is_invalid), is_invalid
