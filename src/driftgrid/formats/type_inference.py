"""Inference of column types, and of the number and date representations, from a sample."""

from collections.abc import Callable, Iterable
from typing import get_args

import numpy as np
import pyarrow as pa

from driftgrid.config.column_names import find_columns, match_column
from driftgrid.errors import AmbiguousInputError, ColumnError
from driftgrid.formats.base import ColumnUses, get_format
from driftgrid.formats.buffers import Column, combine_chunks, select_where
from driftgrid.formats.casting.dates import detect_epoch_unit, parse_times
from driftgrid.formats.casting.numbers import (
    NUMERIC_ONLY_MISSING_TOKENS,
    are_digit_codes,
    is_missing,
    is_mostly_numeric,
    match_regex,
    normalize_signs,
    parse_numbers,
)
from driftgrid.formats.casting.values import is_text
from driftgrid.formats.casting.vectors import find_vector_shape
from driftgrid.formats.input_format import ColumnType, DateOrder, DecimalSeparator, InputFormat

# 1,234 and 1.234 are ambiguous. Any other number with a separator identifies the decimal one.
_AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DECIMAL_COMMA = r"^[+-]?([\d.' \x{a0}\x{202f}]*,\d+([eE][+-]?\d+)?|\d{1,3}(\.\d{3}){2,})$"
_DECIMAL_POINT = r"^[+-]?([\d,' \x{a0}\x{202f}]*\.\d+([eE][+-]?\d+)?|\d{1,3}(,\d{3}){2,})$"
# By decimal separator, the pattern of a thousands separator.
_THOUSANDS_PATTERNS = {".": r"\d,\d{3}", ",": r"\d\.\d{3}"}
_MIN_THOUSANDS_FRACTION = 0.002
# The number of values on which a cheap test runs before the full one.
_PROBE_SIZE = 200
_DATE_ORDER_DESCRIPTIONS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

# Yields every value of the named column, uncast, to resolve what the sample leaves ambiguous.
ColumnReader = Callable[[str], Iterable[Column]]


def infer_types(
    sample: pa.Table, input_format: InputFormat, uses: ColumnUses, read_column: ColumnReader
) -> InputFormat:
    """Complete an `input_format` that has `columns`. `sample` was read with casting disabled."""
    columns = dict.fromkeys(input_format.columns)
    has_native_types = get_format(input_format.format).has_native_types

    def resolve_names(names: Iterable[str]) -> set[str]:
        return {column for name in names for column in find_columns(name, columns)}

    time_column = match_column(uses.time, columns) if uses.time else None
    named_columns = resolve_names(uses.named_columns)
    used_columns = {*columns} if uses.requested is None else named_columns
    categorical_columns = resolve_names(uses.categorical) - {time_column or ""}
    types: dict[str, ColumnType] = dict.fromkeys(categorical_columns, "text")
    types |= {match_column(name, columns): value for name, value in input_format.types.items()}
    passthrough_columns = resolve_names(uses.keep) - named_columns
    for name in sample.column_names:
        is_untyped = name not in types and name not in passthrough_columns
        if is_untyped and find_vector_shape(sample[name]).is_regular:
            types[name] = "vector"
    texts = {
        name: _get_non_null_text(sample[name])
        for name in sample.column_names
        if not has_native_types or name == time_column or types.get(name) in ("number", "time")
        if types.get(name) not in ("text", "vector") and not pa.types.is_temporal(sample[name].type)
    }
    numeric_texts = {
        name: text
        for name, text in texts.items()
        if types.get(name) in ("number", "epoch", "integer")
        or (
            name not in types
            and _is_numeric_text(text)
            and (name == time_column or not are_digit_codes(text))
        )
    }
    input_format = _infer_separators(numeric_texts, input_format, used_columns, read_column)
    for name, text in numeric_texts.items():
        is_integer = name in passthrough_columns and match_regex(text, r"^-?\d{1,18}$").all()
        types.setdefault(name, "integer" if is_integer else "number")
    for name in columns:
        types.setdefault(name, _infer_default_type(sample[name], input_format, has_native_types))
    if "missing" not in input_format.model_fields_set:
        input_format = input_format.replace(missing=_find_missing_tokens(numeric_texts.values()))
    input_format = input_format.replace(types={name: types[name] for name in columns})
    if time_column is None or time_column not in texts:
        return input_format
    is_numeric = time_column in numeric_texts
    return _infer_time_type(time_column, texts[time_column], input_format, is_numeric, read_column)


def _get_non_null_text(column: Column) -> pa.Array:
    return combine_chunks(column).cast(pa.string()).drop_null()


def _find_missing_tokens(numeric_texts: Iterable[pa.Array]) -> list[str]:
    """A token such as NA that occurs in numeric columns denotes missing in text columns too."""
    tokens: set[str] = set()
    for text in numeric_texts:
        is_token = is_missing(text, NUMERIC_ONLY_MISSING_TOKENS)
        tokens.update(select_where(text, is_token).unique().to_pylist())
    return sorted(tokens)


def _infer_default_type(
    column: Column, input_format: InputFormat, has_native_types: bool
) -> ColumnType:
    data_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_timestamp(data_type) and input_format.zone:
        return "time"
    if not has_native_types or (is_text(data_type) and 2 * len(column.unique()) <= len(column)):
        return "text"
    return "native"


def _is_numeric_text(text: pa.Array) -> bool:
    if not match_regex(text[:: max(1, len(text) // _PROBE_SIZE)], r"\d").any():
        return False
    values, is_invalid = parse_numbers(text, ".", allow_thousands=True)
    if is_invalid.any():
        comma_values, is_invalid_with_comma = parse_numbers(text, ",", allow_thousands=True)
        values = np.where(is_invalid, comma_values, values)
        is_invalid = is_invalid & is_invalid_with_comma
    return is_mostly_numeric(text, values, is_invalid)


def _detect_decimal_separator(text: pa.Array) -> tuple[DecimalSeparator | None, str | None]:
    """Return the column's decimal separator and its first ambiguous value, or None for either."""
    text = select_where(text, match_regex(text, "[.,]"))
    if (
        not match_regex(text, ",").any()
        and match_regex(text[:_PROBE_SIZE], r"^-?\d*\.(\d\d?|\d{4,})$").any()
    ):
        return ".", None
    text = normalize_signs(text)
    is_ambiguous = match_regex(text, _AMBIGUOUS_NUMBER)
    example = text[int(is_ambiguous.argmax())].as_py() if is_ambiguous.any() else None
    comma_count = (match_regex(text, _DECIMAL_COMMA) & ~is_ambiguous).sum()
    point_count = (match_regex(text, _DECIMAL_POINT) & ~is_ambiguous).sum()
    if comma_count == point_count == 0:
        return None, example
    return "," if comma_count > point_count else ".", example


def _infer_separators(
    texts: dict[str, pa.Array],
    input_format: InputFormat,
    used_columns: set[str],
    read_column: ColumnReader,
) -> InputFormat:
    """Set `decimal`, `decimals` and `thousands`, unless the user has set them."""
    configured_keys = input_format.model_fields_set
    if "decimal" not in configured_keys:
        detected = {name: _detect_decimal_separator(text) for name, text in texts.items()}
        separators = {name: separator for name, (separator, _) in detected.items() if separator}
        votes = [*separators.values()]
        assumes_point = not get_format(input_format.format).suggests_decimal_comma(input_format)
        for name, (_, example) in detected.items():
            is_unresolved = not votes and name in used_columns
            if example and is_unresolved and not (assumes_point and "." in example):
                votes = [_resolve_decimal_separator(name, example, read_column)]
        decimal = "," if votes.count(",") > votes.count(".") else "."
        overrides = {name: other for name, other in separators.items() if other != decimal}
        decimals = input_format.decimals or overrides or None
        input_format = input_format.replace(decimal=decimal, decimals=decimals)
    if "thousands" not in configured_keys:
        fractions = (
            match_regex(text, _THOUSANDS_PATTERNS[input_format.get_decimal_separator(name)]).mean()
            for name, text in texts.items()
            if len(text)
        )
        has_thousands = any(fraction > _MIN_THOUSANDS_FRACTION for fraction in fractions)
        input_format = input_format.replace(thousands=has_thousands)
    return input_format


def _resolve_decimal_separator(
    name: str, example: str, read_column: ColumnReader
) -> DecimalSeparator:
    for chunk in read_column(name):
        if separator := _detect_decimal_separator(_get_non_null_text(chunk))[0]:
            return separator
    raise AmbiguousInputError(
        f"'{name}' has numbers such as {example}, which may have a decimal or a thousands "
        "separator. Specify the decimal separator: --set input.decimal=, or --set input.decimal=."
    )


def _infer_time_type(
    name: str,
    text: pa.Array,
    input_format: InputFormat,
    is_numeric: bool,
    read_column: ColumnReader,
) -> InputFormat:
    """Type the time column as plain numbers, epoch timestamps, or dates with a field order."""

    def set_type(column_type: ColumnType, **changes: str | None) -> InputFormat:
        return input_format.replace(types=input_format.types | {name: column_type}, **changes)

    if input_format.time_format or not len(text):
        return set_type("time")
    if is_numeric:
        if input_format.epoch == "none":
            return set_type("number")
        is_compact_date = match_regex(text, r"^(19|20)\d{6}(\d{6})?$").all()
        if input_format.epoch is None and is_compact_date and not parse_times(text)[1].any():
            return set_type("time")
        decimal = input_format.get_decimal_separator(name)
        detected_unit = detect_epoch_unit(parse_numbers(text, decimal, allow_thousands=True)[0])
        if (unit := input_format.epoch or detected_unit) is None:
            return set_type("number")
        if unit == detected_unit != "s" and input_format.epoch_may_change is None:
            input_format = input_format.replace(epoch_may_change=True)
        return set_type("epoch", epoch=unit)
    if not input_format.date_order and (order := _infer_date_order(name, text, read_column)):
        return set_type("time", date_order=order)
    return set_type("time")


def _infer_date_order(name: str, text: pa.Array, read_column: ColumnReader) -> DateOrder | None:
    """Return the order that parses the most values, or None if the dates require no order."""
    invalid_masks = {order: parse_times(text, order)[1] for order in (None, *get_args(DateOrder))}
    min_invalid_count = min(mask.sum() for mask in invalid_masks.values())
    if 2 * min_invalid_count > len(text):
        example = select_where(text, invalid_masks[None])[0]
        raise ColumnError(
            f"The time column '{name}' has values such as '{example}', which are neither numbers "
            "nor dates in a known format. Select another --time, or specify the format, as in "
            "--set 'input.time_format=%d.%m.%Y %Hh%M'."
        )
    if invalid_masks[None].sum() == min_invalid_count:
        return None
    orders: list[DateOrder] = [
        order for order in get_args(DateOrder) if invalid_masks[order].sum() == min_invalid_count
    ]
    if len(orders) > 1 and "ymd" in orders and not match_regex(text, r"^\d\d-").any():
        orders.remove("ymd")  # a leading two-digit year is conventional only with hyphens
    example = select_where(text, invalid_masks[None] & ~invalid_masks[orders[0]])[0]
    if len(orders) > 1:
        orders = _filter_date_orders(orders, read_column(name))
    if len(orders) > 1:
        options = " or ".join(
            f"--set input.date_order={order} ({_DATE_ORDER_DESCRIPTIONS[order]})"
            for order in orders
        )
        raise AmbiguousInputError(
            f"'{name}' has dates such as {example}, and no day above 12 shows which number is "
            f"the month. Add {options}."
        )
    return orders[0]


def _filter_date_orders(orders: list[DateOrder], chunks: Iterable[Column]) -> list[DateOrder]:
    """Scan the column until one order remains: in sorted rows, a day above 12 may be anywhere."""
    for chunk in chunks:
        text = _get_non_null_text(chunk)
        invalid_counts = {order: parse_times(text, order)[1].sum() for order in orders}
        min_count = min(invalid_counts.values())
        orders = [order for order in orders if invalid_counts[order] == min_count]
        if len(orders) == 1:
            break
    return orders
