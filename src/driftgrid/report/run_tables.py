"""The tables of a run's rejected rows and of its settings, as plain text."""

import math
from collections import Counter
from typing import Any

import numpy as np

from driftgrid.config.spec import Spec
from driftgrid.formats.input_format import InputFormat
from driftgrid.report.formatting import (
    TableValue,
    TextTable,
    format_count,
    format_number,
    truncate_text,
)
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.spec_file import spec_to_settings
from driftgrid.storage.table_files import TableFile, iterate_row_groups, query_table

_MAX_REASON_COUNT = 50
_MAX_RECORD_LENGTH = 200
_MAX_SETTING_LENGTH = 600
_LEADING_KEYS = ("source", "columns", "geo", "time", "half_life", "every", "method", "cell_size")


def build_rejected_table(directory: RunDirectory) -> TextTable:
    counts, examples = query_table(directory, "rejected", _count_reasons)
    rows: list[list[TableValue]] = [
        [truncate_text(reason, _MAX_RECORD_LENGTH), f"{count:,}", *examples[reason]]
        for reason, count in counts.most_common(_MAX_REASON_COUNT)
    ]
    if other_counts := sorted(counts.values(), reverse=True)[_MAX_REASON_COUNT:]:
        label = format_count(len(other_counts), "other reason")
        rows.append([label, f"{sum(other_counts):,}", "", ""])
    return TextTable(["Reason", "Rows", "First row", "Its text"], rows)


def build_settings_table(spec: Spec) -> TextTable:
    """List the non-default settings. Connection settings are omitted, since reports get shared."""
    included_keys = {"method", *spec.model_dump(exclude_defaults=True)}
    included_keys -= {"grid", "later_grids", "kafka", "flink", "time_kind"}
    settings = {key: value for key, value in spec_to_settings(spec).items() if key in included_keys}
    input_format = InputFormat(**spec.input)
    settings["input"] = (
        input_format.model_dump(exclude_defaults=True, exclude={"columns", "types"}) or []
    )
    settings["cell_size"] = _format_cell_sizes(spec)
    keys = dict.fromkeys(key for key in (*_LEADING_KEYS, *settings) if settings.get(key, []) != [])
    rows: list[list[TableValue]] = [
        [key, truncate_text(_format_setting(settings[key]), _MAX_SETTING_LENGTH)] for key in keys
    ]
    return TextTable(["Setting", "Value"], rows)


def _count_reasons(files: list[TableFile]) -> tuple[Counter[str], dict[str, list[str]]]:
    """Also return each reason's first row. The rows may not fit in memory all at once."""
    counts: Counter[str] = Counter()
    examples: dict[str, list[str]] = {}
    for group in iterate_row_groups(files):
        reasons = group.read_rows(["reason"])["reason"].combine_chunks().dictionary_encode()
        _, starts, sizes = np.unique(reasons.indices, return_index=True, return_counts=True)
        names = reasons.dictionary.to_pylist()
        counts.update(dict(zip(names, sizes.tolist(), strict=True)))
        if any(name not in examples for name in names):
            for row in group.read_rows().take(starts).to_pylist():
                record = truncate_text(row["record"], _MAX_RECORD_LENGTH)
                examples.setdefault(row["reason"], [f"{row['row']:,}", record])
    return counts, examples


def _format_cell_sizes(spec: Spec) -> list[str]:
    sizes = []
    for feature in spec.roles.features:
        axis = spec.grid.axes[feature.axes.start]
        size = format_number(axis.width) + " (log scale)" * math.isfinite(axis.knee)
        sizes.append(f"{size} m" if feature.kind == "geo" else f"{feature.name} {size}")
    return sizes


def _format_setting(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_format_setting(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value == math.inf:
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
