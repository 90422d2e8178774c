"""Prediction for in-memory rows, with a warning about the invalid ones."""

import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from driftgrid.config.spec import Roles
from driftgrid.features.rows import Rows
from driftgrid.formats.batch import to_batch
from driftgrid.pipeline.table_columns import select_columns
from driftgrid.pipeline.validation import RowValidator

_PACKAGE_DIRECTORY = f"{Path(__file__).parents[1]}/"


class RejectedRowsWarning(UserWarning):
    """Some rows were rejected. The message names each column and cause."""


def warn_rejected_rows(rejected: pa.Table, consequence: str) -> None:
    if len(rejected):
        reasons = Counter(rejected["reason"].to_pylist())
        summary = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(5))
        message = f"Rows {consequence}: {summary}."
        warnings.warn(message, RejectedRowsWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))


def predict_rows[Value: (np.int64, np.float64)](
    table: pa.Table, roles: Roles, predict: Callable[[Rows], NDArray[Value]], fill_value: float
) -> NDArray[Value]:
    """Return the result of `predict` for each valid row, and `fill_value` for each other row."""
    validator = RowValidator.for_labeling(roles)
    rows, batch = validator.validate_batch(
        to_batch(select_columns(table, validator.columns, roles.optional))
    )
    predictions = predict(rows)
    if rows.size == len(table):
        return predictions
    warn_rejected_rows(batch.rejected, "were not labelled")
    results = np.full(len(table), fill_value, dtype=predictions.dtype)
    results[batch.rows] = predictions
    return results
