"""Selecting a method's cell size by running the method on windows of the sample.

The papers leave the cell size to the user, and their results depend on it. The search selects the
size at which the method's clusters agree best with those that `auto` finds in the same rows.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.arrays import Ints
from driftgrid.config.spec import Axis, GridSpec, ModelSpec
from driftgrid.features.rows import Rows
from driftgrid.grid.aggregation import compute_cell_keys
from driftgrid.grid.keys import group_keys
from driftgrid.grid.scales import compute_principal_components, estimate_column_scales
from driftgrid.grid.summary import ShardSummary, merge_shard_summaries
from driftgrid.grid.transform import Grid
from driftgrid.methods.auto.method import Auto
from driftgrid.methods.base import Method, Sample, TimestampedCells
from driftgrid.methods.row_order import argsort_rows, hash_row_contents

# The rows in all windows together. With many columns the search is slow, and uses half as many.
_MAX_ROWS = 8_000
_MIN_WINDOW_ROWS = 1_000
_MAX_SCORED_ROWS = 1_500
_WINDOW_HALF_LIVES, _MAX_WINDOWS = 4, 3
# Cells rarely share a face in more dimensions than this.
_MAX_DIMENSIONS = 5
# Widths are in units of each column's spread.
_WIDTHS = [2.0**power for power in range(-8, 4)]
_DEFAULT_WIDTH = 0.25
# Scores within this of the best count as equal.
_SCORE_TOLERANCE = 0.03
# The search over widths stops early only once a score exceeds this.
_EARLY_STOP_SCORE = 0.5
# A score is the mean over `auto`'s labels at these values of `detail`, so that it depends less on
# any one of its merges.
_REFERENCE_DETAILS = (1.0, 2.0)
_CHANCE_FRACTION = 0.95
# Some noise often separates adjacent clusters. A score falls faster below this clustered fraction.
_LOW_COVERAGE = 2 / 3
# Each `dense_factor` is tried at these multiples of the best width. A high one needs wide cells.
_DENSE_FACTOR_WIDTHS = (1, 0.5, 2, 4)


class ValidationWindow(NamedTuple):
    """Consecutive rows of the sample as a stream of their own, with times that count rows."""

    spec: ModelSpec
    rows: Rows
    scored_rows: Rows  # a subsample of the latest rows, on which labels are compared


class Candidate(NamedTuple):
    width: float
    dense_factor: float | None = None  # None keeps the method's default

    def get_neighbors(self) -> tuple["Candidate", "Candidate"]:
        """Return the candidates whose widths are finer and wider by a factor of √2."""
        return self._replace(width=self.width * 0.5**0.5), self._replace(width=self.width * 2**0.5)


def add_default_parameters(spec: ModelSpec, **defaults: Any) -> ModelSpec:
    """Return `spec` with `defaults` added to its parameters. Existing values take precedence."""
    return spec.model_copy(update={"parameters": {**defaults, **spec.parameters}})


def _add_dense_factor(spec: ModelSpec, dense_factor: float | None) -> ModelSpec:
    return spec if dense_factor is None else add_default_parameters(spec, dense_factor=dense_factor)


def compute_agreement(actual: Ints, expected: Ints) -> float:
    """Return the adjusted Rand index, in which a noise row is paired with no other row.

    Only `_CHANCE_FRACTION` of the chance agreement is subtracted. With all of it, every labeling
    would score 0 if `expected` is a single cluster. Pairs come mostly from the largest clusters, so
    the index is also scaled down by the rows that are noise in `actual` alone.
    """

    def count_pairs(labels: Ints) -> float:
        sizes = np.unique(labels, return_counts=True)[1]
        return float(sizes @ (sizes - 1))

    is_clustered = (actual != NOISE) & (expected != NOISE)
    shared_pairs = count_pairs((actual[is_clustered] << 32) + expected[is_clustered])
    actual_pairs = count_pairs(actual[actual != NOISE])
    expected_pairs = count_pairs(expected[expected != NOISE])
    mean_pairs = (actual_pairs + expected_pairs) / 2
    all_pairs = max(len(actual) * (len(actual) - 1.0), 1.0)
    chance = _CHANCE_FRACTION * actual_pairs * expected_pairs / all_pairs
    index = (shared_pairs - chance) / max(mean_pairs - chance, 1.0)
    coverage = 1 - np.count_nonzero((actual == NOISE) & (expected != NOISE)) / max(len(actual), 1)
    return float(index * math.sqrt(coverage) * min(coverage / _LOW_COVERAGE, 1.0))


def aggregate_window(method: Method, rows: Rows) -> dict[int, TimestampedCells]:
    """Return each shard's aggregate of the `rows` of a window, which is one tick long."""
    aggregates = method.aggregate_rows(rows, np.ones(rows.size, dtype=np.int64))
    return {
        shard: TimestampedCells(aggregate.cells, method.spec.tick)
        for shard, aggregate in aggregates.items()
    }


def _create_reference_method(window: ValidationWindow, detail: float) -> Method:
    """Return `auto`, without decay if that is negligible: decay delays its cluster splits."""
    half_life = window.spec.half_life if window.spec.half_life < window.rows.size else math.inf
    changes = {"parameters": {}, "half_life": half_life, "detail": detail}
    return Auto(window.spec.model_copy(update=changes))


def _predict_window(method: Method, window: ValidationWindow) -> Ints:
    """Run `method` on `window`, and return the labels of its scored rows."""
    end = float(window.rows.size)
    arrivals = list(aggregate_window(method, window.rows).values())
    cells = method.update_cells(
        TimestampedCells(method.create_empty_cells(), -math.inf), arrivals, end
    )
    summary = merge_shard_summaries([ShardSummary(cells, 0, {})], end)
    snapshot = Snapshot(summary, method.find_clusters(summary, None), [])
    return Labeler(method.spec, snapshot).predict_clusters(window.scored_rows)


class ParameterSearch:
    """A search for the cell width and `dense_factor`, scored against `auto`."""

    def __init__(self, spec: ModelSpec, sample: Sample) -> None:
        self._spec, self._sample = spec, sample
        # False if there are no numeric columns, or the user configured the grid or the cell size.
        self.can_select_grid = bool(
            spec.grid.axes and sample.options.grid is None and sample.options.cell_size is None
        )

    @cached_property
    def windows(self) -> list[ValidationWindow]:
        """Windows of a few half-lives: at the start, and later if the sample is long enough."""
        spec, rows = self._spec, self._sample.rows
        numbers = rows.numbers if rows.errors is None else np.vstack([rows.numbers, rows.errors])
        keys = hash_row_contents(np.nan_to_num(numbers.T.copy()), rows.categories.T.copy())
        order = argsort_rows(rows.times, keys)
        # The sample of a large input holds only some of the rows of each half-life.
        sampled_fraction = rows.size / self._sample.input_row_count or 1.0
        half_life = max(
            spec.half_life / self._sample.time_per_row * sampled_fraction,
            _MIN_WINDOW_ROWS / _WINDOW_HALF_LIVES,
        )
        length = int(min(_WINDOW_HALF_LIVES * half_life, rows.size))
        column_count = spec.roles.number_count + len(spec.roles.categorical)
        max_rows = _MAX_ROWS // (1 + (column_count > _MAX_DIMENSIONS))
        size = min(length, max_rows)
        half_life *= size / length
        count = min(_MAX_WINDOWS, max_rows // size, rows.size // length)
        changes = {"time_kind": "row", "half_life": half_life, "tick": float(size), "shards": 1}
        offline_settings = {"detail": 1.0, "min_cluster_size": None, "target_clusters": None}
        trial_spec = spec.model_copy(update={**changes, **offline_settings, "every": math.inf})
        windows = []
        for start in np.linspace(0, rows.size - length, count).astype(np.int64):
            window_rows = rows.take(order[start + np.arange(size) * length // size])
            window_rows = window_rows._replace(times=np.arange(1.0, size + 1))
            recent_count = int(min(2 * half_life, size))
            scored_rows = window_rows.take(
                slice(size - recent_count, None, -(-recent_count // _MAX_SCORED_ROWS))
            )
            windows.append(ValidationWindow(trial_spec, window_rows, scored_rows))
        return windows

    def build_grid(self, width: float) -> GridSpec:
        """Return a grid of `width` times each column's spread. An ordinal has a cell per rank."""
        roles = self._spec.roles
        names = ["" if feature.kind == "geo" else feature.name for feature in roles.axis_features]
        axes = [
            Axis(centre=-0.5, width=1.0)
            if roles.ordinal.get(name)
            else axis.model_copy(update={"width": float(f"{max(axis.width * width, step):.6g}")})
            for name, (axis, step) in zip(names, self._scales, strict=True)
        ]
        return GridSpec(axes=axes, projection=self._projection)

    def apply_candidate(self, candidate: Candidate) -> ModelSpec:
        """Return the spec with `candidate`'s `dense_factor`, and its width divided by `detail`."""
        spec = self._spec.model_copy(
            update={"grid": self.build_grid(candidate.width / self._spec.detail)}
        )
        return _add_dense_factor(spec, candidate.dense_factor)

    def find_best(
        self,
        create_method: Callable[[ModelSpec, ValidationWindow], Method],
        dense_factors: Sequence[float] = (),
        widths: Sequence[float] = (),
    ) -> Candidate:
        """Try widths by powers of two, then `dense_factors`, then half steps around the best.

        `create_method` builds the method for a trial's spec and window. Of equally good widths the
        median is selected, which is the most robust to drift. If `widths` are passed, the earliest
        is preferred. So is the method's default `dense_factor`.
        """
        expected = [
            [_predict_window(_create_reference_method(w, detail), w) for w in self.windows]
            for detail in _REFERENCE_DETAILS
        ]
        scores: dict[Candidate, float] = {}

        def score_candidates(candidates: Iterable[Candidate]) -> Candidate:
            for candidate in [candidate for candidate in candidates if candidate not in scores]:
                grid, actual = {"grid": self.build_grid(candidate.width)}, []
                for window in self.windows:
                    trial_spec = _add_dense_factor(
                        window.spec.model_copy(update=grid), candidate.dense_factor
                    )
                    actual.append(_predict_window(create_method(trial_spec, window), window))
                scores[candidate] = float(
                    np.mean([list(map(compute_agreement, actual, labels)) for labels in expected])
                )
            top_candidates = [
                candidate
                for candidate, score in scores.items()
                if score >= max(scores.values()) - _SCORE_TOLERANCE
            ]
            same_factor = sorted(
                candidate
                for candidate in top_candidates
                if candidate.dense_factor == top_candidates[0].dense_factor
            )
            return top_candidates[0] if widths else same_factor[len(same_factor) // 2]

        for width in widths or self._select_candidate_widths()[::-1]:
            best = score_candidates([Candidate(width)])
            # Finer cells are the most expensive, and rarely help once clusters have begun to
            # fragment.
            if (
                not widths
                and scores[best] > _EARLY_STOP_SCORE
                and scores[Candidate(width)] < 0.7 * scores[best]
            ):
                break
        if not widths and scores[best] <= _EARLY_STOP_SCORE:
            # In many dimensions, clusters may separate only where few rows share a cell.
            best = score_candidates(Candidate(width).get_neighbors()[:1])
        if scores[best] <= 0:
            return Candidate(widths[0] if widths else _DEFAULT_WIDTH)
        if scores[best] < 1 - _SCORE_TOLERANCE and "dense_factor" not in self._spec.parameters:
            best = score_candidates(
                Candidate(best.width * scale, factor)
                for factor in dense_factors
                for scale in _DENSE_FACTOR_WIDTHS
            )
        if scores[best] < 1 - _SCORE_TOLERANCE:
            best_by_factor: dict[float | None, Candidate] = {}
            for candidate in sorted(scores, key=lambda candidate: -scores[candidate]):
                best_by_factor.setdefault(candidate.dense_factor, candidate)
            best = score_candidates(
                neighbor
                for factor in (None, *dense_factors)
                if factor in best_by_factor
                for neighbor in best_by_factor[factor].get_neighbors()
            )
        finer, wider = best.get_neighbors()
        refined = score_candidates([finer, wider])
        # In many dimensions all clusters vanish below one width, which drift could cross.
        is_near_collapse = (
            scores[finer] < 0.25 * scores[best] and scores[wider] > 0.9 * scores[best]
        )
        if is_near_collapse:
            return wider
        # Above another width clusters merge, which drift or more rows could bring about.
        is_near_merge = scores[wider] < 0.85 * scores[best] and scores[finer] > 0.95 * scores[best]
        return finer if is_near_merge else refined

    def _select_candidate_widths(self) -> list[float]:
        """Return the widths from where rows begin to share cells to where few cells remain."""
        rows, counts = self.windows[0].scored_rows, []
        for width in _WIDTHS:
            grid = Grid(self.build_grid(width), self._spec.roles)
            keys = compute_cell_keys(grid, grid.transform(rows.numbers), rows.categories)
            counts.append(len(group_keys(keys)[1]))
        max_count = min(0.9 * counts[0], 0.75 * rows.size)
        widths = [
            width
            for width, count in zip(_WIDTHS, counts, strict=True)
            if counts[-1] + 4 < count <= max_count
        ]
        return widths or [_DEFAULT_WIDTH]

    @cached_property
    def _scales(self) -> list[tuple[Axis, float]]:
        return list(estimate_column_scales(self._sample.rows, self._spec.roles))

    @cached_property
    def _projection(self) -> list[list[float]] | None:
        if len(self._scales) <= _MAX_DIMENSIONS:
            return None
        grid = Grid(GridSpec(axes=[axis for axis, _ in self._scales]), self._spec.roles)
        components = compute_principal_components(
            np.nan_to_num(grid.transform(self._sample.rows.numbers))
        )
        return list(components[:_MAX_DIMENSIONS].tolist())
