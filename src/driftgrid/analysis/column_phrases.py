"""Selecting the clustered columns that distinguish each cluster, and the phrase for each."""

import math

import numpy as np

from driftgrid.analysis.cell_groups import CategoryModes, CellGroups
from driftgrid.analysis.value_text import format_number, format_range, format_share, format_text
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import Feature, ModelSpec
from driftgrid.features.categories import MISSING_NAME
from driftgrid.features.geodetic import EARTH_RADIUS
from driftgrid.grid.summary import GridSummary
from driftgrid.neighbors.kd_tree import KDTree

MAX_PHRASE_COUNT = 3
# A column is distinctive if it differs from the other rows by this many standard deviations.
_MIN_EFFECT_SIZE = 0.8
_NEIGHBOR_COUNT = 8
# A column is added if it supplies this much of what is missing to separate some neighbor.
_MIN_GAIN = 0.4
# The inverse of the grid's transform is exact to this fraction of a cell.
_POSITION_ERROR = 1e-3
_METERS_PER_DEGREE = EARTH_RADIUS * math.pi / 180


class ColumnPhrases:
    """A *column* is an index into the features, which the categorical columns follow."""

    def __init__(
        self,
        spec: ModelSpec,
        summary: GridSummary,
        groups: CellGroups,
        extents: tuple[Floats, Floats],
        modes: list[CategoryModes],
    ) -> None:
        self._spec, self._groups, self._extents, self._modes = spec, groups, extents, modes
        self._features = spec.roles.features
        self._names = [*(feature.name for feature in self._features), *spec.roles.categorical]
        if groups.size:
            self._axis_effects, self._strengths = self._measure_effects(summary)

    def get_name(self, column: int) -> str:
        return self._names[column]

    def select_distinctive_columns(self) -> list[list[int]]:
        """Return the columns in which each group differs most from all other rows."""
        best = np.argsort(-self._strengths, axis=0, kind="stable")[:MAX_PHRASE_COUNT]
        is_strong = np.take_along_axis(self._strengths, best, 0) >= _MIN_EFFECT_SIZE
        return [columns[mask].tolist() for columns, mask in zip(best.T, is_strong.T, strict=True)]

    def select_separating_columns(self) -> list[list[int]]:
        """Return at least one column for each group, chosen greedily to separate its neighbors."""
        size, strengths = self._groups.size, self._strengths
        if len(self._names) <= 2:
            return [[*range(len(self._names))] for _ in range(size)]
        separations, indices = self._measure_separations(), np.arange(size)
        remainders, preferences = np.ones(separations.shape[1:]), strengths / (1 + strengths)
        if self._spec.roles.geo:
            preferences[0] = math.inf
        selected: list[list[int]] = [[] for _ in range(size)]
        for step in range(MAX_PHRASE_COUNT):
            gains = np.minimum(separations, remainders)
            is_useful = (gains.max(axis=2) >= _MIN_GAIN) | (strengths >= _MIN_EFFECT_SIZE)
            scores = np.round(gains.mean(axis=2) + preferences + is_useful, 6)
            best = scores.argmax(axis=0)
            for group in np.flatnonzero(is_useful[best, indices] | (step == 0)).tolist():
                selected[group].append(int(best[group]))
            remainders -= gains[best, indices]
            preferences[best, indices] = -math.inf
        return selected

    def format_direction(self, column: int, group: int) -> str:
        """Return a phrase such as "bytes high" or "protocol = udp"."""
        name = self._names[column]
        if column >= len(self._features):
            value = self._modes[column - len(self._features)].values[group]
            return f"{name} = {value or MISSING_NAME}"
        feature, roles = self._features[column], self._spec.roles
        if feature.kind == "numeric":
            return f"{name} {self._get_direction(feature, group)}"
        if feature.kind == "cyclic":
            period = roles.cyclic[name]
            center = self._groups.centers[feature.numbers.start, group]
            if levels := roles.ordinal.get(name):
                return f"{name} near {levels[round(center) % len(levels)]}"
            return f"{name} near {round(center, 2 - math.floor(math.log10(period))) % period:g}"
        if feature.kind == "geo":
            return self._format_location(feature, group)
        return self._format_elements(feature, group)

    def format_extent(self, column: int, group: int) -> str:
        """Return one line such as "bytes 1200 to 3400 (high)" or "protocol = udp (85%)"."""
        name = format_text(self._names[column])
        if column >= len(self._features):
            values, shares, _ = self._modes[column - len(self._features)]
            suffix = f" ({format_share(shares[group])})" if shares[group] < 0.95 else ""
            return f"{name} = {format_text(values[group] or MISSING_NAME)}{suffix}"
        feature = self._features[column]
        if feature.kind == "vector":
            return self._format_elements(feature, group)
        if feature.kind == "geo":
            return f"{self._format_location(feature, group)} ({self._format_size(group)} across)"
        low, high = (float(bounds[feature.numbers.start, group]) for bounds in self._extents)
        axis = self._spec.grid.axes[feature.axes.start]
        if levels := self._spec.roles.ordinal.get(feature.name):
            names = (format_text(levels[round(rank) % len(levels)]) for rank in (low, high))
            extent = " to ".join(dict.fromkeys(names))
        else:
            extent = format_range(low, high, _POSITION_ERROR * axis.width, math.isfinite(axis.knee))
        if " to " not in extent:  # a constant, or the centroid of the only cell
            extent = f"{'near' if '.' in extent and not levels else '='} {extent}"
        is_notable = feature.kind == "numeric" and len(self._names) > 2 and not levels
        if is_notable and self._strengths[column, group] >= _MIN_EFFECT_SIZE:
            return f"{name} {extent} ({self._get_direction(feature, group)})"
        return f"{name} {extent}"

    def _get_direction(self, feature: Feature, group: int) -> str:
        return "high" if self._axis_effects[feature.axes.start, group] > 0 else "low"

    def _format_location(self, feature: Feature, group: int) -> str:
        cell_degrees = self._spec.grid.axes[feature.axes.start].width / _METERS_PER_DEGREE
        decimals = min(max(math.ceil(-math.log10(cell_degrees)), 2), 7)
        latitude, longitude = self._groups.centers[:2, group]
        return f"near {latitude:z.{decimals}f}, {longitude:z.{decimals}f}"

    def _format_size(self, group: int) -> str:
        (low, high), latitude = self._extents, math.radians(self._groups.centers[0, group])
        width = (high[1, group] - low[1, group]) % 360 * math.cos(latitude)
        meters = float(max(high[0, group] - low[0, group], width)) * _METERS_PER_DEGREE
        meters = max(meters, self._spec.grid.axes[0].width)
        size, unit = (meters, "m") if meters < 995 else (meters / 1000, "km")
        return f"{format_number(size, size / 10)} {unit}"

    def _format_elements(self, feature: Feature, group: int) -> str:
        """Give the center in the elements of a vector that differ most from the other rows."""
        effects = np.round(np.abs(self._axis_effects[feature.axes, group]), 6)
        center = self._groups.centers[feature.numbers, group]
        indices = np.sort(np.argsort(-effects, kind="stable")[:MAX_PHRASE_COUNT])
        name, resolution = format_text(feature.name), np.abs(center[indices]).max() / 30
        return ", ".join(
            f"{name}[{index}] near {format_number(float(center[index]), resolution)}"
            for index in indices
        )

    def _measure_effects(self, summary: GridSummary) -> tuple[Floats, Floats]:
        """Return each group's signed effect size on each axis, and its strength in each column."""
        groups, total = self._groups, summary.weights.sum()
        remaining_weights = np.maximum(total - groups.weights, 1e-9 * total)
        offsets = summary.centroids - summary.weights @ summary.centroids / total
        deviations = np.sqrt(summary.weights @ offsets**2 / total + 1 / 12)
        overall_mean = summary.centroids[0] - offsets[0]
        shifts = (groups.positions - overall_mean[:, None]) * (total / remaining_weights)
        shifts[:, remaining_weights < 0.01 * total] *= groups.size > 1
        axis_effects = shifts / deviations[:, None]
        effects = axis_effects[[feature.axes.start for feature in self._features]]
        for index, feature in enumerate(self._features):
            if feature.kind == "geo":
                effects[index] = np.linalg.norm(axis_effects[feature.axes], axis=0)
            elif feature.kind != "numeric":
                effects[index] = _measure_joint_effect(
                    feature, shifts, offsets, summary.weights / total
                )
        # A category in all of a group's rows and in no others counts as two standard deviations.
        contrasts = [2 * np.maximum(inside - outside, 0.0) for _, inside, outside in self._modes]
        strengths = np.round(np.vstack([np.abs(effects), *contrasts]), 6)
        strengths[:, remaining_weights < 0.01 * total] *= groups.size > 1
        return axis_effects, strengths

    def _measure_separations(self) -> Floats:
        """Return an array of shape (columns, groups, neighbors), in which 1 is fully separated."""
        groups, positions = self._groups, self._groups.positions
        codes = [
            np.unique([v or "" for v in m.values], return_inverse=True)[1] for m in self._modes
        ]
        neighbors = _find_neighbors(positions, codes)
        starts = [feature.axes.start for feature in self._features]
        separations = np.empty((0, *neighbors.shape))
        if starts:
            squared_distances = (positions[:, :, None] - positions[:, neighbors]) ** 2
            distances = np.sqrt(np.add.reduceat(squared_distances, starts))
            radii = np.sqrt(np.maximum.reduceat(groups.compute_variances(), starts))
            separations = (
                np.minimum(distances / (radii[:, :, None] + radii[:, neighbors]) / 2, 1) ** 2
            )
        mismatches = [
            (column[:, None] != column[neighbors]) * np.minimum(shares[:, None], shares[neighbors])
            for column, (_, shares, _) in zip(codes, self._modes, strict=True)
        ]
        return np.concatenate([separations, np.reshape(mismatches, (-1, *neighbors.shape))])


def _find_neighbors(positions: Floats, codes: list[Ints]) -> Ints:
    """Return the nearest groups of each, including itself. A mismatch adds a typical distance."""
    scale = math.sqrt(positions.var(axis=1).sum()) or 1.0
    points = np.vstack([np.round(positions / scale, 6), *codes]).T.astype(np.float64)
    caps = np.repeat([math.inf, 1.0], [len(positions), len(codes)])
    return KDTree(points, caps).find_neighbors(_NEIGHBOR_COUNT + 1)[0]


def _measure_joint_effect(
    feature: Feature, shifts: Floats, offsets: Floats, fractions: Floats
) -> Floats:
    """Return the length of each group's shift, in standard deviations along its own direction.

    `shifts` has shape (axes, groups). `offsets` holds each cell's offset from the overall mean, and
    `fractions` its fraction of the weight.
    """
    lengths = np.linalg.norm(shifts[feature.axes], axis=0)
    projections = offsets[:, feature.axes] @ (shifts[feature.axes] / np.maximum(lengths, 1e-300))
    return np.asarray(lengths / np.sqrt(fractions @ projections**2 + 1 / 12))
