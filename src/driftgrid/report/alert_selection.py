"""Counting a run's alerts over time, and selecting the few that a report lists."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Floats, Ints
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.schema_union import concat_tables
from driftgrid.storage.table_files import TableFile, iterate_row_groups, query_table
from driftgrid.storage.table_queries import to_raw_times

LATEST_ALERT_COUNT = 50
# The number of alerts besides the latest. Each may cost the reading of one row group.
_MAX_TOP_COUNT = 300


class AlertSelection(NamedTuple):
    times: Floats  # of all alerts, as `to_raw_times` returns them
    alerts: pa.Table | None  # the selected ones; None if there is none


def select_alerts(directory: RunDirectory, frame_times: Floats) -> AlertSelection:
    """Select the latest alerts, and those with the highest scores between each two frames."""

    def select_rows(files: list[TableFile]) -> AlertSelection:
        groups = [group for group in iterate_row_groups(files) if group.row_count]
        if not groups:
            return AlertSelection(np.empty(0), None)
        keys = concat_tables([g.read_rows(["time", "row", "outlier_score"]) for g in groups])
        times = to_raw_times(keys["time"])
        order = np.lexsort((keys["row"].to_numpy(), times))
        scores = keys["outlier_score"].to_numpy()[order]
        top = _select_top_scores(scores, times[order].searchsorted(frame_times[:-1], "right"))
        indices = np.union1d(order[top], order[-LATEST_ALERT_COUNT:])
        starts = np.cumsum([0, *(group.row_count for group in groups)])
        group_indices = starts.searchsorted(indices, "right") - 1
        parts = [
            groups[index].read_rows().take(indices[group_indices == index] - starts[index])
            for index in np.unique(group_indices)
        ]
        return AlertSelection(times, concat_tables(parts))

    return query_table(directory, "alerts", select_rows)


def _select_top_scores(scores: Floats, split_indices: Ints) -> Ints:
    """Return the indices of the highest `scores` in each segment, or all if they are few."""
    count = (
        len(scores) if len(scores) <= _MAX_TOP_COUNT else _MAX_TOP_COUNT // (len(split_indices) + 1)
    )
    return np.concatenate(
        [
            indices[np.argsort(-scores[indices], kind="stable")[:count]]
            for indices in np.split(np.arange(len(scores)), split_indices)
        ]
    )
