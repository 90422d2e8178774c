"""Conversion of a column of any Arrow type to floats or to text."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Bools, Floats
from driftgrid.formats.buffers import (
    Column,
    combine_chunks,
    from_numpy,
    is_valid,
    to_floats,
    to_ints,
)
from driftgrid.formats.casting.dates import UNITS_PER_SECOND, parse_times
from driftgrid.formats.casting.numbers import parse_numbers

# The values, with NaN for missing and invalid ones; and the mask of the invalid ones, or None.
CastResult = tuple[Floats, Bools | None]

# An array with invalid UTF-8 is partitioned recursively, down to a size that Python decodes.
_PARTITION_COUNT = 16
_MAX_PYTHON_VALUES = 64
# In seconds: the years 1 to 9999; and all nanosecond times but the extremes, which mean infinity.
_TIME_RANGE = (-62_135_596_800.0, 253_402_300_800.0)
_NANOSECOND_TIME_RANGE = (-9_223_372_036.0, 9_223_372_036.0)


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_number(data_type: pa.DataType) -> bool:
    predicates = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    return any(predicate(data_type) for predicate in predicates)


def cast_to_numbers(column: Column) -> CastResult:
    """Timestamps become seconds since 1970. The result may be a read-only view."""
    return _cast_to_floats(combine_chunks(column), parse_numbers)


def cast_to_times(column: Column) -> CastResult:
    """Timestamps, dates and date strings become seconds since 1970. Numbers are unchanged."""
    array = combine_chunks(column)
    times, is_invalid = _cast_to_floats(array, _parse_times_or_numbers)
    if not (len(times) and (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type))):
        return times, is_invalid
    is_nanoseconds = getattr(array.type, "unit", None) == "ns"
    minimum, maximum = _NANOSECOND_TIME_RANGE if is_nanoseconds else _TIME_RANGE
    if minimum <= times.min() and times.max() < maximum:
        return times, None
    is_invalid = (times < minimum) | (times >= maximum)
    return np.where(is_invalid, np.nan, times), is_invalid if is_invalid.any() else None


def cast_to_text(array: pa.Array) -> tuple[pa.Array, Bools | None]:
    """Return the values as strings, and the mask of those that are not UTF-8, or None."""
    try:
        return array.cast(pa.string()), None
    except pa.ArrowInvalid:
        pass
    if len(array) > _MAX_PYTHON_VALUES:
        step = len(array) // _PARTITION_COUNT
        parts = [cast_to_text(array[start : start + step]) for start in range(0, len(array), step)]
        masks = [np.zeros(len(text), bool) if mask is None else mask for text, mask in parts]
        return pa.concat_arrays([text for text, _ in parts]), np.concatenate(masks)
    values = array.to_pylist()
    texts = [None if value is None else value.decode(errors="replace") for value in values]
    is_invalid = [
        text is not None and text.encode() != value
        for text, value in zip(texts, values, strict=True)
    ]
    return pa.array(texts, pa.string()), np.array(is_invalid)


def _cast_to_floats(
    array: pa.Array, parse_text: Callable[[pa.Array], tuple[Floats, Bools]]
) -> CastResult:
    data_type = array.type
    if pa.types.is_decimal(data_type):
        # Arrow's direct cast rounds twice.
        return _cast_to_floats(array.cast(pa.string()), parse_numbers)
    if is_number(data_type) or pa.types.is_boolean(data_type):
        return to_floats(array), None
    if pa.types.is_temporal(data_type) and not pa.types.is_interval(data_type):
        return _convert_to_seconds(array), None
    if pa.types.is_dictionary(data_type):
        entries, entry_mask = _cast_to_floats(array.dictionary, parse_text)
        codes = np.where(is_valid(array), to_ints(array.indices.cast(pa.int64())), len(entries))
        values = np.append(entries, np.nan)[codes]
        if entry_mask is None:
            return values, None
        is_invalid = np.append(entry_mask, False)[codes]
    elif is_text(data_type):
        values, is_invalid = parse_text(cast_to_text(array)[0])
    else:
        values, is_invalid = np.full(len(array), np.nan), is_valid(array)
    return values, is_invalid if is_invalid.any() else None


def _convert_to_seconds(array: pa.Array) -> Floats:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    elif pa.types.is_time32(array.type):
        array = array.cast(pa.time64("us"))
    counts, unit = to_ints(array), array.type.unit
    if unit == "ns":
        # Dividing integral microseconds gives a timestamp the same float in every unit.
        seconds = counts // 1000 / 1e6 + counts % 1000 / 1e9
    else:
        seconds = counts / UNITS_PER_SECOND[unit]
    return np.where(is_valid(array), seconds, np.nan) if array.null_count else seconds


def _parse_times_or_numbers(text: pa.Array) -> tuple[Floats, Bools]:
    times, is_invalid = parse_times(text)
    seconds = _convert_to_seconds(times)
    if is_invalid.any():
        numbers, is_invalid_number = parse_numbers(text.filter(from_numpy(is_invalid)))
        # A number in a column of mostly dates is invalid, not a timestamp in 1970.
        if (~is_invalid_number).sum() >= len(times) - times.null_count:
            seconds[is_invalid] = numbers
            is_invalid[is_invalid.copy()] = is_invalid_number
    return seconds, is_invalid
