"""Detecting that the scale of a stream has changed, and keeping the sample to plan it again from.

The stream is divided into windows by row count, so the result does not depend on the batches. A
probe of each window joins the sample, and its spacings are compared with those of the plan. A
change is confirmed when every window has shown it for a half-life, or for half of all rows.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import ModelSpec
from driftgrid.features.conversion import convert_rows
from driftgrid.features.rows import Rows, concat_rows
from driftgrid.grid.spacings import (
    PROBE_SIZE,
    compare_spacings,
    measure_spacings,
    select_probe_indices,
)
from driftgrid.grid.transform import Grid
from driftgrid.planning.probe_sample import ProbeSample, merge_samples, sample_rows

_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE, _MAX_SAMPLE_VALUES = 512, 4096, 1 << 19
# A new plan needs this fraction of a full sample, all from after the change.
_MIN_SAMPLE_FRACTION = 0.25
# A window has this fraction of the rows since the plan, or since a change was first suspected.
_WINDOW_FRACTION = 1 / 3
# A window that is short against the half-life delays little, so it may exceed the maximum size.
_LONG_WINDOW_FACTOR = 4
# The allowance of the shorter windows of a suspected change. It grows by one for each regular
# window, which bounds their cost on a bursty stream.
_MAX_SHORT_WINDOWS = 32
# Merging copies the sample, so probes wait until they have this multiple of its rows.
_MAX_UNMERGED_FACTOR = 2


class Suspicion(msgspec.Struct):
    """A change that every window has shown since the time `since`, but not yet for long enough."""

    since: float
    directions: Ints  # as from `compare_spacings`
    spacings: Floats  # of the latest window
    row_count: int = 0


class DetectorState(msgspec.Struct):
    reference: Floats  # the spacings of the rows from which the grid was planned
    start: float = -math.inf  # of the latest plan; earlier rows are not compared
    row_count: int = 0
    planned_row_count: int = 0  # the `row_count` at that plan
    window_size: int = PROBE_SIZE
    window_row_count: int = 0
    probe_parts: list[Rows] = msgspec.field(default_factory=list)
    short_window_allowance: int = _MAX_SHORT_WINDOWS
    suspicion: Suspicion | None = None
    sample: ProbeSample | None = None


class ScaleChange(NamedTuple):
    since: float
    directions: Ints
    rows: Rows  # a sample of the rows after `since`
    time_per_row: float
    batch_row_count: int  # the rows of the current batch that precede the confirmation


class ScaleDetector:
    def __init__(self, spec: ModelSpec, state: DetectorState, max_window_size: int) -> None:
        self._state, self._max_window_size = state, max_window_size
        self._unmerged: list[tuple[Rows, float]] = []  # each probe, and its rows' multiplicity
        self._set_spec(spec)

    @property
    def reference(self) -> Floats:
        return self._state.reference

    def add_rows(self, rows: Rows) -> Iterator[ScaleChange]:
        """Yield each confirmed change. The caller then calls `restart` before it continues."""
        state, start = self._state, 0
        while start < rows.size:
            offset = state.window_row_count
            count = min(state.window_size - offset, rows.size - start)
            indices = select_probe_indices(state.window_size)
            if count < state.window_size:
                indices = indices[slice(*indices.searchsorted([offset, offset + count]))]
            if len(indices):
                state.probe_parts.append(rows.take(indices + (start - offset)))
            start += count
            state.window_row_count += count
            if state.window_row_count == state.window_size and (change := self._end_window(start)):
                yield change

    def add_fitting_probe(self, probe: Rows, row_count: int) -> None:
        """Add the probe of `row_count` rows whose spacings a reader has found unchanged."""
        self._add_probe(probe, row_count)
        if self._state.suspicion and probe.times.min() > self._state.suspicion.since:
            self._state.suspicion = None

    def restart(self, spec: ModelSpec, reference: Floats, start: float | None) -> None:
        """Compare the next rows with `reference`. `start` is that of a new plan, if any."""
        state = self._state
        if (sample := self.get_sample()) is not None:
            rows = convert_rows(sample.rows, self._spec.roles, spec.roles)
            state.sample = sample._replace(rows=rows)
        self._set_spec(spec)
        state.reference, state.suspicion = reference, None
        state.probe_parts, state.window_row_count = [], 0
        if start is not None:
            state.start, state.planned_row_count = start, state.row_count
            state.window_size = PROBE_SIZE

    def get_sample(self) -> ProbeSample | None:
        """The sample of all complete windows, with the latest plan's columns."""
        state = self._state
        if self._unmerged:
            probes, multiplicities = zip(*self._unmerged, strict=True)
            by_row = np.repeat(multiplicities, [probe.size for probe in probes])
            samples = [sample_rows(concat_rows(probes), self._spec.half_life, by_row)]
            samples[:0] = [state.sample] if state.sample else []
            state.sample, self._unmerged = merge_samples(samples, self._capacity), []
        return state.sample

    def snapshot_state(self) -> DetectorState:
        self.get_sample()
        return self._state

    def _set_spec(self, spec: ModelSpec) -> None:
        self._spec, self._grid = spec, Grid(spec.grid, spec.roles)
        size = _MAX_SAMPLE_VALUES // (len(spec.grid.axes) + len(spec.categorical))
        self._capacity = min(max(size, _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)

    def _add_probe(self, probe: Rows, row_count: int) -> None:
        self._state.row_count += row_count
        self._unmerged.append((probe, row_count / probe.size))
        if len(self._unmerged) * PROBE_SIZE >= _MAX_UNMERGED_FACTOR * self._capacity:
            self.get_sample()

    def _end_window(self, batch_row_count: int) -> ScaleChange | None:
        state = self._state
        probe, state.probe_parts, state.window_row_count = concat_rows(state.probe_parts), [], 0
        self._add_probe(probe, state.window_size)
        self._update_suspicion(probe)
        change = self._confirm_change(probe, batch_row_count) if state.suspicion else None
        row_count = state.row_count - state.planned_row_count
        if state.suspicion and state.short_window_allowance:
            row_count = state.suspicion.row_count
            state.short_window_allowance -= 1
        elif not state.suspicion and state.short_window_allowance < _MAX_SHORT_WINDOWS:
            state.short_window_allowance += 1
        max_size = self._max_window_size
        if abs(probe.times[-1] - probe.times[0]) * _LONG_WINDOW_FACTOR < self._spec.half_life:
            max_size *= _LONG_WINDOW_FACTOR
        state.window_size = min(max(int(_WINDOW_FRACTION * row_count), PROBE_SIZE), max_size)
        return change

    def _update_suspicion(self, probe: Rows) -> None:
        state, suspicion = self._state, self._state.suspicion
        max_time = float(probe.times.max())
        if max_time <= state.start or (suspicion is not None and max_time < suspicion.since):
            return  # older rows, such as those of a partition that lags, are no evidence
        spacings = measure_spacings(self._grid, probe)
        directions = compare_spacings(spacings, state.reference)
        if not directions.any():
            state.suspicion = None
        elif suspicion is not None and (directions * suspicion.directions > 0).any():
            suspicion.directions = directions * (directions == suspicion.directions)
            suspicion.spacings = spacings
            suspicion.row_count += state.window_size
        else:
            state.suspicion = Suspicion(max_time, directions, spacings)

    def _confirm_change(self, probe: Rows, batch_row_count: int) -> ScaleChange | None:
        state, suspicion = self._state, self._state.suspicion
        assert suspicion is not None
        duration, min_size = (
            probe.times.max() - suspicion.since,
            _MIN_SAMPLE_FRACTION * self._capacity,
        )
        is_majority = 2 * suspicion.row_count >= state.row_count
        if suspicion.row_count < min_size or not (duration >= self._spec.half_life or is_majority):
            return None
        sample = self.get_sample()
        assert sample is not None
        rows = sample.rows.take(sample.rows.times > suspicion.since)
        if rows.size < min_size:
            return None
        directions = compare_spacings(measure_spacings(self._grid, rows), state.reference)
        if (directions * suspicion.directions > 0).any():
            time_per_row = float(duration / suspicion.row_count)
            return ScaleChange(suspicion.since, directions, rows, time_per_row, batch_row_count)
        # Only short windows differ, as when a column has a trend. Accept their spacings too.
        low, high = np.where(suspicion.directions != 0, suspicion.spacings, state.reference)
        state.reference = np.array(
            [np.fmin(low, state.reference[0]), np.fmax(high, state.reference[1])]
        )
        state.suspicion = None
        return None
