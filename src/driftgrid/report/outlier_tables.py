"""The tables of outliers and alerts, as plain text."""

import json
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.report.cluster_tables import MAX_DISPLAYED_COLUMNS, MAX_KEPT_COLUMNS
from driftgrid.report.formatting import (
    TableValue,
    TextTable,
    format_number,
    format_rate,
    format_row_time,
    truncate_text,
)
from driftgrid.report.group_formatter import GroupFormatter
from driftgrid.report.value_formatter import ValueFormatter
from driftgrid.storage.tables import OUTLIERS_SCHEMA

SCORE_EXPLANATION = (
    "A typical row scores about 1, and the score grows with a row's distance from the rows before "
    "it. The p-value is the fraction of recent rows that scored at least as high."
)
# A group has faded if it weighs less than a row that is this many half-lives old.
_FADED_HALF_LIVES = 2


def build_outlier_group_table(spec: Spec, groups: pa.Table, max_count: int) -> TextTable:
    """List the first of `groups`. A faded one is listed only if there is room."""
    min_weight = spec.weight_unit * 0.5**_FADED_HALF_LIVES * (spec.half_life < np.inf)
    is_faded = groups["weight"].to_numpy() < min_weight
    groups = groups.take(np.argsort(is_faded, kind="stable")[:max_count])
    if _is_stream(spec):
        groups = groups.sort_by([("last_seen", "descending")])
    formatter, names = GroupFormatter(spec, groups), spec.roles.columns
    rows: list[list[TableValue]] = []
    for index, group in enumerate(groups.drop_columns(["centre", "categories"]).to_pylist()):
        trend = "emerging" if group["emerging"] else "faded" * (group["weight"] < min_weight)
        other_texts = formatter.format_centers(_list_other_columns(names, group), index)
        rows.append(
            [
                _format_last_seen(spec, group["last_seen"]),
                format_number(group["factor"]),
                (format_number(group["weight"]), trend),
                ("; ".join(map(_format_reason, group["reasons"])), other_texts),
            ]
        )
    headings = ["Last seen", "Score", "Weight", "Columns responsible"]
    return TextTable(headings, rows).drop_empty_columns()


def build_outlier_row_table(spec: Spec, outliers: pa.Table) -> TextTable:
    """List the result of `Run.outlier_rows`."""
    rows = sort_latest_first(outliers, "row_time") if _is_stream(spec) else outliers.to_pylist()
    return build_row_table(spec, rows, "row_time")


def describe_outlier_order(spec: Spec) -> str:
    return "latest first" if _is_stream(spec) else "highest score first"


def sort_latest_first(table: pa.Table, time_column: str) -> list[dict[str, Any]]:
    """The rows that 0.1.0 stored have only their snapshot's `time`, and come last."""
    keys = [(name, "descending") for name in dict.fromkeys([time_column, "time", "row"])]
    return list(table.sort_by(keys).to_pylist())


def build_row_table(spec: Spec, rows: list[dict[str, Any]], time_column: str) -> TextTable:
    """List `rows` of `alerts` or of `outliers`."""
    formatter = ValueFormatter(spec)
    own_names = {"time", time_column, *OUTLIERS_SCHEMA.names}
    kept_names = [name for row in rows[:1] for name in row if name not in own_names]
    kept_names = kept_names[:MAX_KEPT_COLUMNS]
    texts: list[list[TableValue]] = [
        [
            format_row_time(spec, row[time_column]),
            str(row["row"]),
            format_number(row["outlier_score"]),
            "" if row["outlier_p_value"] is None else f"{row['outlier_p_value']:.2g}",
            _format_reasons(formatter, row),
            *("" if row[n] is None else formatter.format_field(n, row[n]) for n in kept_names),
        ]
        for row in rows
    ]
    headings = ["Time", "Row", "Score", "p-value", "Columns responsible", *kept_names]
    return TextTable(headings, texts).drop_empty_columns()


def describe_alert_rate(alert_rate: float) -> str:
    return (
        f"A row is an alert if its p-value is at most {alert_rate:g}, as it is for about "
        f"{format_rate(alert_rate)} of the rows of a stream that does not change."
    )


def _is_stream(spec: Spec) -> bool:
    """Without a time column or decay, the order of the rows has no meaning."""
    return spec.time_kind != "row" or spec.half_life < np.inf


def _format_last_seen(spec: Spec, time: datetime | float | None) -> str:
    """`time` is estimated from weights, so its last digits are noise."""
    if time is None or not _is_stream(spec):
        return ""
    if isinstance(time, datetime):
        return format_row_time(spec, (time + timedelta(seconds=0.5)).replace(microsecond=0))
    return f"row {time:.0f}" if spec.time_kind == "row" else f"{time:.12g}"


def _format_reasons(formatter: ValueFormatter, row: Mapping[str, Any]) -> TableValue:
    record = json.loads(row["record"])
    # The rows that 0.1.0 stored have no reasons.
    texts = [*map(_format_reason, row["reasons"] or [])] or [
        formatter.format_fields(record, row["columns"])
    ]
    return "; ".join(texts), formatter.format_fields(record, _list_other_columns(record, row))


def _list_other_columns(names: Collection[str], outlier: Mapping[str, Any]) -> list[str]:
    """Return the `names` that are not responsible for `outlier`, or none if there are many."""
    is_narrow = len(names) <= MAX_DISPLAYED_COLUMNS
    return [name for name in names if is_narrow and name not in outlier["columns"]]


def _format_reason(reason: Mapping[str, Any]) -> str:
    """A vector has neither an actual nor a usual value."""
    if reason["usual"] is None and reason["actual"] is None:
        return str(reason["column"])
    usual_text = "" if reason["usual"] is None else f" (usually {truncate_text(reason['usual'])})"
    return f"{reason['column']}={truncate_text(reason['actual'])}{usual_text}"
