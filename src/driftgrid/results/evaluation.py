"""Scoring a run's labels against known classes."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn import metrics

from driftgrid.analysis.snapshot import NOISE
from driftgrid.arrays import Ints
from driftgrid.config.column_names import find_columns, match_column
from driftgrid.config.spec import Spec
from driftgrid.errors import NoResultError
from driftgrid.features.categories import MISSING, encode_categories
from driftgrid.formats.input_format import InputFormat
from driftgrid.pipeline.job import Job
from driftgrid.storage.manifest import Manifest
from driftgrid.storage.run_directory import RunDirectory
from driftgrid.storage.table_files import (
    TableFile,
    iterate_row_groups,
    list_table_files,
    query_table,
)
from driftgrid.storage.tables import get_kept_column_name


def evaluate_run(spec: Spec, directory: RunDirectory, truth: str) -> pa.Table:
    """Score each snapshot's labels against the column `truth`. `Run.evaluate` lists the columns."""
    if not list_table_files(directory, "labels"):
        raise NoResultError(f"The run has no labels. Run it again with --labels --keep {truth}.")
    keep_matches = find_columns(truth, spec.keep)
    input_classes = None if keep_matches else _read_input_classes(spec, directory, truth)
    kept_names = [get_kept_column_name(name) for name in keep_matches[:1]]

    def count_pairs(files: list[TableFile]) -> dict[Any, list[Ints]]:
        """For each time, columns of a class, a cluster and their count of rows."""
        counts_by_time = defaultdict(list)
        for group in iterate_row_groups(files):
            labels = group.read_rows(["time", "row", "cluster", *kept_names])
            if input_classes is None:
                classes = encode_categories(labels[kept_names[0]], {})
            else:
                classes = input_classes[labels["row"].to_numpy()]
            pairs = labels.select(["time", "cluster"]).append_column("class", pa.array(classes))
            pairs = pairs.filter(classes != MISSING)
            counts = pairs.group_by(pairs.column_names).aggregate([([], "count_all")])
            counts = counts.sort_by("time")
            values = np.stack([counts[name] for name in ("class", "cluster", "count_all")])
            starts = np.unique(counts["time"].to_numpy(), return_index=True)[1]
            times = counts["time"].take(starts).to_pylist()
            for time, part in zip(times, np.split(values, starts, axis=1)[1:], strict=True):
                counts_by_time[time].append(part)
        return counts_by_time

    score_rows = []
    for time, parts in sorted(query_table(directory, "labels", count_pairs).items()):
        classes, cluster_ids, row_counts = np.hstack(parts)
        scores = _compute_scores(classes.repeat(row_counts), cluster_ids.repeat(row_counts))
        score_rows.append({"time": time, **scores})
    if not score_rows:
        raise NoResultError(f"No labeled row has a value in the column '{truth}'.")
    return pa.Table.from_pylist(score_rows)


def _compute_scores(classes: Ints, cluster_ids: Ints) -> dict[str, float]:
    """Noise counts as one cluster, except in `clusters`."""
    contingency = metrics.cluster.contingency_matrix(classes, cluster_ids, sparse=True)
    return {
        "rows": len(cluster_ids),
        "ari": metrics.adjusted_rand_score(classes, cluster_ids),
        "nmi": metrics.normalized_mutual_info_score(classes, cluster_ids),
        "purity": contingency.max(axis=0).sum() / len(cluster_ids),
        "clusters": len(set(np.unique(cluster_ids)) - {NOISE}),
        "classes": contingency.shape[0],
    }


def _read_input_classes(spec: Spec, directory: RunDirectory, truth: str) -> Ints:
    """Each input row's class, for a column that was not kept."""
    source = Job(spec, Manifest.load(directory), directory).source
    name = match_column(truth, InputFormat(**spec.input).columns)
    if not source.is_replayable or source.find_changed_input():
        raise NoResultError(f"'{name}' was not kept. Run again with --keep {name}.")
    classes = np.full(source.row_count or 0, MISSING)
    for task in next(source.poll_tasks()):
        for batch, *_ in source.read_task(task, [name]):
            classes[batch.rows] = encode_categories(batch.table[name], {})
    return classes
