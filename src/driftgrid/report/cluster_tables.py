"""The tables that describe clusters, as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from driftgrid.config.spec import Spec
from driftgrid.pipeline.examples import EXAMPLE_COLUMNS
from driftgrid.report.formatting import (
    TableValue,
    TextTable,
    format_number,
    format_percentage,
    format_row_time,
    truncate_text,
)
from driftgrid.report.group_formatter import GroupFormatter
from driftgrid.report.value_formatter import ValueFormatter
from driftgrid.storage.tables import get_kept_column_name

CLUSTER_HEADINGS = ["Cluster", "Weight", "Share", "Description"]
# Up to this many clustered columns fit in a table's row.
MAX_DISPLAYED_COLUMNS = 4
MAX_DETAIL_COLUMNS = 12  # in the profile of one cluster
MAX_KEPT_COLUMNS = 8
_MAX_EXAMPLE_COLUMNS = 6  # of the clustered ones
_MAX_DESCRIPTION_LENGTH = 240
# The number of columns that describe a cluster without a distinctive one.
_FALLBACK_COLUMN_COUNT = 3


def list_center_columns(spec: Spec) -> list[str]:
    """The clustered columns, but no vector if a kept column can say more than its elements."""
    return [name for name in spec.roles.columns if not spec.keep or name not in spec.roles.vectors]


class ClusterTables:
    """Formats `clusters`, whose plan is `spec`. In each method, `index` is a row of `clusters`."""

    def __init__(self, spec: Spec, clusters: pa.Table, examples: pa.Table | None = None) -> None:
        self._spec, self._names, self._examples = spec, spec.roles.columns, examples
        self._formatter = GroupFormatter(spec, clusters)
        self._value_formatter = ValueFormatter(spec)
        names = {"id", "weight", "share", "distinctive", "description"}
        self._profiles = clusters["profile"] if "profile" in clusters.column_names else None
        self._clusters = clusters.select([*names & {*clusters.column_names}]).to_pylist()

    def build_summary_table(self, center_names: Sequence[str] = ()) -> TextTable:
        """Return a row per cluster, which starts with its id and ends with its description.

        Each of `center_names` adds a column with the center and the extent.
        """
        rows: list[list[TableValue]] = [
            [
                str(cluster["id"]),
                format_number(cluster["weight"]),
                format_percentage(cluster["share"]),
                *(self._format_center_and_extent(name, index) for name in center_names),
                self._describe_cluster(index),
            ]
            for index, cluster in enumerate(self._clusters)
        ]
        return TextTable([*CLUSTER_HEADINGS[:-1], *center_names, CLUSTER_HEADINGS[-1]], rows)

    def build_value_table(self, index: int, max_count: int | None = None) -> TextTable:
        """Return a row for up to `max_count` kept columns, and as many clustered ones."""
        rows: list[list[TableValue]] = [
            [name, summary]
            for name, summary in self._read_profile(index, max_count).items()
            if summary
        ]
        for name in self._select_columns(list_center_columns(self._spec), [index], max_count):
            center, extent = self._format_center_and_extent(name, index)
            rows.append([name, f"{center} ({extent})" if extent else center])
        return TextTable(["Column", "Typical values"], rows)

    def build_profile_table(self) -> TextTable:
        """Return a row per cluster, with a summary of each kept column."""
        rows: list[list[TableValue]] = [
            [str(cluster["id"]), *self._read_profile(index, MAX_KEPT_COLUMNS).values()]
            for index, cluster in enumerate(self._clusters)
        ]
        headings = ["Cluster", *self._spec.keep[:MAX_KEPT_COLUMNS]]
        return TextTable(headings, rows).drop_empty_columns()

    def build_example_table(
        self, index: int, column_names: Sequence[str] | None = None
    ) -> TextTable:
        """Return the example rows in `column_names`: by default, the kept and distinctive ones."""
        if column_names is None:
            column_names = self.select_example_columns([index])
        rows: list[list[TableValue]] = [
            [
                *(
                    self._value_formatter.format_field(
                        name, example.get(get_kept_column_name(name, EXAMPLE_COLUMNS))
                    )
                    for name in column_names
                ),
                format_row_time(self._spec, example["row_time"]),
                "" if example["row"] is None else str(example["row"]),
            ]
            for example in self._read_examples(self._clusters[index]["id"])
        ]
        return TextTable([*column_names, "Time", "Row"], rows)

    def select_example_columns(self, indices: Sequence[int]) -> list[str]:
        """Return the kept columns, and those that most often distinguish these clusters."""
        names = [name for name in self._names if name not in self._spec.roles.vectors]
        return [
            *self._spec.keep[:MAX_KEPT_COLUMNS],
            *self._select_columns(names, indices, _MAX_EXAMPLE_COLUMNS),
        ]

    def _read_examples(self, cluster_id: int) -> list[dict[str, Any]]:
        if self._examples is None:
            return []
        indices = np.flatnonzero(self._examples["cluster"].to_numpy() == cluster_id)
        return list(self._examples.take(indices).to_pylist())

    def _read_profile(self, index: int, max_count: int | None) -> dict[str, str]:
        """A summary is empty if no row of the cluster was sampled, or if 0.1.0 stored it."""
        profile = (self._profiles is not None and self._profiles[index].as_py()) or {}
        summaries = {name: field["summary"] for name, field in profile.items() if field}
        return {name: summaries.get(name, "") for name in self._spec.keep[:max_count]}

    def _format_center_and_extent(self, name: str, index: int) -> tuple[str, str]:
        formatter = self._formatter
        return formatter.format_center(name, index), formatter.format_extent(name, index)

    def _select_columns(
        self, names: list[str], indices: Sequence[int], max_count: int | None
    ) -> list[str]:
        """If some `names` must be omitted, prefer those that distinguish these clusters."""
        if max_count is None or len(names) <= max_count:
            return names
        phrases = [f"{text} " for index in indices for text in self._clusters[index]["distinctive"]]
        geo_columns = self._spec.roles.geo or ()

        def rank_column(name: str) -> tuple[bool, int]:
            return name in geo_columns, sum(text.startswith(f"{name} ") for text in phrases)

        return sorted(names, key=rank_column, reverse=True)[:max_count]

    def _describe_cluster(self, index: int) -> str:
        cluster: Mapping[str, Any] = self._clusters[index]
        if description := cluster.get("description"):
            return truncate_text(description, _MAX_DESCRIPTION_LENGTH)
        # The clusters that 0.1.0 stored have no description.
        phrases = [self._formatter.format_phrase(text, index) for text in cluster["distinctive"]]
        return "; ".join(phrases) or self._formatter.format_centers(
            self._names[:_FALLBACK_COLUMN_COUNT], index
        )
