"""Printing a run's plan, status and result."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import compress, groupby
from typing import Any

from driftgrid.cli.cluster_summary import print_clusters
from driftgrid.cli.formatting import format_value, print_table
from driftgrid.cli.logs import print_message
from driftgrid.cli.outlier_summary import format_alert_count
from driftgrid.config.quantities import format_duration
from driftgrid.config.spec import Spec
from driftgrid.features.categories import OTHER_NAME
from driftgrid.grid.category_pooling import find_pooled_columns
from driftgrid.pipeline.health_rules import describe_losses
from driftgrid.pipeline.job import Job
from driftgrid.report.formatting import format_rate
from driftgrid.results.run import Run
from driftgrid.storage.status import read_status

_MAX_CELL_SIZE_COUNT = 8
_MIN_NUMBERED_NAME_COUNT = 6
_NUMBERED_NAME = re.compile(r"(.*?)([0-9]{1,9})", re.DOTALL)


def print_plan(job: Job, excluded_columns: Mapping[str, str]) -> None:
    spec, roles, row_count = job.spec, job.spec.roles, job.source.row_count
    kinds = {
        "geodetic": roles.geo,
        "numeric": [name for name in roles.numeric if name not in roles.ordinal],
        "ordinal": [name for name in roles.numeric if name in roles.ordinal],
        "cyclic": [f"{name} (period {period:g})" for name, period in roles.cyclic.items()],
        "vector": [
            f"{name} ({length:,} elements, {roles.vector_metric})"
            for name, length in roles.vectors.items()
        ],
        "categorical": roles.categorical,
    }
    names_by_cause: dict[str, list[str]] = {}
    for name, cause in excluded_columns.items():
        names_by_cause.setdefault(cause, []).append(name)
    half_life, every = _format_interval(spec, spec.half_life), _format_interval(spec, spec.every)
    fields = {
        "Source": f"{spec.source} ({'unbounded' if row_count is None else f'{row_count:,} rows'})",
        "Columns": "; ".join(f"{k}: {_format_names(names)}" for k, names in kinds.items() if names),
        "Left out": "; ".join(
            f"{_format_names(names)} ({cause})" for cause, names in names_by_cause.items()
        ),
        "Kept": _format_names(spec.keep),
        "Row weight": roles.weight,
        "Errors": ", ".join(f"{name} ± {error}" for name, error in roles.error.items()),
        "Feature weights": ", ".join(f"{k} {v:g}" for k, v in spec.feature_weights.items()),
        "Time": f"{spec.time or job.source.time_description}; half-life {half_life or 'none'}; "
        + (f"a snapshot every {every}" if every else "one snapshot"),
        "Cell size": _format_cell_sizes(spec),
        "Method": spec.method,
        "Alert rate": spec.alert_rate and format_rate(spec.alert_rate),
    }
    _print_fields(fields)


def print_status(status: Mapping[str, Any]) -> None:
    latest, next_snapshot, snapshot, checkpoint = (
        format_value(status[key], exact=True)
        for key in ("latest", "next_snapshot", "snapshot", "checkpoint")
    )
    fields = {
        "State": f"{status['state']}, on the {status['engine']} engine",
        "Cause": status["error"],
        "Source error": status["source_error"],
        "Flink": status["web"],
        "Rows": "{read:,} read, {rejected:,} rejected, {late:,} late".format_map(status),
        "Lag": None if status["lag"] is None else f"{status['lag']:,} rows not yet read",
        "Lost": status["losses"] and describe_losses(status["losses"]),
        "Latest row": latest,
        "Waiting": status["waiting"] and f"{status['waiting']:,} rows that no snapshot holds yet",
        "Next snapshot": next_snapshot and f"when the stream passes {next_snapshot}",
        "Held back by": (index := status["slowest_partition"]) is not None and f"partition {index}",
        "Partitions behind": format_value(status["behind"]),
        "Partitions ahead": format_value(status["ahead"]),
        "Idle partitions": format_value(status["idle"]),
        "Last snapshot": snapshot
        and f"{snapshot}: {status['cells']:,} cells, {status['clusters']:,} clusters",
        "Planned again": (change := status["plan_change"])
        and f"at {format_value(change['time'], exact=True)}: {change['reason']}",
        "Last checkpoint": checkpoint or "none",
    }
    _print_fields(fields)
    if status["level"]:
        print_cell_level(status["level"])


def print_totals(run: Run, span: str) -> None:
    totals = run.totals(span).select(["column", "count", "sum", "mean"])
    # The sum and the arithmetic mean of a cyclic column would be misleading.
    rows = [[*row.values()] for row in totals.to_pylist() if row["column"] not in run.spec.cyclic]
    if rows:
        print_message("")
        print_table(totals.column_names, rows)


def print_cell_limit_notices(run: Run) -> None:
    if run.latest is not None and run.latest.summary.level:
        print_cell_level(run.latest.summary.level)
    if run.latest is not None and (is_pooled := find_pooled_columns(run.latest.summary)).any():
        names = _format_names([*compress(run.plan.roles.categorical, is_pooled)])
        print_message(
            f"The cell limit was reached, so rare values of {names} are pooled as {OTHER_NAME}. "
            "A higher max_cells would keep more of them."
        )


def print_result(run: Run) -> None:
    print_clusters(run, run.at())
    print_cell_limit_notices(run)
    status = read_status(run.directory)
    hint = f" (see {run.directory}/rejected)" if status["rejected"] else ""
    print_message(
        f"{status['read']:,} rows read: {status['read'] - status['rejected']:,} accepted, "
        f"{status['rejected']:,} rejected{hint}. Snapshots: {status['snapshots']:,}."
    )
    if run.spec.alert_rate:
        print_message(
            f"{format_alert_count(run)}. List the latest with: driftgrid outliers {run.directory}"
        )
    print_message(f"Report: {run.directory}/report.html")


def print_stopped(out: str) -> None:
    print_message(f"Stopped. Continue with: driftgrid run --resume --out {out}")


def print_cell_level(level: int) -> None:
    if level == 0:
        print_message("The cells are back to their planned size.")
    else:
        print_message(
            f"The cell limit was reached, so cells are {2**level} times as wide as planned. "
            "A higher max_cells would keep them finer."
        )


def _print_fields(fields: Mapping[str, Any]) -> None:
    width = max(map(len, fields)) + 2
    for name, text in fields.items():
        if text:
            print_message(f"{name + ':':<{width}}{text}")


def _format_interval(spec: Spec, duration: float) -> str:
    if math.isinf(duration):
        return ""
    unit = " rows" if spec.time_kind == "row" else ""
    return format_value(format_duration(duration, spec.time_kind)) + unit


def _format_cell_sizes(spec: Spec) -> str:
    sizes = []
    for feature in spec.roles.features:
        axis = spec.grid.axes[feature.axes.start]
        if feature.kind == "geo":
            size, unit = (axis.width / 1000, "km") if axis.width >= 1000 else (axis.width, "m")
            sizes.append(f"{format_value(size)} {unit}")
        else:
            suffix = " (log scale)" if math.isfinite(axis.knee) else ""
            sizes.append(f"{feature.name} {format_value(axis.width)}{suffix}")
    if len(sizes) > _MAX_CELL_SIZE_COUNT:
        sizes[_MAX_CELL_SIZE_COUNT:] = ["… (all are in spec.toml)"]
    return ", ".join(sizes)


def _format_names(names: Sequence[str]) -> str:
    """List all `names`, but abbreviate consecutively numbered ones, as in "e0 to e383"."""

    def get_sequence_key(item: tuple[int, str]) -> tuple[str, int] | int:
        match = _NUMBERED_NAME.fullmatch(item[1])
        return (match[1], int(match[2]) - item[0]) if match else item[0]

    texts = []
    for _, items in groupby(enumerate(names), get_sequence_key):
        sequence = [name for _, name in items]
        is_long = len(sequence) >= _MIN_NUMBERED_NAME_COUNT
        texts += [f"{sequence[0]} to {sequence[-1]}"] if is_long else sequence
    return ", ".join(texts)
