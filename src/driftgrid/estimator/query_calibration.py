"""A `Clusterer`'s reference for p-values. Queries advance it, so learning never scores a row."""

import msgspec

from driftgrid.analysis.calibration import Calibration, start_calibration
from driftgrid.analysis.outlier_scores import OutlierModel, OutlierScorer
from driftgrid.analysis.sample_scores import measure_model_size, score_sample
from driftgrid.estimator.online_model import OnlineModel
from driftgrid.grid.weighted_sample import get_sample

# An older model says too little about the rows that followed it.
_MAX_AGE_HALF_LIVES = 8.0


class QueryCalibration(msgspec.Struct):
    """As of the latest query."""

    calibration: Calibration
    model: OutlierModel
    columns: list[str]
    row_count: int


def advance_calibration(
    previous: QueryCalibration | None, model: OnlineModel, outlier_model: OutlierModel
) -> QueryCalibration:
    """Add the scores that the `previous` query's model gives to the rows learned since."""
    spec, summary = model.spec, model.get_summary()
    if previous is not None and previous.row_count == model.row_count:
        return previous
    sample, roles = get_sample(spec, summary, model.sample_capacity), spec.roles
    size = measure_model_size(sample)
    if (
        previous is None
        or previous.columns != roles.columns
        or previous.calibration.needs_restart(size)
        or not 0 <= summary.time - previous.calibration.time <= _MAX_AGE_HALF_LIVES * spec.half_life
    ):
        histogram = score_sample(OutlierScorer(roles, outlier_model), sample, is_learned=True)
        calibration = start_calibration(histogram, model.min_time, summary.time, size)
    else:
        calibration, scorer = previous.calibration, OutlierScorer(roles, previous.model)
        histogram = score_sample(scorer, sample, is_learned=False, since=calibration.time)
        calibration.add_scores(spec, histogram, summary.time, size)
    return QueryCalibration(calibration, outlier_model, roles.columns, model.row_count)
