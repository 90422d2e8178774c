"""The last stage: each spooled row's cluster, outlier score and p-value, and the alerts."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.outlier_scores import OutlierScorer
from driftgrid.analysis.snapshot import Snapshot
from driftgrid.arrays import Ints
from driftgrid.features.rows import Rows
from driftgrid.formats.batch import Batch
from driftgrid.pipeline.alerts import append_kept_columns, explain_outliers
from driftgrid.pipeline.job import Job
from driftgrid.pipeline.spool import read_spooled_batches
from driftgrid.pipeline.validation import RowValidator
from driftgrid.state.messages import LabelTask, ScoringModel, Trigger
from driftgrid.state.plans import apply_plan
from driftgrid.state.spools import Purpose, SpoolRange
from driftgrid.storage.commit_log import SPOOL_DIRECTORY, StagingWriter
from driftgrid.storage.tables import (
    LABEL_COLUMNS,
    LABELS_SCHEMA,
    add_time_column,
    build_time_column,
    get_file_name,
)

_MAX_TASKS_PER_TRIGGER = 8
_MIN_RANGES_PER_TASK = 16  # except for the final snapshot
_OUTLIERS_PER_FILE = 100


def create_label_tasks(
    trigger: Trigger, snapshot: Snapshot, plan: str, scoring: ScoringModel | None
) -> Iterator[LabelTask]:
    """The tasks depend only on the input, so that a restart writes the same files."""
    snapshot = snapshot._replace(summary=snapshot.summary._replace(samples=()))
    min_size = 1 if trigger.kind == "final" else _MIN_RANGES_PER_TASK
    for purposes, group in groupby(sorted(trigger.spool_ranges, key=_get_outputs), _get_outputs):
        ranges, is_labeled = [*group], purposes & Purpose.LABEL
        size = max(-(-len(ranges) // _MAX_TASKS_PER_TRIGGER), min_size)
        for start in range(0, len(ranges), size):
            yield LabelTask(
                snapshot if is_labeled else None,
                trigger.snapshot_number,
                ranges[start : start + size],
                plan,
                scoring,
                is_after_snapshot=trigger.kind == "label",
            )


def run_label_task(
    job: Job, writer: StagingWriter, task: LabelTask
) -> Iterator[dict[str, pa.Table]]:
    """Write `alerts/`, `labels/` and `outliers/`. Yield the tables for the Kafka sinks."""
    spec = apply_plan(job.spec, task.plan)
    labeler = None if task.snapshot is None else Labeler(spec, task.snapshot)
    validator = RowValidator.for_labeling(spec.roles)
    kept_names = [*spec.keep, *job.source.metadata_columns]
    names = [*RowValidator.from_spec(spec, job.source.time_column).columns, *kept_names]
    for batch, finished in read_spooled_batches(job.directory, spec, task.spool_ranges, names):
        for name in finished:
            writer.delete_after_checkpoint(f"{SPOOL_DIRECTORY}/{name}")
        rows, suffix = validator.convert_rows(batch.table, batch.rows)[0], f"{batch.rows[0]:015}"
        scored = task.scoring and _ScoredBatch(job, task, batch, rows)
        if scored and spec.alert_rate and task.spool_ranges[0].purposes & Purpose.SCORE:
            alerts = scored.select_alerts(spec.alert_rate)
            number = task.snapshot_number + task.is_after_snapshot
            # The first is written even if it is empty, so that the table can be opened.
            if len(alerts) or number == 1:
                writer.write_table(get_file_name("alerts", number, suffix), alerts)
                yield {"alerts": alerts}
        if labeler is None or task.snapshot is None:
            yield {}
            continue
        scores = [scored.scores, scored.p_values] if scored else np.full((2, rows.size), np.nan)
        columns = [batch.rows, labeler.predict_clusters(rows)]
        columns += [pa.array(values, from_pandas=True) for values in scores]  # NaN becomes null
        labels = pa.table(columns, schema=LABELS_SCHEMA)
        labels = add_time_column(spec, task.snapshot.summary.time, labels)
        if scored:
            outliers = scored.describe_top_outliers(labels)
            writer.write_table(get_file_name("outliers", task.snapshot_number, suffix), outliers)
        labels = append_kept_columns(labels, batch.table, kept_names, LABEL_COLUMNS)
        writer.write_table(
            get_file_name("labels", task.snapshot_number, suffix),
            labels,
            compression="none",
            use_dictionary=["time", "cluster"],
            column_encoding={"row": "DELTA_BINARY_PACKED"},
        )
        yield {"labels": labels}


class _ScoredBatch:
    def __init__(self, job: Job, task: LabelTask, batch: Batch, rows: Rows) -> None:
        """`rows` have the columns of the task's plan, and no times."""
        scoring, self._batch = task.scoring, batch
        assert scoring is not None
        self._is_learned = scoring.is_learned
        self._spec = spec = apply_plan(job.spec, scoring.plan)
        self._kept_names = [*spec.keep, *job.source.metadata_columns]
        self._validator = RowValidator.from_spec(spec, job.source.time_column)
        self._scorer = OutlierScorer(spec.roles, scoring.model)
        if scoring.is_learned or scoring.plan != task.plan:
            rows = self._validator.convert_rows(batch.table, batch.rows)[0]
        self.scores = self._scorer.score_rows(rows, is_learned=scoring.is_learned)
        self.p_values = scoring.reference.compute_p_values(
            self.scores, is_included=scoring.is_learned
        )

    def select_alerts(self, alert_rate: float) -> pa.Table:
        indices = np.flatnonzero(self.p_values <= alert_rate)
        columns = {
            "row": self._batch.rows[indices],
            "outlier_score": self.scores[indices],
            "outlier_p_value": self.p_values[indices],
        }
        return self._explain_rows(indices, pa.table(columns), "time", 0)

    def describe_top_outliers(self, labels: pa.Table) -> pa.Table:
        scores, count = self.scores, _OUTLIERS_PER_FILE
        min_score = np.partition(scores, max(len(scores) - count, 0))[-count:].min()
        candidates = np.flatnonzero(scores >= min_score)
        top = candidates[np.argsort(-scores[candidates], kind="stable")[:count]]
        return self._explain_rows(top, labels.take(top), "row_time", labels.num_columns)

    def _explain_rows(
        self, indices: Ints, scores: pa.Table, time_name: str, time_index: int
    ) -> pa.Table:
        records = self._batch.table.take(indices)
        rows = self._validator.convert_rows(records, self._batch.rows[indices])[0]
        scores = scores.add_column(time_index, time_name, build_time_column(self._spec, rows.times))
        return explain_outliers(
            scores,
            self._spec.roles,
            self._scorer,
            rows,
            records,
            self._kept_names,
            is_learned=self._is_learned,
        )


def _get_outputs(spool_range: SpoolRange) -> int:
    return spool_range.purposes & (Purpose.LABEL | Purpose.SCORE)
