"""Parsing JSON records into typed columns: with Arrow, or with Python near an invalid record."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from driftgrid.arrays import Bools, Ints, kernel
from driftgrid.formats.batch import Batch, add_rejected, build_rejected_table, concat_batches
from driftgrid.formats.buffers import Bytes, from_numpy, to_bytes
from driftgrid.formats.casting.columns import NOT_UTF8, cast_columns, create_empty_batch
from driftgrid.formats.casting.plain_types import flatten_structs
from driftgrid.formats.casting.vectors import VECTOR_TYPE
from driftgrid.formats.input_format import ColumnType, InputFormat

# Records that Arrow fails on are partitioned recursively, down to a size that Python parses.
_PARTITION_COUNT = 16
_MAX_PYTHON_RECORDS = 256
# The records from which the JSON type of each column is taken.
_SCHEMA_SAMPLE_RECORDS = 8
_SPACE, _OPENING_BRACE, _CLOSING_BRACE = b" {}"


def parse_json(
    records: pa.Array, rows: Ints, input_format: InputFormat, columns: list[str]
) -> Batch:
    """Parse records that end with a line break, which the last record of a file may lack."""
    has_braces = _find_braced_records(*to_bytes(records))
    if has_braces.all():
        return concat_batches([*_parse_partitions(records, rows, input_format, columns)])
    braced, unbraced = (records.filter(from_numpy(mask)) for mask in (has_braces, ~has_braces))
    batch = concat_batches(
        [
            parse_json(braced, rows[has_braces], input_format, columns),
            _parse_with_python(unbraced, rows[~has_braces], input_format, columns),
        ]
    )
    order = np.argsort(batch.rows)
    return Batch(
        batch.table.take(from_numpy(order)), batch.rows[order], batch.rejected.sort_by("row")
    )


def load_object(record: bytes) -> dict[str, Any] | str:
    """Return the JSON object in `record`, or the rejection reason if there is none."""
    try:
        value = json.loads(record.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return f"the record {NOT_UTF8}"
    except (ValueError, RecursionError):
        return "the record is not valid JSON"
    return value if isinstance(value, dict) else "the record is not a JSON object"


def are_json_objects(records: Sequence[bytes]) -> bool:
    """Return whether at least a quarter of `records` are JSON objects."""
    object_count = sum(isinstance(load_object(record), dict) for record in records)
    return object_count > 0 and 4 * object_count >= len(records)


def _parse_partitions(
    records: pa.Array, rows: Ints, input_format: InputFormat, columns: list[str]
) -> Iterator[Batch]:
    if not len(rows):
        yield create_empty_batch(input_format, columns)
    elif input_format.find_overlapping_columns(columns):
        # An Arrow schema cannot have a key both as a value and as an object.
        yield _parse_with_python(records, rows, input_format, columns)
    elif (table := _read_with_arrow(records, input_format, columns)) is not None:
        yield cast_columns(table, rows, input_format, lambda: records)
    elif len(rows) <= _MAX_PYTHON_RECORDS:
        yield _parse_with_python(records, rows, input_format, columns)
    else:
        step = max(_MAX_PYTHON_RECORDS, math.ceil(len(rows) / _PARTITION_COUNT))
        for start in range(0, len(rows), step):
            partition = slice(start, start + step)
            yield from _parse_partitions(records[partition], rows[partition], input_format, columns)


def _read_with_arrow(
    records: pa.Array, input_format: InputFormat, columns: list[str]
) -> pa.Table | None:
    """Return None if a record is invalid or does not match the schema of the first ones."""
    schema_type = _infer_record_type(records, input_format, columns)
    text = pa.py_buffer(to_bytes(records)[0])
    try:
        records.cast(pa.large_string())  # validates UTF-8
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1),
            pyarrow.json.ParseOptions(pa.schema(schema_type), unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(records):  # a record contains two objects
        return None
    return flatten_structs(table).select(columns)


def _infer_record_type(
    records: pa.Array, input_format: InputFormat, columns: list[str]
) -> pa.DataType:
    samples = [load_object(record) for record in records[:_SCHEMA_SAMPLE_RECORDS].to_pylist()]
    type_tree: dict[str, Any] = {}
    for name in columns:
        *parent_keys, key = path = input_format.get_key_path(name)
        node = type_tree
        for parent_key in parent_keys:
            node = node.setdefault(parent_key, {})
        values = (_get_nested_value(sample, path) for sample in samples)
        first_value = next((value for value in values if value is not None), None)
        node[key] = _infer_value_type(first_value, input_format.types.get(name, "text"))
    return _build_struct_type(type_tree)


def _infer_value_type(value: Any, column_type: ColumnType) -> pa.DataType:
    if column_type == "vector" and not isinstance(value, str):
        return VECTOR_TYPE
    if isinstance(value, bool):
        return pa.bool_() if column_type == "text" else pa.float64()
    if isinstance(value, str) or (value is None and column_type in ("text", "time")):
        return pa.string()
    return pa.float64() if column_type in ("number", "epoch") else pa.int64()


def _build_struct_type(type_tree: dict[str, Any]) -> pa.DataType:
    return pa.struct(
        {
            key: _build_struct_type(node) if isinstance(node, dict) else node
            for key, node in type_tree.items()
        }
    )


def _get_nested_value(value: Any, path: list[str]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _parse_with_python(
    records: pa.Array, rows: Ints, input_format: InputFormat, columns: list[str]
) -> Batch:
    results = [load_object(record) for record in records.to_pylist()]
    is_object = np.array([isinstance(result, dict) for result in results])
    objects = [result for result in results if isinstance(result, dict)]
    arrays = []
    for name in columns:
        path, decimal = input_format.get_key_path(name), input_format.get_decimal_separator(name)
        texts = [_format_value(_get_nested_value(record, path), decimal) for record in objects]
        arrays.append(pa.array(texts, pa.binary()))
    table = pa.Table.from_arrays(arrays, columns)
    batch = cast_columns(
        table, rows[is_object], input_format, lambda: records.filter(from_numpy(is_object))
    )
    reasons = [result for result in results if isinstance(result, str)]
    invalid_records = records.filter(from_numpy(~is_object)).to_pylist()
    return add_rejected(batch, build_rejected_table(rows[~is_object], reasons, invalid_records))


def _format_value(value: Any, decimal: str) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, str):
        return value.encode(errors="replace")
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal).encode()
    return json.dumps(value).encode()


@kernel
def _find_braced_records(data: Bytes, offsets: Ints) -> Bools:
    """Return the mask of records enclosed in braces. No object can extend over two of those."""
    has_braces = np.empty(len(offsets) - 1, dtype=np.bool_)
    for record in range(len(has_braces)):
        first, last = offsets[record], offsets[record + 1] - 1
        while first < last and data[first] <= _SPACE:
            first += 1
        while first < last and data[last] <= _SPACE:
            last -= 1
        has_braces[record] = (
            first < last and data[first] == _OPENING_BRACE and data[last] == _CLOSING_BRACE
        )
    return has_braces
