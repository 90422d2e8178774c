"""How well outlier scores rank labelled outliers, rare classes and KDD'99's attacks."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.formatting import print_table
from driftgrid import Clusterer
from driftgrid.arrays import Bools, Floats

_ATTACK_COUNT, _ATTACK_BATCH_SIZE = 600, 1_000
_BATCH_SIZE = 256
_CLASS_GROUPS = ("tabular", "real", "highdim", "embeddings")
_MIN_ROWS, _MAX_NORMAL_ROWS, _RARE_FRACTION = 900, 5_000, 0.04

Problem = tuple[str, pd.DataFrame, Bools]  # a name, the rows and the mask of the outliers


def score_prequentially(model: Clusterer, rows: pd.DataFrame, batch_size: int) -> Floats:
    """Learn the first batch. Then score each later batch before learning it."""
    model.partial_fit(rows.iloc[:batch_size])
    scores = []
    for start in range(batch_size, len(rows), batch_size):
        batch = rows.iloc[start : start + batch_size]
        scores.append(model.outlier_score(batch))
        model.partial_fit(batch)
    return np.concatenate(scores)


def score_with_isolation_forest(rows: pd.DataFrame) -> Floats:
    """Fit on all rows, with categories one-hot encoded and vectors as columns."""
    vectors = [name for name in rows if isinstance(rows[name].iloc[0], np.ndarray)]
    blocks = [np.stack(rows[name]) for name in vectors]
    if len(vectors) < rows.shape[1]:
        blocks.append(pd.get_dummies(rows.drop(columns=vectors)).to_numpy(np.float64))
    matrix = np.hstack(blocks)
    return np.asarray(-IsolationForest(random_state=0).fit(matrix).score_samples(matrix))


def read_outlier_problems(data: Path) -> Iterator[Problem]:
    for path in sorted(data.glob("outliers/*.parquet")):
        rows = pd.read_parquet(path)
        is_outlier = rows.pop("label") == "outlier"
        yield path.stem, rows, is_outlier.to_numpy()


def build_rare_class_problems(data: Path, seed: int) -> Iterator[Problem]:
    """A random half of a set's classes is normal, and a few rows of the others are outliers."""
    random = np.random.default_rng(seed)
    for path in (
        path for group in _CLASS_GROUPS for path in sorted(data.glob(f"{group}/*.parquet"))
    ):
        rows = pd.read_parquet(path).drop(columns="text", errors="ignore")
        labels = rows.pop("label").to_numpy(str)
        if len(rows) < _MIN_ROWS:
            continue
        # Classes are drawn by their size, so that the normal ones have enough rows.
        classes = pd.unique(random.permutation(labels))
        is_normal = np.isin(labels, classes[: len(classes) // 2])
        normal = random.permutation(np.flatnonzero(is_normal))[:_MAX_NORMAL_ROWS]
        rare = random.permutation(np.flatnonzero(~is_normal))[: int(_RARE_FRACTION * len(normal))]
        indices = random.permutation(np.append(normal, rare))
        yield path.stem, rows.iloc[indices].reset_index(drop=True), ~is_normal[indices]


def compare_scores(problems: Iterable[Problem]) -> Iterator[list[Any]]:
    """Yield a table row for each problem, and then their means."""
    results = []
    for name, rows, is_outlier in problems:
        scores = score_prequentially(Clusterer(), rows, _BATCH_SIZE)
        forest_scores = score_with_isolation_forest(rows)[_BATCH_SIZE:]
        results.append(
            [
                metric(is_outlier[_BATCH_SIZE:], values)
                for metric in (roc_auc_score, average_precision_score)
                for values in (scores, forest_scores)
            ]
        )
        yield [name, *(f"{value:.3f}" for value in results[-1])]
    yield ["Mean", *(f"{value:.3f}" for value in np.mean(results, axis=0))]


def score_attacks(connections: pd.DataFrame, seed: int, half_life: float | None) -> float:
    is_attack = connections["label"] != "normal"
    attacks = connections[is_attack].sample(_ATTACK_COUNT, random_state=seed)
    rows = pd.concat([connections[~is_attack], attacks]).sample(frac=1, random_state=seed)
    is_outlier = rows.pop("label") != "normal"
    scores = score_prequentially(Clusterer(half_life=half_life), rows, _ATTACK_BATCH_SIZE)
    return float(roc_auc_score(is_outlier.iloc[_ATTACK_BATCH_SIZE:], scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the groups of labelled sets")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    headings = ["Set", "ROC AUC", "Isolation Forest", "Average precision", "Isolation Forest"]
    print_table("Outliers", headings, compare_scores(read_outlier_problems(arguments.data)))
    problems = (
        problem
        for seed in range(arguments.seeds)
        for problem in build_rare_class_problems(arguments.data, seed)
    )
    print_table("Rare classes", headings, compare_scores(problems))
    print("\nKDD'99, ROC AUC for each seed")
    connections = pd.read_parquet(arguments.data / "real" / "kdd99_10pct.parquet")
    for half_life in (None, 5_000, 500):
        scores = [score_attacks(connections, seed, half_life) for seed in range(arguments.seeds)]
        print(f"half-life {half_life or 'none'}:", *(f"{auc:.4f}" for auc in scores), flush=True)


if __name__ == "__main__":
    main()
