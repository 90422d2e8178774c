"""Casting parsed columns to the types in `InputFormat.types`, and rejecting the rows that fail."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Ints
from driftgrid.formats.batch import Batch, build_rejected_table
from driftgrid.formats.buffers import combine_chunks, from_numpy, is_valid, keep_where
from driftgrid.formats.casting.changed_times import recover_times
from driftgrid.formats.casting.dates import convert_epoch_times, localize_times, parse_times
from driftgrid.formats.casting.numbers import MISSING_TOKENS, is_missing, match_regex, parse_numbers
from driftgrid.formats.casting.values import cast_to_numbers, cast_to_text, is_text
from driftgrid.formats.casting.vectors import cast_to_vectors
from driftgrid.formats.input_format import ColumnType, InputFormat

NOT_UTF8 = "is not UTF-8 (see input.encoding)"
ABSENT_COLUMN_REASON = "its file has no column '{}'"
_REJECTION_REASONS = {
    "number": "is not a number",
    "integer": "is not a whole number (see input.types)",
    "text": NOT_UTF8,
    "time": "is not a time",
    "epoch": "is not a time",
    "vector": "is not a list of numbers",
}

# The cast values, and the mask of the invalid ones or None.
_CastColumn = tuple[pa.Array, Bools | None]


def cast_columns(
    table: pa.Table,
    rows: Ints,
    input_format: InputFormat,
    get_records: Callable[[], pa.Array] | None = None,
) -> Batch:
    """Cast each column, and reject each row with an invalid value.

    `get_records` returns the original text of all rows. Without it, a rejected row is stored as
    JSON.
    """
    arrays: list[pa.Array] = []
    reasons: list[str] = []
    reason_indices = np.full(len(table), -1, dtype=np.int32)
    for name in table.column_names:
        array, is_invalid = _cast_column(combine_chunks(table[name]), name, input_format)
        arrays.append(array)
        if is_invalid is not None and is_invalid.any():
            reason_indices[is_invalid & (reason_indices < 0)] = len(reasons)
            reason = _REJECTION_REASONS[input_format.types.get(name, "text")]
            is_list = reason == NOT_UTF8 and pa.types.is_nested(table[name].type)
            reasons.append(f"'{name}' {'is a list' if is_list else reason}")
    cast_table = pa.Table.from_arrays(arrays, table.column_names)
    if not reasons:
        return Batch(cast_table, rows)
    is_rejected = reason_indices >= 0
    if get_records is None:
        records = serialize_rows(table.filter(from_numpy(is_rejected)))
    else:
        records = get_records().filter(from_numpy(is_rejected)).to_pylist()
    row_reasons = [reasons[index] for index in reason_indices[is_rejected]]
    rejected = build_rejected_table(rows[is_rejected], row_reasons, records)
    return Batch(cast_table.filter(from_numpy(~is_rejected)), rows[~is_rejected], rejected)


def create_empty_batch(input_format: InputFormat, columns: list[str]) -> Batch:
    table = pa.Table.from_arrays([pa.nulls(0, pa.string()) for _ in columns], columns)
    return cast_columns(table, np.zeros(0, np.int64), input_format)


def reject_records(
    records: list[bytes], rows: Ints, reason: str, input_format: InputFormat, columns: list[str]
) -> Batch:
    """Return a batch in which all `records` are rejected for `reason`."""
    rejected = build_rejected_table(rows, [reason] * len(rows), records)
    return create_empty_batch(input_format, columns)._replace(rejected=rejected)


def serialize_rows(table: pa.Table) -> list[bytes]:
    """Return each row as a JSON object."""
    names, columns = table.column_names, map(_to_python_values, table.columns)
    records = (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
    return [json.dumps(record, default=str).encode() for record in records]


def _to_python_values(column: pa.ChunkedArray) -> list[Any]:
    """A time that Python cannot represent, such as infinity, becomes its stored integer."""
    with suppress(OverflowError, ValueError):
        return list(column.to_pylist())
    values = []
    for scalar in column:
        try:
            values.append(scalar.as_py())
        except (OverflowError, ValueError):
            values.append(getattr(scalar, "value", None))
    return values


def _cast_column(array: pa.Array, name: str, input_format: InputFormat) -> _CastColumn:
    column_type = input_format.types.get(name, "text")
    if column_type == "native":
        return array, None
    if pa.types.is_null(array.type):
        array = array.cast(pa.string())
    if column_type == "vector":
        return cast_to_vectors(array)
    if pa.types.is_nested(array.type):
        return _cast_column(pa.nulls(len(array)), name, input_format)[0], is_valid(array)
    if column_type == "text":
        return _cast_text_column(array, input_format)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    is_timestamp = pa.types.is_date(array.type) or pa.types.is_timestamp(array.type)
    if column_type != "number" and is_timestamp:
        return _convert_to_utc(array, input_format.zone), None
    if column_type not in ("time", "epoch"):
        return _cast_numeric_column(array, name, column_type, input_format)
    if column_type == "epoch":
        times, is_invalid = _cast_numeric_column(array, name, column_type, input_format)
    elif pa.types.is_temporal(array.type):
        return array, None
    else:
        times, is_invalid = parse_times(
            cast_to_text(array)[0],
            input_format.date_order,
            input_format.zone,
            input_format.time_format,
            input_format.missing,
        )
    assert is_invalid is not None
    return recover_times(array, times, is_invalid, input_format)


def _convert_to_utc(array: pa.Array, default_zone: str | None) -> pa.Array:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("ms"))
    if default_zone and not array.type.tz:
        array = localize_times(array, default_zone)
    return array.cast(pa.timestamp(array.type.unit, "UTC"))


def _cast_numeric_column(
    array: pa.Array, name: str, column_type: ColumnType, input_format: InputFormat
) -> _CastColumn:
    if column_type == "integer" and array.type == pa.int64():
        return array, None
    if column_type == "number" and array.type == pa.float64() and not input_format.sentinels:
        return array, None
    is_invalid: Bools | None
    if is_text(array.type):
        array, decimal = cast_to_text(array)[0], input_format.get_decimal_separator(name)
        values, is_invalid = parse_numbers(
            array, decimal, input_format.thousands, input_format.missing
        )
    else:
        values, is_invalid = cast_to_numbers(array)
    if input_format.sentinels:
        values = np.where(np.isin(values, input_format.sentinels), np.nan, values)
    if column_type == "number":
        return from_numpy(values, ~np.isnan(values)), is_invalid
    if column_type == "epoch":
        result, is_unrepresentable = convert_epoch_times(values, input_format.time_unit)
    else:
        digits = pc.replace_substring_regex(array.cast(pa.string()), r"^\s*\+?|(\.0*)?\s*$", "")
        result = keep_where(digits, match_regex(digits, r"^-?\d{1,18}$")).cast(pa.int64())
        is_unrepresentable = ~is_valid(result) & ~np.isnan(values)
    return result, is_unrepresentable if is_invalid is None else is_unrepresentable | is_invalid


def _cast_text_column(array: pa.Array, input_format: InputFormat) -> _CastColumn:
    """Trim whitespace and replace missing-value tokens with null, once for each distinct value."""
    encoded = pc.dictionary_encode(array)
    distinct, is_invalid = cast_to_text(encoded.dictionary)
    trimmed = pc.utf8_trim_whitespace(distinct)
    missing_mask = is_missing(trimmed, MISSING_TOKENS + input_format.missing)
    normalized = pc.dictionary_encode(keep_where(trimmed, ~missing_mask))
    if normalized.dictionary.equals(distinct):
        indices = encoded.indices.cast(pa.int32())
        text = pa.DictionaryArray.from_arrays(indices, normalized.dictionary, safe=False)
    else:
        text = normalized.take(encoded.indices)
    if is_invalid is None:
        return text, None
    return text, is_valid(keep_where(distinct, is_invalid).take(encoded.indices))
