"""Classification of columns, to select those that are clustered when the user names none."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Floats
from driftgrid.formats.buffers import combine_chunks, from_numpy
from driftgrid.formats.casting.dates import detect_epoch_unit, parse_times
from driftgrid.formats.casting.numbers import (
    are_digit_codes,
    is_mostly_numeric,
    match_regex,
    parse_numbers,
)
from driftgrid.formats.casting.values import cast_to_numbers, cast_to_text, is_number, is_text
from driftgrid.formats.casting.vectors import find_vector_shape

_NUMERIC, _CATEGORICAL, _VECTOR = _CLUSTERED_ROLES = "numeric", "categorical", "vector"
# The roles that exclude a column, as the plan prints them.
_IDENTIFIER, _COUNTER, _FREE_TEXT = "an identifier", "a row counter", "free text"
_TIME, _NESTED, EMPTY = "a time", "nested", "empty"

# Fewer values than this may be distinct or sorted by chance.
_MIN_VALUE_COUNT = 20
_MAX_SAMPLE_ROWS = 5_000
# The number of values that are parsed to test for numbers or dates.
_PROBE_SIZE = 200
_MAX_DEFAULT_CATEGORIES = 1_000
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^unnamed: 0$|^__index)|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(r"(?i)(row|record|line)?[\W_]*(index|idx|no\.?|nr|num|number|#|)")
_TIME_NAME = re.compile(r"(?i)time|date|epoch|^(t|ts)$|[\W_](at|ts)$|^(created|updated)$")
_DATE_PATTERN = r"^\d{4}-\d\d$|\d[-/.]\d+[-/.]\d|\d:\d\d|\d[ -][A-Za-z]{3}|[a-z] \d+,"


class ColumnSelection(NamedTuple):
    numeric: list[str]
    categorical: list[str]
    excluded: dict[str, str]  # the reason for each column, such as "an identifier"
    vectors: dict[str, int]  # each column's length


def select_default_columns(table: pa.Table, exclude: Collection[str] = ()) -> ColumnSelection:
    """Classify the columns of `table`, except those in `exclude`."""
    sample = table
    if len(table) > _MAX_SAMPLE_ROWS:
        indices = np.random.default_rng(0).choice(len(table), _MAX_SAMPLE_ROWS, replace=False)
        sample = table.take(from_numpy(np.sort(indices)))
    roles, vectors = {}, {}
    for name in table.column_names:
        if name in exclude:
            continue
        if (shape := find_vector_shape(table[name])).is_regular:
            roles[name], vectors[name] = _VECTOR, shape.length
        else:
            roles[name] = _infer_role(name, combine_chunks(sample[name]))
            if roles[name] == EMPTY and table[name].null_count < len(table):
                roles[name] = _infer_role(name, combine_chunks(table[name]).drop_null())
    if not exclude and not {*_CLUSTERED_ROLES} & {*roles.values()}:
        # If there is no other candidate, sorted integers are data and not a row counter.
        roles = {name: _NUMERIC if role == _COUNTER else role for name, role in roles.items()}
    return ColumnSelection(
        [name for name, role in roles.items() if role == _NUMERIC],
        [name for name, role in roles.items() if role == _CATEGORICAL],
        {name: role for name, role in roles.items() if role not in _CLUSTERED_ROLES},
        vectors,
    )


def _infer_role(name: str, column: pa.Array) -> str:
    data_type = column.type
    if column.null_count == len(column):
        return EMPTY
    if pa.types.is_dictionary(data_type):
        if not is_text(data_type.value_type):
            return _CATEGORICAL
        return _infer_text_role(name, cast_to_text(column.dictionary_decode().drop_null())[0])
    if is_number(data_type) or pa.types.is_duration(data_type):
        return _infer_numeric_role(name, cast_to_numbers(column)[0], pa.types.is_integer(data_type))
    if pa.types.is_temporal(data_type):
        return _TIME
    if pa.types.is_boolean(data_type):
        return _CATEGORICAL
    if not is_text(data_type):
        return _NESTED if pa.types.is_nested(data_type) else _IDENTIFIER
    text = cast_to_text(column.drop_null())[0]
    if parse_numbers(text[:_PROBE_SIZE])[1].mean() < 0.5:
        values, is_invalid = parse_numbers(text)
        distinct = text.unique()
        is_enum = len(distinct) <= min(10, len(text) / 2) and match_regex(distinct, r"^\d+$").all()
        if is_mostly_numeric(text, values, is_invalid) and not (is_enum or are_digit_codes(text)):
            return _infer_numeric_role(name, values, is_integer=False)
    return _infer_text_role(name, text)


def _infer_numeric_role(name: str, values: Floats, is_integer: bool) -> str:
    values = values[~np.isnan(values)]
    if not len(values):
        return EMPTY
    if _ID_NAME.search(name) and (values == np.rint(values)).all():
        return _IDENTIFIER
    if not (is_integer or _TIME_NAME.search(name)):
        return _NUMERIC
    with np.errstate(invalid="ignore"):
        differences = np.diff(values)
    has_enough_values = len(values) >= _MIN_VALUE_COUNT
    if _TIME_NAME.search(name):
        is_ascending = has_enough_values and differences.any() and (differences >= 0).all()
        if is_ascending or detect_epoch_unit(values):
            return _TIME
    if is_integer and has_enough_values:
        if (differences > 0).all() or (differences < 0).all():
            return _COUNTER
        could_count = np.ptp(values) == len(values) - 1 or _COUNTER_NAME.fullmatch(name)
        if could_count and len(np.unique(values)) == len(values):
            return _COUNTER
    return _NUMERIC


def _infer_text_role(name: str, text: pa.Array) -> str:
    distinct = text.unique()
    if not match_regex(distinct, r"\S").any():
        return EMPTY
    if _are_dates(distinct[:_PROBE_SIZE]):
        return _TIME
    mean_word_count = pc.mean(pc.count_substring(distinct, " ")).as_py() + 1
    distinct_fraction = len(distinct) / len(text)
    if _ID_NAME.search(name) and distinct_fraction == 1 and len(text) > 2:
        return _IDENTIFIER
    if len(distinct) < _MIN_VALUE_COUNT:
        return _CATEGORICAL
    if mean_word_count >= 4 and (distinct_fraction > 0.2 or len(distinct) > 200):
        return _FREE_TEXT
    if distinct_fraction > 0.6 or len(distinct) > _MAX_DEFAULT_CATEGORIES or _ID_NAME.search(name):
        return _FREE_TEXT if mean_word_count >= 2 else _IDENTIFIER
    return _CATEGORICAL


def _are_dates(text: pa.Array) -> bool:
    if match_regex(text, _DATE_PATTERN).mean() <= 0.9:
        return False
    is_invalid = parse_times(text, "dmy")[1] & parse_times(text, "mdy")[1]
    return bool(is_invalid.mean() < 0.1)
