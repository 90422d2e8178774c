"""Which recent scores the p-values are measured against.

A period's scores wait for a half-life before they count, so a lasting fault does not raise its own
threshold. Scores with a large excess over the reference are then dropped, so that one fault does
not mask the next, unless such periods have become common. A reference with such an excess over the
recent scores is dropped in turn.
"""

import math
from functools import reduce

import msgspec

from driftgrid.analysis.score_histogram import ScoreHistogram
from driftgrid.config.spec import ModelSpec

# The reference remembers this many rows above the threshold, and at least `_MIN_TARGET_COUNT` rows.
_TARGET_ALERT_COUNT, _MIN_TARGET_COUNT = 20, 20_000
# Until it has this fraction of those rows, periods without an excess count at once.
_MIN_REFERENCE_FRACTION = 0.25
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 2048, 1 << 20  # of one period's scores
# In a young stream, scores wait until it is at most this many times as old as when they were added.
_MAX_DELAY_RATIO = 4.0
_BUCKETS_PER_DELAY = 4
# An excess is this multiple of the expected high scores. Nothing is dropped for one in under this
# fraction of the rows, which the differences between consecutive models can cause.
_EXCESS_FACTOR, _MIN_DROPPED_FRACTION = 2.0, 0.02
_COMMON_EXCESS_FRACTION = 0.35  # of the recent rows
# Scores are forgotten more slowly than rows, so that they come from several independent models.
_MEMORY_HALF_LIVES = 3.0
# The scores of a model are irrelevant to one that has this many times its rows.
_RESTART_GROWTH_FACTOR = 4.0


class _Bucket(msgspec.Struct):
    """The scores of the rows after `start`, up to `end`."""

    start: float
    end: float
    histogram: ScoreHistogram


class Calibration(msgspec.Struct):
    reference: ScoreHistogram = msgspec.field(default_factory=ScoreHistogram.create_empty)
    pending: list[_Bucket] = []
    start_time: float = -math.inf
    time: float = -math.inf
    max_model_size: float = 0.0
    added_weight: float = 0.0  # of all scores that have joined `reference`
    # Decayed totals of the buckets that have waited.
    excess_weight: float = 0.0
    tested_weight: float = 0.0

    def needs_restart(self, model_size: float) -> bool:
        """Whether a model of this effective row count must start from its own rows' scores."""
        return model_size > _RESTART_GROWTH_FACTOR * self.max_model_size

    def get_sample_size(self, spec: ModelSpec) -> int:
        """Return how many of the next period's rows must be scored."""
        target_count, is_decayed = get_target_count(spec), math.isfinite(spec.half_life)
        size = max(
            target_count - self.reference.effective_count,
            target_count * (1 - 2 ** -(spec.every / spec.half_life if is_decayed else 0)),
            _MIN_SAMPLE_SIZE,
        )
        return int(min(size, _MAX_SAMPLE_SIZE))

    def add_scores(
        self, spec: ModelSpec, histogram: ScoreHistogram, time: float, model_size: float
    ) -> None:
        """Add the scores of the rows up to `time`, when the model has `model_size` rows."""
        self.max_model_size = max(self.max_model_size, model_size)
        if len(histogram.bins):
            self._append_bucket(spec, _Bucket(self.time, time, histogram))
        self.time = time
        if self.pending and self._is_due(spec, self.pending[0]):
            self._drop_outdated_reference()
        self.pending = [bucket for bucket in self.pending if not self._try_settle(spec, bucket)]

    def _drop_outdated_reference(self) -> None:
        """High scores that have ceased would otherwise mask faults for many half-lives."""
        recent = reduce(ScoreHistogram.merge, (bucket.histogram for bucket in self.pending))
        if self.reference.has_excess_over(recent, _EXCESS_FACTOR, _MIN_DROPPED_FRACTION):
            self.reference = ScoreHistogram.create_empty()

    def _append_bucket(self, spec: ModelSpec, bucket: _Bucket) -> None:
        last = self.pending[-1] if self.pending else None
        if last and last.end - last.start < self._get_delay(spec, last) / _BUCKETS_PER_DELAY:
            last.end, last.histogram = bucket.end, last.histogram.merge(bucket.histogram)
        else:
            self.pending.append(bucket)

    def _get_delay(self, spec: ModelSpec, bucket: _Bucket) -> float:
        if math.isinf(spec.half_life):
            return 0.0
        return min(spec.half_life, (_MAX_DELAY_RATIO - 1) * (bucket.start - self.start_time))

    def _is_due(self, spec: ModelSpec, bucket: _Bucket) -> bool:
        return self.time - bucket.end >= self._get_delay(spec, bucket)

    def _try_settle(self, spec: ModelSpec, bucket: _Bucket) -> bool:
        """Add `bucket` to the reference or drop it, and return True, unless it has to wait."""
        target_count, histogram = get_target_count(spec), bucket.histogram
        is_due = self._is_due(spec, bucket)
        is_needed = self.reference.effective_count < _MIN_REFERENCE_FRACTION * target_count
        if not (is_due or is_needed):
            return False
        if not is_due and histogram.has_excess_over(self.reference, _EXCESS_FACTOR):
            return False
        has_excess = histogram.has_excess_over(
            self.reference, _EXCESS_FACTOR, _MIN_DROPPED_FRACTION
        )
        decay = 2 ** ((bucket.start - bucket.end) / (_MEMORY_HALF_LIVES * spec.half_life))
        weight = histogram.total_weight
        self.excess_weight = self.excess_weight * decay + weight * has_excess
        self.tested_weight = self.tested_weight * decay + weight
        if not has_excess or self.excess_weight >= _COMMON_EXCESS_FRACTION * self.tested_weight:
            factor = max(decay, 1 - histogram.effective_count / target_count)
            # A younger model gave higher scores, so each counts by the rows that preceded it.
            factor *= self.added_weight / (self.added_weight + weight)
            self.reference = self.reference.merge(histogram, factor)
            self.added_weight += weight
        return True


def start_calibration(
    histogram: ScoreHistogram, start_time: float, time: float, model_size: float
) -> Calibration:
    """Start from the scores of a model's own rows, each less its own weight."""
    weight = histogram.total_weight
    return Calibration(histogram, [], start_time, time, model_size, weight, 0.0, weight)


def get_target_count(spec: ModelSpec) -> float:
    """Return the number of scores that make the threshold for `spec.alert_rate` precise."""
    return max(_TARGET_ALERT_COUNT / (spec.alert_rate or 1.0), _MIN_TARGET_COUNT)
