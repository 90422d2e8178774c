"""Conversion of date strings and epoch numbers to UTC timestamps."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.formats.buffers import from_numpy, is_valid, keep_where, to_bytes, to_ints
from driftgrid.formats.casting.date_parser import (
    DATE_ORDER_CODES,
    INVALID,
    NAIVE,
    ZONED,
    parse_dates,
)
from driftgrid.formats.casting.numbers import MISSING_NUMBER_TOKENS, is_missing
from driftgrid.formats.input_format import DateOrder

UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}

_MAX_MICROSECONDS = 2.5e17  # the year 9892
# The range of plausible epoch timestamps, in seconds: 1985 to 2100.
_MIN_EPOCH_SECONDS, _MAX_EPOCH_SECONDS = 4.8e8, 4.1e9


def parse_times(
    text: pa.Array,
    order: DateOrder | None = None,
    zone: str | None = None,
    pattern: str | None = None,
    missing: Sequence[str] = (),
) -> tuple[pa.Array, Bools]:
    """Return UTC timestamps and the mask of invalid values.

    Without `order`, a date such as 03/04/2024 is invalid. `zone` applies to values without a time
    zone, `pattern` is a `strptime` format, and `missing` lists additional missing-value tokens.
    """
    if pattern is None:
        microseconds, states = parse_dates(*to_bytes(text), DATE_ORDER_CODES[order])
        states[~is_valid(text)] = INVALID
    else:
        parsed = pc.strptime(pc.utf8_trim_whitespace(text), pattern, "us", error_is_null=True)
        microseconds = to_ints(parsed)
        states = np.where(is_valid(parsed), ZONED if parsed.type.tz else NAIVE, INVALID)
    if zone is not None:
        naive = from_numpy(microseconds, states == NAIVE).view(pa.timestamp("us"))
        microseconds = np.where(states == NAIVE, to_ints(localize_times(naive, zone)), microseconds)
    is_invalid = states == INVALID
    times = from_numpy(microseconds, ~is_invalid).view(pa.timestamp("us", "UTC"))
    if is_invalid.any():
        unparsed = pc.utf8_trim_whitespace(keep_where(text, is_invalid))
        is_invalid &= ~is_missing(unparsed, [*MISSING_NUMBER_TOKENS, *missing])
    return times, is_invalid


def localize_times(naive: pa.Array, zone: str) -> pa.Array:
    """Assign `zone`. A time that daylight saving makes ambiguous is its earlier occurrence."""
    return pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest")


def convert_epoch_times(values: Floats, seconds_per_unit: float) -> tuple[pa.Array, Bools]:
    """Return UTC timestamps, and the mask of `values` that are out of range."""
    microseconds = np.rint(values * (seconds_per_unit * 1e6))
    is_in_range = np.abs(microseconds) < _MAX_MICROSECONDS
    times = from_numpy(np.where(is_in_range, microseconds, 0.0).astype(np.int64), is_in_range)
    return times.view(pa.timestamp("us", "UTC")), ~is_in_range & ~np.isnan(values)


def convert_plausible_epoch_times(values: Floats) -> pa.Array:
    """Convert each value in the unit in which it is from 1985 to 2100, or to null if none."""
    microseconds = np.full(len(values), np.nan)
    for scale in UNITS_PER_SECOND.values():
        is_in_range = is_plausible_epoch(values, scale)
        microseconds[is_in_range] = values[is_in_range] * (1e6 / scale)
    return convert_epoch_times(microseconds, 1e-6)[0]


def is_plausible_epoch(values: Floats | Ints, units_per_second: float) -> Bools:
    minimum, maximum = _MIN_EPOCH_SECONDS * units_per_second, _MAX_EPOCH_SECONDS * units_per_second
    return (values > minimum) & (values < maximum)


def detect_epoch_unit(values: Floats) -> str | None:
    """Return the unit in which over 90% of `values` are timestamps from 1985 to 2100, if any."""
    values = values[~np.isnan(values)]
    for unit, scale in UNITS_PER_SECOND.items():
        if is_plausible_epoch(values, scale).sum() > 0.9 * len(values):
            return unit
    return None
