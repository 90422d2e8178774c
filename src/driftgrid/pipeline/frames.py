"""Conversion of in-memory rows, such as data frames, arrays and dicts, to Arrow tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from narwhals.dependencies import is_pandas_dataframe, is_pandas_series, is_polars_dataframe

from driftgrid.arrays import Floats
from driftgrid.config.column_names import check_unique_names, find_columns, format_column_names
from driftgrid.errors import InputError
from driftgrid.features.rows import SAMPLE_WEIGHT_COLUMN
from driftgrid.formats.buffers import from_numpy
from driftgrid.formats.casting.plain_types import cast_to_plain_types


def to_table(
    rows: Any, names: Sequence[str] | None = None, optional: Sequence[str] = ()
) -> pa.Table:
    """Convert `rows`. The columns of an array are named `names`, or else x0, x1 and so on.

    An array with n columns fewer than `names` lacks the first n of `optional`.
    """
    if isinstance(rows, pa.Table):
        table = rows
    elif isinstance(rows, pa.RecordBatch):
        table = pa.Table.from_batches([rows])
    elif is_pandas_series(rows):
        return to_table(rows.to_frame())
    elif is_pandas_dataframe(rows):
        columns = [_to_arrow_array(_unwrap_series(series)) for _, series in rows.items()]
        table = pa.table(columns, [*map(str, rows.columns.tolist())])
    elif isinstance(rows, Mapping):
        table = pa.table([_to_arrow_array(values) for values in rows.values()], [*map(str, rows)])
    elif isinstance(rows, list | tuple) and rows and isinstance(rows[0], Mapping):
        keys = dict.fromkeys(rows[0])
        keys.update(dict.fromkeys(sorted(set().union(*rows) - keys.keys(), key=str)))
        return to_table({key: [row.get(key) for row in rows] for key in keys or names or ()})
    elif isinstance(frame := nw.from_native(rows, pass_through=True), nw.DataFrame):
        table = frame.to_arrow()
    else:
        table = _convert_array(rows, names, optional)
    check_unique_names(table.column_names)
    return cast_to_plain_types(table)


def add_sample_weights(table: pa.Table, sample_weight: Any) -> pa.Table:
    """Return `table` with a `SAMPLE_WEIGHT_COLUMN`, from one number or a number for each row."""
    try:
        weights = np.ma.filled(np.asanyarray(sample_weight, dtype=np.float64), np.nan)
    except (TypeError, ValueError):
        raise InputError("sample_weight must be a number, or an array of numbers.") from None
    if weights.shape not in ((), (len(table),)):
        raise InputError(
            f"sample_weight has the shape {weights.shape}, and there are {len(table):,} rows."
        )
    return table.append_column(SAMPLE_WEIGHT_COLUMN, pa.array(np.full(len(table), weights)))


def to_matrix(rows: Any, names: list[str]) -> Floats | None:
    """The fast path: a (columns, rows) matrix if `rows` has just the numeric columns `names`."""
    try:
        if type(rows) is np.ndarray and rows.shape[1:] == (len(names),):
            matrix = rows.astype(np.float64, copy=False)
        elif is_pandas_dataframe(rows) and rows.columns.tolist() == names:
            matrix = rows.to_numpy(dtype=np.float64)
        elif is_polars_dataframe(rows) and rows.columns == names:
            matrix = np.asarray(rows.to_numpy(), dtype=np.float64)
        else:
            return None
    except (TypeError, ValueError):
        return None
    # A read-only array would need a second compilation of each kernel.
    return np.ascontiguousarray(matrix.T) if matrix.flags.writeable else matrix.T.copy()


def _convert_array(rows: Any, names: Sequence[str] | None, optional: Sequence[str]) -> pa.Table:
    array = np.asanyarray(rows, dtype=object if isinstance(rows, list | tuple) else None)
    if array.dtype.names:
        return to_table({name: array[name] for name in array.dtype.names})
    names = names and [name for name in names if name != SAMPLE_WEIGHT_COLUMN]
    if array.ndim == 1:
        array = array[:, None] if len(array) else np.empty((0, len(names or ())))
    if array.ndim != 2:
        raise InputError(
            "Rows must be a pandas, Arrow or Polars frame, a dense array of shape (rows, columns), "
            f"or a list of dicts, not {type(rows).__name__}."
        )
    names = names or [f"x{index}" for index in range(array.shape[1])]
    if 0 < (absent_count := len(names) - array.shape[1]) <= len(optional):
        absent_names = {n for name in optional[:absent_count] for n in find_columns(name, names)}
        names = [name for name in names if name not in absent_names]
    if len(names) != array.shape[1]:
        raise InputError(
            f"The rows have {array.shape[1]} columns, and the model has {len(names)}: "
            f"{format_column_names(names)}."
        )
    columns = array.T if isinstance(array, np.ma.MaskedArray) else np.asarray(array).T
    return pa.table([_to_arrow_array(values) for values in columns], list(names))


def _unwrap_series(series: Any) -> Any:
    """Arrow takes several times as long to convert a short pandas series as its array."""
    return series.values if series.dtype.kind in "biuf" else series


def _to_arrow_array(values: Any) -> pa.Array:
    """A matrix becomes a column of vectors. Values of mixed types become text."""
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1]:
        return pa.FixedSizeListArray.from_arrays(_to_arrow_array(values.ravel()), values.shape[1])
    if type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == 1:
        # Arrow's own search for NaN takes several times as long.
        values = np.ascontiguousarray(values)
        return from_numpy(values, ~np.isnan(values))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError):
        import pandas as pd

        # The text of an array would be rounded and abbreviated.
        items = [
            str(np.asarray(value).tolist()) if _is_flat_sequence(value) else value
            for value in values
        ]
        return pa.array(pd.Series(items, dtype=object).astype("string"), pa.string())


def _is_flat_sequence(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (
        isinstance(value, list | tuple) and all(map(np.isscalar, value))
    )
