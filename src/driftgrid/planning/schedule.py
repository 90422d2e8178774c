"""Selection of the half-life, the snapshot interval and the tick."""

import math
from typing import NamedTuple

import numpy as np

from driftgrid.arrays import Floats
from driftgrid.config.limits import check_snapshot_count
from driftgrid.config.quantities import MIN_DURATION, parse_duration, round_duration
from driftgrid.config.spec import (
    DURATION_KEYS,
    MAX_CLOCK_SKEW_SECONDS,
    Options,
    TimeKind,
    get_default_max_ahead,
    has_version_1_max_ahead,
)
from driftgrid.errors import ConfigurationError
from driftgrid.formats.casting.dates import UNITS_PER_SECOND, detect_epoch_unit
from driftgrid.grid.timeline import MAX_TICK, MAX_TICK_HALF_LIVES
from driftgrid.sources.base import InputExtent

# By default, a bounded input covers about this many snapshots and this many half-lives.
_BOUNDED_SNAPSHOT_COUNT = 50
_BOUNDED_HALF_LIFE_COUNT = 10
# About the number of snapshots that the coordinator takes between two rows that are far apart.
_MAX_SNAPSHOTS_BETWEEN_ROWS = 32
# With fewer rows in a half-life, sampling noise dominates.
_MIN_ROWS_PER_HALF_LIFE = 1_000
_UNBOUNDED_ROWS_PER_HALF_LIFE = 10_000
_MIN_UNBOUNDED_HALF_LIFE_SECONDS = 60.0
_ROWS_PER_TICK = 2**18
_OPTIONAL_DURATIONS = ("lateness", "max_clock_skew")  # which may be 0


class Schedule(NamedTuple):
    """The spec's durations, and two estimates that the rest of the plan requires."""

    half_life: float
    every: float
    tick: float
    lateness: float
    max_ahead: float
    max_clock_skew: float
    retention: float
    row_interval: float  # the mean time between consecutive rows
    effective_row_count: float  # the total decayed weight in the steady state


def select_schedule(
    options: Options, time_kind: TimeKind, times: Floats, extent: InputExtent
) -> Schedule:
    """`times` are the sample's: a prefix of an unbounded input, or all over a bounded one."""
    configured = _parse_configured_durations(options, time_kind, times, extent.time_unit)
    is_unbounded, is_timestamp = extent.kind == "unbounded", time_kind == "timestamp"
    row_count = extent.row_count if math.isfinite(extent.row_count) else len(times)
    # Quantiles, so that an outlying timestamp does not inflate the duration.
    start, end = np.quantile(times, [0.01, 0.99]).tolist()
    duration = row_count if time_kind == "row" else (end - start) / 0.98 or float(np.ptp(times))
    row_interval = duration / row_count if duration else 1.0

    half_life = configured.get("half_life", math.inf)
    if "half_life" not in configured and is_unbounded:
        minimum = _MIN_UNBOUNDED_HALF_LIFE_SECONDS if is_timestamp else 0.0
        target = max(_UNBOUNDED_ROWS_PER_HALF_LIFE * duration / row_count, minimum)
        half_life = round_duration(target or 1.0, time_kind)
    elif "half_life" not in configured and time_kind != "row" and duration:
        if extent.is_complete:
            minimum = _MIN_ROWS_PER_HALF_LIFE * row_interval
            target = max(duration / _BOUNDED_HALF_LIFE_COUNT, minimum)
        else:
            target = _UNBOUNDED_ROWS_PER_HALF_LIFE * row_interval
        half_life = round_duration(target, time_kind)

    every = configured.get("every", math.inf)
    is_time_dependent = time_kind != "row" or math.isfinite(half_life)
    if "every" not in configured and is_unbounded:
        fallback = max(_UNBOUNDED_ROWS_PER_HALF_LIFE * row_interval, 10.0 if is_timestamp else 0.0)
        every = round_duration(half_life / 6 if math.isfinite(half_life) else fallback, time_kind)
    elif "every" not in configured and extent.kind == "bounded" and duration and is_time_dependent:
        minimum = _MIN_ROWS_PER_HALF_LIFE / 10 * row_interval
        every = round_duration(max(duration / _BOUNDED_SNAPSHOT_COUNT, minimum), time_kind)

    if extent.kind == "bounded":
        check_snapshot_count(_estimate_snapshot_count(times, row_count, every))
    tick = configured.get("tick") or _select_tick(half_life, every, row_interval, time_kind)
    _check_tick(tick, half_life, every, float(np.abs([start, end]).max()))
    lateness, max_ahead = configured.get("lateness", 0.0), configured.get("max_ahead")
    max_clock_skew = 0.0
    if max_ahead is None or has_version_1_max_ahead({"version": options.version, **configured}):
        max_ahead = get_default_max_ahead(time_kind, half_life, every, lateness)
        max_clock_skew = MAX_CLOCK_SKEW_SECONDS * (get_time_scale(time_kind, times) or 0.0)
    return Schedule(
        half_life=half_life,
        every=every,
        tick=tick,
        lateness=lateness,
        max_ahead=max_ahead,
        max_clock_skew=configured.get("max_clock_skew", max_clock_skew),
        retention=configured.get("retention", math.inf),
        row_interval=row_interval,
        effective_row_count=min(
            math.inf if is_unbounded else extent.row_count, half_life / math.log(2) / row_interval
        ),
    )


def get_units_per_second(times: Floats) -> float | None:
    """Return one second in the unit of `times` if they are epoch timestamps, or else None."""
    return UNITS_PER_SECOND.get(detect_epoch_unit(times) or "")


def get_time_scale(time_kind: TimeKind, times: Floats) -> float | None:
    """Return one second in the unit of `times`, if they have a known unit."""
    if time_kind == "number":
        return get_units_per_second(times)
    return 1.0 if time_kind == "timestamp" else None


def _estimate_snapshot_count(times: Floats, row_count: float, every: float) -> float:
    """Estimate the count for a bounded input, in which a long interval between rows has few."""
    intervals = np.diff(np.sort(times), prepend=times.min()) / every
    # Unsampled rows fall in the typical intervals, but rarely in the longest.
    is_long = intervals > np.quantile(intervals, 0.999)
    rows_per_interval = np.where(is_long, 1.0, row_count / len(times))
    return float(np.minimum(intervals, _MAX_SNAPSHOTS_BETWEEN_ROWS * rows_per_interval).sum())


def _parse_configured_durations(
    options: Options, time_kind: TimeKind, times: Floats, time_unit: float
) -> dict[str, float]:
    units_per_second = get_time_scale(time_kind, times)
    return {
        key: parse_duration(
            value,
            key,
            time_unit,
            units_per_second,
            0.0 if key in _OPTIONAL_DURATIONS else MIN_DURATION,
        )
        for key in DURATION_KEYS
        if (value := getattr(options, key)) is not None
    }


def _select_tick(half_life: float, every: float, row_interval: float, time_kind: TimeKind) -> float:
    """Prefer a long tick: it is cheaper, and each row is decayed exactly at any tick length."""
    max_tick = half_life * MAX_TICK_HALF_LIVES / 2
    if math.isinf(every):
        return min(max_tick, round_duration(_ROWS_PER_TICK * row_interval, time_kind))
    # Division by a power of 2 is exact, so tick boundaries equal snapshot times bit for bit.
    max_tick = min(max_tick, 16 * _ROWS_PER_TICK * row_interval)
    return every / 2.0 ** max(math.ceil(math.log2(every / max_tick)), 0)


def _check_tick(tick: float, half_life: float, every: float, max_abs_time: float) -> None:
    if not tick <= MAX_TICK_HALF_LIVES * half_life or math.isinf(tick):
        raise ConfigurationError(
            f"tick: it must be finite and at most {MAX_TICK_HALF_LIVES} half-lives. Omit tick."
        )
    if math.isfinite(every) and not math.isclose(max(round(every / tick), 1) * tick, every):
        raise ConfigurationError("every: it must be an integer multiple of tick. Omit tick.")
    if max_abs_time / tick >= MAX_TICK / 2:
        raise ConfigurationError(
            f"The half-life or the snapshot interval is too short for times near {max_abs_time:g}. "
            "A number without a unit is in the unit of the time column."
        )
