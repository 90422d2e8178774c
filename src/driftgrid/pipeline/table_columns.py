"""Selecting and aligning the columns of in-memory tables by name."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from driftgrid.config.column_names import find_columns, match_column
from driftgrid.features.rows import SAMPLE_WEIGHT_COLUMN


def select_columns(
    table: pa.Table, names: Sequence[str], optional: Collection[str] = ()
) -> pa.Table:
    """Return the columns `names`. One that is absent and in `optional` is filled with nulls.

    The `SAMPLE_WEIGHT_COLUMN` is always retained.
    """
    available = dict.fromkeys(table.column_names)
    if SAMPLE_WEIGHT_COLUMN in available and SAMPLE_WEIGHT_COLUMN not in names:
        names = [*names, SAMPLE_WEIGHT_COLUMN]
    if [*available] == list(names):
        return table
    columns = [
        pa.nulls(len(table))
        if name not in available and name in optional
        else table[name if name in available else match_column(name, available)]
        for name in names
    ]
    return pa.table(columns, list(names))


def restore_column_names(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Rename each column that is the only match for an absent one of `names`, as "X" is for "x"."""
    available = {*table.column_names}
    if not (other_names := available.difference(names)):
        return table
    matches = {name: find_columns(name, other_names) for name in names if name not in available}
    return table.rename_columns({m[0]: name for name, m in matches.items() if len(m) == 1})


def concat_tables(tables: Sequence[pa.Table]) -> pa.Table:
    """Concatenate tables whose columns may differ. A column of mixed types becomes text."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        fields = {field.name: field for table in tables for field in table.schema}
        aligned = [select_columns(table, list(fields), fields) for table in tables]
        columns = [_concat_column(aligned, name) for name in fields]
        schema = [f.with_type(c.type) for f, c in zip(fields.values(), columns, strict=True)]
        return pa.table(columns, schema=pa.schema(schema))


def _concat_column(tables: Sequence[pa.Table], name: str) -> pa.ChunkedArray:
    try:
        return pa.concat_tables([t.select([name]) for t in tables], promote_options="permissive")[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        from driftgrid.pipeline.frames import to_table  # a run otherwise never imports Narwhals

        return to_table({name: [value for t in tables for value in t[name].to_pylist()]})[0]
