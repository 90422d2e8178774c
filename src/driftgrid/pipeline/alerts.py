"""The table that says why rows are outliers, as `alerts` and `outliers` hold it."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from driftgrid.analysis.outlier_reasons import tabulate_reasons
from driftgrid.analysis.outlier_scores import OutlierScorer
from driftgrid.config.spec import Roles
from driftgrid.features.rows import Rows
from driftgrid.formats.casting.dictionaries import decode_dictionary
from driftgrid.storage.tables import OUTLIERS_SCHEMA, get_kept_column_name, to_json_lines

_RESERVED_NAMES = ("time", "row_time", *OUTLIERS_SCHEMA.names)


def explain_outliers(
    scores: pa.Table,
    roles: Roles,
    scorer: OutlierScorer,
    rows: Rows,
    records: pa.Table,
    kept_names: Sequence[str],
    *,
    is_learned: bool = False,
) -> pa.Table:
    """Append the reasons, the record and the kept columns to `scores`, which has one row each."""
    reasons = tabulate_reasons(roles, rows, scorer.explain_rows(rows, is_learned=is_learned))
    values = records.select([*roles.scalars, *roles.categorical])
    texts = to_json_lines(values) if values.num_columns else ["{}"] * rows.size
    columns = [*scores.columns, *reasons.columns, pa.array(texts, pa.string())]
    table = pa.table(columns, [*scores.column_names, *reasons.column_names, "record"])
    return append_kept_columns(table, records, kept_names, _RESERVED_NAMES)


def append_kept_columns(
    table: pa.Table, records: pa.Table, names: Sequence[str], reserved_names: Collection[str]
) -> pa.Table:
    for name in dict.fromkeys(names):
        if name in records.column_names:
            kept_name = get_kept_column_name(name, reserved_names)
            while kept_name != name and kept_name in names:
                kept_name += "_input"
            table = table.append_column(kept_name, decode_dictionary(records[name]))
    return table
