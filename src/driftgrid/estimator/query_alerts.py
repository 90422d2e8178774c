"""The p-values and the alerts of the rows with which a `Clusterer` is queried."""

import numpy as np
import pyarrow as pa

from driftgrid.arrays import Floats
from driftgrid.errors import ConfigurationError
from driftgrid.estimator.estimator_state import EstimatorState
from driftgrid.estimator.query_calibration import advance_calibration
from driftgrid.pipeline.alerts import explain_outliers
from driftgrid.pipeline.table_columns import restore_column_names, select_columns
from driftgrid.pipeline.validation import RowValidator
from driftgrid.storage.tables import ALERTS_SCHEMA


def compute_p_values(state: EstimatorState, scores: Floats) -> Floats:
    """A score of NaN gives NaN."""
    p_values, is_scored = np.full(len(scores), np.nan), ~np.isnan(scores)
    model = state.get_model()
    if model is not None and (outlier_model := model.get_scorer().model) is not None:
        state.calibration = advance_calibration(state.calibration, model, outlier_model)
        reference = state.calibration.calibration.reference
        p_values[is_scored] = reference.compute_p_values(scores[is_scored])
    return p_values


def select_alerts(state: EstimatorState, table: pa.Table, scores: Floats) -> pa.Table:
    """`scores` are those of the rows of `table`."""
    if state.options.alert_rate is None:
        raise ConfigurationError("find_alerts needs alert_rate, such as alert_rate=0.001.")
    if (model := state.get_model()) is None:
        return ALERTS_SCHEMA.empty_table()
    spec, p_values = model.spec, compute_p_values(state, scores)
    indices = np.flatnonzero(p_values <= state.options.alert_rate)
    validator = RowValidator.for_labeling(spec.roles)
    kept_names = [*([spec.time] if spec.time else []), *spec.keep]
    table = restore_column_names(table.take(indices), kept_names)
    kept_names = [name for name in kept_names if name in table.column_names]
    names = [*dict.fromkeys([*validator.columns, *kept_names])]
    records = select_columns(table, names, spec.roles.optional)
    rows = validator.convert_rows(records, indices)[0]
    columns = pa.table([indices, scores[indices], p_values[indices]], ALERTS_SCHEMA.names[:3])
    return explain_outliers(columns, spec.roles, model.get_scorer(), rows, records, kept_names)
