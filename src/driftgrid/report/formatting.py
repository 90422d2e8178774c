"""Formatting of numbers, times, coordinates and text for display."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import compress
from typing import NamedTuple

from driftgrid.config.spec import Spec

_MISSING_TEXT = "(missing)"
_MAX_TEXT_LENGTH = 80
_MAX_VECTOR_ELEMENTS = 3
_SECONDS_PER_UNIT = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}

# A text, or a pair of a primary and a secondary text.
type TableValue = str | tuple[str, str]


class TextTable(NamedTuple):
    """A table of plain text, which the page, the notebook and the terminal each escape."""

    headings: list[str]
    rows: list[list[TableValue]]

    def drop_empty_columns(self) -> "TextTable":
        is_used = [any(column) for column in zip(*self.rows, strict=True)]
        rows = [[*compress(row, is_used)] for row in self.rows]
        return TextTable([*compress(self.headings, is_used)], rows)


def format_number(value: float, resolution: float = 0.0) -> str:
    """Use three significant digits, or more to distinguish values that differ by `resolution`."""
    if not value or not math.isfinite(value):
        return f"{value + 0.0:g}"
    magnitude = abs(value)
    if not 1e-4 <= magnitude < 1e15:
        return f"{value:.3g}"
    scale = min(magnitude, 10 * resolution) if resolution > 1e-14 * magnitude else magnitude
    text = f"{value:,.{max(2 - math.floor(math.log10(scale)), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_measurement(value: float, resolution: float = 0.0) -> str:
    """Format a value of an input column. It has no separators, since it may be a year or a code."""
    return format_number(value, resolution).replace(",", "")


def format_vector(elements: Sequence[float | None]) -> str:
    """Format the first few `elements`, and the length of a longer vector."""
    texts = [
        _MISSING_TEXT if element is None else format_measurement(element)
        for element in elements[:_MAX_VECTOR_ELEMENTS]
    ]
    if len(elements) > _MAX_VECTOR_ELEMENTS:
        texts.append(f"… {len(elements):,} in all")
    return f"[{', '.join(texts)}]"


def format_time(spec: Spec, time: datetime | float) -> str:
    if isinstance(time, datetime):
        timespec = "seconds" if time.second or spec.every % 60 > 0 else "minutes"
        timespec = "milliseconds" if spec.every % 1 > 0 else timespec
        return time.replace(tzinfo=None).isoformat(" ", timespec) + " UTC"
    return f"{spec.time} {time:.15g}" if spec.time else f"row {time:,.15g}"


def format_row_time(spec: Spec, time: datetime | float | None) -> str:
    """Format the time of a row, which is empty if it is unknown or is the row's number."""
    if isinstance(time, datetime):
        timespec = "milliseconds" if time.microsecond else "seconds"
        return time.replace(tzinfo=None).isoformat(" ", timespec) + " UTC"
    return "" if time is None or spec.time_kind == "row" else f"{time:.15g}"


def describe_duration(spec: Spec, duration: float) -> str:
    """Return the words that follow "each", such as "hour", "5 minutes" or "500 rows"."""
    if spec.time_kind != "timestamp":
        return f"{duration:,.12g} " + (f"units of {spec.time}" if spec.time else "rows")
    exact_units = (unit for unit, seconds in _SECONDS_PER_UNIT.items() if duration % seconds == 0)
    unit = next(exact_units, "second")
    unit_count = duration / _SECONDS_PER_UNIT[unit]
    return unit if unit_count == 1 else f"{unit_count:,.12g} {unit}s"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_percentage(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.0005 else "under 0.1%"


def format_rate(fraction: float) -> str:
    return f"{format_number(100 * fraction)}%"


def truncate_text(text: str | None, max_length: int = _MAX_TEXT_LENGTH) -> str:
    """Limit `text` to `max_length` characters. None and "" become a placeholder."""
    if not text:
        return _MISSING_TEXT
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
