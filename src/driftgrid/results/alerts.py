"""Queries of the table `alerts`, which may be long."""

import math

import numpy as np
import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.storage.retention import get_raw_time_scale
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.schema_union import concat_tables
from driftgrid.storage.table_files import TableFile, iterate_row_groups, query_table
from driftgrid.storage.table_queries import iterate_row_groups_backward, to_raw_times
from driftgrid.storage.tables import build_time_column


def read_latest_alerts(directory: RunDirectory, count: int) -> pa.Table | None:
    """The `count` alerts with the latest times, in time order, or None if there is no file."""

    def select_rows(files: list[TableFile]) -> pa.Table | None:
        latest, min_time = None, -math.inf
        # Workers write in any order, so an earlier file may have a later row.
        for group in iterate_row_groups_backward(files):
            if group.get_bounds("time")[1] < min_time:
                continue
            rows = concat_tables([part for part in (latest, group.read_rows()) if part is not None])
            rows = rows.sort_by([("time", "ascending"), ("row", "ascending")])
            latest = rows.slice(max(len(rows) - count, 0))
            if 0 < count == len(latest):
                min_time = to_raw_times(latest["time"][:1])[0]
        return latest

    return query_table(directory, "alerts", select_rows)


def count_alerts(spec: Spec, directory: RunDirectory) -> pa.Table:
    """The number of alerts in each snapshot interval that has any, by the interval's end."""

    def read_times(files: list[TableFile]) -> list[pa.Table]:
        return [group.read_rows(["time"]) for group in iterate_row_groups(files)]

    parts = query_table(directory, "alerts", read_times)
    times = np.concatenate([[], *(to_raw_times(part["time"]) for part in parts)])
    times /= get_raw_time_scale(spec)
    if math.isinf(spec.every):
        ends = np.full(len(times), times.max(initial=-math.inf))
    else:
        ends = np.ceil(times / spec.every) * spec.every
    ends, counts = np.unique(ends, return_counts=True)
    return pa.table({"time": build_time_column(spec, ends), "alerts": counts})
