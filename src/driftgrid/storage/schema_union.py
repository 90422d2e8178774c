"""One schema for the files of a table, whose columns change with the plan and with the input."""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa

from driftgrid.storage.tables import to_json_lines

CAST_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError)


class LossyCastError(Exception):
    """A value of `column` does not fit the common type, as 2**53 + 1 does not fit a float."""

    def __init__(self, column: str) -> None:
        super().__init__(column)
        self.column = column


def unify_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column and every field of a struct. A column without a common type becomes text."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for name, column_type in zip(schema.names, schema.types, strict=True):
            if types.setdefault(name, column_type) != column_type:
                pair = [pa.schema({name: value}) for value in (types[name], column_type)]
                try:
                    types[name] = pa.unify_schemas(pair, promote_options="permissive").types[0]
                except CAST_ERRORS:
                    types[name] = pa.string()
    return pa.schema(types)


def widen_to_text(schema: pa.Schema, column: str) -> pa.Schema:
    return schema.set(schema.get_field_index(column), pa.field(column, pa.string()))


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast to a schema from `unify_schemas`. What the table lacks is null."""
    if table.schema == schema:
        return table
    columns, names = [], {*table.column_names}
    for name, column_type in zip(schema.names, schema.types, strict=True):
        column = table[name] if name in names else pa.nulls(len(table))
        try:
            columns.append(column.cast(column_type))
        except CAST_ERRORS:
            if column_type != pa.string():
                raise LossyCastError(name) from None
            values = (json.loads(line)[name] for line in to_json_lines(table.select([name])))
            texts = [v if v is None or isinstance(v, str) else json.dumps(v) for v in values]
            columns.append(pa.array(texts, column_type))
    return pa.table(columns, schema=schema)


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    if all(table.schema == tables[0].schema for table in tables):
        return pa.concat_tables(tables)
    schema = unify_schemas(table.schema for table in tables)
    while True:
        try:
            return pa.concat_tables([conform_table(table, schema) for table in tables])
        except LossyCastError as error:
            schema = widen_to_text(schema, error.column)
