"""The columns responsible for outliers, with their actual and usual values as text."""

import math
from collections.abc import Sequence

import pyarrow as pa

from driftgrid.analysis.outlier_scores import Reason
from driftgrid.config.spec import Roles
from driftgrid.features.categories import get_category_name
from driftgrid.features.rows import Rows

REASONS_TYPE = pa.list_(
    pa.struct(
        {"column": pa.string(), "actual": pa.string(), "usual": pa.string(), "share": pa.float64()}
    )
)
_MIN_DIGITS, _MAX_DIGITS = 4, 15
_DIFFERENCE_DIGITS = 3


def tabulate_reasons(roles: Roles, rows: Rows, reasons: Sequence[Sequence[Reason]]) -> pa.Table:
    """Return `columns` and `reasons` for each of `rows`. A missing value or a vector is null."""
    number_indices = {name: index for index, name in enumerate(roles.scalars)}
    category_indices = {name: index for index, name in enumerate(roles.categorical)}

    def describe_reason(row: int, reason: Reason) -> tuple[str, str | None, str | None, float]:
        column, actual, usual = reason.column, None, reason.usual
        if column in category_indices:
            key = rows.categories.item(category_indices[column], row)
            actual = get_category_name(rows.names, key)
        elif column in number_indices:
            actual, usual = _format_values(
                rows.numbers.item(number_indices[column], row), usual, roles.ordinal.get(column)
            )
        return column, actual, None if usual is None else str(usual), reason.share

    records = [[describe_reason(row, r) for r in entry] for row, entry in enumerate(reasons)]
    names = [[reason.column for reason in entry] for entry in reasons]
    columns = pa.array(names, pa.list_(pa.string())), pa.array(records, REASONS_TYPE)
    return pa.table(columns, ["columns", "reasons"])


def _format_values(
    actual: float, usual: float | str | None, levels: list[str] | None
) -> tuple[str | None, str | None]:
    """Numbers get enough digits to show their difference."""
    if not isinstance(usual, float):
        if math.isnan(actual):
            return None, usual
        return levels[round(actual) % len(levels)] if levels else _format_number(actual, 0), usual
    difference = abs(actual - usual)
    actual_text = None if math.isnan(actual) else _format_number(actual, difference)
    return actual_text, _format_number(usual, difference)


def _format_number(value: float, difference: float) -> str:
    if not value:
        return "0"
    integer_digits = math.floor(math.log10(abs(value))) + 1
    digits = max(_MIN_DIGITS, integer_digits if integer_digits <= _MAX_DIGITS else 0)
    if 0 < difference < math.inf:
        extra_digits = _DIFFERENCE_DIGITS - math.floor(math.log10(difference)) - 1
        digits = max(digits, min(integer_digits + extra_digits, _MAX_DIGITS))
    return f"{value:.{digits}g}"
