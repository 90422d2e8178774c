"""The plot coordinates of cells: an axis for each column, and two for each vector and for all."""

import math
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.analysis.descriptions import read_number_struct
from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.config.spec import GridSpec, Roles, Spec
from driftgrid.grid.transform import Grid
from driftgrid.report.formatting import format_number, truncate_text
from driftgrid.report.projection import project_cells

MAX_AXIS_COUNT = 48
_MAX_CATEGORY_COUNT = 24
_MAX_CATEGORY_LENGTH = 24
# A column gets a log axis if its range exceeds this multiple of the grid's symlog threshold.
_LOG_AXIS_RATIO = 20
# A map's first view has the box that omits this fraction of the weight on each side, and the cells
# within this fraction of the box's size from it.
_MAP_TAIL_FRACTION, _MAP_DISTANCE_FRACTION = 0.03, 0.3
_ROUND_NUMBERS = np.array([0.0, *(sign * 10.0**power for power in range(19) for sign in (1, -1))])


class Axis(NamedTuple):
    name: str
    kind: Literal["linear", "log", "discrete", "latitude", "longitude", "projection"]
    values: Floats  # one per cell
    limits: tuple[float, float]  # of the initial view
    ticks: list[tuple[float, str]] | None = None  # (position, label)

    @property
    def midpoint(self) -> float:
        return sum(self.limits) / 2


class Scene(NamedTuple):
    """The cells of all frames, concatenated. The first two axes are the default view."""

    cluster_ids: Ints
    weights: Floats
    axes: list[Axis]


def build_scene(
    spec: Spec, cells: pa.Table, requested_columns: tuple[str | None, ...] = ()
) -> Scene:
    """Compute the axes for `cells`, which has at least one row.

    Above `MAX_AXIS_COUNT` columns, only `requested_columns` and those that best separate the
    clusters get an axis.
    """
    roles, grid = spec.roles, Grid(spec.grid, spec.roles)
    cluster_ids = cells["cluster"].to_numpy()
    weights = cells["weight"].to_numpy().astype(np.float64)
    # The cells that determine the axis limits: the clustered ones, or all if all are noise.
    is_clustered = cluster_ids != NOISE
    focus_mask = is_clustered if is_clustered.any() else np.ones(len(cells), np.bool_)
    values = read_number_struct(roles, cells["position"])
    positions = grid.transform(values)
    axes: list[Axis] = []
    for feature in roles.features:
        name, index, column = feature.name, feature.axes.start, values[feature.numbers.start]
        if feature.kind == "geo":
            axes += _build_map_axes(feature.columns, values, weights, focus_mask)
        elif feature.kind == "vector":
            projected = project_cells(
                positions[feature.axes], [], cluster_ids, weights, [slice(None)]
            )
            axes += _build_projection_axes(name, projected, focus_mask)
        elif levels := spec.ordinal.get(name):
            axes.append(_build_discrete_axis(name, column, [*map(truncate_text, levels)]))
        elif feature.kind == "cyclic":
            axes.append(Axis(name, "linear", column, (0.0, roles.cyclic[name])))
        else:
            limits = _compute_limits(column, focus_mask)
            if np.ptp(limits) > _LOG_AXIS_RATIO * grid.symlog_thresholds[index]:
                axis_grid = Grid(GridSpec(axes=spec.grid.axes[feature.axes]), Roles())
                axes.append(_build_log_axis(name, axis_grid, positions[index], focus_mask))
            else:
                axes.append(Axis(name, "linear", column, limits))
    category_ranks = []
    if roles.categorical:
        for name, column in zip(roles.categorical, cells["categories"].flatten(), strict=True):
            ranks, labels = _rank_categories(column, weights)
            category_ranks.append(ranks)
            jitter = _generate_jitter(len(cells), seed=len(axes))
            axes.append(_build_discrete_axis(name, ranks + jitter, labels))
    if len(axes) > MAX_AXIS_COUNT:
        required_names = {*requested_columns, *(roles.geo or ())}
        axes = _select_separating_axes(axes, cluster_ids, required_names)
    if len(axes) > 2:
        vector_axes = [feature.axes for feature in roles.features if feature.kind == "vector"]
        projected = project_cells(positions, category_ranks, cluster_ids, weights, vector_axes)
        projection_axes = _build_projection_axes("All columns", projected, focus_mask)
        axes = [*axes, *projection_axes] if roles.geo else [*projection_axes, *axes]
    elif len(axes) == 1:
        limits = _compute_limits(weights, focus_mask)
        axes.append(Axis("Weight of the cell", "linear", weights, limits))
    return Scene(cluster_ids, weights, axes)


def compute_marker_sizes(weights: Floats, cells_per_frame: int) -> Floats:
    """Return diameters in pixels, which grow with `weights` and shrink with `cells_per_frame`."""
    reference_size = min(max(600 / math.sqrt(cells_per_frame), 10), 20)
    median_weight, reference_weight = np.quantile(weights, [0.5, 0.99])
    reference_weight = max(reference_weight, 8 * median_weight, 1e-30)
    sizes: Floats = 3 + (reference_size - 3) * np.minimum(weights / reference_weight, 1.5) ** 0.4
    return sizes


def _build_projection_axes(name: str, projected: Floats, focus_mask: Bools) -> list[Axis]:
    return [
        Axis(f"{name}, direction {number}", "projection", row, _compute_limits(row, focus_mask))
        for number, row in enumerate(projected, 1)
    ]


def _compute_limits(values: Floats, focus_mask: Bools) -> tuple[float, float]:
    """Return limits that cover `values[focus_mask]` and nearby values, but no extreme outlier."""
    low, high = np.quantile(values[focus_mask], [0.002, 0.998])
    nearby = values[(values >= low - (high - low)) & (values <= high + (high - low))]
    low, high = (nearby.min(), nearby.max()) if len(nearby) else (low, high)
    margin = 0.04 * (high - low) or 1.0
    return float(low - margin), float(high + margin)


def _compute_map_limits(coordinates: Floats, weights: Floats, focus_mask: Bools) -> Floats:
    """Return the limits of each row of `coordinates`, without the few points far from the rest.

    Those are often geocoding errors, which may repeat one address and so form a cluster.
    """
    low, high = np.quantile(
        coordinates[:, focus_mask],
        [_MAP_TAIL_FRACTION, 1 - _MAP_TAIL_FRACTION],
        axis=1,
        weights=np.maximum(weights[focus_mask], 1e-30),
        method="inverted_cdf",
        keepdims=True,
    )
    distances = np.maximum(low - coordinates, coordinates - high).max(axis=0)
    is_near = distances <= _MAP_DISTANCE_FRACTION * (high - low).max()
    low, high = coordinates[:, is_near].min(axis=1), coordinates[:, is_near].max(axis=1)
    margin = 0.04 * (high - low).max() or 1.0
    return np.column_stack([low - margin, high + margin])


def _build_map_axes(
    names: tuple[str, ...], values: Floats, weights: Floats, focus_mask: Bools
) -> list[Axis]:
    """Wrap longitudes in the widest interval without cells, to avoid splitting a cluster."""
    latitudes, longitudes = values[:2]
    sorted_longitudes = np.sort(longitudes[focus_mask])
    spacings = np.diff(sorted_longitudes, append=sorted_longitudes[0] + 360)
    wrap_longitude = sorted_longitudes[spacings.argmax()] + spacings.max() / 2
    longitudes = (longitudes - wrap_longitude) % 360 + wrap_longitude - 360 * (wrap_longitude > 0)
    limits = _compute_map_limits(np.array([longitudes, latitudes]), weights, focus_mask).tolist()
    return [
        Axis(names[1], "longitude", longitudes, tuple(limits[0])),
        Axis(names[0], "latitude", latitudes, tuple(limits[1])),
    ]


def _build_log_axis(name: str, grid: Grid, positions: Floats, focus_mask: Bools) -> Axis:
    """Use the coordinates of a `grid` of one axis, with ticks at well-spaced round numbers."""
    limits = _compute_limits(positions, focus_mask)
    limit_values = grid.inverse_transform(np.array([limits]))[0]
    rounded = [float(f"{value:.2g}") for value in (grid.centers[0], *limit_values)]
    candidates = np.concatenate(
        [_ROUND_NUMBERS, 3 * _ROUND_NUMBERS, 0.1 ** np.arange(1, 9), rounded]
    )
    candidate_positions = grid.transform(candidates[None])[0]
    min_spacing = (limits[1] - limits[0]) / 12
    ticks: list[tuple[float, str]] = []
    for position, value in zip(candidate_positions.tolist(), candidates.tolist(), strict=True):
        if all(abs(position - other) > min_spacing for other, _ in ticks):
            ticks.append((position, format_number(value)))
    return Axis(name, "log", positions, limits, sorted(ticks))


def _build_discrete_axis(name: str, values: Floats, labels: list[str]) -> Axis:
    return Axis(name, "discrete", values, (-0.6, len(labels) - 0.4), [*enumerate(labels)])


def _rank_categories(column: pa.ChunkedArray, weights: Floats) -> tuple[Ints, list[str]]:
    """Return the rank by weight of each cell's category, and a label for each rank.

    All categories after the first `_MAX_CATEGORY_COUNT` get the last rank.
    """
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    codes = encoded.indices.to_numpy()
    order = np.argsort(-np.bincount(codes, weights), kind="stable")
    categories = encoded.dictionary.take(order[:_MAX_CATEGORY_COUNT]).to_pylist()
    labels = [truncate_text(category, _MAX_CATEGORY_LENGTH) for category in categories]
    ranks = np.minimum(np.argsort(order), _MAX_CATEGORY_COUNT)[codes]
    return ranks, labels + ["(others)"] * (len(order) > _MAX_CATEGORY_COUNT)


def _generate_jitter(size: int, seed: int) -> Floats:
    return np.random.default_rng(seed).uniform(-0.3, 0.3, size)


def _select_separating_axes(
    axes: list[Axis], cluster_ids: Ints, required_names: set[str | None]
) -> list[Axis]:
    """Select the axes with the highest fraction of between-cluster variance, in input order."""
    _, inverse, cell_counts = np.unique(cluster_ids, return_inverse=True, return_counts=True)

    def score_axis(axis: Axis) -> float:
        means = np.bincount(inverse, axis.values) / cell_counts
        explained_fraction = float(means[inverse].var() / (axis.values.var() or 1.0))
        return explained_fraction + 2 * (axis.name in required_names or axis.kind == "projection")

    selected = np.argsort([-score_axis(axis) for axis in axes], kind="stable")[:MAX_AXIS_COUNT]
    return [axes[index] for index in sorted(selected)]
