"""Fit the thresholds of `auto`, and cross-validate the fit over data sets.

Each task, which is a data set or a generated family, is summarized once. Random candidates around
the current thresholds are then scored on every task. A ridge regression of the mean score on each
threshold's logarithm and its square gives the fitted thresholds. In cross-validation, each fold of
the tasks is scored with the thresholds that were fitted without it.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from benchmarks.formatting import print_table
from benchmarks.generated import BLOB_KINDS, FAMILIES, generate_single_blob
from benchmarks.quality import HALF_LIFE, SCORERS, read_windows, score_agreement
from driftgrid import Clusterer
from driftgrid.analysis.labeling import Labeler
from driftgrid.analysis.snapshot import Clustering
from driftgrid.arrays import Bools, Floats, Ints
from driftgrid.grid.summary import GridSummary
from driftgrid.methods.auto.method import Auto
from driftgrid.methods.auto.parameters import AutoParameters
from driftgrid.pipeline.frames import to_table
from driftgrid.pipeline.prediction import predict_rows

# The standard deviation of the logarithm of each threshold, among the candidates.
_SPREADS = np.array(
    list(
        (
            dict.fromkeys(AutoParameters._fields, 0.15)
            | {"separation": 0.05, "information_ratio": 0.08, "blob_correlation": 0.08}
        ).values()
    )
)
# Fitted thresholds stay within this many of those.
_MAX_STEP = 1.5
_MAX_WINDOWS = 10
# Each group of data sets has weight 1 in the mean score.
_GROUP_WEIGHTS = {"generated": 2.0, "one blob": 4.0}


class Case(NamedTuple):
    method: Auto
    summary: GridSummary
    cells: Ints  # of each scored row
    truth: Ints


class Task(NamedTuple):
    group: str
    cases: list[Case]


def summarize_case(model: Clusterer, rows: object, truth: Ints) -> Case:
    online_model = model._get_fitted_model()
    spec, snapshot = online_model.spec, online_model.get_snapshot()
    size = snapshot.summary.size
    own_cells = Clustering(np.arange(size), {"reach": np.full(size, np.inf)})
    labeler = Labeler(spec, snapshot._replace(clustering=own_cells))
    cells = predict_rows(to_table(rows), spec.roles, labeler.predict_clusters, 0)
    return Case(Auto(spec), snapshot.summary, cells, truth)


def summarize_dataset(path: Path) -> list[Case]:
    if path.parent.name in ("drift", "real"):
        model, windows, cases = Clusterer(half_life=HALF_LIFE), list(read_windows(path)), []
        scored = [index for index, (_, truth) in enumerate(windows) if truth.any()]
        for index, (rows, truth) in enumerate(windows):
            model.partial_fit(rows)
            if index in scored[:: -(-len(scored) // _MAX_WINDOWS)]:
                cases.append(summarize_case(model, rows, truth))
        return cases
    rows = pd.read_parquet(path).drop(columns="text", errors="ignore")
    truth = pd.factorize(rows.pop("label"))[0]
    return [summarize_case(Clusterer().fit(rows), rows, truth)]


def create_tasks(data_directory: Path) -> Iterator[Task]:
    for group in [group for group in SCORERS if group != "outliers"]:
        for path in sorted((data_directory / group).glob("*.parquet")):
            yield Task(group, summarize_dataset(path))
    for generate_rows in FAMILIES.values():
        samples = [generate_rows(np.random.default_rng(seed)) for seed in (0, 1)]
        if len(samples[0][0]) < 10_000:
            cases = [summarize_case(Clusterer().fit(rows), rows, truth) for rows, truth in samples]
            yield Task("generated", cases)
    random = np.random.default_rng(0)
    for kind in BLOB_KINDS:
        for column_count in (1, 2, 3, 4, 6, 12, 30, 100):
            blobs = [
                generate_single_blob(random, kind, row_count, column_count)
                for row_count in (100, 200, 400, 800, 2_000)
            ]
            cases = [
                summarize_case(Clusterer().fit(rows), rows, np.zeros(len(rows), dtype=np.int64))
                for rows in blobs
            ]
            yield Task("one blob", cases)


def score_tasks(tasks: list[Task], steps: Floats) -> Floats:
    """Score the thresholds that are `steps` spreads from the current ones."""

    def score_case(case: Case) -> float:
        labels = case.method.find_clusters(case.summary, None).labels[case.cells]
        return score_agreement(case.truth, labels) if case.truth.any() else float(labels.max() < 1)

    with patch.object(Auto, "thresholds", to_thresholds(steps)):
        return np.array([np.mean([score_case(case) for case in task.cases]) for task in tasks])


def to_thresholds(steps: Floats) -> AutoParameters:
    return AutoParameters(*(np.array(AutoParameters()) * np.exp(steps * _SPREADS)).tolist())


def fit_steps(candidates: Floats, scores: Floats, groups: np.ndarray, is_used: Bools) -> Floats:
    """Return the steps that maximize the regression of the mean score of the tasks `is_used`."""
    means = pd.DataFrame(scores.T[is_used]).groupby(groups[is_used]).mean()
    weights = np.array([_GROUP_WEIGHTS.get(str(group), 1.0) for group in means.index])
    objective = weights @ means.to_numpy() / weights.sum()
    regression = Ridge(len(candidates) / 10).fit(np.hstack([candidates, candidates**2]), objective)
    slopes, curvatures = np.split(regression.coef_, 2)
    # Without clear evidence, a threshold stays as it is.
    curvatures = np.minimum(curvatures, 0.0) - objective.std() / 8
    return np.asarray(np.clip(-slopes / (2 * curvatures), -_MAX_STEP, _MAX_STEP))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="as for benchmarks.quality")
    parser.add_argument("--candidates", type=int, default=60)
    parser.add_argument("--folds", type=int, default=4)
    arguments = parser.parse_args()
    tasks, random = list(create_tasks(arguments.data)), np.random.default_rng(0)
    groups = np.array([task.group for task in tasks])
    candidates = random.normal(size=(arguments.candidates // 2, len(_SPREADS)))
    candidates = np.vstack([candidates, -candidates])
    scores = np.array([score_tasks(tasks, steps) for steps in candidates])

    held_out, folds = np.empty(len(tasks)), np.arange(len(tasks)) % arguments.folds
    for fold in range(arguments.folds):
        fold_tasks = [tasks[index] for index in np.flatnonzero(folds == fold)]
        steps = fit_steps(candidates, scores, groups, folds != fold)
        held_out[folds == fold] = score_tasks(fold_tasks, steps)
    steps = fit_steps(candidates, scores, groups, np.ones(len(tasks), dtype=np.bool_))
    columns = {
        "Current": score_tasks(tasks, 0 * steps),
        "Fitted": score_tasks(tasks, steps),
        "Cross-validated": held_out,
        "Random candidate": scores.mean(axis=0),
    }
    means = pd.DataFrame(columns).groupby(groups, sort=False).mean().round(3)
    print_table("Mean score", ["Group", *columns], means.reset_index().to_numpy().tolist())
    thresholds = zip(AutoParameters._fields, AutoParameters(), to_thresholds(steps), strict=True)
    rows = [[name, current, f"{fitted:.3g}"] for name, current, fitted in thresholds]
    print_table("Thresholds", ["Name", "Current", "Fitted"], rows)


if __name__ == "__main__":
    main()
