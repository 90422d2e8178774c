"""Resolving the column names in the options, and selecting the columns to cluster."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.config.column_names import match_column
from driftgrid.config.options import get_auxiliary_columns, get_columns_with_roles
from driftgrid.config.spec import (
    Options,
)
from driftgrid.errors import ColumnError, ConfigurationError
from driftgrid.features.rows import SAMPLE_WEIGHT_COLUMN
from driftgrid.formats.casting.values import cast_to_numbers
from driftgrid.formats.casting.vectors import find_vector_shape, is_number_list
from driftgrid.planning.column_roles import select_default_columns


def resolve_column_names(options: Options, table: pa.Table) -> Options:
    """Replace each column name in `options` with its exact spelling in `table`."""
    available = dict.fromkeys(table.column_names)
    available.pop(SAMPLE_WEIGHT_COLUMN, None)

    def resolve_name(name: str) -> str:
        return match_column(name, available)

    def resolve_names(names: list[str]) -> list[str]:
        return list(dict.fromkeys(map(resolve_name, names)))

    changes: dict[str, Any] = {
        "time": options.time and resolve_name(options.time),
        "columns": options.columns and resolve_names(options.columns),
        "geo": options.geo and tuple(map(resolve_name, options.geo)),
        "categorical": resolve_names(options.categorical),
        "keep": resolve_names(options.keep),
        "weight": options.weight and resolve_name(options.weight),
        "cyclic": {resolve_name(name): period for name, period in options.cyclic.items()},
        "vectors": {resolve_name(name): length for name, length in options.vectors.items()},
        "feature_weights": {
            name if options.geo and name == "geo" else resolve_name(name): weight
            for name, weight in options.feature_weights.items()
        },
        "ordinal": {
            resolve_name(name): levels or _infer_ordinal_levels(table, resolve_name(name))
            for name, levels in options.ordinal.items()
        },
        "error": {
            resolve_name(name): resolve_name(error) if isinstance(error, str) else error
            for name, error in options.error.items()
        },
    }
    if any(not isinstance(error, str) and not error >= 0 for error in options.error.values()):
        raise ConfigurationError("error: a constant error cannot be negative.")
    return options.model_copy(update=changes)


def _infer_ordinal_levels(table: pa.Table, name: str) -> list[str]:
    """Return the levels of an ordinal column that has none configured; empty if it is numeric."""
    column = table[name]
    if pa.types.is_dictionary(column.type) and column.type.ordered:
        return list(column.combine_chunks().dictionary.cast(pa.string()).to_pylist())
    if not has_mostly_numbers(column):
        raise ColumnError(
            f"ordinal: '{name}' is text, so specify its levels: --ordinal {name}=low,medium,high."
        )
    return []


def has_mostly_numbers(column: pa.ChunkedArray) -> bool:
    values, is_invalid = cast_to_numbers(column)
    return is_invalid is None or bool(is_invalid.sum() < np.count_nonzero(~np.isnan(values)))


def _check_role_conflicts(options: Options) -> None:
    """A cyclic, vector or weight column can have no other role. An ordinal one can be cyclic."""
    names_by_key: dict[str, Iterable[str]] = {
        "cyclic": options.cyclic,
        "vectors": options.vectors,
        "weight": [options.weight or ""],
        "geo": options.geo or (),
        "categorical": options.categorical,
    }
    pairs = [*combinations(names_by_key, 2), ("vectors", "ordinal"), ("weight", "ordinal")]
    names_by_key |= {"ordinal": options.ordinal, "columns": options.columns or ()}
    for first, second in [*pairs, ("weight", "columns")]:
        if first != "geo" and (names := {*names_by_key[first]} & {*names_by_key[second]}):
            raise ConfigurationError(
                f"'{min(names)}' is named in both {first} and {second}. Remove it from one."
            )


def _check_scalar_columns(options: Options, table: pa.Table) -> None:
    for name in get_columns_with_roles(options):
        if name not in options.vectors and pa.types.is_nested(table[name].type):
            raise ColumnError(
                f"'{name}' contains lists or objects, so it cannot be geodetic, categorical, "
                "ordinal or cyclic."
            )


def select_clustered_columns(
    options: Options, table: pa.Table, time_column: str | None
) -> tuple[Options, dict[str, str]]:
    """Return `options` with `columns`, `categorical` and `vectors`, and the excluded columns."""
    _check_role_conflicts(options)
    _check_scalar_columns(options, table)
    columns_with_roles = dict.fromkeys(get_columns_with_roles(options))
    if options.columns is None:
        other_uses = [*get_auxiliary_columns(options), time_column or "", SAMPLE_WEIGHT_COLUMN]
        defaults = select_default_columns(table, {*columns_with_roles, *other_uses})
        text_columns, vectors, excluded = defaults.categorical, defaults.vectors, defaults.excluded
        included = {*columns_with_roles, *defaults.numeric, *text_columns, *vectors}
        columns = [name for name in table.column_names if name in included]
    else:
        columns = list(dict.fromkeys([*options.columns, *columns_with_roles]))
        text_columns, vectors, excluded = [], {}, {}
        # A saved grid determines the roles, regardless of this sample's values.
        for name in () if options.grid else columns:
            if name in columns_with_roles:
                continue
            if length := _find_vector_length(table[name]):
                vectors[name] = length
            elif _is_categorical(table, name):
                text_columns.append(name)
    if not columns:
        reasons = "; ".join(f"'{name}': {reason}" for name, reason in excluded.items())
        raise ColumnError(
            f"No column is left to cluster on ({reasons or 'all have other uses'}). "
            "Name some with --columns."
        )
    categorical_names = {*options.categorical, *text_columns}
    changes = {
        "columns": columns,
        "categorical": [name for name in columns if name in categorical_names],
        "vectors": options.vectors | vectors,
    }
    return options.model_copy(update=changes), excluded


def _find_vector_length(column: pa.ChunkedArray) -> int:
    """Return the most frequent length in a column that is named for clustering, or 0."""
    shape = find_vector_shape(column)
    return shape.length if shape.is_regular or is_number_list(column.type) else 0


def _is_categorical(table: pa.Table, name: str) -> bool:
    data_type = table[name].type
    if pa.types.is_nested(data_type):
        raise ColumnError(
            f"'{name}' contains lists or objects. Of those, only lists of numbers can be clustered."
        )
    if pa.types.is_integer(data_type) or pa.types.is_floating(data_type):
        return False
    defaults = select_default_columns(table.select([name]))
    return name in defaults.categorical or not has_mostly_numbers(table[name])
