"""The gather's part in scoring: which model scores a period, and what its scores are compared to.

Labeling runs in parallel and keeps no state, so the gather scores a sample of each period itself.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from driftgrid.analysis.calibration import Calibration, start_calibration
from driftgrid.analysis.outlier_scores import OutlierModel, OutlierScorer, fit_outlier_model
from driftgrid.analysis.sample_scores import measure_model_size, score_sample
from driftgrid.analysis.score_histogram import ScoreHistogram
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import Spec
from driftgrid.features.rows import Rows
from driftgrid.grid.keys import group_keys
from driftgrid.grid.repeated_rows import has_coarse_times
from driftgrid.grid.row_hashes import hash_raw_rows
from driftgrid.grid.summary import GridSummary
from driftgrid.grid.weighted_sample import get_sample
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.spool import read_spooled_batches
from driftgrid.pipeline.validation import RowValidator
from driftgrid.state.gather import GatherState
from driftgrid.state.messages import ScoringModel, Trigger
from driftgrid.state.plans import apply_plan
from driftgrid.state.serialization import Record
from driftgrid.state.spools import Purpose, SpoolRange


class _ScoreSample(NamedTuple):
    """The distinct rows with the lowest hashes, of `row_count` rows in any order and batches."""

    hashes: Ints = np.empty(0, np.int64)
    counts: Ints = np.empty(0, np.int64)
    scores: Floats = np.empty(0)
    row_count: int = 0

    def add_rows(
        self, rows: Rows, capacity: int, score_rows: Callable[[Rows], Floats]
    ) -> "_ScoreSample":
        """Only those of `rows` that enter the sample are scored."""
        hashes, old_size = np.append(self.hashes, hash_raw_rows(rows)), len(self.hashes)
        groups, indices = group_keys(hashes)
        counts = np.bincount(groups, np.append(self.counts, np.ones(rows.size))).astype(np.int64)
        if len(indices) > capacity:
            selected = np.sort(np.argpartition(hashes[indices], capacity)[:capacity])
            indices, counts = indices[selected], counts[selected]
        old_indices, new_indices = np.split(indices, [indices.searchsorted(old_size)])
        scores = np.append(self.scores[old_indices], score_rows(rows.take(new_indices - old_size)))
        return _ScoreSample(hashes[indices], counts, scores, self.row_count + rows.size)

    def to_histogram(self) -> ScoreHistogram:
        unit_weight = self.row_count / max(int(self.counts.sum()), 1)
        return ScoreHistogram.from_scores(self.scores, self.counts, unit_weight)


class CalibratorState(Record, tag="calibrator"):
    calibration: Calibration = msgspec.field(default_factory=Calibration)
    # The scores since the latest snapshot are in one of these: sampled, or all counted.
    period: _ScoreSample = _ScoreSample()
    histogram: ScoreHistogram = msgspec.field(default_factory=ScoreHistogram.create_empty)


class _FittedModel(NamedTuple):
    summary: GridSummary
    spec: Spec
    plan: str
    model: OutlierModel | None
    size: float
    has_coarse_times: bool


class Calibrator:
    def __init__(self, job: Job) -> None:
        self.state = CalibratorState()
        self._job = job
        self._fitted: _FittedModel | None = None

    def apply_trigger(
        self, trigger: Trigger, before: GatherState, after: GatherState
    ) -> ScoringModel | None:
        """Return the model for the trigger's rows, given the gather's state around the trigger."""
        is_first = before.latest is None
        fitted = self._fit_model(after if is_first else before)
        ranges = [r for r in trigger.spool_ranges if r.purposes & Purpose.SCORE]
        self._record_scores(fitted, ranges, is_learned=is_first)
        reference = self.state.calibration.reference
        if trigger.counts is not None:
            self._close_period(self._fit_model(after))
        if fitted.model is None:
            return None
        reference = self.state.calibration.reference if is_first else reference
        return ScoringModel(fitted.model, fitted.plan, reference, is_first)

    def _fit_model(self, state: GatherState) -> _FittedModel:
        assert state.latest is not None
        summary = state.latest.summary
        if self._fitted is None or self._fitted.summary is not summary:
            spec = apply_plan(self._job.spec, state.plan)
            model = fit_outlier_model(spec, summary)
            sample = get_sample(spec, summary)
            size, is_coarse = measure_model_size(sample), has_coarse_times(sample.rows)
            self._fitted = _FittedModel(summary, spec, state.plan, model, size, is_coarse)
        return self._fitted

    def _record_scores(
        self, fitted: _FittedModel, ranges: Sequence[SpoolRange], *, is_learned: bool
    ) -> None:
        if fitted.model is None or not ranges:
            return
        spec, state = fitted.spec, self.state
        score_rows = partial(
            OutlierScorer(spec.roles, fitted.model).score_rows, is_learned=is_learned
        )
        validator = RowValidator.from_spec(spec, self._job.source.time_column)
        capacity = state.calibration.get_sample_size(spec)
        for batch, _ in read_spooled_batches(self._job.directory, spec, ranges, validator.columns):
            rows = validator.convert_rows(batch.table, batch.rows)[0]
            if fitted.has_coarse_times:  # a sample could miss a row with many copies at one time
                distinct = _ScoreSample().add_rows(rows, rows.size, score_rows)
                state.histogram = state.histogram.merge(distinct.to_histogram())
            else:
                state.period = state.period.add_rows(rows, capacity, score_rows)

    def _close_period(self, fitted: _FittedModel) -> None:
        """`fitted` is the model of the snapshot that ends the period."""
        state, spec, time = self.state, fitted.spec, fitted.summary.time
        histogram = state.period.to_histogram() if state.period.row_count else state.histogram
        state.period, state.histogram = _ScoreSample(), ScoreHistogram.create_empty()
        calibration = state.calibration
        if math.isinf(calibration.time):
            state.calibration = start_calibration(histogram, time - spec.every, time, fitted.size)
        elif fitted.model is not None and calibration.needs_restart(fitted.size):
            scorer = OutlierScorer(spec.roles, fitted.model)
            histogram = score_sample(scorer, get_sample(spec, fitted.summary), is_learned=True)
            state.calibration = start_calibration(histogram, calibration.time, time, fitted.size)
        else:
            calibration.add_scores(spec, histogram, time, fitted.size)
