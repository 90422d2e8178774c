"""The view model: the JSON description of a run that the scripts in assets/ render."""

import base64
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftgrid.config.spec import Spec
from driftgrid.report.alert_selection import select_alerts
from driftgrid.report.cluster_tables import CLUSTER_HEADINGS, MAX_DETAIL_COLUMNS, ClusterTables
from driftgrid.report.coastlines import load_coastlines
from driftgrid.report.colors import NOISE_COLOR, PALETTE
from driftgrid.report.formatting import describe_duration, format_time
from driftgrid.report.outlier_tables import (
    SCORE_EXPLANATION,
    build_outlier_group_table,
    build_outlier_row_table,
    build_row_table,
    describe_alert_rate,
    describe_outlier_order,
    sort_latest_first,
)
from driftgrid.report.readable_run import ReadableRun
from driftgrid.report.run_tables import build_rejected_table, build_settings_table
from driftgrid.report.scene import Axis, build_scene, compute_marker_sizes
from driftgrid.report.timeline import (
    Frame,
    SnapshotRecord,
    read_frames,
    read_latest_events,
    read_snapshot_records,
)
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_queries import read_rows_by_snapshot, to_raw_times

_MAX_OUTLIER_COUNT = 10
# Limits on the clusters that get a profile and example rows: the number that do in their last
# frame, and the number that do in earlier frames times the columns of each.
_MAX_LAST_DETAIL_COUNT, _MAX_EARLIER_COLUMN_COUNT = 500, 1_600


def build_view_model(run: ReadableRun) -> dict[str, Any]:
    """The scripts read every key by name, and a `TextTable` as the array [headings, rows]."""
    records = read_snapshot_records(run.directory)
    frames = read_frames(run, records)
    spec = frames[-1].spec if frames else run.spec
    return {
        "title": PurePosixPath(spec.source or run.directory.location).name,
        "palette": PALETTE,
        "noiseColor": NOISE_COLOR,
        "hasTimestamps": spec.time_kind == "timestamp",
        "timeAxisTitle": "UTC" if spec.time_kind == "timestamp" else spec.time or "row",
        "halfLife": describe_duration(spec, spec.half_life) if spec.half_life < np.inf else None,
        "weightColumn": spec.weight,
        "snapshotCount": records[-1].number if records else 0,
        "frames": _serialize_frames(spec, run.directory, frames),
        "scene": _serialize_scene(spec, frames),
        "weights": _serialize_weights(records),
        "events": _serialize_events(spec, run.directory),
        "alerts": _serialize_alerts(spec, run.directory, records, frames),
        "clusterHeadings": CLUSTER_HEADINGS,
        "scoreExplanation": SCORE_EXPLANATION,
        "outlierOrder": describe_outlier_order(spec),
        "outlierGroups": build_outlier_group_table(spec, run.outlier_groups(), _MAX_OUTLIER_COUNT),
        "outlierRows": build_outlier_row_table(spec, run.outlier_rows(_MAX_OUTLIER_COUNT)),
        "rejected": build_rejected_table(run.directory),
        "settings": build_settings_table(spec),
    }


def _select_detailed_clusters(spec: Spec, frames: list[Frame]) -> list[set[int]]:
    """Return the ids of the clusters that get details in each frame.

    Clusters get them in their last frame, from the latest frame back, and in evenly spaced frames.
    """
    frame_ids: list[list[int]] = [
        [] if frame.clusters is None else frame.clusters["id"].to_pylist() for frame in frames
    ]
    column_count = min(len(spec.roles.columns) + len(spec.keep), MAX_DETAIL_COLUMNS)
    stride = sum(map(len, frame_ids)) * column_count // _MAX_EARLIER_COLUMN_COUNT + 1
    seen_ids: set[int] = set()
    selected = []
    for age, ids in enumerate(reversed(frame_ids)):
        new_ids = [cluster_id for cluster_id in ids if cluster_id not in seen_ids]
        new_ids = new_ids[: _MAX_LAST_DETAIL_COUNT - len(seen_ids)]
        seen_ids.update(new_ids)
        selected.append({*(ids if age and age % stride == 0 else new_ids)})
    return selected[::-1]


def _serialize_frames(
    spec: Spec, directory: RunDirectory, frames: list[Frame]
) -> list[dict[str, Any]]:
    pairs = [*zip(frames, _select_detailed_clusters(spec, frames), strict=True)]
    times = {frame.record.number: frame.record.time for frame, ids in pairs if ids}
    examples = read_rows_by_snapshot(directory, "examples", times) if times else {}
    return [_serialize_frame(frame, ids, examples.get(frame.record.number)) for frame, ids in pairs]


def _serialize_frame(
    frame: Frame, detailed_ids: set[int], examples: pa.Table | None
) -> dict[str, Any]:
    record, clusters = frame.record, frame.clusters
    rows, details = [], {}
    if clusters is not None:
        tables = ClusterTables(frame.spec, clusters, examples)
        rows = tables.build_summary_table().rows
        details = {
            cluster_id: [
                tables.build_value_table(index, MAX_DETAIL_COLUMNS),
                tables.build_example_table(index).drop_empty_columns(),
            ]
            for index, cluster_id in enumerate(clusters["id"].to_pylist())
            if cluster_id in detailed_ids
        }
    return {
        "time": _serialize_time(record.time),
        "label": format_time(frame.spec, record.time),
        "rowCount": record.statistics["rows"],
        "rejectedCount": record.statistics["rejected"],
        "clusterCount": record.statistics["clusters"],
        "cellCount": record.statistics["cells"],
        "plottedCellCount": 0 if frame.cells is None else len(frame.cells),
        "clusteredFraction": 0.0 if clusters is None else clusters["share"].to_numpy().sum(),
        "clusterRows": rows,
        "clusterDetails": details,
    }


def _serialize_scene(spec: Spec, frames: list[Frame]) -> dict[str, Any] | None:
    tables = [frame.cells for frame in frames if frame.cells is not None]
    if not tables:
        return None
    scene = build_scene(spec, pa.concat_tables(tables))
    x_axis, y_axis = scene.axes[:2]
    coastlines = (
        load_coastlines(x_axis.limits, y_axis.limits) if spec.roles.geo else np.empty((2, 0))
    )
    marker_sizes = compute_marker_sizes(scene.weights, max(map(len, tables)))
    return {
        "coastlines": [_encode_array(coordinates, "<f4") for coordinates in coastlines],
        "clusterIds": _encode_array(scene.cluster_ids, "<i4"),
        "weights": _encode_array(scene.weights, "<f4"),
        "markerSizes": _encode_array(10 * marker_sizes, "u1"),  # in tenths of a pixel
        "axes": [*map(_serialize_axis, scene.axes)],
    }


def _serialize_axis(axis: Axis) -> dict[str, Any]:
    """Values are stored as offsets from the midpoint, for which single precision suffices."""
    offsets = np.clip(axis.values - axis.midpoint, -1e38, 1e38)
    return {
        "name": axis.name,
        "kind": axis.kind,
        "limits": axis.limits,
        "ticks": axis.ticks,
        "midpoint": axis.midpoint,
        "offsets": _encode_array(offsets, "<f4"),
    }


def _serialize_weights(records: list[SnapshotRecord]) -> dict[str, Any]:
    """`clusterIds` and `values` have `clusterCounts[i]` consecutive entries for `times[i]`."""
    tables = [record.cluster_weights for record in records if record.cluster_weights is not None]
    cluster_ids, weights = (
        np.concatenate([[], *(table[name].to_numpy() for table in tables)])
        for name in ("id", "weight")
    )
    return {
        "times": [_serialize_time(record.time) for record in records],
        "clusterCounts": [record.statistics["clusters"] for record in records],
        "clusterIds": _encode_array(cluster_ids, "<i4"),
        "values": _encode_array(weights, "<f4"),
    }


def _serialize_events(spec: Spec, directory: RunDirectory) -> dict[str, Any]:
    events, is_complete = read_latest_events(directory)
    serialized = [
        event | {"time": _serialize_time(event["time"]), "label": format_time(spec, event["time"])}
        for event in events
    ]
    return {"isComplete": is_complete, "latest": serialized}


def _serialize_alerts(
    spec: Spec, directory: RunDirectory, records: list[SnapshotRecord], frames: list[Frame]
) -> dict[str, Any] | None:
    """`counts[i]` is the number of alerts after `times[i - 1]`, up to `times[i]`."""
    if spec.alert_rate is None or not records:
        return None
    times, alerts = select_alerts(directory, to_raw_times([frame.record.time for frame in frames]))
    # A running job has alerts after its latest snapshot. They count in the last interval.
    bounds = to_raw_times([record.time for record in records])[:-1]
    row_counts = np.diff([record.statistics["rows"] for record in records], prepend=0)
    expected_counts = (spec.alert_rate * row_counts).tolist()
    # After retention, the first count would include the rows of deleted snapshots.
    expected_counts[0] = expected_counts[0] if records[0].number == 1 else None
    rows = [] if alerts is None else sort_latest_first(alerts, "time")
    return {
        "summary": describe_alert_rate(spec.alert_rate),
        "totalCount": len(times),
        "times": [_serialize_time(record.time) for record in records],
        "counts": np.bincount(bounds.searchsorted(times), minlength=len(records)).tolist(),
        "expectedCounts": expected_counts,
        "table": build_row_table(spec, rows, "time"),
        "rowTimes": [_serialize_time(row["time"]) for row in rows],
    }


def _serialize_time(time: datetime | float) -> float:
    """A timestamp becomes milliseconds since the Unix epoch, as in JavaScript."""
    return time.timestamp() * 1000 if isinstance(time, datetime) else time


def _encode_array(values: NDArray[Any], dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()
