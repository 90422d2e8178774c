"""Formatting of the center and the extent of clusters and outlier groups."""

from typing import Any

import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.report.formatting import format_vector, truncate_text
from driftgrid.report.value_formatter import ValueFormatter


class GroupFormatter:
    """Formats the struct columns of `groups`, a table of clusters or of outlier groups.

    In each method, `name` is an input column and `index` is a row of `groups`. A struct field is
    converted to Python values only on first use.
    """

    def __init__(self, spec: Spec, groups: pa.Table) -> None:
        self._spec, self._groups = spec, groups
        self._value_formatter = ValueFormatter(spec)
        self._has_extents = "low" in groups.column_names
        self._field_cache: dict[tuple[str, str], list[Any]] = {}

    def format_center(self, name: str, index: int) -> str:
        """Format the mean of a numeric column, or the mode of a categorical one."""
        if name in self._spec.roles.categorical:
            return truncate_text(self._get_field("categories", name, index)["value"])
        if name in self._spec.roles.vectors:
            return format_vector(self._get_field("centre", name, index))
        return self._format_statistic("centre", name, index)

    def format_centers(self, names: list[str], index: int) -> str:
        return ", ".join(f"{name}={self.format_center(name, index)}" for name in names)

    def format_extent(self, name: str, index: int) -> str:
        """Format the range of a numeric column, or the frequency of a categorical one's mode."""
        if name in self._spec.roles.categorical:
            return f"in {self._get_field('categories', name, index)['share']:.0%} of rows"
        if name in self._spec.roles.vectors:
            return ""
        low, high = (self._format_statistic(bound, name, index) for bound in ("low", "high"))
        return "" if low == high else f"{low} to {high}"

    def format_phrase(self, phrase: str, index: int) -> str:
        """Format a phrase of the `distinctive` column with the value that it refers to."""
        name, _, direction = phrase.rpartition(" ")
        if direction in ("high", "low") and name in self._spec.roles.numeric:
            return f"{phrase} (about {self.format_center(name, index)})"
        if phrase == "location" and (geo := self._spec.roles.geo):
            return "near " + ", ".join(self.format_center(name, index) for name in geo)
        if phrase in self._spec.roles.vectors:
            return f"{phrase} near {self.format_center(phrase, index)}"
        return truncate_text(phrase)

    def _format_statistic(self, statistic: str, name: str, index: int) -> str:
        if self._has_extents:
            extent = abs(self._get_field("high", name, index) - self._get_field("low", name, index))
        else:
            extent = 0.0
        value = self._get_field(statistic, name, index)
        return self._value_formatter.format_statistic(name, value, extent)

    def _get_field(self, struct_column: str, name: str, index: int) -> Any:
        key = struct_column, name
        if key not in self._field_cache:
            field = self._groups[struct_column].combine_chunks().field(name)
            self._field_cache[key] = field.to_pylist()
        return self._field_cache[key][index]
