"""Formatting of the values of input columns, with as many digits as the grid resolves."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from driftgrid.config.spec import Spec
from driftgrid.report.formatting import format_measurement, format_vector, truncate_text

_METERS_PER_DEGREE = 111_000
_MAX_KEPT_TEXT_LENGTH = 200


def _format_kept_number(value: float) -> str:
    """A fraction of single precision gets its own shortest digits: 0.1, not 0.100000001490116."""
    if math.isfinite(value) and value % 1 and float(single := np.float32(value)) == value:
        return str(single)
    return f"{value:.15g}"


class ValueFormatter:
    """In each method, `name` is an input column."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._geo_columns = spec.roles.geo or ()
        self._cell_widths = {
            name: spec.grid.axes[feature.axes.start].width
            / (_METERS_PER_DEGREE if feature.kind == "geo" else 1)
            for feature in spec.roles.features
            for name in feature.columns
        }

    def format_statistic(self, name: str, value: float, extent: float = 0.0) -> str:
        """Format a mean or a bound of a group whose values span `extent`."""
        if levels := self._spec.ordinal.get(name):
            rank = round(value) % len(levels) if name in self._spec.cyclic else round(value)
            return truncate_text(levels[min(max(rank, 0), len(levels) - 1)])
        cell_width = self._cell_widths[name]
        # The grid transform and its inverse turn a zero into a small rounding error.
        value *= abs(value) > 1e-4 * cell_width
        if name in self._geo_columns:
            return f"{value + 0.0:.{max(math.ceil(-math.log10(cell_width / 3)), 2)}f}"
        return format_measurement(value, min(max(extent, cell_width), 10 * cell_width))

    def format_field(self, name: str, value: Any) -> str:
        """Format the value of one row, in a clustered or a kept column."""
        if isinstance(value, list) and all(isinstance(v, int | float | None) for v in value):
            return format_vector(value)
        if isinstance(value, float) and name in self._cell_widths:
            return format_measurement(value, min(abs(value) / 1000, self._cell_widths[name]))
        text = _format_kept_number(value) if isinstance(value, float) else str(value)
        return truncate_text(None if value is None else text, _MAX_KEPT_TEXT_LENGTH)

    def format_fields(self, record: Mapping[str, Any], names: Iterable[str]) -> str:
        return ", ".join(f"{name}={self.format_field(name, record.get(name))}" for name in names)
