"""Adding columns that only the later records of an input have."""

from collections.abc import Mapping

from driftgrid.formats.input_format import ColumnType, InputFormat


def extend_format(
    input_format: InputFormat, types: Mapping[str, ColumnType], key_paths: Mapping[str, list[str]]
) -> InputFormat:
    """Make the columns of `types` readable, as missing where a file lacks them.

    `columns` stays as it is, since it also gives the layout of splits that have no `fields`.
    """
    nested = {name: path for name, path in key_paths.items() if name in types and len(path) > 1}
    return input_format.replace(
        types={**input_format.types, **types},
        nested={**(input_format.nested or {}), **nested} or None,
        optional=[*dict.fromkeys([*(input_format.optional or ()), *types])],
    )
