"""A batch's missing values and rejection reasons, from which a run's health is derived."""

import numpy as np
import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.features.categories import MISSING
from driftgrid.pipeline.validation import ValidatedBatch


def count_missing_values(validated: ValidatedBatch, spec: Spec) -> dict[str, int]:
    """Count by column, over the accepted rows. A clustered column with none is omitted."""
    (rows, batch), roles = validated, spec.roles
    error_columns = [name for name in roles.error.values() if isinstance(name, str)]
    counts = {name: batch.table[name].null_count for name in (*spec.keep, *error_columns)}
    is_missing = np.isnan(rows.numbers[: len(roles.scalars)])
    masks = [*zip(roles.scalars, is_missing, strict=True)] if is_missing.any() else []
    for feature in roles.features if roles.vectors else ():
        if feature.kind == "vector":
            masks.append((feature.name, np.isnan(rows.numbers[feature.numbers.start])))
    if MISSING in rows.names:
        masks += zip(roles.categorical, rows.categories == MISSING, strict=True)
    return counts | {name: count for name, mask in masks if (count := int(np.count_nonzero(mask)))}


def count_rejection_reasons(rejected: pa.Table) -> dict[str, int]:
    if not len(rejected):
        return {}
    value_counts = rejected["reason"].value_counts().to_pylist()
    return {entry["values"]: entry["counts"] for entry in value_counts}
