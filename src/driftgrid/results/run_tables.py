"""The members of `Run` that return a table of the run directory."""

from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from driftgrid.analysis.cell_sample import sample_cells
from driftgrid.analysis.descriptions import complete_clusters, describe_clusters
from driftgrid.analysis.snapshot import Snapshot
from driftgrid.grid.summary import ShardSummary, merge_shard_summaries
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.examples import build_example_table
from driftgrid.results.alerts import count_alerts, read_latest_alerts
from driftgrid.state.gather import Gather
from driftgrid.storage.commit_log import CommittedView
from driftgrid.storage.spec_file import load_spec
from driftgrid.storage.table_queries import read_last_rows, read_table
from driftgrid.storage.tables import (
    ALERTS_SCHEMA,
    EVENTS_SCHEMA,
    LABELS_SCHEMA,
    PLANS_SCHEMA,
    REJECTED_SCHEMA,
    SNAPSHOTS_SCHEMA,
    add_time_column,
)


class RunTables:
    def __init__(self, directory: str | Path) -> None:
        self.directory = CommittedView(directory)
        self.spec = load_spec(self.directory)

    @property
    def snapshots(self) -> pa.Table:
        """The counters of every snapshot.

        Returns
        -------
        pyarrow.Table
            One row per snapshot, in time order, with the columns:

            - `time`
            - `rows`, `rejected`: the numbers of rows accepted and rejected so far
            - `cells`, `clusters`: the numbers of cells and clusters
            - `level`: the coarsening level; cells are `2**level` times as wide as planned
        """
        return self._read_table("snapshots", lambda: SNAPSHOTS_SCHEMA)

    @property
    def clusters(self) -> pa.Table:
        """The clusters of every snapshot.

        Returns
        -------
        pyarrow.Table
            One row per snapshot and cluster, in time order and then heaviest first, with the
            columns:

            - `time`
            - `id`: the cluster id, which is stable across snapshots and never reused
            - `weight`: the decayed row count
            - `share`: `weight` as a fraction of the snapshot's total, which includes noise
            - `cells`: the number of cells
            - `centre`: a struct with the mean of each numeric column, in that column's unit,
              and a list for each vector column
            - `low`, `high`: structs with the extent of each numeric column, which excludes 2.5%
              of the weight at each end; `low` is the greater across the end of a period
            - `categories`: a struct with the most frequent `value` of each categorical column,
              and its `share`
            - `distinctive`: up to three phrases such as "bytes high", for the columns that differ
              most from the rest of the data
            - `description`: one line of text that no other cluster of the snapshot has
            - `profile`: a struct with statistics of each kept column, from a sample of the rows

            A struct column is null if the run has no columns of its kind. The last two are null in
            the rows that 0.1.0 wrote.
        """
        return complete_clusters(self._read_table("clusters", self._get_clusters_schema))

    @property
    def examples(self) -> pa.Table:
        """Up to five typical and distinct rows of each cluster of every snapshot.

        Returns
        -------
        pyarrow.Table
            One row per example, in the order of `clusters` and then by rank, with the columns:

            - `time`
            - `cluster`: the cluster id
            - `rank`: 0 for the most typical row
            - `row`: the index of the row in the input, from 0; null for a Kafka source
            - `row_time`: the row's own time
            - each clustered column but vectors, and each column named in `--keep`, with the suffix
              `_input` if its name is one of these
        """
        return self._read_table("examples", self._get_examples_schema)

    @property
    def events(self) -> pa.Table:
        """The changes in the set of clusters between consecutive snapshots.

        Returns
        -------
        pyarrow.Table
            One row per event, in time order, with the columns:

            - `time`
            - `kind`: "born", "merged", "split" or "faded"
            - `id`: the cluster that was born, survived the merge, was split or faded
            - `related`: the ids that a merge ended or a split created, and otherwise empty
            - `weight`: the decayed weight of the rows whose cluster changed
            - `significance`: the evidence that the stream changed, in standard deviations

            The last two are null where they are unknown, as in the events that 0.1.0 wrote.
        """
        return self._complete_table(read_table(self.directory, "events"), EVENTS_SCHEMA)

    @property
    def cells(self) -> pa.Table:
        """A sample of up to 4,000 cells of every snapshot, for plotting.

        Returns
        -------
        pyarrow.Table
            One row per snapshot and sampled cell, with the columns:

            - `time`
            - `cluster`: the cluster id, or -1 for noise
            - `weight`: the decayed row count
            - `position`: a struct with the centroid in each numeric column, in that column's unit
            - `categories`: a struct with the value of each categorical column

            A struct column is null if the run has no columns of its kind.
        """
        return self._read_table(
            "cells", lambda: sample_cells(self.spec, self._create_empty_snapshot()).schema
        )

    @property
    def labels(self) -> pa.Table:
        """The cluster and the outlier score of every accepted row, if the run writes labels.

        Returns
        -------
        pyarrow.Table
            One row per labeled input row, sorted by `row`, with the columns:

            - `time`: that of the snapshot that labeled the row
            - `row`: the index of the row in the input, from 0
            - `cluster`: the cluster id, or -1 for noise
            - `outlier_score`: by the last snapshot before the row's time, and null if that is empty
            - `outlier_p_value`: the fraction of recent rows that scored at least as high; null in
              the labels that 0.1.0 wrote
            - each column named in `--keep`, with the suffix `_input` if its name is one of these
            - `kafka_partition`, `kafka_offset`: for a Kafka source
        """
        labels = read_table(self.directory, "labels")
        return _sort_by_row(self._complete_table(labels, LABELS_SCHEMA))

    @property
    def alerts(self) -> pa.Table:
        """The rows whose `outlier_p_value` is at most the run's `alert_rate`.

        Returns
        -------
        pyarrow.Table
            One row per alert, sorted by `row`, with the columns:

            - `time`: the row's own
            - `row`, `outlier_score`, `outlier_p_value`: as in `labels`
            - `columns`: the input columns that contribute most to the score
            - `reasons`: for each of those, its `column`, its `actual` and `usual` value as text,
              and its `share` of the score
            - `record`: the values of the clustered columns except vectors, as JSON text
            - each column named in `--keep`, with the suffix `_input` if its name is one of these,
              `cluster` or `row_time`
            - `kafka_partition`, `kafka_offset`: for a Kafka source
        """
        return _sort_by_row(self._read_table("alerts", lambda: ALERTS_SCHEMA))

    def read_latest_alerts(self, count: int) -> pa.Table:
        """Return the alerts with the latest times, without reading all others.

        Parameters
        ----------
        count : int
            The maximum number of rows.

        Returns
        -------
        pyarrow.Table
            The rows in time order, with the columns of `alerts`.
        """
        return self._complete_table(read_latest_alerts(self.directory, count), ALERTS_SCHEMA)

    def count_alerts(self) -> pa.Table:
        """Count the alerts in each interval between snapshots.

        Returns
        -------
        pyarrow.Table
            One row per interval that has an alert, in time order, with the columns:

            - `time`: the end of the interval
            - `alerts`: their number
        """
        return count_alerts(self.spec, self.directory)

    @property
    def rejected(self) -> pa.Table:
        """The input rows that were not clustered.

        Returns
        -------
        pyarrow.Table
            One row per rejected row, with the columns:

            - `row`: the index of the row in the input, from 0
            - `reason`: the cause of the rejection
            - `record`: the row as text
        """
        rejected = read_table(self.directory, "rejected")
        return REJECTED_SCHEMA.empty_table() if rejected is None else _sort_by_row(rejected)

    @property
    def plans(self) -> pa.Table:
        """Each time that the run was planned again, because the stream's scale or columns changed.

        Returns
        -------
        pyarrow.Table
            One row per new plan, in time order, with the columns:

            - `time`: that of the first snapshot with the plan
            - `reason`: such as "the scale of 'x' shrank"
            - `columns`: the clustered columns
            - `cell_size`: a map from each numeric column to the width of a cell
            - `settings`: the keys that differ from `spec`, as JSON text
        """
        return self._read_table("plans", lambda: PLANS_SCHEMA)

    def read_latest_events(self, count: int) -> pa.Table:
        """Return the last rows of `events`, without reading the others.

        Parameters
        ----------
        count : int
            The maximum number of rows.

        Returns
        -------
        pyarrow.Table
            The rows in time order, with the columns of `events`.
        """
        return self._complete_table(read_last_rows(self.directory, "events", count), EVENTS_SCHEMA)

    def _read_table(self, table_name: str, get_schema: Callable[[], pa.Schema]) -> pa.Table:
        """`get_schema` gives the columns after `time`, and is called only if there is no file."""
        table = read_table(self.directory, table_name)
        return self._create_empty_table(get_schema()) if table is None else table

    def _create_empty_table(self, schema: pa.Schema) -> pa.Table:
        return add_time_column(self.spec, 0.0, schema.empty_table())

    def _get_clusters_schema(self) -> pa.Schema:
        return describe_clusters(self.spec, self._create_empty_snapshot()).schema

    def _get_examples_schema(self) -> pa.Schema:
        return build_example_table(self.spec, self._create_empty_snapshot()).schema

    def _complete_table(self, table: pa.Table | None, schema: pa.Schema) -> pa.Table:
        """Add the columns of `schema` that version 1 lacks."""
        tables = [self._create_empty_table(schema), *([] if table is None else [table])]
        return pa.concat_tables(tables, promote_options="default")

    def _create_empty_snapshot(self) -> Snapshot:
        empty_shard = ShardSummary(create_method(self.spec).create_empty_cells(), 0, {})
        return Gather(self.spec).cluster_on_request(merge_shard_summaries([empty_shard], 0.0))


def _sort_by_row(table: pa.Table) -> pa.Table:
    row_numbers = table["row"].to_numpy()
    return table.sort_by("row") if (row_numbers[1:] < row_numbers[:-1]).any() else table
