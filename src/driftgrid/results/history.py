"""Queries by time and by time window, answered from a run's retained snapshots."""

import math
from bisect import bisect_right
from datetime import datetime, timedelta
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from driftgrid.analysis.descriptions import describe_clusters
from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.snapshot import NOISE, Snapshot
from driftgrid.analysis.totals import Totals, subtract_totals
from driftgrid.analysis.tracking import track_clusters
from driftgrid.arrays import Ints
from driftgrid.config.quantities import parse_duration
from driftgrid.config.spec import Spec, with_offline_settings
from driftgrid.errors import ConfigurationError, NoResultError
from driftgrid.formats.casting.values import cast_to_times
from driftgrid.formats.input_format import InputFormat
from driftgrid.methods.registry import create_method
from driftgrid.pipeline.examples import build_example_table
from driftgrid.planning.schedule import get_units_per_second
from driftgrid.results.prediction import apply_predictor
from driftgrid.results.subtraction import subtract_across_plans, subtract_summaries
from driftgrid.state.plans import apply_plan, convert_totals
from driftgrid.storage.retention import get_raw_time_scale, read_expiry
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.snapshot_file import StoredSnapshot, read_snapshot, read_snapshot_time
from driftgrid.storage.table_files import TableFile, query_table, retry_after_deletion
from driftgrid.storage.table_queries import (
    count_snapshots_until,
    find_plan,
    get_snapshot_numbers,
    iterate_row_groups_backward,
    read_plans,
    read_rows_by_snapshot,
    read_snapshot_rows,
)
from driftgrid.storage.tables import build_time_column, get_snapshot_number, select_plan_fields

type Duration = float | str | timedelta

# Timestamps are clamped to this many seconds from the Unix epoch, so that a `datetime` holds them.
_MAX_EPOCH_SECONDS = 6e10


class WindowClustering(NamedTuple):
    """The clusters of the rows in a time window, as `Run.last` returns them.

    Attributes
    ----------
    start : datetime, float or None
        The exclusive start of the window, which is the time of a retained snapshot. None if the
        window covers the entire run.
    end : datetime or float
        The inclusive end of the window, which is the time of the latest snapshot.
    rows : int
        The number of rows that were accepted in the window.
    clusters : pyarrow.Table
        One row per cluster, heaviest first, with the columns of `Run.clusters` except `time`.
        A cluster has its id from the latest snapshot, or else an id that the run has not used.
    snapshot : Snapshot
        The cells of the window and their clustering.
    spec : Spec
        The settings of the run, with the grid and the columns of the latest snapshot.
    """

    start: datetime | float | None
    end: datetime | float
    rows: int
    clusters: pa.Table
    snapshot: Snapshot
    spec: Spec

    @property
    def examples(self) -> pa.Table:
        """The example rows of `clusters`, with the columns of `Run.examples` except `time`."""
        return build_example_table(self.spec, self.snapshot)

    def predict(self, rows: Any) -> Ints:
        """Assign rows to the clusters of this window.

        Parameters
        ----------
        rows : data frame, array or list of dict
            In any format that `Run.predict` accepts.

        Returns
        -------
        numpy.ndarray of int64
            The cluster id of each row. It is -1 for noise and for an invalid row.

        Raises
        ------
        DriftgridError
            If `rows` is not tabular, or lacks a clustered column.

        Warns
        -----
        RejectedRowsWarning
            If any row is invalid.
        """
        labeler = Labeler(self.spec, self.snapshot)
        return apply_predictor(self.spec, rows, labeler.predict_clusters, NOISE)


class SnapshotHistory:
    """Reads the snapshots of a run directory.

    Snapshot files hold raw times, which are floats. Tables hold published times, which are
    `datetime` values if the run has timestamps.
    """

    def __init__(self, spec: Spec, directory: RunDirectory) -> None:
        self._spec, self._directory = spec, directory
        self._has_timestamps = spec.time_kind == "timestamp"
        self._time_unit = InputFormat(**spec.input).time_unit
        self.get_spec = lru_cache(maxsize=4)(partial(apply_plan, spec))
        self._load_snapshot = lru_cache(maxsize=4)(partial(read_snapshot, directory))
        self._read_raw_time = partial(read_snapshot_time, directory)

    def load_recent_snapshot(self, offset: int) -> StoredSnapshot | None:
        """Load the snapshot that is `offset` before the latest. The last few are all retained."""

        def load_snapshot() -> StoredSnapshot | None:
            names = self._directory.list_names("history")
            return self._load_snapshot(names[-1 - offset]) if offset < len(names) else None

        return retry_after_deletion(load_snapshot)

    def read_rows_at(self, table: str, time: float | str | datetime) -> pa.Table | None:
        """Read the rows of the last snapshot at or before `time`, or None if it has none.

        A published `table` also covers the snapshots that `history/` dropped.
        """
        directory = self._directory
        if not get_snapshot_numbers(directory):
            raise NoResultError(f"{directory} has no snapshot yet.")
        number = count_snapshots_until(directory, self._parse_time(time), inclusive=True)
        times = {row["number"]: row["time"] for row in read_snapshot_rows(directory, [number])}
        rows = read_rows_by_snapshot(directory, table, times).get(number)
        # The record is read last, since it is written before anything is deleted.
        if (expiry := read_expiry(directory)) and number <= expiry.snapshot_count:
            raise self._create_expiry_error(f"The {table} at {time}", expiry.last_time)
        if not times:
            first_time = read_snapshot_rows(directory, [number + 1])[0]["time"]
            raise NoResultError(
                f"The first snapshot is at {first_time}, which is later than {time}."
            )
        if rows is None or table != "clusters":
            return rows
        spec = self.get_spec(find_plan(read_plans(directory), times[number]))
        return select_plan_fields(rows, spec.roles)

    def cluster_window(self, duration: Duration, settings: dict[str, Any]) -> WindowClustering:
        """Cluster the rows of about the last `duration`, with these offline `settings`."""
        older, newer = self._load_window_bounds(duration)
        older_summary, latest = older and older.snapshot.summary, newer.snapshot
        spec = self.get_spec(newer.plan)
        if older is None or older.plan == newer.plan:
            summary = subtract_summaries(create_method(spec), older_summary, latest.summary)
        else:
            methods = create_method(self.get_spec(older.plan)), create_method(spec)
            summary = subtract_across_plans(*methods, older.snapshot.summary, latest.summary)
        start_time = -math.inf if older_summary is None else older_summary.time
        samples = (
            s.take(np.flatnonzero(s.rows.times > start_time)) for s in latest.summary.samples
        )
        summary = summary._replace(samples=tuple(samples))
        method = create_method(with_offline_settings(spec, settings))
        clustering = method.find_clusters(summary, None)
        next_id = newer.next_id
        if next_id is None:
            next_id = query_table(self._directory, "events", _find_next_id)
        tracked = track_clusters(latest, Snapshot(summary, clustering, []), next_id)
        snapshot = Snapshot(summary, clustering._replace(labels=tracked.labels), [])
        return WindowClustering(
            start=older_summary and self._to_published_time(older_summary.time),
            end=self._to_published_time(latest.summary.time),
            rows=self._subtract_totals(older, newer).rows,
            clusters=describe_clusters(spec, snapshot),
            snapshot=snapshot,
            spec=spec,
        )

    def compute_totals(self, duration: Duration | None) -> pa.Table:
        """Aggregate each numeric column over about the last `duration`, or the entire run."""
        older, newer = self._load_window_bounds(duration)
        row_count, value_counts, sums = self._subtract_totals(older, newer)
        names = self.get_spec(newer.plan).roles.scalars
        times = [stored.snapshot.summary.time for stored in (older or newer, newer)]
        start, end = build_time_column(self._spec, np.array(times))
        return pa.table(
            {
                "start": pa.repeat(start if older else pa.scalar(None, end.type), len(names)),
                "end": pa.repeat(end, len(names)),
                "rows": np.full(len(names), row_count),
                "column": pa.array(names, pa.string()),
                "count": value_counts,
                "sum": sums,
                "mean": pa.array(sums / np.maximum(value_counts, 1), mask=value_counts == 0),
            }
        )

    def _subtract_totals(self, older: StoredSnapshot | None, newer: StoredSnapshot) -> Totals:
        if older is None:
            return subtract_totals(None, newer.totals)
        old_roles, roles = self.get_spec(older.plan).roles, self.get_spec(newer.plan).roles
        return subtract_totals(convert_totals(older.totals, old_roles, roles), newer.totals)

    def _load_window_bounds(
        self, duration: Duration | None
    ) -> tuple[StoredSnapshot | None, StoredSnapshot]:
        return retry_after_deletion(partial(self._load_nearest_bounds, duration))

    def _load_nearest_bounds(
        self, duration: Duration | None
    ) -> tuple[StoredSnapshot | None, StoredSnapshot]:
        """Load the retained snapshot nearest to `duration` before the latest, and the latest.

        The first is None if the start of the run is nearer than any retained snapshot.
        """
        *earlier_files, latest_file = self._list_history_files()
        latest = self._load_snapshot(latest_file)
        expiry = read_expiry(self._directory)
        if duration is None or not (earlier_files or expiry):
            return None, latest
        end = latest.snapshot.summary.time
        start = end - self._parse_duration(duration, end)
        index = bisect_right(earlier_files, start, key=self._read_raw_time)
        if index == 0 and expiry is not None:
            scale = get_raw_time_scale(self._spec)
            if start < expiry.first_time / scale:
                return None, latest
            if start <= expiry.last_time / scale or not earlier_files:
                subject = f"The rows of the last {duration}"
                raise self._create_expiry_error(subject, expiry.last_time)
        elif index == 0:
            elapsed_at_oldest = get_snapshot_number(earlier_files[0]) * self._spec.every
            if self._read_raw_time(earlier_files[0]) - start > elapsed_at_oldest / 2:
                return None, latest
        candidates = earlier_files[max(index - 1, 0) : index + 1]
        nearest = min(candidates, key=lambda file_name: abs(self._read_raw_time(file_name) - start))
        return self._load_snapshot(nearest), latest

    def _parse_duration(self, duration: Duration, end: float) -> float:
        """Convert to raw time. For a numeric time column, the magnitude of `end` gives its unit."""
        if isinstance(duration, timedelta):
            duration = f"{duration.total_seconds()!r}s"
        if self._spec.time_kind == "number":
            units_per_second = get_units_per_second(np.array([end]))
        else:
            units_per_second = 1.0 if self._has_timestamps else None
        return parse_duration(duration, "last", self._time_unit, units_per_second)

    def _parse_time(self, time: float | str | datetime) -> Any:
        """Convert the argument of `Run.at` to a published time."""
        try:
            raw_time = float(str(time)) * self._time_unit
        except ValueError:
            raw_time = math.nan
            if self._has_timestamps:
                raw_time = float(cast_to_times(pa.array([str(time)]))[0][0])
        if math.isnan(raw_time):
            example = "2026-03-01T14:00" if self._has_timestamps else "a number"
            raise ConfigurationError(f"'{time}' is not a time of this run. Write it as {example}.")
        limit = _MAX_EPOCH_SECONDS if self._has_timestamps else math.inf
        return self._to_published_time(min(max(raw_time, -limit), limit))

    def _list_history_files(self) -> list[str]:
        file_names = self._directory.list_names("history")
        if not file_names:
            raise NoResultError(f"{self._directory} has no snapshot yet.")
        return file_names

    def _create_expiry_error(self, subject: str, last_time: float) -> NoResultError:
        time = self._to_published_time(last_time / get_raw_time_scale(self._spec))
        return NoResultError(
            f"{subject} are not available: the run's retention has deleted the snapshots up to "
            f"{time}."
        )

    def _to_published_time(self, raw_time: float) -> Any:
        return build_time_column(self._spec, np.array([raw_time]))[0].as_py()


def _find_next_id(event_files: list[TableFile]) -> int:
    """Cluster ids increase, so the maximum is in the last row group that assigned one."""
    for group in iterate_row_groups_backward(event_files):
        new_ids = []
        for event in group.read_rows(["kind", "id", "related"]).to_pylist():
            if event["kind"] == "born":
                new_ids.append(event["id"])
            elif event["kind"] == "split":
                new_ids += event["related"]
        if new_ids:
            return int(max(new_ids)) + 1
    return 0
