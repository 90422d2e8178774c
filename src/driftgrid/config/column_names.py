"""Matching the column names that a user types to those of the input."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence

from driftgrid.errors import ColumnError, InputError

_MAX_LISTED_COLUMNS = 30


def normalize_name(name: str) -> str:
    """Return `name` in NFKC form, case-folded, and without whitespace or underscores."""
    return re.sub(r"[\s_\ufeff]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_columns(name: str, columns: Collection[str]) -> list[str]:
    """Return the exact match for `name`, or else all `columns` with the same normalized name.

    To match many names, pass a dict, in which an exact match takes constant time.
    """
    if name in columns:
        return [name]
    normalized = normalize_name(name)
    return [column for column in columns if normalize_name(column) == normalized]


def match_column(name: str, columns: Collection[str]) -> str:
    """Return the single column that matches `name`, or raise `ColumnError`."""
    matches = find_columns(name, columns)
    if len(matches) == 1:
        return matches[0]
    if matches:
        candidates = " or ".join(f"'{match}'" for match in matches)
        raise ColumnError(f"The column '{name}' could be {candidates}. Use its exact name.")
    by_normalized_name = {normalize_name(column): column for column in columns}
    similar = difflib.get_close_matches(normalize_name(name), by_normalized_name, n=1)
    hint = f" Did you mean '{by_normalized_name[similar[0]]}'?" if similar else ""
    raise ColumnError(
        f"There is no column '{name}'.{hint} The columns are: {format_column_names(columns)}."
    )


def format_column_names(names: Collection[str], max_count: int = _MAX_LISTED_COLUMNS) -> str:
    """Return the first `max_count` names, and the number of the others."""
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join([*names][:max_count]) + suffix


def check_unique_names(columns: Sequence[str]) -> None:
    if len({*columns}) < len(columns):
        raise InputError("Two columns have the same name. Rename one of them.")
