"""Plotly figures of cells, for `Run.plot` and `Clusterer.plot`."""

import math
from html import escape
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.analysis.cell_sample import sample_cells
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.arrays import Floats, Ints
from driftgrid.config.column_names import match_column
from driftgrid.config.spec import Spec
from driftgrid.errors import NoResultError
from driftgrid.report.coastlines import load_coastlines
from driftgrid.report.colors import get_cluster_color
from driftgrid.report.formatting import format_time
from driftgrid.report.readable_run import ReadableRun
from driftgrid.report.scene import Axis, Scene, build_scene, compute_marker_sizes
from driftgrid.report.timeline import read_frames, read_snapshot_records

# Cell coordinates over all frames. Lower than in a report, since a notebook stores its figures.
_MAX_VALUE_COUNT = 300_000
_FRAME_MILLISECONDS = 250
_BUTTON_LAYOUT = {"direction": "right", "x": 0, "xanchor": "left", "y": 1, "yanchor": "bottom"}
_TITLE_SUFFIXES = {
    "log": " (log scale)",
    "longitude": " (degrees east)",
    "latitude": " (degrees north)",
}


def plot_snapshot(
    spec: Spec, snapshot: Snapshot, x: str | None = None, y: str | None = None
) -> Any:
    """Plot a sample of the cells of `snapshot`, with the columns `x` and `y` as axes."""
    return _build_figure(spec, {"": sample_cells(spec, snapshot)}, x, y)


def plot_run(run: ReadableRun, x: str | None = None, y: str | None = None) -> Any:
    """Plot the latest snapshot, with a slider and a play button for the earlier ones."""
    frames = read_frames(run, read_snapshot_records(run.directory), _MAX_VALUE_COUNT)
    cells_by_label = {format_time(run.spec, frame.record.time): frame.cells for frame in frames}
    return _build_figure(frames[-1].spec if frames else run.spec, cells_by_label, x, y)


def _build_figure(
    spec: Spec, cells_by_label: dict[str, pa.Table | None], x: str | None, y: str | None
) -> Any:
    """Build a figure with one animation frame for each entry of `cells_by_label`."""
    import plotly.graph_objects as go

    x, y = (name and match_column(name, spec.roles.columns) for name in (x, y))
    cell_counts = [0 if cells is None else len(cells) for cells in cells_by_label.values()]
    if not any(cell_counts):
        raise NoResultError("There are no cells to plot yet.")
    cells = pa.concat_tables([cells for cells in cells_by_label.values() if cells is not None])
    scene = build_scene(spec, cells, (x, y))
    x_axis, y_axis = _select_axes(scene, x, y)
    marker_sizes = compute_marker_sizes(scene.weights, max(cell_counts))
    traces = [
        _build_cell_trace(scene, x_axis, y_axis, marker_sizes, np.arange(end - cell_count, end))
        for cell_count, end in zip(cell_counts, np.cumsum(cell_counts), strict=True)
    ]
    layout = {
        "template": "plotly_white",
        "showlegend": False,
        "xaxis": _build_axis_layout(x_axis),
        "yaxis": _build_axis_layout(y_axis),
    }
    figure = go.Figure(traces[-1:], {**layout, "margin": {"t": 40}, "height": 600})
    if (x_axis.kind, y_axis.kind) == ("longitude", "latitude"):
        scale_ratio = 1 / max(math.cos(math.radians(y_axis.midpoint)), 0.1)
        figure.update_yaxes(scaleanchor="x", scaleratio=scale_ratio)
        figure.add_trace(_build_coastline_trace(x_axis, y_axis))
    if len(cells_by_label) > 1:
        labels = [escape(label) for label in cells_by_label]
        figure.frames = [
            {"name": label, "data": [trace]} for label, trace in zip(labels, traces, strict=True)
        ]
        figure.update_layout(_build_animation_controls(labels))
    return figure


def _select_axes(scene: Scene, x: str | None, y: str | None) -> tuple[Axis, Axis]:
    """If only one of `x` and `y` is set, the other defaults to the first remaining column."""
    if x is None and y is None:
        return scene.axes[0], scene.axes[1]
    axes_by_column = {axis.name: axis for axis in scene.axes if axis.kind != "projection"}
    axes_by_name = {axis.name: axis for axis in scene.axes}
    # A vector has no axis of its own, and stands for its two directions.
    x, y = (
        f"{name}, direction {number}" if name and name not in axes_by_column else name
        for number, name in enumerate((x, y), 1)
    )
    default_name = next(name for name in (*axes_by_column, *axes_by_name) if name not in (x, y))
    return axes_by_name[x or default_name], axes_by_name[y or default_name]


def _build_cell_trace(
    scene: Scene, x_axis: Axis, y_axis: Axis, marker_sizes: Floats, cell_indices: Ints
) -> dict[str, Any]:
    # Noise cells come first, so that clusters are rendered on top of them.
    indices = cell_indices[np.argsort(scene.cluster_ids[cell_indices] != NOISE, kind="stable")]
    cluster_ids = scene.cluster_ids[indices].tolist()
    return {
        "type": "scatter",
        "mode": "markers",
        "x": x_axis.values[indices],
        "y": y_axis.values[indices],
        "text": [
            "noise" if cluster_id == NOISE else f"cluster {cluster_id}"
            for cluster_id in cluster_ids
        ],
        "customdata": scene.weights[indices],
        "hovertemplate": "%{text}<br>cell of weight %{customdata:.3~r}<extra></extra>",
        "marker": {
            "color": [*map(get_cluster_color, cluster_ids)],
            "size": marker_sizes[indices],
            "line": {"width": 0},
        },
    }


def _build_coastline_trace(x_axis: Axis, y_axis: Axis) -> dict[str, Any]:
    longitudes, latitudes = load_coastlines(x_axis.limits, y_axis.limits)
    style = {"fill": "toself", "fillcolor": "#e9e6df", "hoverinfo": "skip", "zorder": -1}
    return {"type": "scatter", "mode": "none", "x": longitudes, "y": latitudes, **style}


def _build_axis_layout(axis: Axis) -> dict[str, Any]:
    title = escape(axis.name, quote=False) + _TITLE_SUFFIXES.get(axis.kind, "")
    layout: dict[str, Any] = {"title": title, "range": axis.limits}
    if axis.ticks:
        layout["tickvals"] = [position for position, _ in axis.ticks]
        layout["ticktext"] = [escape(label, quote=False) for _, label in axis.ticks]
    return layout | {"zeroline": False, "showticklabels": axis.kind != "projection"}


def _build_animation_controls(frame_names: list[str]) -> dict[str, Any]:
    buttons = [_build_animate_action("Play", None), _build_animate_action("Pause", [None])]
    steps = [_build_animate_action(name, [name]) for name in frame_names]
    return {
        "updatemenus": [{"type": "buttons", "buttons": buttons, **_BUTTON_LAYOUT}],
        "sliders": [{"steps": steps, "active": len(frame_names) - 1, "y": -0.1}],
    }


def _build_animate_action(label: str, frame_names: list[Any] | None) -> dict[str, Any]:
    """In Plotly, a `frame_names` of None plays every frame, and [None] pauses."""
    timing = {"frame": {"duration": _FRAME_MILLISECONDS}, "transition": {"duration": 0}}
    return {
        "label": label,
        "method": "animate",
        "args": [frame_names, {"mode": "immediate", **timing}],
    }
