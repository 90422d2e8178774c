"""The table of a snapshot's example rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.analysis.cluster_sample import ClusterSample
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.config.spec import Spec
from driftgrid.features.categories import MISSING
from driftgrid.features.rows import Rows
from driftgrid.storage.tables import build_time_column

EXAMPLE_COLUMNS = ("time", "cluster", "rank", "row", "row_time")


def build_example_table(
    spec: Spec, snapshot: Snapshot, sample: ClusterSample | None = None
) -> pa.Table:
    """Return the examples of each cluster, heaviest first. `sample` is that of `snapshot`."""
    sample = sample or ClusterSample(spec, snapshot)
    (entries, _, groups), (indices, ranks) = sample.labeled, sample.examples
    is_clustered = snapshot.clustering.labels != NOISE
    cell_groups = sample.ids.searchsorted(snapshot.clustering.labels[is_clustered])
    weights = np.bincount(cell_groups, snapshot.summary.weights[is_clustered])
    order = np.argsort(-weights[groups[indices]], kind="stable")
    indices = indices[order]
    rows, row_numbers = entries.rows.take(indices), entries.row_numbers[indices]
    columns = {
        "cluster": sample.ids[groups[indices]],
        "rank": ranks[order],
        "row": pa.array(row_numbers, mask=row_numbers < 0),
        "row_time": build_time_column(spec, rows.times),
    }
    inputs = _decode_rows(spec, rows)
    inputs |= {name: sample.get_kept_column(name).take(indices) for name in spec.keep}
    for name, values in inputs.items():
        output_name = name
        while output_name in EXAMPLE_COLUMNS or (output_name != name and output_name in inputs):
            output_name += "_input"
        columns[output_name] = values
    return pa.table(columns)


def _decode_rows(spec: Spec, rows: Rows) -> dict[str, Any]:
    """Return the scalar and categorical columns. A missing value is null."""
    roles, columns = spec.roles, {}
    for name, values in zip(roles.scalars, rows.numbers, strict=False):
        column = pa.array(values + 0.0, from_pandas=True)
        levels = roles.ordinal.get(name)
        columns[name] = pa.array(levels).take(column.cast(pa.int64())) if levels else column
    for name, keys in zip(roles.categorical, rows.categories.tolist(), strict=True):
        texts = [None if key == MISSING else rows.names.get(key) for key in keys]
        columns[name] = pa.array(texts, pa.string())
    return columns
