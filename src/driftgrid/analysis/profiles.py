"""What each kept column holds in each cluster, estimated from the sampled rows."""

import math
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.analysis.cell_groups import EXTENT_FRACTIONS, compute_group_quantiles
from driftgrid.analysis.cluster_sample import MAX_CATEGORY_COUNT, ClusterSample, EncodedColumn
from driftgrid.analysis.space import group_integers
from driftgrid.analysis.terms import find_distinctive_terms
from driftgrid.analysis.value_text import format_number, format_range, format_share, format_text
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.config.spec import Spec

type ColumnKind = Literal["number", "category", "text", "time"]

_MAX_VALUE_COUNT, _MAX_SUMMARY_VALUE_COUNT, _MAX_TERM_COUNT = 5, 3, 8
# Integers with no more distinct values than this may be codes, so their shares are given too.
_MAX_CODE_COUNT = 32
_NUMBER_TESTS = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
# A leading zero marks a code, such as a postal code, and so do more digits than a float holds.
_NUMBER_PATTERN = r"^-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]?\d{1,2})?$"
_PROFILE_TYPE = pa.struct(
    {
        "kind": pa.string(),
        "summary": pa.string(),
        "rows": pa.int64(),
        **dict.fromkeys(["missing", "mean", "median", "low", "high"], pa.float64()),
        "values": pa.list_(pa.struct({"value": pa.string(), "share": pa.float64()})),
        "terms": pa.list_(pa.string()),
    }
)


class ValueShare(msgspec.Struct):
    value: str
    share: float  # of the cluster's weight
    outside_share: float  # of the weight outside the cluster


class Profile(msgspec.Struct):
    """One kept column in one cluster."""

    kind: ColumnKind
    rows: int  # in the sample
    missing: float
    summary: str = ""
    mean: float | None = None
    median: float | None = None
    low: float | None = None
    high: float | None = None
    values: list[ValueShare] = []
    terms: list[str] = []


class _GroupedRows(NamedTuple):
    """The rows that have a value. The last group is noise."""

    weights: Floats
    groups: Ints
    totals: Floats  # each group's weight, including the rows without a value


def profile_kept_columns(spec: Spec, sample: ClusterSample) -> dict[str, list[Profile]]:
    """Return a profile for each kept column and each of `sample.ids`."""
    return {name: _profile_column(sample, name) for name in spec.keep}


def build_profile_array(profiles: list[Profile]) -> pa.Array:
    """A cluster without a sampled row is null."""
    return pa.array([msgspec.to_builtins(p) if p.rows else None for p in profiles], _PROFILE_TYPE)


def _profile_column(sample: ClusterSample, name: str) -> list[Profile]:
    column, (_, weights, groups) = sample.get_kept_column(name), sample.labeled
    numbers, encoded = _cast_to_numbers(column), None
    kind: ColumnKind = "time" if _is_time(column.type) else "number"
    if numbers is None:
        encoded = sample.encode_kept_column(name)
        has_value, kind = encoded.codes >= 0, "text" if encoded.terms else "category"
    else:
        has_value = np.isfinite(numbers)
        if kind == "number" and _are_codes(numbers[has_value]):
            encoded = sample.encode_kept_column(name)
    size = len(sample.ids) + 1
    totals = np.bincount(groups, weights, size).astype(np.float64)
    rows = _GroupedRows(weights[has_value], groups[has_value], totals)
    missing = np.bincount(groups, weights * ~has_value, size) / np.maximum(totals, 1e-300)
    statistics = zip(np.bincount(groups, minlength=size).tolist(), missing.tolist(), strict=True)
    profiles = [Profile(kind, *values) for values in statistics]
    if has_value.any():
        if numbers is not None:
            _add_quantiles(profiles, numbers[has_value], rows, column.type)
        if encoded is not None:
            _add_values(profiles, encoded, has_value, rows)
    for profile in profiles:
        profile.summary = _summarize_profile(profile)
    return profiles[:-1]


def _is_time(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def _cast_to_numbers(column: pa.ChunkedArray) -> Floats | None:
    """A time becomes seconds since the Unix epoch. Text counts if all of it is decimal numbers."""
    data_type = column.type
    if _is_time(data_type):
        return np.asarray((column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if pa.types.is_string(data_type):
        for values in (column.drop_null()[:1], column):  # the first value excludes most columns
            if not pc.all(pc.match_substring_regex(values, _NUMBER_PATTERN)).as_py():
                return None
    elif not any(is_type(data_type) for is_type in _NUMBER_TESTS):
        return None
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy() + 0.0)


def _are_codes(numbers: Floats) -> bool:
    return bool((numbers == np.rint(numbers)).all() and len(np.unique(numbers)) <= _MAX_CODE_COUNT)


def _add_quantiles(
    profiles: list[Profile], numbers: Floats, rows: _GroupedRows, data_type: pa.DataType
) -> None:
    present, groups = np.unique(rows.groups, return_inverse=True)
    totals = np.bincount(groups, rows.weights)
    shares = rows.weights / totals[groups]  # so that no light group is lost to rounding
    fractions = [*EXTENT_FRACTIONS, 0.5]
    quantiles = compute_group_quantiles(numbers, shares, groups, np.ones(len(totals)), fractions)
    statistics = np.vstack([quantiles, np.bincount(groups, shares * numbers)])
    for group, values in zip(present.tolist(), statistics.T.tolist(), strict=True):
        profile = profiles[group]
        low, high, median, _ = profile.low, profile.high, profile.median, profile.mean = values
        if profile.kind == "time":
            unit: Any = "D" if pa.types.is_date(data_type) else "s"
            zone: Any = "UTC" if getattr(data_type, "tz", None) else "naive"
            times = np.datetime_as_string(np.array([low, high]).astype("datetime64[s]"), unit, zone)
            profile.summary = " to ".join(dict.fromkeys(times.tolist()))
        elif low == high:
            profile.summary = format_number(low, 0.0)
        else:
            resolution = min((high - low) / 100, abs(median) / 100 or math.inf)
            extent = format_range(low, high, 0.0, is_skewed=high - median > 5 * (median - low))
            profile.summary = f"median {format_number(median, resolution)} ({extent})"


def _add_values(
    profiles: list[Profile], column: EncodedColumn, has_value: Bools, rows: _GroupedRows
) -> None:
    codes, (weights, groups, totals) = column.codes[has_value], rows
    pairs, first_indices = group_integers(codes * len(totals) + groups)
    pair_codes, pair_groups = codes[first_indices], groups[first_indices]
    pair_weights, pair_totals = np.bincount(pairs, weights), totals[pair_groups]
    shares = np.minimum(pair_weights / pair_totals, 1.0)
    outside_weights = np.bincount(codes, weights)[pair_codes] - pair_weights
    outside_shares = outside_weights / np.maximum(totals.sum() - pair_totals, 1e-9 * pair_totals)
    # Of free text and identifiers, only the repeated values are listed.
    is_diverse = column.terms is not None or len(column.values) > MAX_CATEGORY_COUNT
    candidates = np.flatnonzero(np.bincount(pairs) > is_diverse)
    order = candidates[np.lexsort((-np.round(shares[candidates], 9), pair_groups[candidates]))]
    ranks = np.arange(len(order)) - pair_groups[order].searchsorted(pair_groups[order])
    best = order[ranks < _MAX_VALUE_COUNT]
    arrays = (array[best].tolist() for array in (pair_groups, pair_codes, shares, outside_shares))
    for group, code, share, outside_share in zip(*arrays, strict=True):
        profiles[group].values.append(ValueShare(column.values[code], share, outside_share))
    if column.terms is not None:
        terms = find_distinctive_terms(
            column.terms, codes, weights, groups, len(totals) - 1, _MAX_TERM_COUNT
        )
        for profile, group_terms in zip(profiles, terms, strict=False):
            profile.terms = group_terms


def _summarize_profile(profile: Profile) -> str:
    values = profile.values[:_MAX_SUMMARY_VALUE_COUNT]
    if profile.kind == "category" or sum(value.share for value in values) >= 0.9:
        shares = (f"{format_text(v.value, 40)} ({format_share(v.share)})" for v in values)
        summary = ", ".join(shares)
    else:
        summary = profile.summary or ", ".join(profile.terms)
    missing = f"missing {format_share(profile.missing)}" if profile.missing >= 0.05 else ""
    return "; ".join(filter(None, [summary, missing])) or "no frequent value"
