"""Reading columns that the first plan lacks.

Until such a column has a type it is read as it is stored, so that it cannot get a row rejected.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.formats.base import DEFAULT_COLUMN_USES, get_format
from driftgrid.formats.casting.columns import cast_columns
from driftgrid.formats.casting.dictionaries import decode_dictionary
from driftgrid.formats.casting.values import is_text
from driftgrid.formats.input_format import ColumnType, InputFormat
from driftgrid.formats.optional_columns import extend_format
from driftgrid.formats.type_inference import infer_types
from driftgrid.state.plans import replace_settings

_KEY_PATH = b"key_path"  # in a field's metadata
KeyPaths = Mapping[str, list[str]]


def add_untyped_columns(spec: Spec, key_paths: KeyPaths) -> Spec:
    """Return the spec with which a source also reads the columns of `key_paths`."""
    input_format = InputFormat(**spec.input)
    is_native = get_format(input_format.format).has_native_types
    types: dict[str, ColumnType] = dict.fromkeys(key_paths, "native" if is_native else "text")
    extended = extend_format(input_format, types, key_paths)
    return replace_settings(spec, {"input": extended.model_dump(exclude_none=True)})


def drop_overlapping_columns(spec: Spec, key_paths: KeyPaths) -> KeyPaths:
    """Drop the new columns that are only a clustered column's key with a value of another shape."""
    if not key_paths:
        return key_paths
    input_format = InputFormat(**add_untyped_columns(spec, key_paths).input)
    return {
        name: path
        for name, path in key_paths.items()
        if name not in input_format.find_overlapping_columns([name, *spec.columns])
    }


def attach_key_paths(table: pa.Table, key_paths: KeyPaths) -> pa.Table:
    """Record the paths of nested columns in the schema, for `infer_column_types`."""
    fields = [
        field.with_metadata({_KEY_PATH: json.dumps(key_paths[field.name])})
        if field.name in key_paths
        else field
        for field in table.schema
    ]
    return pa.Table.from_arrays(table.columns, schema=pa.schema(fields))


def read_key_paths(table: pa.Table) -> KeyPaths:
    return {f.name: json.loads(f.metadata[_KEY_PATH]) for f in table.schema if _has_path(f)}


def infer_column_types(spec: Spec, table: pa.Table) -> tuple[dict[str, Any], pa.Table]:
    """Return `spec.input` with the untyped columns of `table`, and `table` with their types."""
    if spec.source is None:
        return spec.input, table
    input_format, names = InputFormat(**spec.input), table.column_names
    values = pa.table([*map(decode_dictionary, table.columns)], names)
    types: dict[str, ColumnType] = dict.fromkeys(names, "native")
    if text_names := [field.name for field in values.schema if is_text(field.type)]:
        texts, untyped_format = (
            values.select(text_names),
            input_format.replace(columns=text_names, types={}),
        )
        types |= infer_types(texts, untyped_format, DEFAULT_COLUMN_USES, lambda n: [texts[n]]).types
    extended = extend_format(input_format, types, read_key_paths(table))
    columns = [_cast_column(values, name, extended) for name in names]
    typed_table = pa.table([*map(_downcast_to_integers, columns)], names)
    return extended.model_dump(exclude_none=True), typed_table


def complete_added_columns(spec: Spec, table: pa.Table) -> pa.Table:
    """Give a table that was read before its plan the plan's added columns, with their types."""
    for name in spec.added_columns:
        index = table.schema.get_field_index(name)
        if index < 0:
            table = table.append_column(name, pa.nulls(len(table)))
        elif spec.source is not None:
            column = _cast_column(table, name, InputFormat(**spec.input))
            table = table.set_column(index, name, column)
    return table


def _has_path(field: pa.Field) -> bool:
    return _KEY_PATH in (field.metadata or {})


def _cast_column(table: pa.Table, name: str, input_format: InputFormat) -> pa.ChunkedArray:
    """The rows have been accepted already, so an invalid value becomes missing."""
    column = table[name]
    value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if input_format.types.get(name) not in ("number", "vector") or not is_text(value_type):
        return column
    batch = cast_columns(table.select([name]), np.arange(len(table)), input_format)
    indices = np.full(len(table), -1)
    indices[batch.rows] = np.arange(len(batch.rows))
    return batch.table[name].take(pa.array(indices, mask=indices < 0))


def _downcast_to_integers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A row counter is recognized only as integers."""
    if pa.types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column
