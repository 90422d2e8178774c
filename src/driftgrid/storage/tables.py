"""The tables of a run directory: their schemas, file names and time columns."""

from collections.abc import Collection
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from driftgrid.analysis.descriptions import build_struct
from driftgrid.analysis.outlier_reasons import REASONS_TYPE
from driftgrid.arrays import Floats
from driftgrid.config.spec import Roles, Spec
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_files import TableFile, query_table

TABLE_NAMES = (
    "snapshots",
    "clusters",
    "events",
    "plans",
    "cells",
    "examples",
    "labels",
    "outliers",
    "alerts",
    "rejected",
)

REJECTED_SCHEMA = pa.schema([("row", pa.int64()), ("reason", pa.string()), ("record", pa.string())])
_SCORE_FIELDS = [("outlier_score", pa.float64()), ("outlier_p_value", pa.float64())]
_REASON_FIELDS = [
    ("columns", pa.list_(pa.string())),
    ("reasons", REASONS_TYPE),
    ("record", pa.string()),
]
# These lack the columns of times, whose type depends on the run, and the kept columns.
LABELS_SCHEMA = pa.schema([("row", pa.int64()), ("cluster", pa.int64()), *_SCORE_FIELDS])
OUTLIERS_SCHEMA = pa.schema([*LABELS_SCHEMA, *_REASON_FIELDS])
ALERTS_SCHEMA = pa.schema([("row", pa.int64()), *_SCORE_FIELDS, *_REASON_FIELDS])
LABEL_COLUMNS = ("time", *LABELS_SCHEMA.names)
# A float has the shortest digits that parse back to it, and is null unless it is finite.
_JSON_ENCODER = msgspec.json.Encoder(
    enc_hook=lambda value: value.isoformat() if hasattr(value, "isoformat") else str(value)
)


def get_file_name(table: str, number: int, suffix: str = "") -> str:
    return f"{table}/{number:09}{suffix and f'-{suffix}'}.parquet"


def get_kept_column_name(column: str, reserved_names: Collection[str] = LABEL_COLUMNS) -> str:
    """The name of a column of `spec.keep`, in a table whose own columns are `reserved_names`."""
    return f"{column}_input" if column in reserved_names else column


def get_snapshot_number(name: str) -> int:
    """Of a file in `history/`, or of another that is not merged."""
    return int(name.rpartition("/")[2].removesuffix(".parquet").partition("-")[0])


def read_latest_snapshot_row(directory: RunDirectory) -> dict[str, Any]:
    """The last row of `snapshots`, which is empty if there is none."""

    def read_last_row(files: list[TableFile]) -> dict[str, Any]:
        return files[-1].list_row_groups()[-1].read_rows().to_pylist()[-1] if files else {}

    return query_table(directory, "snapshots", read_last_row)


def select_plan_fields(table: pa.Table, roles: Roles) -> pa.Table:
    """Restore the structs of a snapshot's rows. A merged file has the fields of other plans too."""
    for index, column in enumerate(table.columns):
        if pa.types.is_struct(column.type) and table.field(index).name != "profile":
            names = [name for name in roles.columns if column.type.get_field_index(name) >= 0]
            if names != column.type.names:
                fields = [column.combine_chunks().field(name) for name in names]
                struct = build_struct(names, fields, len(table))
                table = table.set_column(index, table.field(index).name, struct)
    return table


def build_time_column(spec: Spec, times: Floats) -> pa.Array:
    if spec.time_kind != "timestamp":
        return pa.array(times, pa.float64())
    return pa.array(np.rint(times * 1e6).astype(np.int64), pa.timestamp("us", "UTC"))


def add_time_column(spec: Spec, time: float, table: pa.Table) -> pa.Table:
    """The table with a snapshot's time as its first column."""
    return table.add_column(0, "time", build_time_column(spec, np.full(len(table), time)))


def to_json_lines(table: pa.Table) -> list[str]:
    """One object for each row. Numbers are exact, and text that is not ASCII is not escaped."""
    names, columns = table.column_names, [*map(_to_json_values, table.columns)]
    records = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    return _JSON_ENCODER.encode_lines(records).decode().split("\n")[:-1]


def _to_json_values(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _format_times(column)
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        return [v if v is None else v.decode(errors="backslashreplace") for v in column.to_pylist()]
    is_number = pa.types.is_integer(column.type) and not column.null_count
    if is_number or pa.types.is_floating(column.type) or pa.types.is_string(column.type):
        return list(column.to_numpy().tolist())  # several times as fast as `to_pylist`
    return list(column.to_pylist())


def _format_times(column: pa.ChunkedArray) -> list[Any]:
    """ISO 8601 with microseconds, or with nanoseconds if a value has them."""
    times, indices = np.unique(column.to_numpy(), return_inverse=True)
    is_null = np.isnat(times)
    unit: Any = "us" if (times.astype("datetime64[us]") == times)[~is_null].all() else "ns"
    zone: Any = "UTC" if getattr(column.type, "tz", None) else "naive"
    texts: Any = np.datetime_as_string(times, unit, zone).astype(object)
    texts[is_null] = None
    return list(texts[indices].tolist())


SNAPSHOTS_SCHEMA = pa.schema(
    dict.fromkeys(["rows", "rejected", "cells", "clusters", "level"], pa.int64())
)
PLANS_SCHEMA = pa.schema(
    {
        "reason": pa.string(),
        "columns": pa.list_(pa.string()),
        "cell_size": pa.map_(pa.string(), pa.float64()),
        "settings": pa.string(),
    }
)
EVENTS_SCHEMA = pa.schema(
    {
        "kind": pa.string(),
        "id": pa.int64(),
        "related": pa.list_(pa.int64()),
        "weight": pa.float64(),
        "significance": pa.float64(),
    }
)
