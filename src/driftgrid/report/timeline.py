"""Reading a run's snapshots and events, subsampled to the size limits of a report."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.analysis.cell_sample import get_cell_sample_size
from driftgrid.analysis.descriptions import build_number_struct, build_struct, read_number_struct
from driftgrid.config.spec import Spec
from driftgrid.features.categories import MISSING_NAME
from driftgrid.features.conversion import match_names, take_or_fill
from driftgrid.grid.transform import Grid
from driftgrid.report.readable_run import ReadableRun
from driftgrid.report.scene import MAX_AXIS_COUNT
from driftgrid.state.plans import apply_plan
from driftgrid.storage.retention import read_expiry
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_queries import (
    find_plan,
    get_snapshot_numbers,
    read_last_rows,
    read_plans,
    read_rows_by_snapshot,
    read_snapshot_rows,
)
from driftgrid.storage.tables import select_plan_fields

# Limits of the weight chart: snapshots, and cluster weights over all of them.
_MAX_RECORD_COUNT = 1_000
_MAX_WEIGHT_COUNT = 300_000
_MAX_EVENT_COUNT = 5_000
_MAX_FRAME_COUNT = 200
_MAX_TABLE_ROW_COUNT = 12_000  # over the cluster tables of all frames
# Cell coordinates over all frames. Each takes a little over five bytes of the page.
_MAX_VALUE_COUNT = 1_400_000
# The same in memory, where cells have all their columns and not only MAX_AXIS_COUNT of them.
_MAX_LOADED_VALUE_COUNT = 8_000_000
_MIN_CELLS_PER_FRAME = 1_000


class SnapshotRecord(NamedTuple):
    """What the weight chart needs of one snapshot."""

    number: int
    statistics: dict[str, Any]  # its row of the `snapshots` table
    cluster_weights: pa.Table | None  # `id` and `weight`; None without clusters

    @property
    def time(self) -> datetime | float:
        time: datetime | float = self.statistics["time"]
        return time


class Frame(NamedTuple):
    """A snapshot whose cells are plotted: one step of the slider. An empty table is None."""

    record: SnapshotRecord
    clusters: pa.Table | None
    cells: pa.Table | None  # with the columns of the last frame
    spec: Spec  # the snapshot's own plan


def read_snapshot_records(directory: RunDirectory) -> list[SnapshotRecord]:
    """Read evenly spaced snapshots, including the first and the last."""
    numbers = get_snapshot_numbers(directory)
    snapshots = read_snapshot_rows(directory, _sample_evenly(numbers, _MAX_RECORD_COUNT))
    snapshots = _sample_evenly(snapshots, _MAX_WEIGHT_COUNT // _get_max_cluster_count(snapshots))
    times = {snapshot["number"]: snapshot["time"] for snapshot in snapshots}
    weights = read_rows_by_snapshot(directory, "clusters", times, ["id", "weight"])
    # A running job may have deleted the oldest in between.
    expiry = read_expiry(directory)
    return [
        SnapshotRecord(number, snapshot, weights.get(number))
        for number, snapshot in zip(times, snapshots, strict=True)
        if expiry is None or number > expiry.snapshot_count
    ]


def read_frames(
    run: ReadableRun, records: list[SnapshotRecord], max_value_count: int = _MAX_VALUE_COUNT
) -> list[Frame]:
    """Subsample `records` and their cells to about `max_value_count` coordinates.

    The cells of the last frame are not subsampled.
    """
    if not records:
        return []
    cluster_count = _get_max_cluster_count([record.statistics for record in records])
    roles = run.spec.roles
    cell_budget = min(
        max_value_count // (min(len(roles.columns), MAX_AXIS_COUNT) + 4),
        _MAX_LOADED_VALUE_COUNT // (roles.number_count + len(roles.categorical)),
    )
    max_cell_count = max(record.statistics["cells"] for record in records)
    min_cells_per_frame = max(
        min(max_cell_count, _MIN_CELLS_PER_FRAME, get_cell_sample_size(run.spec)), cluster_count + 1
    )
    max_frame_count = min(
        cell_budget // min_cells_per_frame, _MAX_TABLE_ROW_COUNT // cluster_count, _MAX_FRAME_COUNT
    )
    selected = _sample_evenly(records, max_frame_count)
    times = {record.number: record.time for record in selected}
    cell_tables = read_rows_by_snapshot(run.directory, "cells", times)
    cluster_tables = read_rows_by_snapshot(run.directory, "clusters", times)
    frames, plans = [], read_plans(run.directory)
    get_spec = cache(partial(apply_plan, run.spec))
    last_spec = get_spec(find_plan(plans, selected[-1].time))
    for record in selected:
        spec = get_spec(find_plan(plans, record.time))
        cells, clusters = (
            select_plan_fields(tables[record.number], spec.roles)
            if record.number in tables
            else None
            for tables in (cell_tables, cluster_tables)
        )
        if cells is not None and record is not selected[-1]:
            cells = cells.slice(0, cell_budget // len(selected))
        if cells is not None and spec.columns != last_spec.columns:
            cells = _add_later_columns(cells, spec, last_spec)
        frames.append(Frame(record, clusters, cells, spec))
    return frames


def read_latest_events(directory: RunDirectory) -> tuple[list[dict[str, Any]], bool]:
    """Return up to `_MAX_EVENT_COUNT` events, and whether those are all of the run's events."""
    table = read_last_rows(directory, "events", _MAX_EVENT_COUNT + 1)
    events = [] if table is None else table.to_pylist()
    return events[-_MAX_EVENT_COUNT:], len(events) <= _MAX_EVENT_COUNT


def _add_later_columns(cells: pa.Table, spec: Spec, last_spec: Spec) -> pa.Table:
    """In a column that was added later, a cell is plotted at the center, or as missing."""
    roles, grid = last_spec.roles, Grid(last_spec.grid, last_spec.roles)
    indices = match_names(spec.roles.numbers, roles.numbers)
    numbers = take_or_fill(read_number_struct(spec.roles, cells["position"]), indices, np.nan)
    numbers[indices < 0] = grid.inverse_transform(np.zeros((roles.axis_count, 1)))[indices < 0]
    categories = [
        cells["categories"].combine_chunks().field(name)
        if name in spec.roles.categorical
        else pa.repeat(MISSING_NAME, len(cells))
        for name in roles.categorical
    ]
    structs = {
        "position": build_number_struct(roles, numbers, np.float32),
        "categories": build_struct(roles.categorical, categories, len(cells)),
    }
    return pa.table({name: structs.get(name, cells[name]) for name in cells.column_names})


def _get_max_cluster_count(snapshots: list[dict[str, Any]]) -> int:
    """The result is at least 1, since it is used as a divisor."""
    return max([1, *(int(snapshot["clusters"]) for snapshot in snapshots)])


def _sample_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Indices are spaced from the end, so that the last item is always included."""
    indices = np.linspace(len(items) - 1, 0, min(max(max_count, 1), len(items)))
    return [items[round(index)] for index in indices[::-1].tolist()]
