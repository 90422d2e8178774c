"""`Run`: the public interface for reading a run directory."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftgrid.analysis.descriptions import complete_clusters, describe_clusters
from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.outlier_groups import find_outlier_groups
from driftgrid.analysis.outlier_scores import OutlierScorer, fit_outlier_model
from driftgrid.analysis.rebinning import Rebinner
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.arrays import Floats, Ints
from driftgrid.config.spec import Spec
from driftgrid.errors import NoResultError
from driftgrid.jobs.control import request_clustering
from driftgrid.pipeline.examples import build_example_table
from driftgrid.planning.options import validate_offline_settings
from driftgrid.results.history import SnapshotHistory, WindowClustering
from driftgrid.results.prediction import apply_predictor
from driftgrid.results.run_tables import RunTables
from driftgrid.storage.snapshot_file import StoredSnapshot, read_snapshot
from driftgrid.storage.table_queries import read_top_outliers
from driftgrid.storage.tables import (
    OUTLIERS_SCHEMA,
    add_time_column,
    build_time_column,
)


class Run(RunTables):
    """The output of `driftgrid run`, for a job that has finished or is still running.

    Every access reads the run directory, so it includes the snapshots published so far. A table
    with no rows yet is returned empty, and none has the rows that `retention` has deleted. The
    column `time` is the time of a snapshot: a UTC timestamp if the run's time column holds
    timestamps, and otherwise a float in that column's unit, or in rows if there is no time column.

    Parameters
    ----------
    directory : str or pathlib.Path
        The run directory, which is the job's `--out`: a local path, or a URI that `pyarrow.fs`
        supports.

    Attributes
    ----------
    directory : RunDirectory
        The run directory. `directory.location` is its absolute path or URI.
    spec : Spec
        The settings with which the run started, including those that planning selected.

    Raises
    ------
    DriftgridError
        If `directory` cannot be opened, has no valid `spec.toml`, or was written by a later
        release in a newer format.
    """

    def __init__(self, directory: str | Path) -> None:
        super().__init__(directory)
        self._history = SnapshotHistory(self.spec, self.directory)
        self._labeler_cache: tuple[StoredSnapshot, Labeler] | None = None
        self._scorer_cache: tuple[StoredSnapshot, OutlierScorer] | None = None

    @property
    def latest(self) -> Snapshot | None:
        """The latest scheduled snapshot.

        Returns
        -------
        Snapshot or None
            All of its cells (`summary`) and their clusters (`clustering`). None before the first
            snapshot.
        """
        stored = self._history.load_recent_snapshot(0)
        return stored and stored.snapshot

    @property
    def plan(self) -> Spec:
        """The settings of the latest snapshot.

        Returns
        -------
        Spec
            `spec`, with the grid and the columns of the last of `plans`.
        """
        stored = self._history.load_recent_snapshot(0)
        return self._history.get_spec(stored.plan if stored else "")

    def at(self, time: float | str | datetime | None = None) -> pa.Table:
        """Return the clusters of the last snapshot at or before a time.

        Parameters
        ----------
        time : float, str or datetime, optional
            A timestamp such as "2025-01-01T00:30", which is UTC unless it has a time zone, or a
            number in the unit of the run's time. By default, the latest snapshot is used.

        Returns
        -------
        pyarrow.Table
            One row per cluster, heaviest first, with the columns of `clusters`. The column `time`
            is the time of the snapshot, not the argument.

        Raises
        ------
        NoResultError
            If the run has no snapshot at or before `time`, or `retention` has deleted it.
        ConfigurationError
            If `time` cannot be parsed as a time of this run.
        """
        if time is None:
            return self._build_cluster_table(self._require_latest_snapshot())
        clusters = self._history.read_rows_at("clusters", time)
        if clusters is None:
            return self._create_empty_table(self._get_clusters_schema())
        return complete_clusters(clusters)

    def read_examples_at(self, time: float | str | datetime | None = None) -> pa.Table:
        """Return the example rows of the snapshot that `at` selects, without reading the others.

        Parameters
        ----------
        time : float, str or datetime, optional
            As in `at`, which also lists the errors.

        Returns
        -------
        pyarrow.Table
            The snapshot's rows of `examples`.
        """
        if time is None:
            stored = self._require_latest_snapshot()
            spec = self._history.get_spec(stored.plan)
            examples = build_example_table(spec, stored.snapshot)
            return add_time_column(spec, stored.snapshot.summary.time, examples)
        examples = self._history.read_rows_at("examples", time)
        return (
            self._create_empty_table(self._get_examples_schema()) if examples is None else examples
        )

    def last(self, span: float | str | timedelta, **settings: Any) -> WindowClustering:
        """Cluster only the rows of the most recent time window.

        The window ends at the latest snapshot, and starts at the retained snapshot that is nearest
        to `span` before it. Rows keep their decayed weights.

        Parameters
        ----------
        span : float, str or timedelta
            The requested length of the window: a duration such as "10m", or a number in the unit
            of the run's time.
        **settings
            `detail`, `min_cluster_size`, `target_clusters` and the method's offline parameters.
            They apply to this call only.

        Returns
        -------
        WindowClustering
            The window that was used (`start`, `end`), its row count (`rows`), its `clusters`, and
            a `predict` method.

        Raises
        ------
        NoResultError
            If the run has no snapshot yet, or `retention` has deleted the start of the window.
        ConfigurationError
            If `span` is not a positive duration, or a setting is invalid or is not an offline one.
        """
        offline_settings = validate_offline_settings(self.spec.method, settings)
        return self._history.cluster_window(span, offline_settings)

    def totals(self, span: float | str | timedelta | None = None) -> pa.Table:
        """Return the count, sum and mean of each clustered numeric column, without decay.

        Each row counts once, whatever its weight. Vector columns have no totals.

        Parameters
        ----------
        span : float, str or timedelta, optional
            The requested length of the most recent time window, as in `last`. By default, the
            totals cover the run up to its latest snapshot.

        Returns
        -------
        pyarrow.Table
            One row per numeric column, with the columns:

            - `start`, `end`: the window that was used; `start` is exclusive, and null if the
              window covers the entire run
            - `rows`: the number of rows in the window
            - `column`: the name of the input column
            - `count`: the number of its values that are not missing, since it was added if it
              appeared during the run
            - `sum`, `mean`: of those values, or of their ranks for an ordinal column; `mean` is
              null if `count` is 0

        Raises
        ------
        NoResultError
            If the run has no snapshot yet, or `retention` has deleted the start of the window.
        ConfigurationError
            If `span` is not a positive duration.
        """
        return self._history.compute_totals(span)

    def request(self, timeout: float = 60.0, **settings: Any) -> pa.Table:
        """Request a clustering of the running job's current cells. The model is not modified.

        Parameters
        ----------
        timeout : float, default 60.0
            The maximum time to wait for the response, in seconds.
        **settings
            `detail`, `min_cluster_size`, `target_clusters` and the method's offline parameters.
            They apply to this request only.

        Returns
        -------
        pyarrow.Table
            One row per cluster, heaviest first, with the columns of `clusters`.

        Raises
        ------
        RunStateError
            If no job is running in the run directory.
        WaitTimeoutError
            If the job does not respond within `timeout`.
        ConfigurationError
            If a setting is invalid or is not an offline one.
        """
        offline_settings = validate_offline_settings(self.spec.method, settings)
        response_file = request_clustering(self.directory, offline_settings, timeout)
        return self._build_cluster_table(read_snapshot(self.directory, response_file))

    def predict(self, rows: Any) -> Ints:
        """Assign rows to the clusters of the latest snapshot.

        Parameters
        ----------
        rows : data frame, array or list of dict
            A pandas, Arrow or Polars frame or a list of dicts, whose columns are matched by name,
            or a NumPy array with the columns of `plan.columns` in that order.

        Returns
        -------
        numpy.ndarray of int64
            The cluster id of each row. It is -1 for noise and for an invalid row.

        Raises
        ------
        NoResultError
            If the run has no snapshot yet.
        DriftgridError
            If `rows` is not tabular, or lacks a clustered column.

        Warns
        -----
        RejectedRowsWarning
            If any row is invalid.
        """
        spec, labeler = self._get_labeler()
        return apply_predictor(spec, rows, labeler.predict_clusters, NOISE)

    def outlier_score(self, rows: Any) -> Floats:
        """Score how anomalous rows are relative to the latest snapshot.

        Parameters
        ----------
        rows : data frame, array or list of dict
            In any format that `predict` accepts.

        Returns
        -------
        numpy.ndarray of float64
            The score of each row: about 1 for a typical row, higher for an outlier, and NaN for
            an invalid row.

        Raises
        ------
        NoResultError
            If the run has no snapshot yet.
        DriftgridError
            If `rows` is not tabular, or lacks a clustered column.

        Warns
        -----
        RejectedRowsWarning
            If any row is invalid.
        """
        latest = self._require_latest_snapshot()
        spec = self._history.get_spec(latest.plan)
        if self._scorer_cache is None or self._scorer_cache[0] is not latest:
            model = fit_outlier_model(spec, latest.snapshot.summary)
            self._scorer_cache = latest, OutlierScorer(spec.roles, model)
        return apply_predictor(spec, rows, self._scorer_cache[1].score_rows, np.nan)

    def outlier_groups(self) -> pa.Table:
        """Find the small groups of cells that are far from the rest of the latest snapshot.

        Returns
        -------
        pyarrow.Table
            One row per group, by descending `factor`, with the columns:

            - `factor`: the mean outlier score
            - `weight`, `cells`, `centre`, `categories`: as in `clusters`
            - `cluster`: the id of a cluster that has cells in the group, or -1 if all are noise
            - `emerging`: whether the weight is at least 4 and has doubled since the previous
              snapshot, which suggests a new cluster
            - `columns`, `reasons`: as in `outlier_rows`, for the group's heaviest cell
            - `last_seen`: about when the group last had a row, or null if that is unknown

            The table is empty before the first snapshot.
        """
        spec, latest = self._load_latest_or_empty()
        stored = self._history.load_recent_snapshot(1)
        previous = stored and stored.snapshot
        if stored is not None and (old_spec := self._history.get_spec(stored.plan)) != spec:
            previous = Rebinner(old_spec, spec).rebin_snapshot(stored.snapshot)
        groups = find_outlier_groups(spec, latest, previous)
        times = groups["last_seen"]
        column = build_time_column(spec, times.fill_null(0).to_numpy())
        return groups.drop_columns("last_seen").append_column(
            "last_seen", pc.if_else(times.is_valid(), column, None)
        )

    def outlier_rows(self, count: int = 20) -> pa.Table:
        """Return the labeled rows with the highest outlier scores in the entire run.

        Parameters
        ----------
        count : int, default 20
            The maximum number of rows. The run stores the top 100 of each batch of labels, so rows
            after the first 100 may not be the next highest.

        Returns
        -------
        pyarrow.Table
            The rows by descending `outlier_score`, with the columns:

            - `time`, `row`, `cluster`, `outlier_score`, `outlier_p_value`: as in `labels`
            - `columns`, `reasons`, `record` and the kept columns: as in `alerts`
            - `row_time`: the row's own time

            The table is empty unless the run writes labels. The rows that 0.1.0 wrote have no
            p-value, reasons, kept columns or time of their own.
        """
        time_field = self._create_empty_table(OUTLIERS_SCHEMA).field("time")
        schema = OUTLIERS_SCHEMA.append(time_field.with_name("row_time"))
        return self._complete_table(read_top_outliers(self.directory, count), schema)

    def evaluate(self, truth: str) -> pa.Table:
        """Score the labels of each snapshot against known classes.

        Rows with a missing class are excluded. In the scores, noise counts as one cluster.

        Parameters
        ----------
        truth : str
            The column of classes. Unless the run has it in `--keep`, it is read from the input
            files, which must be unchanged.

        Returns
        -------
        pyarrow.Table
            One row per snapshot that labeled a row of known class, with the columns:

            - `time`
            - `rows`: the number of rows that were scored
            - `ari`: the adjusted Rand index
            - `nmi`: the normalized mutual information
            - `purity`: the fraction of rows that have the most frequent class of their cluster
            - `clusters`, `classes`: the numbers of distinct clusters, excluding noise, and of
              distinct classes

        Raises
        ------
        NoResultError
            If the run has no labels, or no labeled row has a value in `truth`.
        ColumnError
            If `truth` matches no input column, or several.
        DriftgridError
            If `truth` is not in `--keep` and the input cannot be read again.
        """
        from driftgrid.results.evaluation import evaluate_run

        return evaluate_run(self.spec, self.directory, truth)

    def plot(self, x: str | None = None, y: str | None = None) -> Any:
        """Plot the cells, colored by cluster, with a slider for the time.

        Parameters
        ----------
        x, y : str, optional
            The clustered columns for the horizontal and the vertical axis. If only one is set, the
            other is the first remaining column. If neither is set, the plot is a map for a run
            with `--geo`, and otherwise a projection for a run with more than two columns.

        Returns
        -------
        plotly.graph_objects.Figure
            The latest snapshot, with an animation frame for each of up to 200 snapshots.

        Raises
        ------
        NoResultError
            If no snapshot has cells.
        ColumnError
            If `x` or `y` matches no clustered column, or several.
        """
        from driftgrid.report import plot_run

        return plot_run(self, x, y)

    def __repr__(self) -> str:
        return f"Run({self.directory.location!r})"

    def _repr_html_(self) -> str:
        from driftgrid.report import render_summary_html

        return render_summary_html(*self._load_latest_or_empty())

    def _build_cluster_table(self, stored: StoredSnapshot) -> pa.Table:
        clusters = describe_clusters(self._history.get_spec(stored.plan), stored.snapshot)
        return add_time_column(self.spec, stored.snapshot.summary.time, clusters)

    def _load_latest_or_empty(self) -> tuple[Spec, Snapshot]:
        if stored := self._history.load_recent_snapshot(0):
            return self._history.get_spec(stored.plan), stored.snapshot
        return self.spec, self._create_empty_snapshot()

    def _require_latest_snapshot(self) -> StoredSnapshot:
        latest = self._history.load_recent_snapshot(0)
        if latest is None:
            raise NoResultError(
                f"{self.directory} has no snapshot yet. "
                "`driftgrid request` gets the current clusters of a running job."
            )
        return latest

    def _get_labeler(self) -> tuple[Spec, Labeler]:
        latest = self._require_latest_snapshot()
        spec = self._history.get_spec(latest.plan)
        if self._labeler_cache is None or self._labeler_cache[0] is not latest:
            self._labeler_cache = latest, Labeler(spec, latest.snapshot)
        return spec, self._labeler_cache[1]
